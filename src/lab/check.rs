//! Holds every variant of every op to its f64 reference, and training to its definition.

pub use super::op_checks::Check;

use super::op_checks::of_variant;
use super::{fused_checks, resnet_checks, training_checks};
use crate::ops;
use crate::runtime::Context;

/// Every check that applies to the context's device and pinned variants.
pub fn all(context: &Context) -> Vec<Check<'_>> {
    let mut checks = Vec::new();
    for info in ops::all() {
        for variant in context.allowed(info) {
            checks.extend(of_variant(context, info, variant));
        }
    }
    checks.extend(training_checks::all(context));
    checks.extend(fused_checks::all(context));
    checks.extend(resnet_checks::all(context));
    checks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::simd::{Cpu, Isa};
    use crate::device::{Device, Pool};
    use crate::runtime::{OpInfo, Pin, Precision, worst};

    fn on_the_cpu() -> impl Iterator<Item = &'static OpInfo> {
        ops::all().filter(|info| info.has_cpu_form)
    }

    #[test]
    fn every_check_passes_on_the_cpu_with_every_instruction_set() {
        for isa in Isa::available() {
            let pin =
                Pin { op: "all".into(), variant: isa.name().into(), ops: ops::all().collect() };
            let context = Context::new(Device::cpu(3).unwrap(), &[pin]).unwrap();
            for check in all(&context) {
                let verdict =
                    check.guarded(&context.device).unwrap().expect("the CPU takes every shape");
                assert!(verdict.is_ok(), "{} with {}: {verdict:?}", check.name, isa.name());
            }
        }
    }

    #[test]
    fn every_op_gives_the_same_bits_for_any_number_of_threads() {
        let device = &Device::cpu(1).unwrap();
        let pools = [1, 2, 5].map(|threads| Pool::new(threads).unwrap());
        for case in on_the_cpu().flat_map(|info| info.cases()).filter(|case| case.checked) {
            let op = case.build(device).unwrap();
            let outputs = op.reference(device, Precision::F32).unwrap();
            outputs.iter().for_each(|output| output.poison(device).unwrap());
            let start =
                Vec::from_iter(outputs.iter().map(|output| device.read(&output.bytes).unwrap()));
            for isa in Isa::available().into_iter().filter(|isa| isa.lanes() > 1) {
                let [one, two, five] = pools.each_ref().map(|pool| {
                    for (output, start) in outputs.iter().zip(&start) {
                        device.write(&output.bytes, start).unwrap();
                    }
                    op.cpu(Cpu { pool, isa, interrupt: &false.into() });
                    // As bytes, since a diverged model's NaN must be the same too.
                    Vec::from_iter(outputs.iter().map(|output| device.read(&output.bytes).unwrap()))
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
        for info in on_the_cpu() {
            let op = info.cases().next().unwrap().build(&device).unwrap();
            let outputs = op.reference(&device, Precision::F32).unwrap();
            outputs.iter().for_each(|output| output.poison(&device).unwrap());
            let verdict = worst(outputs.iter().map(|output| output.verdict(&device).unwrap()));
            assert!(verdict.is_err(), "{}", info.name);
        }
    }
}
