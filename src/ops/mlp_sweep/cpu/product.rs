//! The one matrix product that all passes use, `C = A B`, and the transposition between them.
//!
//! An element of `A` is broadcast, so it may have any strides. `B` is in panels of `TILE` columns,
//! and its columns are in the lanes. So no width of a layer wastes a lane in the forward pass.

use crate::device::simd::{has_32_registers, transposed};
use crate::ops::microkernel::{ROWS, Strided, microkernel};
use crate::runtime::prelude::*;

/// What a sum starts from, and what is done with it.
#[derive(Clone, Copy)]
pub(super) enum Ends {
    /// It starts from its row's bias, and perhaps goes through ReLU.
    Forward {
        bias: *const f32,
        relu: bool,
    },
    /// It is kept where this matrix, laid out like `C`, is above zero.
    Masked(*const f32),
    Plain,
}

/// The terms of a sum come in runs. Strides count floats.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub a: *const f32,
    pub a_row: usize,
    pub a_term: usize,
    pub a_run: usize,
    /// `[panel][run][term][TILE]`
    pub b: *const f32,
    pub b_panel: usize,
    pub c: *mut f32,
    pub c_row: usize,
    pub c_panel: usize,
    pub rows: usize,
    /// A whole number of vectors.
    pub columns: usize,
    pub runs: usize,
    pub terms: usize,
    pub ends: Ends,
}

impl Product {
    /// # Safety
    /// The three matrices and those of `ends` have these sizes, and nothing else overlaps `C`.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&self, simd: S) {
        // SAFETY: passed on to the caller.
        outlined!(simd, unsafe {
            let mut column = 0;
            while column < self.columns {
                let vectors = (self.columns - column) / S::F32_LANES;
                // Few rows need more vectors, to have enough sums under way.
                column += if vectors >= 4 && (has_32_registers::<S>() || self.rows <= 2) {
                    self.strip::<S, 4>(simd, column)
                } else if vectors >= 2 {
                    self.strip::<S, 2>(simd, column)
                } else {
                    self.strip::<S, 1>(simd, column)
                };
            }
        });
    }

    /// All rows of `N` vectors of columns, in tiles of about equal height. Returns the columns.
    #[inline(always)]
    unsafe fn strip<S: Simd, const N: usize>(&self, simd: S, column: usize) -> usize {
        let mut row = 0;
        while row < self.rows {
            let left = self.rows - row;
            let height = match left {
                ..=ROWS => left,
                7 | 8 => 4,
                9 | 10 | 13..=15 => 5,
                _ => ROWS,
            };
            let narrow = N <= 2 || has_32_registers::<S>();
            // SAFETY: passed on to the caller of `run`.
            unsafe {
                match height {
                    6 if narrow => self.tile::<S, 6, N>(simd, row, column),
                    5 if narrow => self.tile::<S, 5, N>(simd, row, column),
                    4 if narrow => self.tile::<S, 4, N>(simd, row, column),
                    3 if narrow => self.tile::<S, 3, N>(simd, row, column),
                    2 => self.tile::<S, 2, N>(simd, row, column),
                    _ => self.tile::<S, 1, N>(simd, row, column),
                }
            }
            row += height;
        }
        N * S::F32_LANES
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices place the tile in three matrices")]
    unsafe fn tile<S: Simd, const M: usize, const N: usize>(
        &self,
        simd: S,
        row: usize,
        column: usize,
    ) {
        // A strip starts on a panel, or lies within one.
        let place = |column: usize, panel: usize| column / TILE * panel + column % TILE;
        let zero = Floats::zero(simd);
        let mut sums = [[zero; N]; M];
        // SAFETY: passed on to the caller of `run`.
        unsafe {
            if let Ends::Forward { bias, .. } = self.ends {
                for m in 0..M {
                    sums[m] = [zero.like(*bias.add(row + m)); N];
                }
            }
            let b = self.b.add(place(column, self.b_panel));
            let vectors = std::array::from_fn(|n| b.add(place(n * S::F32_LANES, self.b_panel)));
            for run in 0..self.runs {
                let start = self.a.add(row * self.a_row + run * self.a_run);
                let a = Strided { start, m_step: self.a_row, k_step: self.a_term };
                let terms = (run * self.terms..(run + 1) * self.terms).map(|term| term * TILE);
                sums = microkernel(simd, sums, a, vectors, terms);
            }
            let corner = row * self.c_row + place(column, self.c_panel);
            let (c, c_row, c_panel) = (self.c, self.c_row, self.c_panel);
            let at = |m: usize, n: usize| corner + m * c_row + place(n * S::F32_LANES, c_panel);
            macro_rules! store {
                (|$sum:ident, $at:ident| $value:expr) => {
                    for m in 0..M {
                        for n in 0..N {
                            let ($sum, $at) = (sums[m][n], at(m, n));
                            $value.write(c.add($at));
                        }
                    }
                };
            }
            match self.ends {
                Ends::Forward { relu: true, .. } => store!(|sum, at| zero.above(sum).zero(sum)),
                Ends::Masked(x) => {
                    store!(|sum, at| Floats::read(simd, x.add(at)).equals(zero).zero(sum));
                }
                _ => store!(|sum, at| sum),
            }
        }
    }
}

/// Fills `out` with the dot products of a line and of the first features of `x`. Both come a tile of rows at a time, and
/// those of `x` are `panel` floats apart.
#[inline(always)]
pub(super) fn dots<'a, S: Simd>(
    simd: S,
    line: impl Iterator<Item = &'a [f32]> + Clone,
    x: &[f32],
    panel: usize,
    out: &mut [f32],
) {
    const TOGETHER: usize = 8;
    for (block, out) in out.chunks_mut(TOGETHER).enumerate() {
        let mut sums = [Floats::zero(simd); TOGETHER];
        for (tile, line) in line.clone().enumerate() {
            let x = &x[tile * panel + block * TOGETHER * TILE..][..TOGETHER * TILE];
            for lane in (0..TILE).step_by(S::F32_LANES) {
                let factor = Floats::load(simd, line, lane);
                for (feature, sum) in sums.iter_mut().enumerate() {
                    *sum = factor.mul_add(Floats::load(simd, x, feature * TILE + lane), *sum);
                }
            }
        }
        for (out, sum) in out.iter_mut().zip(sums) {
            *out = sum.sum();
        }
    }
}

/// Transposes squares of `TILE` x `TILE`, from `[down][across]` to `[across][down]`. Of each
/// matrix of `from` it takes the first `lines`, rounded up to 4; those have `pitch` in all.
#[inline(always)]
pub(super) fn transpose(from: &[f32], to: &mut [f32], [down, pitch, lines]: [usize; 3]) {
    assert!(lines <= pitch && pitch.is_multiple_of(TILE));
    assert!(from.len().min(to.len()) >= down * pitch * TILE);
    for panel in 0..down {
        for line in (0..lines).step_by(4) {
            let source = (panel * pitch + line) * TILE;
            let target = (line / TILE * down + panel) * TILE * TILE + line % TILE;
            for column in (0..TILE).step_by(4) {
                // SAFETY: both squares lie within `down * pitch * TILE` floats.
                unsafe {
                    let read = |k: usize| {
                        from.as_ptr().add(source + k * TILE + column).cast::<[u32; 4]>().read()
                    };
                    let square = transposed([read(0), read(1), read(2), read(3)]);
                    for (k, line) in square.into_iter().enumerate() {
                        let at = to.as_mut_ptr().add(target + (column + k) * TILE);
                        at.cast::<[u32; 4]>().write(line);
                    }
                }
            }
        }
    }
}
