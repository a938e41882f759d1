//! The benchmarks: timing them, counting them, and handing them to a profiler or to criterion.

mod cases;
mod count;
mod curve;
mod lp_cases;
mod measure;
mod render;
mod results;
mod step_cases;
mod subject;

pub use count::count;
pub use curve::{Axis, Curve, Selection};
pub use measure::{Options, measure};
pub use results::{Measured, Results};

use std::collections::HashSet;

use self::subject::{Bench, Case, Contender, Subject};
use super::timing::wall_timer;
use crate::device::Choice;
use crate::error::{Error, Result};
use crate::progress::{Bar, NvtxRange};
use crate::runtime::{Context, Shapes};

/// The names of the cases. Nothing is set up.
pub fn list(context: &Context, selection: &Selection) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for (shapes, suffix) in selection.points() {
        let cases = cases::matching(
            &shapes,
            &selection.filter,
            context.device.gpu().is_some(),
            context.precision,
        )?;
        names.extend(cases.into_iter().map(|case| case.0 + &suffix));
    }
    Ok(names)
}

/// Sets up each case, other than those that are `done`, and hands it to `visit` with its name. A case
/// that a curve's size does not change comes only once.
fn for_each_case(
    context: &Context,
    selection: &Selection,
    (title, checking): (&str, bool),
    done: &[String],
    mut visit: impl FnMut(&str, Subject<'_>) -> Result<()>,
) -> Result<()> {
    let names = list(context, selection)?;
    let mut bar = Bar::new(title, names.iter().filter(|name| !done.contains(name)).count());
    let mut seen = HashSet::new();
    for (shapes, suffix) in selection.points() {
        let bench = Bench::new(context, &shapes, checking);
        let cases = cases::matching(
            &shapes,
            &selection.filter,
            context.device.gpu().is_some(),
            context.precision,
        )?;
        for Case(plain, build) in cases {
            let name = format!("{plain}{suffix}");
            if !done.contains(&name) {
                let subject = build(&bench)?;
                if seen.insert((plain, subject.shape(), subject.cost.flops, subject.cost.bytes)) {
                    visit(&name, subject)?;
                }
                bar.advance(1);
            }
        }
    }
    bar.finish();
    Ok(())
}

/// Runs each variant of each case once, unchecked and untimed, for a profiler. Returns what ran.
pub fn run_once(context: &Context, selection: &Selection) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for_each_case(context, selection, ("Launching", false), &[], |name, subject| {
        subject.contenders.into_iter().try_for_each(|mut contender| {
            let name = format!("{name} {}", contender.variant);
            let _range = NvtxRange::new(&name);
            names.push(name);
            (contender.run)().and_then(|()| context.device.finish())
        })
    })?;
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
    let context = Context::new(device.open(threads)?, &[])?;
    if context.device.is_emulator() {
        return Err(Error::Failed("timings on the emulator mean nothing".into()));
    }
    let shapes = Shapes::new(false);
    let bench = Bench::new(&context, &shapes, true);
    for Case(name, build) in
        cases::matching(&shapes, filter, context.device.gpu().is_some(), context.precision)?
    {
        let Subject { contenders, refused, steps, cost, .. } = build(&bench)?;
        if let Some((_, reason)) = refused.first() {
            return Err(Error::Failed(reason.clone()));
        }
        for Contender { variant, run, .. } in contenders {
            let time = &mut *wall_timer(&context.device, steps as u64, run);
            visit(Workload { name: format!("{name}/{variant}"), flops: cost.flops as u64, time });
        }
    }
    Ok(())
}
