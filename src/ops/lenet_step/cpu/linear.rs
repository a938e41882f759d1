//! The three linear layers and the loss. Both backward passes skip the outputs that ReLU has cut.

use super::vectors::{Term, add_terms, append};
use crate::ops::lenet_step::layout::{Layer, UNITS};
use crate::runtime::prelude::*;

/// Where an image's record has each layer's inputs, and the gradients of its outputs. The padding
/// after them stays zero.
pub(super) const X: [usize; 3] = [0, 256, 384];
pub(super) const DZ: [usize; 3] = [480, 608, 704];
pub(super) const LOSS: usize = 720;
pub(super) type Record = [f32; 736];

/// The rows that the forward pass takes at once.
pub(super) const ROWS: usize = 4;
/// The widest layer's inputs. A weighted sum of any layer's rows is made in so many floats.
pub(super) type Line = [f32; UNITS[0]];

/// Writes a layer's outputs at `to` in each record, as dot products for three outputs at a time.
#[inline(always)]
pub(super) fn forward<S: Simd>(
    simd: S,
    parameters: &[f32],
    layer: &Layer,
    records: &mut [Record; ROWS],
    [from, to]: [usize; 2],
    relu: bool,
) {
    // A row's last vector may reach into the next row or tensor, where the inputs are zero.
    let depth = layer.inputs.next_multiple_of(S::F32_LANES);
    assert!(from + depth <= size_of::<Record>() / size_of::<f32>());
    for first in (0..layer.outputs).step_by(3) {
        let outputs = [0, 1, 2].map(|i| (first + i).min(layer.outputs - 1));
        let rows =
            outputs.map(|output| &parameters[layer.weights + output * layer.inputs..][..depth]);
        let mut sums = [[Floats::zero(simd); 3]; ROWS];
        for k in (0..depth).step_by(S::F32_LANES) {
            let mut w = [Floats::zero(simd); 3];
            for (w, row) in w.iter_mut().zip(rows) {
                // SAFETY: the row's length is a whole number of vectors.
                *w = unsafe { Floats::read(simd, row.as_ptr().add(k)) };
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: so many inputs lie within a record, as is asserted above.
                let x = unsafe { Floats::read(simd, records[row].as_ptr().add(from + k)) };
                for (sum, w) in sums.iter_mut().zip(w) {
                    *sum = x.mul_add(w, *sum);
                }
            }
        }
        for (sums, record) in sums.into_iter().zip(records.iter_mut()) {
            for (sum, output) in sums.into_iter().zip(outputs) {
                record[to + output] = sum.sum() + parameters[layer.bias + output];
            }
        }
    }
    for record in records.iter_mut().filter(|_| relu) {
        for at in (to..to + layer.outputs).step_by(S::F32_LANES) {
            Floats::load(simd, record, at).at_least(0.0).store(record, at);
        }
    }
}

/// Replaces a record's logits by the gradients of the mean loss of `rows` rows, and notes its loss.
#[inline(always)]
pub(super) fn cross_entropy(record: &mut Record, classes: usize, answer: usize, rows: usize) {
    let z = &mut record[DZ[2]..][..classes];
    let top = z.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let shortfall = top - z[answer];
    // A term under 2^-24 cannot move the sum, so the answer's own gradient has lost it already.
    const LEAST: f32 = -24.0 * std::f32::consts::LN_2;
    z.iter_mut().for_each(|z| *z = if *z - top < LEAST { 0.0 } else { (*z - top).exp() });
    let sum: f32 = z.iter().sum();
    for (class, z) in z.iter_mut().enumerate() {
        *z = (*z / sum - f32::from(class == answer)) / rows as f32;
    }
    record[LOSS] = sum.ln() + shortfall;
}

/// [`add_terms`] for rows of a layer's inputs. It reads and writes at most 15 floats past them.
///
/// # Safety
/// So many floats can be read from each offset in `table`.
#[inline(always)]
unsafe fn add_rows<S: Simd, const FRESH: bool>(
    simd: S,
    out: &mut Line,
    inputs: usize,
    table: *const f32,
    terms: &[Term],
) {
    // SAFETY: passed on to the caller. The lengths are 256, 128 and 96.
    unsafe {
        match inputs.next_multiple_of(TILE) {
            len if len % 128 == 0 => add_terms::<S, 8, FRESH>(simd, &mut out[..len], table, terms),
            len => add_terms::<S, 6, FRESH>(simd, &mut out[..len], table, terms),
        }
    }
}

/// The gradient of the inputs of linear layer `number`, before the ReLU that made them. It
/// passes through `sums`, since masking in place compiles to masked stores, which are slow on AMD.
#[inline(always)]
pub(super) fn input_gradient<S: Simd>(
    simd: S,
    parameters: &[f32],
    (number, layer): (usize, &Layer),
    record: &Record,
    [sums, dx]: [&mut Line; 2],
) {
    let mut terms = [Term { factor: 0.0, offset: 0 }; UNITS[1]];
    let mut count = 0;
    for (output, &factor) in record[DZ[number]..][..layer.outputs].iter().enumerate() {
        let term = Term { factor, offset: (output * layer.inputs) as u32 };
        append(&mut terms, &mut count, term, factor.to_bits() << 1 != 0);
    }
    let weights = &parameters[layer.weights..layer.end];
    // SAFETY: the biases, of at least 16 floats, follow the last row.
    unsafe { add_rows::<S, true>(simd, sums, layer.inputs, weights.as_ptr(), &terms[..count]) };
    let zero = Floats::zero(simd);
    for at in (0..layer.inputs.next_multiple_of(TILE)).step_by(S::F32_LANES) {
        let passes = Floats::load(simd, record, X[number] + at).above(zero);
        passes.select(Floats::load(simd, sums, at), zero).store(dx, at);
    }
}

/// The gradient of the weights of one output of linear layer `number`, summed over the records.
#[inline(always)]
pub(super) fn weight_gradient<S: Simd>(
    simd: S,
    records: &[Record],
    number: usize,
    output: usize,
    dw: &mut Line,
) {
    const TOGETHER: usize = 64;
    let mut terms = [Term { factor: 0.0, offset: 0 }; TOGETHER];
    for (chunk, records) in records.chunks(TOGETHER).enumerate() {
        let mut count = 0;
        for (row, record) in records.iter().enumerate() {
            let factor = record[DZ[number] + output];
            let term = Term { factor, offset: (row * record.len() + X[number]) as u32 };
            append(&mut terms, &mut count, term, factor.to_bits() << 1 != 0);
        }
        let table = records.as_ptr().cast();
        // SAFETY: each layer's inputs are padded within a record.
        unsafe {
            if chunk == 0 {
                add_rows::<S, true>(simd, dw, UNITS[number], table, &terms[..count]);
            } else {
                add_rows::<S, false>(simd, dw, UNITS[number], table, &terms[..count]);
            }
        }
    }
}
