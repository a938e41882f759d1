//! What the two forms of a padded convolution share: its operands, and its stack of small GEMMs.

use crate::ops::gemm::layer::{Gemm, Pass};
use crate::ops::microkernel::{ROWS, Strided, microkernel};
use crate::ops::shortcut::{Pixels, TileEpilogue};
use crate::runtime::prelude::*;

/// The matrices of Winograd's form: one for each point of a 6x6 patch.
pub const POINTS: usize = 36;

/// One pass, from the tensor that it reads to the one that it writes.
#[derive(Clone, Copy)]
pub struct Mapping<'a> {
    pub op: &'a Gemm,
    pub from: &'a Tensor,
    pub to: &'a Tensor,
    /// The length of a matrix's lines: the channels written, and zeros up to a whole block.
    pub outs: usize,
}

impl<'a> Mapping<'a> {
    pub fn of(op: &'a Gemm) -> Self {
        let (from, to) = if op.pass == Pass::Forward { (&op.x, &op.y) } else { (&op.y, &op.x) };
        Self { op, from, to, outs: to.shape.channels.next_multiple_of(4) }
    }

    pub fn is_winograd(self) -> bool {
        (self.op.geometry.window_rows(), self.op.geometry.stride) == (3, 1)
    }

    pub fn matrices(self) -> usize {
        if self.is_winograd() { POINTS } else { self.op.geometry.window_area() }
    }

    #[inline(always)]
    pub fn matrix_len(self) -> usize {
        self.from.shape.channels * self.outs
    }

    pub fn scratch_len(self) -> usize {
        self.to.models * self.matrices() * self.matrix_len()
    }

    /// `tile` counts those of `to`, over all models.
    ///
    /// # Safety
    /// Nothing writes to `from`, the matrices or the biases while the result lives.
    #[inline(always)]
    pub unsafe fn tile(self, tile: usize) -> Tile<'a> {
        let op = self.op;
        let model = tile / self.to.tiles;
        let read =
            model / (self.to.models / self.from.models) * self.to.tiles + tile % self.to.tiles;
        let len = self.from.shape.features() * TILE;
        let stack = self.matrices() * self.matrix_len();
        let biases = if op.pass == Pass::Forward { op.geometry.biases() } else { 0 };
        // SAFETY: passed on to the caller.
        unsafe {
            Tile {
                x: self.from.data.part(read * len, len),
                matrices: op.scratch.part(model * stack, stack),
                bias: op.parameters.bias.part(model * biases, biases),
                from: Pixels::of(self.from, read, 1),
                to: Pixels::of(self.to, tile, 1),
                epilogue: op.epilogue.tile(self.to, tile),
            }
        }
    }
}

/// One tile that is being written, and what is read for it.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub x: &'a [f32],
    pub matrices: &'a [f32],
    bias: &'a [f32],
    pub from: Pixels,
    pub to: Pixels,
    pub epilogue: TileEpilogue,
}

impl Tile<'_> {
    #[inline(always)]
    pub fn bias(self, channel: usize) -> f32 {
        self.bias.get(channel).copied().unwrap_or(0.0)
    }

    /// Applies the epilogue to a vector that has its bias, and stores it.
    ///
    /// # Safety
    /// The pixel lies in the tile, and belongs to this thread.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(self, simd: S, z: Floats<S>, at @ [c, i, j, lane]: [usize; 4]) {
        // SAFETY: passed on to the caller.
        unsafe { self.epilogue.apply(simd, z, at).write(self.to.at(c, i, j).add(lane)) }
    }
}

/// The vectors of a row of columns in pairs, each as (column, first lane). An odd one comes twice.
#[inline(always)]
pub fn pairs<S: Simd>(columns: usize) -> impl Iterator<Item = [(usize, usize); 2]> {
    let last = columns * TILE - S::F32_LANES;
    (0..=last)
        .step_by(2 * S::F32_LANES)
        .map(move |at| [at, last.min(at + S::F32_LANES)].map(|at| (at / TILE, at % TILE)))
}

/// The right operand of [`multiply`]: `ins` inputs that lie `step` floats apart. Each is a pair of
/// vectors, and each of a pair lies in its own slice.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub pair: [&'a [f32]; 2],
    pub ins: usize,
    pub step: usize,
}

/// `sums[m] = sum over k of matrix[k][m] * input k`, plus the old `sums[m]` if `ADD`. Each is a
/// pair of vectors, and there is a multiple of four sums.
#[inline(always)]
pub fn multiply<S: Simd, const ADD: bool>(
    simd: S,
    matrix: &[f32],
    operand @ Inputs { pair: inputs, ins, step }: Inputs<'_>,
    sums: &mut [f32],
) {
    #[inline(always)]
    fn block<S: Simd, const M: usize, const ADD: bool>(
        simd: S,
        matrix: &[f32],
        Inputs { pair: inputs, ins, step }: Inputs<'_>,
        sums: &mut [f32],
        first: usize,
    ) -> usize {
        let pair = 2 * S::F32_LANES;
        let outs = sums.len() / (2 * S::F32_LANES);
        let sums = &mut sums[first * pair..][..M * pair];
        let mut sum = [[Floats::zero(simd); 2]; M];
        if ADD {
            for (n, sum) in sum.as_flattened_mut().iter_mut().enumerate() {
                *sum = Floats::load(simd, sums, n * S::F32_LANES);
            }
        }
        // A block reads down the matrix, which the processor does not foresee. So each asks for its
        // share of the next matrix.
        let next = matrix.as_ptr().wrapping_add((outs + first) * ins);
        (0..M * ins).step_by(TILE).for_each(|at| prefetch(next.wrapping_add(at)));
        // SAFETY: the matrix has `ins` lines of `outs`, the block lies within a line as it does
        // within `sums`, and the inputs are long enough.
        let sum = unsafe {
            let columns = [inputs[0].as_ptr(), inputs[1].as_ptr()];
            let steps = (0..ins).map(|k| k * step);
            let left = Strided { start: matrix.as_ptr().add(first), m_step: 1, k_step: outs };
            microkernel(simd, sum, left, columns, steps)
        };
        for (n, sum) in sum.as_flattened().iter().enumerate() {
            sum.store(sums, n * S::F32_LANES);
        }
        M
    }
    let mut first = 0;
    let outs = sums.len() / (2 * S::F32_LANES);
    let shorter = inputs[0].len().min(inputs[1].len());
    assert!(matrix.len() == ins * outs && shorter + step >= ins * step + S::F32_LANES);
    while first < outs {
        first += match outs - first {
            4 | 8 => block::<S, 4, ADD>(simd, matrix, operand, sums, first),
            _ => block::<S, ROWS, ADD>(simd, matrix, operand, sums, first),
        };
    }
}
