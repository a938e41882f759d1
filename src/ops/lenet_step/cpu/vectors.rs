//! The two inner loops from which the LeNet's layers are made.

use crate::runtime::prelude::*;

/// Adds `x[r][k] * weights[k][v]` to `sums[r][v]`, for `k` below `depth`. The rows of `weights` are
/// `pitch` floats apart.
///
/// # Safety
/// `depth` floats can be read at each `x`, and `V` vectors in each of `depth` rows of `weights`.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, const R: usize, const V: usize>(
    simd: S,
    sums: &mut [[Floats<S>; V]; R],
    x: [*const f32; R],
    (weights, pitch): (*const f32, usize),
    depth: usize,
) {
    for k in 0..depth {
        let mut w = [Floats::zero(simd); V];
        for (v, w) in w.iter_mut().enumerate() {
            // SAFETY: passed on to the caller.
            *w = unsafe { Floats::read(simd, weights.add(k * pitch + v * S::F32_LANES)) };
        }
        for (sums, x) in sums.iter_mut().zip(x) {
            // SAFETY: passed on to the caller.
            let x = Floats::splat(simd, unsafe { *x.add(k) });
            for (sum, w) in sums.iter_mut().zip(w) {
                *sum = x.mul_add(w, *sum);
            }
        }
    }
}

/// The gradients that are not zero, each with the offset of the floats that it multiplies.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Term {
    pub factor: f32,
    pub offset: u32,
}

/// Appends a term if `wanted`, with no branch. There is room for one in any case.
#[inline(always)]
pub(super) fn append(terms: &mut [Term], len: &mut usize, term: Term, wanted: bool) {
    terms[*len] = term;
    *len += usize::from(wanted);
}

/// Adds `factor * table[offset + i]` to `out[i]`, for each term in turn, `N` vectors at a time.
/// With `FRESH`, what `out` held is dropped.
///
/// # Safety
/// The length of `out` is a multiple of `N` vectors, and `table` has as many floats from each offset.
#[inline(always)]
pub(super) unsafe fn add_terms<S: Simd, const N: usize, const FRESH: bool>(
    simd: S,
    out: &mut [f32],
    table: *const f32,
    terms: &[Term],
) {
    debug_assert!(out.len().is_multiple_of(N * S::F32_LANES));
    for (block, out) in out.chunks_exact_mut(N * S::F32_LANES).enumerate() {
        let mut sums = [Floats::zero(simd); N];
        if !FRESH {
            for (v, sum) in sums.iter_mut().enumerate() {
                *sum = Floats::load(simd, out, v * S::F32_LANES);
            }
        }
        for term in terms {
            let factor = Floats::splat(simd, term.factor);
            let start = table.wrapping_add(block * N * S::F32_LANES + term.offset as usize);
            for (v, sum) in sums.iter_mut().enumerate() {
                // SAFETY: passed on to the caller.
                *sum = factor
                    .mul_add(unsafe { Floats::read(simd, start.add(v * S::F32_LANES)) }, *sum);
            }
        }
        for (v, sum) in sums.into_iter().enumerate() {
            sum.store(out, v * S::F32_LANES);
        }
    }
}

/// Pools four outputs and applies ReLU. Also gives the offset of the first of the largest, whose
/// bits ride in the lanes. NaN stays NaN, so that a diverging net shows in its loss.
#[inline(always)]
pub(super) fn pool<S: Simd>(
    z: [Floats<S>; 4],
    bias: Floats<S>,
    offsets: [u32; 4],
) -> (Floats<S>, Floats<S>) {
    let mut best = z[0];
    let mut winner = best.like(f32::from_bits(offsets[0]));
    for i in 1..4 {
        let wins = z[i].above(best);
        best = wins.select(z[i], best);
        winner = wins.select(best.like(f32::from_bits(offsets[i])), winner);
    }
    ((best + bias).at_least(0.0), winner)
}
