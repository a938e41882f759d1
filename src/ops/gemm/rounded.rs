//! The rounded copies of a pass's operands, which the pipelined variants read.

use bytemuck::Zeroable;

use super::divisor::divisor;
use super::layer::{Gemm, Pass};
use crate::ops::abi::gemm_pipelined::{RoundArgs, Source, WithCopies};
use crate::runtime::prelude::*;

/// The bytes of a chunk, which is what `cp.async` moves.
const CHUNK: usize = 16;

/// The operand, and how many chunks it makes of so many elements each.
fn weights(op: &Gemm, elements: usize) -> (Args<Source>, usize) {
    let [lines, _, length] = op.sizes();
    let (taps, area) = (op.geometry.taps(), op.geometry.window_area());
    let (m_stride, k_stride, area) =
        if op.pass == Pass::Forward { (taps, 1, 1) } else { (area, taps, area) };
    let line_chunks = length.div_ceil(elements);
    let chunks = op.x.models * lines * line_chunks;
    let args = args!(Source {
        from: op.parameters.weights,
        chunks,
        line_chunks,
        lines,
        length,
        model_stride: op.wide_filters() * taps,
        m_stride,
        k_stride,
        area: divisor(area),
        is_gradient: false,
    });
    (args, chunks)
}

fn activations(tensor: &Tensor, is_gradient: bool, elements: usize) -> (Args<Source>, usize) {
    let chunks = tensor.data.len() / elements;
    let (from, area) = (tensor, divisor(1));
    (args!(Source { from, chunks, area, is_gradient, ..Source::zeroed() }), chunks)
}

fn operands(op: &Gemm, elements: usize) -> [(Args<Source>, usize); 2] {
    let (x, dy) = (activations(&op.x, false, elements), activations(&op.y, true, elements));
    match op.pass {
        Pass::Forward => [weights(op, elements), x],
        Pass::InputGradient => [weights(op, elements), dy],
        Pass::WeightGradient => [dy, x],
    }
}

/// Queues the copying, and extends the GEMM's argument by where the copies are.
pub(super) fn copy_operands<S: Copy>(
    op: &Gemm,
    launch: &Launch<'_>,
    base: Args<S>,
) -> Result<Args<WithCopies<S>>> {
    let elements = CHUNK / if launch.precision == Precision::Tf32 { 4 } else { 2 };
    let [(a, left), (b, right)] = operands(op, elements);
    to_u32(left)?;
    let copies = op.copies.room(launch.device, (1 + left + right) * CHUNK)?;
    let args = args!(RoundArgs { a, b, copies: copies.cast() });
    // SAFETY: `Gemm::new` held the operands to the geometry, and the copies have room for both.
    unsafe { op.copies.make(launch, "gemm_round", Grid::covering(left + right), &args) }?;
    Ok(args!(WithCopies {
        base,
        ones: copies,
        left: copies.view(CHUNK, left * CHUNK),
        right: copies.view((1 + left) * CHUNK, right * CHUNK),
        line_bytes: op.sizes()[2].div_ceil(elements) * CHUNK,
    }))
}
