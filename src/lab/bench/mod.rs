//! The benchmarks: what is timed, and at which shapes. Nothing is timed before it has been checked.

mod count;
mod measure;
mod op_cases;
mod render;
mod resnet_cases;
mod results;
mod step_cases;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

pub use count::count;
pub use measure::{Options, measure};
pub use results::{Measured, Results};
use serde::{Deserialize, Serialize};

use super::check::fault;
use super::libtorch::Work;
use crate::data::mnist::Dataset;
use crate::device::Choice;
use crate::error::{Error, Result};
use crate::runtime::{Context, OpInfo};

/// What the names of the cases that vary the number of models start with.
const SCALING: &str = "scaling/linear-sweep/";

/// The sizes that the command line can set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shapes {
    pub batch: usize,
    /// In a linear sweep.
    pub models: usize,
    /// In a sweep of narrow LeNets. Files from before that case have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub narrow_models: Option<usize>,
    /// Of the dense linear sweep's inputs.
    pub width: usize,
    /// In one run of a step case.
    pub steps: usize,
    /// Of the square products.
    pub sizes: Vec<usize>,
    /// More convolutions: channels, height, width, filters and window.
    pub convs: Vec<[usize; 5]>,
    /// More linear layers: inputs and outputs.
    pub linears: Vec<[usize; 2]>,
    /// Selection's training rows. A ninth as many validate.
    pub rows: usize,
    /// Where the scaling cases stop.
    pub most_models: usize,
    /// Of ResNet inference: the rows, the images' side, and the blocks in each stage.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub resnet: [usize; 3],
}

fn is_absent(sizes: &[usize; 3]) -> bool {
    *sizes == [0; 3]
}

impl Shapes {
    pub fn new(quick: bool) -> Self {
        let (sizes, convs, linears) = (vec![1024, 4096], Vec::new(), Vec::new());
        let full = Self {
            batch: 64,
            models: 42,
            narrow_models: Some(72),
            width: 784,
            steps: 100,
            sizes,
            convs,
            linears,
            rows: 27_000,
            most_models: 1024,
            resnet: [256, 32, 5],
        };
        match quick {
            true => Self {
                batch: 16,
                models: 4,
                narrow_models: Some(2),
                width: 40,
                steps: 2,
                sizes: vec![64],
                rows: 900,
                most_models: 4,
                resnet: [16, 4, 1],
                ..full
            },
            false => full,
        }
    }

    fn narrow_models(&self) -> usize {
        self.narrow_models.unwrap_or(self.models)
    }
}

/// One of our ways to do a case's work.
struct Contender<'a> {
    variant: String,
    /// Whether it is what a run would take.
    default: bool,
    /// Does the work once. On a GPU it may only queue it.
    run: Box<dyn FnMut() -> Result<()> + 'a>,
}

/// A case, set up and checked.
#[derive(Default)]
struct Subject<'a> {
    shape: String,
    /// The training steps in one run; 0 for a single call.
    steps: usize,
    /// Whether the host's share counts, and so the wall clock is used on a GPU too.
    whole: bool,
    /// For one call or step.
    flops: u64,
    bytes: u64,
    contenders: Vec<Contender<'a>>,
    /// The variants that failed, and how.
    refused: Vec<(String, String)>,
    baseline: Option<Work>,
    /// What one run from the start ends with, for libtorch to match.
    result: Vec<f64>,
}

type Build = dyn for<'a> Fn(&'a Bench<'a>) -> Result<Subject<'a>>;

/// A case's name, and how to set it up.
struct Case(String, Box<Build>);

impl Case {
    fn new(
        name: impl Into<String>,
        build: impl for<'a> Fn(&'a Bench<'a>) -> Result<Subject<'a>> + 'static,
    ) -> Self {
        Self(name.into(), Box::new(build))
    }
}

