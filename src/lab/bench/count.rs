//! Counts what each variant of each case executes, from the lines that the stand-in driver writes.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Bench, Case, Shapes};
use crate::device::ptx::{self, version_text};
use crate::error::{Error, Result};
use crate::progress::Stages;
use crate::report::{FORMAT, VERSION, plain_table};
use crate::runtime::{Context, Precision};

/// docs/counts.md gives the rule of each.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Totals {
    instructions: u64,
    busiest_block: u64,
    fma: u64,
    mma: u64,
    shared_wavefronts: u64,
    global_sectors: u64,
    barriers: u64,
}

/// A line of `EMULATOR_COUNTS`.
#[derive(Deserialize)]
struct Launch {
    kernel: String,
    #[serde(flatten)]
    totals: Totals,
}

/// The means for one step or call.
#[derive(Serialize)]
struct Mean {
    /// A fraction where a launch serves several steps.
    launches: serde_json::Number,
    #[serde(flatten)]
    totals: Totals,
}

impl Mean {
    fn of(launches: &[&Launch], steps: u64) -> Self {
        let mean = |field: fn(&Totals) -> u64| {
            (launches.iter().map(|launch| field(&launch.totals)).sum::<u64>() + steps / 2) / steps
        };
        let count = launches.len() as u64;
        let fraction = serde_json::Number::from_f64(count as f64 / steps as f64);
        Self {
            launches: fraction
                .filter(|_| !count.is_multiple_of(steps))
                .unwrap_or((count / steps).into()),
            totals: Totals {
                instructions: mean(|totals| totals.instructions),
                busiest_block: mean(|totals| totals.busiest_block),
                fma: mean(|totals| totals.fma),
                mma: mean(|totals| totals.mma),
                shared_wavefronts: mean(|totals| totals.shared_wavefronts),
                global_sectors: mean(|totals| totals.global_sectors),
                barriers: mean(|totals| totals.barriers),
            },
        }
    }

    fn cells(&self) -> impl Iterator<Item = String> {
        let t = self.totals;
        let counts = [
            t.instructions,
            t.busiest_block,
            t.fma,
            t.mma,
            t.shared_wavefronts,
            t.global_sectors,
            t.barriers,
        ];
        let launches = (self.launches.as_f64().unwrap_or(0.0) * 1e3).round() / 1e3;
        std::iter::once(launches.to_string()).chain(counts.map(|count| count.to_string()))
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
    /// In the order of their first launches.
    kernels: Vec<OfKernel>,
}

#[derive(Serialize)]
pub struct Counts {
    format: u32,
    version: &'static str,
    /// The compiler and the card that is posed as, on both of which the counts depend.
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
        let path = PathBuf::from(path.ok_or_else(|| {
            Error::Usage(
                "--count needs the stand-in driver and EMULATOR_COUNTS. Use scripts/count.".into(),
            )
        })?);
        let file = File::options().read(true).append(true).create(true).open(&path);
        let mut log = Self { context, file: file.map_err(unreadable(&path))?, path };
        io::copy(&mut log.file, &mut io::sink()).map_err(unreadable(&log.path))?;
        Ok(log)
    }

    /// The launches since the last call.
    fn take(&mut self) -> Result<Vec<Launch>> {
        self.context.device.finish()?;
        let mut text = String::new();
        self.file.read_to_string(&mut text).map_err(unreadable(&self.path))?;
        text.lines()
            .map(|line| serde_json::from_str(line).map_err(|e| unreadable(&self.path)(e.into())))
            .collect()
    }
}

fn unreadable(path: &std::path::Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        Error::file(path, format!("cannot be read: {error}"), "Set EMULATOR_COUNTS to a new file.")
    }
}

fn by_kernel(launches: &[Launch], steps: u64) -> Vec<OfKernel> {
    let mut kernels = Vec::<OfKernel>::new();
    for Launch { kernel, .. } in launches {
        if kernels.iter().all(|known| known.kernel != *kernel) {
            let own = Vec::from_iter(launches.iter().filter(|launch| launch.kernel == *kernel));
            kernels.push(OfKernel { kernel: kernel.clone(), mean: Mean::of(&own, steps) });
        }
    }
    kernels
}

/// Runs each contender once from its start, unchecked. What sets a case up is not counted.
pub fn count(
    context: &Context,
    shapes: &Shapes,
    filter: &str,
    default_only: bool,
) -> Result<Counts> {
    let (bench, mut log) = (Bench::new(context, shapes, false), Log::open(context)?);
    let (cases, mut counted) = (bench.cases(filter)?, Vec::new());
    Stages::default().run("count", "Counting", cases.len(), |bar| {
        for Case(name, build) in &cases {
            let subject = build(&bench)?;
            for mut contender in
                subject.contenders.into_iter().filter(|one| one.default || !default_only)
            {
                log.take()?;
                (contender.run)()?;
                let (launches, steps) = (log.take()?, subject.steps.max(1) as u64);
                let precision = if subject.whole {
                    context.precision
                } else {
                    Precision::of_variant(&contender.variant)
                };
                counted.push(Counted {
                    name: name.clone(),
                    variant: contender.variant,
                    default: contender.default,
                    precision: precision.name(),
                    shape: subject.shape.clone(),
                    mean: Mean::of(&Vec::from_iter(&launches), steps),
                    kernels: by_kernel(&launches, steps),
                });
            }
            bar.advance();
        }
        Ok(())
    })?;
    Ok(Counts {
        format: FORMAT,
        version: VERSION,
        nvcc: ptx::build().map(|build| version_text(build.cuda)),
        hardware: context.device.description(),
        shapes: shapes.clone(),
        cases: counted,
    })
}

impl Counts {
    /// A table. With only one case in it, each kernel gets a row too.
    pub fn text(&self) -> String {
        let header = [
            "case",
            "variant",
            "launches",
            "instructions",
            "busiest block",
            "FMA",
            "MMA",
            "wavefronts",
            "sectors",
            "barriers",
        ];
        let mut rows = vec![Vec::from(header.map(String::from))];
        let is_one_case = self.cases.iter().all(|case| case.name == self.cases[0].name);
        for case in &self.cases {
            let variant = format!("{}{}", case.variant, if case.default { " *" } else { "" });
            rows.push([case.name.clone(), variant].into_iter().chain(case.mean.cells()).collect());
            for OfKernel { kernel, mean } in
                case.kernels.iter().filter(|_| is_one_case && case.kernels.len() > 1)
            {
                rows.push(
                    [String::new(), format!("  {kernel}")]
                        .into_iter()
                        .chain(mean.cells())
                        .collect(),
                );
            }
        }
        format!(
            "{}\n\nCounts are of PTX, for one call or one training step. An instruction is a warp's.\n\
             A star marks the variant that runs by default.\n",
            plain_table(rows, 2)
        )
    }
}
