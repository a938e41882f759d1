//! The benchmarks: timing them, counting them, and handing them to a profiler or to criterion.

mod cases;
mod count;
mod measure;
mod render;
mod results;
mod step_cases;
mod subject;

pub use count::count;
pub use measure::{Options, measure};
pub use results::{Measured, Results};

use self::subject::{Bench, Case, Contender, Subject};
use crate::device::Choice;
use crate::error::{Caller, Error, Result};
use crate::runtime::{Context, Shapes};

/// Runs each variant of each case once, unchecked and untimed, for a profiler. Returns what ran.
pub fn run_once(context: &Context, shapes: &Shapes, filter: &str) -> Result<Vec<String>> {
    let bench = Bench::new(context, shapes, false);
    let mut names = Vec::new();
    for Case(name, build) in cases::matching(shapes, filter)? {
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
    /// The FLOPs of one call or step.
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
    let device = device.parse::<Choice>().map_err(Error::Usage)?;
    let context = Context::new(device.open(threads, Caller::Rust)?, &[])?;
    if context.device.is_emulator() {
        return Err(Error::Failed("timings on the stand-in driver mean nothing".into()));
    }
    let shapes = Shapes::new(false);
    let bench = Bench::new(&context, &shapes, true);
    for Case(name, build) in cases::matching(&shapes, filter)? {
        let Subject { contenders, refused, steps, cost, .. } = build(&bench)?;
        if let Some((_, reason)) = refused.first() {
            return Err(Error::Failed(reason.clone()));
        }
        for Contender { variant, mut run, .. } in contenders {
            // Steps come in whole runs, so the time of as many as were asked for is worked out.
            let time = &mut |wanted: u64| {
                let runs = wanted.div_ceil(steps as u64);
                let seconds = context.device.wall_time(|| (0..runs).try_for_each(|_| run()))?;
                Ok(seconds * wanted as f64 / (runs * steps as u64) as f64)
            };
            visit(Workload { name: format!("{name}/{variant}"), flops: cost.flops as u64, time });
        }
    }
    Ok(())
}
