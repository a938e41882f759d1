//! The list of all cases, and the race of one op's variants. An op declares its own benchmarks.

use std::rc::Rc;

use super::subject::{Bench, Case, Contender, Subject};
use super::{lp_cases, step_cases};
use crate::error::{Error, Result};
use crate::lab::libtorch::Work;
use crate::lab::op_checks::check_op;
use crate::ops;
use crate::runtime::{Cost, Op, Precision, Shapes};

/// The cases whose names hold `filter`.
pub(super) fn matching(
    shapes: &Shapes,
    filter: &str,
    on_a_gpu: bool,
    precision: Precision,
) -> Result<Vec<Case>> {
    let mut cases = step_cases::all(shapes);
    for info in ops::all().filter(|info| on_a_gpu || info.has_cpu_form) {
        for (cost, case) in info.benchmarks(shapes) {
            if cost.is_rounded && precision == Precision::F32 {
                continue;
            }
            let name = match case.name.contains('/') {
                true => format!("op/{}", case.name),
                false => format!("op/{}/{}", info.name, case.name),
            };
            cases.push(Case::new(name, move |b| {
                race(b, || case.build(&b.context.device), |op| &**op, cost.clone())
            }));
        }
    }
    cases.extend(selection_ops());
    // All but one op of the solver runs on the host.
    cases.extend(lp_cases::all(shapes).into_iter().filter(|_| !on_a_gpu));
    cases.retain(|case| case.0.contains(filter));
    if cases.is_empty() {
        let kinds = "step/, infer/, select/, scaling/ or op/ and an op of `engine kernels`";
        return Err(Error::Usage(format!(
            "no case's name holds {filter:?}. They start with {kinds}."
        )));
    }
    Ok(cases)
}

/// Each stage of `select/bracket` alone, on what the stages before it leave.
fn selection_ops() -> [Case; 4] {
    // Each has its place among the selector's ops, and its bytes for each model and training row.
    let stages = [
        ("readout", 0, 9.0),
        ("top-scores", 1, 5.0),
        ("first-fire", 3, 8.0 / 9.0),
        ("threshold-sweep", 4, 5.0 / 9.0),
    ];
    stages.map(|(name, place, bytes)| {
        Case::new(format!("op/{name}/bracket"), move |b| {
            let &Shapes { rows, models, .. } = b.shapes;
            let selector = || {
                let selector = step_cases::selection(b)?.0;
                selector.ops()[..place].iter().try_for_each(|op| b.context.run(*op))?;
                Ok(selector)
            };
            let cost = Cost::new(&[rows, models], 0, (bytes * (models * rows) as f64) as usize);
            race(b, selector, move |selector| selector.ops()[place], cost)
        })
    })
}

/// Every variant that fits, and passes both the op's fixed cases and this one. `build` makes
/// something that holds the op. Each variant gets its own, so that none sees what another has
/// changed.
fn race<'a, T: 'a>(
    bench: &'a Bench<'a>,
    build: impl Fn() -> Result<T>,
    op_of: impl (Fn(&T) -> &dyn Op) + Copy + 'a,
    cost: Cost,
) -> Result<Subject<'a>> {
    let context = bench.context;
    let first = Rc::new(build()?);
    let info = op_of(&first).info();
    let twin = if cost.is_rounded { "linear-rounded" } else { info.name };
    let baseline = cost.in_libtorch.then(|| Work::new(twin, &cost.sizes, &[]));
    let mut subject = Subject { whole: false, baseline, ..Subject::new(cost) };
    let mut variants = context.allowed(info);
    if variants.len() > 1 {
        // The fallback for old processors would take minutes. Pinning it times it.
        variants.retain(|variant| variant.name != "scalar");
    }
    variants.retain(|&variant| context.fits(op_of(&first), variant));
    variants.retain(|variant| !subject.cost.is_rounded || variant.precision == context.precision);
    let default = context.choose(op_of(&first)).ok().map(|variant| variant.name);
    for (number, variant) in variants.into_iter().enumerate() {
        let holder =
            if number == 0 || subject.cost.repeatable { first.clone() } else { Rc::new(build()?) };
        let mut fault = bench.fault(info, variant)?;
        if bench.checking && fault.is_none() && subject.cost.flops <= Cost::MOST_CHECKED_FLOPS {
            fault = check_op(context, op_of(&holder), variant)?.and_then(|verdict| verdict.err());
        }
        if subject.cost.is_rounded && fault.is_none() {
            context.run_variant(op_of(&holder), variant)?;
            if !op_of(&holder).keep_rounded_operands() {
                continue;
            }
        }
        let contender = Contender {
            precision: Some(variant.precision),
            default: default == Some(variant.name),
            ..Contender::new(variant.name, move || context.run_variant(op_of(&holder), variant))
        };
        subject.enter(contender, fault);
    }
    Ok(subject)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Device;
    use crate::runtime::Context;

    /// `assign` changes `q` in place, and a second run from there moves nothing. Every machine has
    /// the portable variants of 16 and of 4 lanes here.
    #[test]
    fn no_variant_is_checked_on_what_another_has_left() {
        let context = Context::new(Device::cpu(1).unwrap(), &[]).unwrap();
        let shapes = Shapes::new(true);
        let bench = Bench::new(&context, &shapes, true);
        for filter in
            ["op/assign", "op/sgd", "op/momentum", "op/adam", "op/linear-sweep", "op/method-loss"]
        {
            for Case(name, build) in matching(&shapes, filter, false, Precision::F32).unwrap() {
                let subject = build(&bench).unwrap();
                assert_eq!(subject.refused, [], "{name}");
                let raced = |variant| subject.contenders.iter().any(|one| one.variant == variant);
                assert!(raced("lanes16") && raced("lanes4"), "{name}");
            }
        }
    }

    #[test]
    fn every_op_has_a_case_or_is_one_of_the_peaks() {
        for name in ops::all().map(|info| info.name) {
            let has_a_case =
                matching(&Shapes::new(false), &format!("op/{name}/"), true, Precision::F32).is_ok();
            assert!(has_a_case || name == "advance" || name.starts_with("peak-"), "{name}");
        }
    }
}
