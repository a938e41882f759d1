//! The two products for inputs of which few are zero: blocked GEMMs, with the heads in the lanes.
//!
//! A register tile is all `N` vectors of a pack, for `R` rows or, in the backward pass, `R` columns.

use super::state::{Raw, Rows, Update};
use crate::runtime::prelude::*;

/// The columns of a block. Its inputs, its weights and the batch's logits share the L1 cache.
const BLOCK: usize = 32;

/// `[block][row][BLOCK]`: the batch, as floats.
pub(super) struct Dense {
    staged: Vec<[f32; BLOCK]>,
    padded_rows: usize,
}

impl Dense {
    pub fn new(batch: usize, columns: usize) -> Self {
        let padded_rows = batch.next_multiple_of(TILE);
        Self { staged: vec![[0.0; BLOCK]; columns.div_ceil(BLOCK) * padded_rows], padded_rows }
    }

    /// Adds the products to `logits`, which has room for whole register tiles.
    #[inline(always)]
    pub fn forward<S: Simd, T: Raw, const R: usize, const N: usize>(
        &mut self,
        simd: S,
        rows: Rows<'_, T>,
        weights: &[S::f32s],
        logits: &mut [S::f32s],
    ) {
        let logits = logits.as_chunks_mut::<N>().0.as_chunks_mut::<R>().0;
        let blocks = self.staged.chunks_exact_mut(self.padded_rows);
        for (block, (staged, weights)) in
            blocks.zip(weights.as_chunks::<N>().0.chunks(BLOCK)).enumerate()
        {
            let columns = block * BLOCK..block * BLOCK + weights.len();
            for (row, staged) in rows.now.iter().zip(staged.iter_mut()) {
                match row[columns.start..].first_chunk::<BLOCK>() {
                    Some(whole) => *staged = std::array::from_fn(|k| whole[k].into()),
                    None => staged
                        .iter_mut()
                        .zip(&row[columns.clone()])
                        .for_each(|(to, &x)| *to = x.into()),
                }
            }
            let tiles = &staged.as_chunks::<R>().0[..rows.now.len().div_ceil(R)];
            for (tile, (x, logits)) in tiles.iter().zip(logits.iter_mut()).enumerate() {
                // The next block is the first of the next batch, if this one is the last.
                let ahead = if columns.end < rows.now[0].len() {
                    (rows.now, columns.end)
                } else {
                    (rows.next, 0)
                };
                for row in ahead.0.iter().skip(tile * R).take(R) {
                    for at in (0..=BLOCK).step_by(64 / size_of::<T>()) {
                        prefetch(row.as_ptr().wrapping_add(ahead.1 + at));
                    }
                }
                let mut sums = [[Floats::zero(simd); N]; R];
                for (sum, &z) in sums.as_flattened_mut().iter_mut().zip(logits.as_flattened()) {
                    *sum = sum.with(z);
                }
                for (k, weights) in (0..BLOCK).zip(weights) {
                    multiply(simd, &mut sums, std::array::from_fn(|r| x[r][k]), weights);
                }
                for (z, sum) in logits.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                    *z = sum.1;
                }
            }
        }
    }

    /// Sums each column's gradient over the batch, and updates its weights at once.
    #[inline(always)]
    pub fn backward<S: Simd, const R: usize, const N: usize>(
        &self,
        simd: S,
        grads: &[S::f32s],
        columns: usize,
        update: &mut Update<'_, S>,
    ) {
        for column in (0..columns).step_by(R) {
            let staged = &self.staged[column / BLOCK * self.padded_rows..];
            let mut sums = [[Floats::zero(simd); N]; R];
            for (x, grads) in staged.iter().zip(grads.as_chunks::<N>().0) {
                multiply(simd, &mut sums, x.as_chunks::<R>().0[column % BLOCK / R], grads);
            }
            for (i, sums) in sums.into_iter().enumerate() {
                update.apply((column + i) * N, sums);
            }
        }
    }
}

/// Adds `x[r] * line[v]` to `sums[r][v]`.
#[inline(always)]
fn multiply<S: Simd, const R: usize, const N: usize>(
    simd: S,
    sums: &mut [[Floats<S>; N]; R],
    x: [f32; R],
    line: &[S::f32s; N],
) {
    for (v, &vector) in line.iter().enumerate() {
        for (sums, x) in sums.iter_mut().zip(x) {
            sums[v] = Floats::splat(simd, x).mul_add(Floats::new(simd, vector), sums[v]);
        }
    }
}
