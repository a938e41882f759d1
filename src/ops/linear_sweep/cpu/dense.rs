//! The two products for inputs of which few are zero: blocked GEMMs, with the heads in the lanes.

use super::state::{Raw, Rows, Update};
use crate::runtime::prelude::*;

/// The columns of a block. Its inputs, its weights and the batch's logits share the L1 cache.
const BLOCK: usize = 32;
/// The rows, or in the backward pass the columns, of a register tile.
const SIDE: usize = 4;

/// `[block][row][BLOCK]`: the batch, as floats.
pub(super) struct Dense {
    staged: Vec<[f32; BLOCK]>,
    padded_rows: usize,
}

/// Runs `$body` for each run of up to three of a pack's vectors, which starts at `$first` and has
/// the constant length `$V`.
macro_rules! by_runs {
    ($simd:expr, $vectors:expr, $first:ident, $V:ident => $body:expr) => {{
        let mut $first = 0;
        while $first < $vectors {
            $first += match $vectors - $first {
                1 => by_runs!($simd, $V = 1, $body),
                2 | 4 => by_runs!($simd, $V = 2, $body),
                _ => by_runs!($simd, $V = 3, $body),
            };
        }
    }};
    ($simd:expr, $V:ident = $count:literal, $body:expr) => {{
        const $V: usize = $count;
        outlined!($simd, $body);
        $V
    }};
}

impl Dense {
    pub fn new(batch: usize, columns: usize) -> Self {
        let padded_rows = batch.next_multiple_of(SIDE);
        Self { staged: vec![[0.0; BLOCK]; columns.div_ceil(BLOCK) * padded_rows], padded_rows }
    }

    /// Adds the products to `logits`, which has room for whole register tiles.
    #[inline(always)]
    pub fn forward<S: Simd, T: Raw>(
        &mut self,
        simd: S,
        rows: Rows<'_, T>,
        (weights, vectors): (&[S::f32s], usize),
        logits: &mut [S::f32s],
    ) {
        let blocks = self.staged.chunks_exact_mut(self.padded_rows);
        for (block, (staged, weights)) in blocks.zip(weights.chunks(BLOCK * vectors)).enumerate() {
            let columns = block * BLOCK..block * BLOCK + weights.len() / vectors;
            for (row, staged) in rows.now.iter().zip(staged.iter_mut()) {
                prefetch(row.as_ptr().wrapping_add(columns.end + BLOCK));
                match row[columns.start..].first_chunk::<BLOCK>() {
                    Some(whole) => *staged = std::array::from_fn(|k| whole[k].into()),
                    None => staged
                        .iter_mut()
                        .zip(&row[columns.clone()])
                        .for_each(|(to, &x)| *to = x.into()),
                }
            }
            let tiles = &staged.as_chunks::<SIDE>().0[..rows.now.len().div_ceil(SIDE)];
            by_runs!(simd, vectors, first, V => {
                for (tile, (x, logits)) in tiles.iter().zip(logits.chunks_exact_mut(SIDE * vectors)).enumerate() {
                    if first == 0 {
                        (0..SIDE).for_each(|r| rows.prefetch(tile * SIDE + r, columns.clone()));
                    }
                    let mut sums = [[Floats::zero(simd); V]; SIDE];
                    for (r, sums) in sums.iter_mut().enumerate() {
                        for (sum, &z) in sums.iter_mut().zip(&logits[r * vectors + first..][..V]) {
                            *sum = sum.with(z);
                        }
                    }
                    let lines = (weights[first..].as_ptr(), vectors, columns.len());
                    // SAFETY: each of the block's columns has a line of weights, and an input in
                    // each row.
                    unsafe { multiply(simd, &mut sums, (x.as_ptr().cast(), [BLOCK, 1]), lines) };
                    for (r, sums) in sums.into_iter().enumerate() {
                        logits[r * vectors + first..][..V].iter_mut().zip(sums).for_each(|(z, sum)| *z = sum.1);
                    }
                }
            });
        }
    }

    /// Sums each column's gradient over the batch, and updates its weights at once.
    #[inline(always)]
    pub fn backward<S: Simd>(
        &self,
        simd: S,
        (grads, vectors): (&[S::f32s], usize),
        columns: usize,
        update: &mut Update<'_, S>,
    ) {
        for (block, staged) in self.staged.chunks_exact(self.padded_rows).enumerate() {
            let staged = &staged[..grads.len() / vectors];
            by_runs!(simd, vectors, first, V => {
                for column in (block * BLOCK..columns.min((block + 1) * BLOCK)).step_by(SIDE) {
                    let mut sums = [[Floats::zero(simd); V]; SIDE];
                    let x = staged.as_flattened()[column % BLOCK..].as_ptr();
                    let lines = (grads[first..].as_ptr(), vectors, staged.len());
                    // SAFETY: each row has a line of gradients, and a block is whole tiles wide.
                    unsafe { multiply(simd, &mut sums, (x, [1, BLOCK]), lines) };
                    for (i, sums) in sums.into_iter().enumerate() {
                        update.apply((column + i) * vectors + first, sums);
                    }
                }
            });
        }
    }
}

/// Adds `x[i * across + k * along] * lines[k * pitch + v]` to `sums[i][v]`, for `k` below `depth`.
///
/// # Safety
/// All of those can be read.
#[inline(always)]
unsafe fn multiply<S: Simd, const V: usize>(
    simd: S,
    sums: &mut [[Floats<S>; V]; SIDE],
    (x, [across, along]): (*const f32, [usize; 2]),
    (lines, pitch, depth): (*const S::f32s, usize, usize),
) {
    for k in 0..depth {
        // SAFETY: passed on to the caller.
        let line = unsafe { *lines.add(k * pitch).cast::<[S::f32s; V]>() };
        for (i, sums) in sums.iter_mut().enumerate() {
            // SAFETY: passed on to the caller.
            let x = Floats::splat(simd, unsafe { *x.add(i * across + k * along) });
            for (sum, w) in sums.iter_mut().zip(line) {
                *sum = x.mul_add(x.with(w), *sum);
            }
        }
    }
}
