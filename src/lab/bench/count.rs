//! Counts what each variant of each case executes, from the lines that the emulator writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize, Serializer};

use super::curve::Selection;
use super::for_each_case;
use crate::device::ptx::{self, version_text};
use crate::error::{Error, Result};
use crate::report::{FORMAT, VERSION, plain_table};
use crate::runtime::{Context, Shapes};
use crate::store::unreadable;

/// Each count's key and the heading of its column. docs/counts.md gives their rules.
const COUNTS: [(&str, &str); 9] = [
    ("instructions", "instructions"),
    ("busiest_block", "busiest block"),
    ("fma", "FMA"),
    ("mma", "MMA"),
    ("shared_wavefronts", "wavefronts"),
    ("global_sectors", "sectors"),
    ("barriers", "barriers"),
    ("critical_path", "critical path"),
    ("cycles", "cycles"),
];

const FIX: &str = "Set EMULATOR_COUNTS to a new file.";

/// A line of `EMULATOR_COUNTS`.
#[derive(Deserialize)]
struct Launch {
    kernel: String,
    /// The term that sets its cycles.
    limit: String,
    #[serde(flatten)]
    counts: BTreeMap<String, u64>,
}

/// The means for one step or call.
#[derive(Serialize)]
struct Mean {
    /// A fraction where a launch serves several steps.
    launches: serde_json::Number,
    #[serde(flatten, serialize_with = "by_key")]
    counts: [u64; COUNTS.len()],
    /// The term that sets the most of the cycles.
    limit: String,
}

fn by_key<S: Serializer>(counts: &[u64], out: S) -> std::result::Result<S::Ok, S::Error> {
    out.collect_map(COUNTS.iter().map(|(key, _)| key).zip(counts))
}

impl Mean {
    fn of(launches: &[&Launch], steps: u64) -> Self {
        let total =
            |key: &str| launches.iter().filter_map(|launch| launch.counts.get(key)).sum::<u64>();
        let mut limits = BTreeMap::<&String, u64>::new();
        for launch in launches {
            *limits.entry(&launch.limit).or_default() += launch.counts.get("cycles").unwrap_or(&0);
        }
        let count = launches.len() as u64;
        let fraction = serde_json::Number::from_f64(count as f64 / steps as f64);
        let launches =
            fraction.filter(|_| !count.is_multiple_of(steps)).unwrap_or((count / steps).into());
        let limit = limits.into_iter().max_by_key(|limit| limit.1).map(|limit| limit.0.clone());
        let counts = COUNTS.map(|(key, _)| (total(key) + steps / 2) / steps);
        Self { launches, counts, limit: limit.unwrap_or_default() }
    }

    /// A line of the table.
    fn row(&self, case: &str, variant: String) -> Vec<String> {
        let launches = (self.launches.as_f64().unwrap_or(0.0) * 1e3).round() / 1e3;
        let counts = self.counts.map(|count| count.to_string());
        let start = [case.into(), variant, launches.to_string()];
        start.into_iter().chain(counts).chain([self.limit.clone()]).collect()
    }
}

#[derive(Serialize)]
struct OfKernel {
    kernel: String,
    #[serde(flatten)]
    mean: Mean,
}

#[derive(Serialize)]
struct Counted {
    name: String,
    variant: String,
    /// Whether it is what runs with no tuning, under the flags that were given.
    default: bool,
    precision: &'static str,
    shape: String,
    #[serde(flatten)]
    mean: Mean,
    /// The kernels come in the order of their first launches.
    kernels: Vec<OfKernel>,
}

#[derive(Serialize)]
pub struct Counts {
    format: u32,
    version: &'static str,
    /// The compiler and the GPU that is posed as, on both of which the counts depend.
    nvcc: Option<String>,
    hardware: String,
    shapes: Shapes,
    cases: Vec<Counted>,
}

/// The file of `EMULATOR_COUNTS`, read as it grows.
struct Log<'a> {
    context: &'a Context,
    path: PathBuf,
    file: File,
}

impl<'a> Log<'a> {
    fn open(context: &'a Context) -> Result<Self> {
        let path = std::env::var_os("EMULATOR_COUNTS")
            .filter(|path| !path.is_empty() && context.device.is_emulator());
        let usage = "--count needs the emulator and EMULATOR_COUNTS. Use scripts/count.";
        let path = PathBuf::from(path.ok_or_else(|| Error::Usage(usage.into()))?);
        let file = File::options().read(true).append(true).create(true).open(&path);
        let mut file = file.map_err(unreadable(&path, FIX))?;
        io::copy(&mut file, &mut io::sink()).map_err(unreadable(&path, FIX))?;
        Ok(Self { context, path, file })
    }

    /// The launches since the last call.
    fn take(&self) -> Result<Vec<Launch>> {
        self.context.device.finish()?;
        let parse =
            |text: String| text.lines().map(|line| Ok(serde_json::from_str(line)?)).collect();
        io::read_to_string(&self.file).and_then(parse).map_err(unreadable(&self.path, FIX))
    }
}

fn by_kernel(launches: &[Launch], steps: u64) -> Vec<OfKernel> {
    let of_kernel = |kernel: &String| {
        let of_it = launches.iter().filter(|launch| launch.kernel == *kernel).collect_vec();
        OfKernel { kernel: kernel.clone(), mean: Mean::of(&of_it, steps) }
    };
    launches.iter().map(|launch| &launch.kernel).unique().map(of_kernel).collect()
}

/// Runs each contender once from its start, unchecked. What sets a case up is not counted.
pub fn count(context: &Context, selection: &Selection, default_only: bool) -> Result<Counts> {
    let log = Log::open(context)?;
    let mut counted = Vec::new();
    for_each_case(context, selection, ("Counting", false), &[], |name, subject| {
        let shape = subject.shape();
        let wanted = subject.contenders.into_iter().filter(|one| one.default || !default_only);
        for mut contender in wanted {
            log.take()?;
            (contender.run)()?;
            let launches = log.take()?;
            let steps = subject.steps as u64;
            counted.push(Counted {
                name: name.into(),
                variant: contender.variant,
                default: contender.default,
                precision: contender.precision.unwrap_or(context.precision).name(),
                shape: shape.clone(),
                mean: Mean::of(&Vec::from_iter(&launches), steps),
                kernels: by_kernel(&launches, steps),
            });
        }
        Ok(())
    })?;
    Ok(Counts {
        format: FORMAT,
        version: VERSION,
        nvcc: ptx::build().map(|build| version_text(build.cuda)),
        hardware: context.device.description(),
        shapes: selection.shapes.clone(),
        cases: counted,
    })
}

impl Counts {
    /// A table. With only one case in it, each kernel gets a row too.
    pub fn text(&self) -> String {
        let header = ["case", "variant", "launches"].into_iter().chain(COUNTS.map(|count| count.1));
        let mut rows = vec![header.chain(["limit"]).map(String::from).collect()];
        let is_one_case = self.cases.iter().map(|case| &case.name).all_equal();
        for case in &self.cases {
            let star = if case.default { " *" } else { "" };
            rows.push(case.mean.row(&case.name, format!("{}{star}", case.variant)));
            if is_one_case && case.kernels.len() > 1 {
                rows.extend(
                    case.kernels.iter().map(|one| one.mean.row("", format!("  {}", one.kernel))),
                );
            }
        }
        format!(
            "{}\n\nCounts are of PTX, for one call or one training step. An instruction is a warp's.\n\
             Cycles are a guide from assumed latencies, and no timing; the limit is the term that sets them.\n\
             A star marks the variant that runs by default.\n",
            plain_table(rows, 2)
        )
    }
}
