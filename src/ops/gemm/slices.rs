//! How a weight gradient's long sum is cut on a GPU.

use super::layer::{Gemm, Pass};
use crate::runtime::TILE;

/// How much of k one block takes. A weight gradient is often a small matrix with a long sum, so it
/// is cut into up to 128 slices to fill the GPU. The cuts depend on one model's shapes alone, so
/// that a model's bits do not depend on what shares its launch.
pub(super) fn slice_length(op: &Gemm) -> usize {
    let [_, n, k] = op.sizes();
    let slices = (512 / (op.geometry.filters.div_ceil(128) * n.div_ceil(128))).clamp(1, 128);
    match op.pass {
        Pass::WeightGradient => k.div_ceil(slices).next_multiple_of(TILE).max(8 * TILE),
        _ => k,
    }
}

pub(super) fn slices(op: &Gemm) -> usize {
    op.sizes()[2].div_ceil(slice_length(op))
}
