//! Launches the kernels.

use super::layout::ConvSweep;
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[];

pub(super) fn run(_: &ConvSweep, _: &Launch<'_>) -> Result<()> {
    unreachable!("the op has no variant")
}
