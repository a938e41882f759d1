//! The forward pass and the input gradient of a padded convolution. Each maps the channels of one
//! tensor to those of another through a stack of small matrices: one for each place in the window, or
//! for a 3x3 window at stride 1 those of [`winograd`]. A first launch lays the weights out as that
//! stack, `[model][matrix][channel read][channel written]`.
//!
//! Work goes a pair of vectors at a time: with AVX2 the two halves of a column, with AVX-512 two columns.

use std::ops::Range;

use super::workspace::Workspace;
use super::{Gemm, Pass, ROWS, product, winograd};
use crate::device::simd::{Cpu, Floats, Kernel, Simd, prefetch};
use crate::ops::shortcut::{Pixels, TileFinish};
use crate::runtime::{TILE, Tensor};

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

    fn is_winograd(self) -> bool {
        (self.op.geometry.window, self.op.geometry.stride) == (3, 1)
    }

    fn matrices(self) -> usize {
        if self.is_winograd() { winograd::POINTS } else { self.op.geometry.window.pow(2) }
    }

    #[inline(always)]
    pub fn matrix_len(self) -> usize {
        self.from.shape.channels * self.outs
    }

    pub fn scratch_len(self) -> usize {
        self.to.models * self.matrices() * self.matrix_len()
    }

    pub fn run(self, cpu: Cpu<'_>) {
        let (tiles, to) = (self.to.models * self.to.tiles, self.to.shape);
        let lines = self.to.models * self.from.shape.channels;
        cpu.launch(&Stack(self), lines, self.matrices() * self.outs * 16);
        let row_work = to.width * self.op.geometry.window.pow(2) * self.matrix_len() * TILE;
        match self.is_winograd() {
            true => {
                let bands = tiles * to.height.div_ceil(winograd::SQUARE);
                cpu.launch(&winograd::Bands(self), bands, row_work);
            }
            false => cpu.launch(&Direct(self), tiles * to.height, row_work),
        }
    }

    /// `tile` counts those of `to`, over all models.
    ///
    /// # Safety
    /// Nothing writes to `from`, the matrices or the biases while the result lives.
    #[inline(always)]
    pub unsafe fn tile(self, tile: usize) -> Tile<'a> {
        let (op, model, channels) = (self.op, tile / self.to.tiles, self.to.shape.channels);
        let read =
            model / (self.to.models / self.from.models) * self.to.tiles + tile % self.to.tiles;
        let (len, stack) = (self.from.shape.features() * TILE, self.matrices() * self.matrix_len());
        let biased = op.pass == Pass::Forward && op.geometry.bias;
        // SAFETY: passed on to the caller.
        unsafe {
            Tile {
                x: self.from.data.part(read * len, len),
                matrices: op.scratch.part(model * stack, stack),
                bias: if biased {
                    op.parameters.bias.part(model * channels, channels)
                } else {
                    &[]
                },
                from: Pixels::of(self.from, read, 1),
                to: Pixels::of(self.to, tile, 1),
                finish: op.finish.tile(self.to, tile),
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
    pub finish: TileFinish,
}

impl Tile<'_> {
    #[inline(always)]
    pub fn bias(self, channel: usize) -> f32 {
        self.bias.get(channel).copied().unwrap_or(0.0)
    }

    /// Finishes a vector that has its bias, and stores it.
    ///
    /// # Safety
    /// The pixel lies in the tile, and belongs to this thread.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(self, simd: S, z: Floats<S>, at @ [c, i, j, lane]: [usize; 4]) {
        // SAFETY: passed on to the caller.
        unsafe { self.finish.apply(simd, z, at).write(self.to.at(c, i, j).add(lane)) }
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

/// `sums[m] = sum over k of matrix[k][m] * input k`, plus the old `sums[m]` if `ADD`. Each is a pair
/// of vectors, and there is a multiple of four sums. The `ins` inputs lie `step` floats apart, and
/// each of a pair in its own slice.
#[inline(always)]
pub fn multiply<S: Simd, const ADD: bool>(
    simd: S,
    matrix: &[f32],
    operand @ (inputs, ins, step): ([&[f32]; 2], usize, usize),
    sums: &mut [f32],
) {
    #[inline(always)]
    fn block<S: Simd, const M: usize, const ADD: bool>(
        simd: S,
        matrix: &[f32],
        (inputs, ins, step): ([&[f32]; 2], usize, usize),
        sums: &mut [f32],
        first: usize,
    ) -> usize {
        let (pair, outs) = (2 * S::F32_LANES, sums.len() / (2 * S::F32_LANES));
        let sums = &mut sums[first * pair..][..M * pair];
        let mut sum = [[Floats::splat(simd, 0.0); 2]; M];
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
            product(simd, sum, (matrix.as_ptr().add(first), 1, outs), columns, steps)
        };
        for (n, sum) in sum.as_flattened().iter().enumerate() {
            sum.store(sums, n * S::F32_LANES);
        }
        M
    }
    let (mut first, outs) = (0, sums.len() / (2 * S::F32_LANES));
    let shorter = inputs[0].len().min(inputs[1].len());
    assert!(matrix.len() == ins * outs && shorter + step >= ins * step + S::F32_LANES);
    while first < outs {
        first += match outs - first {
            4 | 8 => block::<S, 4, ADD>(simd, matrix, operand, sums, first),
            _ => block::<S, ROWS, ADD>(simd, matrix, operand, sums, first),
        };
    }
}

