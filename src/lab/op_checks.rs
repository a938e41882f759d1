//! What a check is, and the checks of one variant against its op's f64 reference.

use crate::device::Device;
use crate::error::Result;
use crate::runtime::prelude::Case;
use crate::runtime::{Context, Op, OpInfo, Precision, Variant, Verdict, worst};

type Run<'a> = dyn Fn() -> Result<Option<Verdict>> + 'a;

/// One thing to verify.
pub struct Check<'a> {
    /// `op/OP/CASE/VARIANT`, `gradient/NET` or `fused/CASE`.
    pub name: String,
    /// Gives `None` if the variant does not take the case's shapes.
    pub run: Box<Run<'a>>,
}

impl<'a> Check<'a> {
    pub(super) fn new<V: Into<Option<Verdict>>>(
        name: impl Into<String>,
        run: impl Fn() -> Result<V> + 'a,
    ) -> Self {
        Self { name: name.into(), run: Box::new(move || run().map(Into::into)) }
    }

    /// Runs with a guard zone on both sides of every buffer.
    pub fn guarded(&self, device: &Device) -> Result<Option<Verdict>> {
        let (verdict, intact) = device.guarded(&self.run)?;
        Ok(if intact { verdict } else { Some(Err("it wrote outside a buffer".into())) })
    }
}

pub(super) fn check_name(info: &OpInfo, case: &Case, variant: Variant) -> String {
    format!("op/{}/{}/{}", info.name, case.name, variant.name)
}

/// Whether a case can judge a variant of that precision.
pub(super) fn suits(case: &Case, variant: Variant) -> bool {
    case.any_precision || variant.precision == Precision::F32
}

pub(super) fn of_variant<'a>(
    context: &'a Context,
    info: &OpInfo,
    variant: Variant,
) -> Vec<Check<'a>> {
    let check = |case: Case| {
        let name = check_name(info, &case, variant);
        Check::new(name, move || check_op(context, &*case.build(&context.device)?, variant))
    };
    info.cases().filter(|case| case.checked && suits(case, variant)).map(check).collect()
}

/// Why a variant must not be used or timed, if any of its op's cases says so.
pub(super) fn fault(context: &Context, info: &OpInfo, variant: Variant) -> Result<Option<String>> {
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
    variant: Variant,
) -> Result<Option<Verdict>> {
    let device = &context.device;
    if !context.fits(op, variant) {
        return Ok(None);
    }
    let expected = op.reference(device, variant.precision)?;
    expected.iter().try_for_each(|output| output.poison(device))?;
    context.run_variant(op, variant)?;
    let verdicts = expected.iter().map(|output| output.verdict(device));
    Ok(Some(worst(verdicts.collect::<Result<Vec<_>>>()?)))
}