/// What cases share while they are set up.
struct Bench<'a> {
    context: &'a Context,
    shapes: &'a Shapes,
    /// Off when each kernel must be launched just once, for a profiler.
    checking: bool,
    faults: RefCell<BTreeMap<(&'static str, &'static str), Option<String>>>,
    mnist: OnceCell<Dataset>,
}

impl<'a> Bench<'a> {
    fn new(context: &'a Context, shapes: &'a Shapes, checking: bool) -> Self {
        Self { context, shapes, checking, faults: RefCell::default(), mnist: OnceCell::new() }
    }

    /// The cases whose names hold `filter`.
    fn cases(&self, filter: &str) -> Result<Vec<Case>> {
        let mut cases = step_cases::all(self.shapes);
        cases.push(Case::new("infer/resnet32", resnet_cases::infer));
        cases.extend(op_cases::all(self.shapes));
        cases.retain(|case| case.0.contains(filter));
        if cases.is_empty() {
            let kinds = "They start with step/, infer/, select/, scaling/ or op/ and an op of `engine kernels`.";
            return Err(Error::Usage(format!("no case's name holds {filter:?}. {kinds}")));
        }
        Ok(cases)
    }

    /// How a variant fails its op's own cases, if it does.
    fn fault(&self, info: &'static OpInfo, variant: &'static str) -> Result<Option<String>> {
        if self.checking && !self.faults.borrow().contains_key(&(info.name, variant)) {
            let found = fault(self.context, info, variant)?;
            self.faults.borrow_mut().insert((info.name, variant), found);
        }
        Ok(self.faults.borrow().get(&(info.name, variant)).cloned().flatten())
    }

    fn mnist(&self) -> Result<&Dataset> {
        match self.mnist.get() {
            Some(data) => Ok(data),
            None => Dataset::built_in().map(|data| self.mnist.get_or_init(|| data)),
        }
    }
}

/// Runs each variant of each case once, unchecked and untimed, for a profiler. Returns what ran.
pub fn run_once(context: &Context, shapes: &Shapes, filter: &str) -> Result<Vec<String>> {
    let (bench, mut names) = (Bench::new(context, shapes, false), Vec::new());
    for Case(name, build) in bench.cases(filter)? {
        for mut contender in build(&bench)?.contenders {
            (contender.run)()?;
            context.device.finish()?;
            names.push(format!("{name} {}", contender.variant));
        }
    }
    Ok(names)
}

/// One variant of one case, for criterion.
pub struct Workload<'a> {
    /// The case's name, and then the variant.
    pub name: String,
    /// Of one call or step.
    pub flops: u64,
    /// Returns the seconds of this many calls or steps.
    pub time: &'a mut dyn FnMut(u64) -> Result<f64>,
}

/// Sets up and checks each case whose name holds `filter`, on a device named as for `--device`.
pub fn for_each_workload(
    device: &str,
    threads: usize,
    filter: &str,
    mut visit: impl FnMut(Workload<'_>),
) -> Result<()> {
    let context =
        Context::new(device.parse::<Choice>().map_err(Error::Usage)?.open(threads)?, &[])?;
    if context.device.is_emulator() {
        return Err(Error::Failed("timings on the stand-in driver mean nothing".into()));
    }
    let shapes = Shapes::new(false);
    let bench = Bench::new(&context, &shapes, true);
    for Case(name, build) in bench.cases(filter)? {
        let Subject { contenders, refused, steps, flops, .. } = build(&bench)?;
        if let Some((_, reason)) = refused.first() {
            return Err(Error::Failed(reason.clone()));
        }
        for Contender { variant, mut run, .. } in contenders {
            // Steps come in whole runs, so the time of as many as were asked for is worked out.
            let time = &mut |wanted: u64| {
                let runs = wanted.div_ceil(steps.max(1) as u64);
                let seconds = context.device.wall_time(|| (0..runs).try_for_each(|_| run()))?;
                Ok(seconds * wanted as f64 / (runs * steps.max(1) as u64) as f64)
            };
            visit(Workload { name: format!("{name}/{variant}"), flops, time });
        }
    }
    Ok(())
}