/// Lays out the matrices. A task is one line of each of one model's.
struct Stack<'a>(Mapping<'a>);

impl Kernel for Stack<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let (map, op) = (self.0, self.0.op);
        let (ins, written) = (map.from.shape.channels, map.to.shape.channels);
        let (area, forward) = (op.geometry.window.pow(2), op.pass == Pass::Forward);
        // From one channel's window of weights to the next channel's: read, and written.
        let (by_in, by_out) = if forward { (area, ins * area) } else { (written * area, area) };
        for task in tasks {
            let (model, channel, len) = (task / ins, task % ins, ins * written * area);
            // SAFETY: no task writes the weights.
            let weights =
                &unsafe { op.parameters.weights.part(model * len, len) }[channel * by_in..];
            let line = |matrix: usize| {
                let start = ((model * map.matrices() + matrix) * ins + channel) * map.outs;
                // SAFETY: this line of each matrix belongs to this task, which takes one at a time.
                unsafe { op.scratch.part_mut(start, written) }
            };
            if !map.is_winograd() {
                for tap in 0..area {
                    let taps = weights[tap..].iter().step_by(by_out);
                    line(tap).iter_mut().zip(taps).for_each(|(to, from)| *to = *from);
                }
                continue;
            }
            for first in (0..written).step_by(S::F32_LANES) {
                let mut taps = [[0.0; TILE]; 9];
                for lane in 0..S::F32_LANES.min(written - first) {
                    for (tap, &weight) in weights[(first + lane) * by_out..][..9].iter().enumerate()
                    {
                        // The input gradient is a convolution with the window turned half round.
                        taps[if forward { tap } else { 8 - tap }][lane] = weight;
                    }
                }
                for (matrix, weights) in winograd::weights(simd, &taps).into_iter().enumerate() {
                    weights.store_up_to(&mut line(matrix)[first..]);
                }
            }
        }
    }
}

/// Any window and stride. A task is one row of pixels of one tile. It keeps the rows under its window
/// as `[column][channel]`: planes are often a multiple of 4 KB apart, and a pixel's channels would all
/// fall in one set of the L1 cache.
struct Direct<'a>(Mapping<'a>);

impl Direct<'_> {
    /// Along one axis, the pixel read that a place in the window joins to a pixel written.
    #[inline(always)]
    fn source(&self, pixel: usize, place: usize, side: usize) -> Option<usize> {
        let (stride, padding) = (self.0.op.geometry.stride, self.0.op.geometry.padding);
        let source = match self.0.op.pass {
            Pass::Forward => (pixel * stride + place).checked_sub(padding)?,
            _ => (pixel + padding).checked_sub(place).filter(|at| at % stride == 0)? / stride,
        };
        (source < side).then_some(source)
    }
}

impl Kernel for Direct<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let (map, pair, mut workspace) = (self.0, 2 * S::F32_LANES, Workspace::take());
        let (from, to, window) = (map.from.shape, map.to.shape, map.op.geometry.window);
        let (pixel_len, row_len) = (from.channels * TILE, from.width * from.channels * TILE);
        let floats = workspace.floats(window * row_len + pixel_len + map.outs * pair);
        let (rows, sums) = floats.split_at_mut(window * row_len + pixel_len);
        // After the rows comes a pixel of zeros, which stands for any that is missing.
        rows[window * row_len..].fill(0.0);
        let mut first_new = 0;
        for task in tasks {
            // SAFETY: no task writes what is read.
            let (tile, i) = (unsafe { map.tile(task / to.height) }, task % to.height);
            let under = (0..window).filter_map(|u| Some((u, self.source(i, u, from.height)?)));
            let old = if i == 0 { 0 } else { first_new };
            first_new = under.clone().map(|(_, row)| row + 1).fold(old, usize::max);
            for (_, row) in under.clone().filter(|&(_, row)| row >= old) {
                let kept = rows[row % window * row_len..][..row_len].as_chunks_mut::<TILE>().0;
                for (channel, plane) in tile.x.as_chunks().0.chunks(from.pixels()).enumerate() {
                    for (j, column) in plane[row * from.width..][..from.width].iter().enumerate() {
                        prefetch(tile.from.at(channel + 1, row, j));
                        kept[j * from.channels + channel] = *column;
                    }
                }
            }
            for vectors in pairs::<S>(to.width) {
                sums.fill(0.0);
                for v in 0..window {
                    let columns = vectors.map(|(j, _)| self.source(j, v, from.width));
                    for (u, row) in under.clone().filter(|_| columns != [None; 2]) {
                        let inputs = [0, 1].map(|n| match columns[n] {
                            Some(j) => {
                                &rows[row % window * row_len + j * pixel_len + vectors[n].1..]
                            }
                            None => &rows[window * row_len..],
                        });
                        let matrix = &tile.matrices[(u * window + v) * map.matrix_len()..];
                        let matrix = &matrix[..map.matrix_len()];
                        multiply::<S, true>(simd, matrix, (inputs, from.channels, TILE), sums);
                    }
                }
                for (channel, sums) in sums.chunks(pair).take(to.channels).enumerate() {
                    for (n, (j, lane)) in vectors.into_iter().enumerate() {
                        let z = Floats::load(simd, sums, n * S::F32_LANES) + tile.bias(channel);
                        prefetch(tile.to.at(channel, i, j + 2));
                        // SAFETY: this row of each plane belongs to this task.
                        unsafe { tile.store(simd, z, [channel, i, j, lane]) };
                    }
                }
            }
        }
    }
}
