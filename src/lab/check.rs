//! Holds every variant of every op to its f64 reference, and training to its definition.

use super::{narrow_checks, resnet_checks, training_checks};
use crate::device::Device;
use crate::error::Result;
use crate::ops;
use crate::ops::case::{Case, Verdict};
use crate::runtime::{Context, Op, OpInfo, Precision};

type Run<'a> = dyn Fn() -> Result<Option<Verdict>> + 'a;

/// One thing to verify.
pub struct Check<'a> {
    /// `op/OP/CASE/VARIANT`, `gradient/NET` or `fused/CASE`.
    pub name: String,
    /// Gives `None` if the variant does not take the case's shapes.
    pub run: Box<Run<'a>>,
}

/// Every check that applies to the context's device and pinned variants.
pub fn all(context: &Context) -> Vec<Check<'_>> {
    let mut checks = Vec::new();
    for info in ops::all() {
        for variant in context.allowed(info) {
            checks.extend(of_variant(context, info, variant));
        }
    }
    checks.extend(training_checks::all(context));
    checks.extend(narrow_checks::all(context));
    checks.extend(resnet_checks::all(context));
    checks
}

fn of_variant<'a>(context: &'a Context, info: &OpInfo, variant: &'static str) -> Vec<Check<'a>> {
    let check = |case: Case| Check {
        name: format!("op/{}/{}/{variant}", info.name, case.name),
        run: Box::new(move || check_op(context, &*case.build(&context.device)?, variant)),
    };
    (info.cases)().into_iter().filter(|case| case.checked).map(check).collect()
}

impl Check<'_> {
    /// Runs with a guard zone on both sides of every buffer.
    pub fn guarded(&self, device: &Device) -> Result<Option<Verdict>> {
        let (verdict, intact) = device.guarded(&self.run)?;
        Ok(if intact { verdict } else { Some(Err("it wrote outside a buffer".into())) })
    }
}

/// Why a variant must not be used or timed, if any of its op's cases says so.
pub(super) fn fault(
    context: &Context,
    info: &OpInfo,
    variant: &'static str,
) -> Result<Option<String>> {
    for check in of_variant(context, info, variant) {
        if let Some(Err(wrong)) = check.guarded(&context.device)? {
            return Ok(Some(format!("{}: {wrong}", check.name)));
        }
    }
    Ok(None)
}

/// Runs an op once, with its outputs poisoned. Gives `None` if the variant does not fit it.
pub(super) fn check_op(
    context: &Context,
    op: &dyn Op,
    variant: &'static str,
) -> Result<Option<Verdict>> {
    let device = &context.device;
    if !context.fits(op, variant) {
        return Ok(None);
    }
    let expected = op.reference_at(device, Precision::of_variant(variant))?;
    expected.iter().try_for_each(|output| output.poison(device))?;
    context.run_variant(op, variant)?;
    let verdicts = expected.iter().map(|output| output.verdict(device));
    Ok(Some(worst(verdicts.collect::<Result<Vec<_>>>()?)))
}

/// The first failure, or else the largest error.
pub(super) fn worst(verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    verdicts.into_iter().try_fold(0.0, |worst: f64, verdict| Ok(worst.max(verdict?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::simd::Isa;
    use crate::runtime::Pin;

    fn on_cpu(isa: Isa, threads: usize) -> Context {
        let pin = Pin { op: "all".into(), variant: isa.name().into() };
        Context::new(Device::cpu(threads).unwrap(), &[pin]).unwrap()
    }

    #[test]
    fn every_check_passes_on_the_cpu_with_every_instruction_set() {
        for isa in Isa::available() {
            let context = on_cpu(isa, 3);
            for check in all(&context) {
                let verdict =
                    check.guarded(&context.device).unwrap().expect("the CPU takes every shape");
                assert!(verdict.is_ok(), "{} with {}: {verdict:?}", check.name, isa.name());
            }
        }
    }

    #[test]
    fn every_op_gives_the_same_bits_for_any_number_of_threads() {
        let cases: Vec<_> =
            ops::all().flat_map(|info| (info.cases)()).filter(|case| case.checked).collect();
        for isa in Isa::available().into_iter().filter(|isa| isa.lanes() > 1) {
            let contexts = [1, 2, 5].map(|threads| on_cpu(isa, threads));
            for case in &cases {
                let [one, two, five] = contexts.each_ref().map(|context| {
                    let op = case.build(&context.device).unwrap();
                    let outputs = op.reference(&context.device).unwrap();
                    context.run(&*op).unwrap();
                    Vec::from_iter(
                        outputs.iter().map(|output| output.found(&context.device).unwrap()),
                    )
                });
                assert!(one == two && one == five, "{} with {}", case.name, isa.name());
            }
        }
    }

    #[test]
    fn a_write_just_outside_a_buffer_fails_its_check() {
        let device = &Device::cpu(1).unwrap();
        for (offset, inside) in [(-1, false), (0, true), (4, true), (5, false)] {
            let run = Box::new(move || {
                let buffer = device.zeros::<f32>(5)?;
                // SAFETY: the guard zones are part of the buffer's allocation.
                unsafe { buffer.pointer().offset(offset).write(0.0) };
                Ok(Some(Ok(0.0)))
            });
            let verdict = Check { name: String::new(), run }.guarded(device).unwrap().unwrap();
            assert_eq!(verdict.is_ok(), inside);
        }
    }

    #[test]
    fn an_op_that_does_nothing_fails_its_check() {
        let device = Device::cpu(1).unwrap();
        for info in ops::all() {
            let op = (info.cases)()[0].build(&device).unwrap();
            let outputs = op.reference(&device).unwrap();
            outputs.iter().for_each(|output| output.poison(&device).unwrap());
            let verdict = worst(outputs.iter().map(|output| output.verdict(&device).unwrap()));
            assert!(verdict.is_err(), "{}", info.name);
        }
    }
}
