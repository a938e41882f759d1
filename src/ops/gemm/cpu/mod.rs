//! Convolution and linear layers on the CPU, with the batch's rows in the vector lanes.
//!
//! A column is the `TILE` rows at one position of one tile. Threads take runs of columns or tiles,
//! so a tile's activations stay in one core's cache from layer to layer.

mod mapping;
mod padded;
mod pixel_gradient;
mod weight_gradient;
mod winograd;
mod workspace;

use self::mapping::Mapping;
use super::layer::{Gemm, Pass};
use crate::device::simd::has_32_registers;
use crate::ops::microkernel::{ROWS, Strided, microkernel};
use crate::runtime::prelude::*;

/// A layer with more weights than this is taken in several panels of rows.
const PANEL_WEIGHTS: usize = 1 << 19;
/// The most floats in a strip.
const STRIP: usize = 4 * TILE;

pub(super) fn scratch_len(op: &Gemm) -> usize {
    match op.pass {
        Pass::Forward | Pass::InputGradient if op.geometry.is_padded() => {
            Mapping::of(op).scratch_len()
        }
        Pass::Forward => 0,
        Pass::InputGradient => {
            op.x.models * op.x.tiles * (op.geometry.filters * STRIP).max(op.y_tile())
        }
        Pass::WeightGradient => weight_gradient::scratch_len(op),
    }
}

pub(super) fn run(op: &Gemm, cpu: Cpu<'_>) {
    let tiles = op.x.models * op.x.tiles;
    let positions = op.y.shape.pixels();
    let column_work = op.wide_filters() * op.geometry.taps() * TILE;
    match op.pass {
        Pass::Forward | Pass::InputGradient if op.geometry.is_padded() => {
            padded::run(Mapping::of(op), cpu)
        }
        Pass::Forward => cpu.launch(&Columns::<true>(op), tiles * positions, column_work),
        Pass::InputGradient if positions > 1 && cpu.isa.lanes() < TILE => {
            cpu.launch(&pixel_gradient::PixelGradient(op), tiles, positions * column_work);
        }
        Pass::InputGradient => cpu.launch(&Columns::<false>(op), tiles, positions * column_work),
        Pass::WeightGradient => weight_gradient::run(op, cpu),
    }
}

/// Up to N vectors of consecutive columns: where each lies in one copy of `x` and in a plane of
/// `y`.
struct Strip<const N: usize> {
    input: usize,
    /// The tile of the first vector.
    tile: usize,
    x: [usize; N],
    y: [usize; N],
    /// The vectors past this many repeat the first, and are not stored.
    len: usize,
}

/// The part of `tasks` that falls in each block of `size`, as (block, range within it).
fn by_block(tasks: Range<usize>, size: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    (tasks.start / size..tasks.end.div_ceil(size)).map(move |block| {
        let start = block * size;
        (block, tasks.start.max(start) - start..tasks.end.min(start + size) - start)
    })
}

/// The two passes that are GEMMs with the columns across.
///
/// Forward, a task is one column. The GEMM's rows are the filters, and k runs over the taps.
///
/// For the input gradient, a task is one tile. The GEMM's rows are the taps, and k runs over the
/// filters; each result is added to the pixel under its tap. That needs no test for the image's
/// edge, and wastes no FMA.
struct Columns<'a, const FORWARD: bool>(&'a Gemm);

impl Kernel for Columns<'_, true> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        for (input, columns) in by_block(tasks, self.0.x.tiles * self.0.y.shape.pixels()) {
            // SAFETY: a column's outputs belong to its task.
            unsafe { self.columns(simd, input, columns) };
        }
    }
}

impl Kernel for Columns<'_, false> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let op = self.0;
        let positions = op.y.shape.pixels();
        for (model, tiles) in by_block(tasks, op.x.tiles) {
            // Windows overlap, so the order of the additions depends on where strips start. They
            // start afresh in each tile, and so do not move with the number of threads.
            let together = if positions == 1 { tiles.len().max(1) } else { 1 };
            for tile in tiles.step_by(together) {
                let start = (model * op.x.tiles + tile) * op.x_tile();
                // SAFETY: these whole tiles of `dx` belong to these tasks.
                unsafe {
                    op.x.data.part_mut(start, together * op.x_tile()).fill(0.0);
                    self.columns(simd, model, tile * positions..(tile + together) * positions);
                }
            }
        }
    }
}

impl<const FORWARD: bool> Columns<'_, FORWARD> {
    /// # Safety
    /// The columns are those of one copy of `x`, and this thread alone writes their outputs.
    #[inline(always)]
    unsafe fn columns<S: Simd>(&self, simd: S, input: usize, columns: Range<usize>) {
        // Every strip reads all the weights of a panel, so a panel should stay in cache.
        let (filters, taps) = (self.0.wide_filters(), self.0.offsets.taps.len());
        let rows = if FORWARD { filters } else { taps };
        let panel = rows.div_ceil((filters * taps).div_ceil(PANEL_WEIGHTS)).next_multiple_of(ROWS);
        for rows in (0..rows).step_by(panel).map(|first| first..rows.min(first + panel)) {
            // SAFETY: passed on to the caller.
            unsafe {
                match has_32_registers::<S>() {
                    true => self.strips::<S, 4>(simd, input, columns.clone(), rows),
                    false => self.strips::<S, 2>(simd, input, columns.clone(), rows),
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::columns`].
    #[inline(always)]
    unsafe fn strips<S: Simd, const N: usize>(
        &self,
        simd: S,
        input: usize,
        columns: Range<usize>,
        rows: Range<usize>,
    ) {
        let op = self.0;
        let corners = &op.offsets.corners[..];
        let x_tile = op.x_tile();
        let y_tile = op.y_tile();
        let (mut tile, mut position) =
            (columns.start / corners.len(), columns.start % corners.len());
        let mut lane = 0;
        let mut left = columns.len() * TILE / S::F32_LANES;
        while left > 0 {
            let mut strip = Strip { input, tile, x: [0; N], y: [0; N], len: left.min(N) };
            for n in 0..N {
                if n >= left {
                    (strip.x[n], strip.y[n]) = (strip.x[0], strip.y[0]);
                    continue;
                }
                strip.x[n] = (input * op.x.tiles + tile) * x_tile + corners[position] + lane;
                strip.y[n] = tile * y_tile + position * TILE + lane;
                lane = (lane + S::F32_LANES) % TILE;
                position += usize::from(lane == 0);
                if position == corners.len() {
                    (tile, position) = (tile + 1, 0);
                }
            }
            left -= strip.len;
            if !FORWARD {
                // SAFETY: passed on to the caller.
                unsafe { self.pack(simd, &strip) };
            }
            let mut first = rows.start;
            while first < rows.end {
                // SAFETY: each arm takes no more rows than are left; the rest is the caller's.
                first += unsafe {
                    match rows.end - first {
                        ROWS.. => self.block::<S, ROWS, N>(simd, &strip, first),
                        4.. => self.block::<S, 4, N>(simd, &strip, first),
                        2.. => self.block::<S, 2, N>(simd, &strip, first),
                        _ => self.block::<S, 1, N>(simd, &strip, first),
                    }
                };
            }
        }
    }

    #[inline(always)]
    fn packed_at<const N: usize>(&self, strip: &Strip<N>) -> usize {
        (strip.input * self.0.x.tiles + strip.tile) * self.0.geometry.filters * STRIP
    }

    /// Copies the strip of each filter's `dy` side by side. The planes are often a multiple of 4 KB
    /// apart, and would all fall in one set of the L1 cache.
    ///
    /// # Safety
    /// As for [`Self::block`].
    #[inline(always)]
    unsafe fn pack<S: Simd, const N: usize>(&self, simd: S, strip: &Strip<N>) {
        let op = self.0;
        let filters = self.0.geometry.filters;
        // SAFETY: the strip's first tile, and so its scratch, is this thread's; no task writes
        // `dy`.
        let (packed, dy) = unsafe {
            (op.scratch.part_mut(self.packed_at(strip), filters * STRIP), op.y.data.all())
        };
        let planes = &op.offsets.planes[strip.input * filters..][..filters];
        for (filter, plane) in planes.iter().enumerate() {
            for (n, column) in strip.y.iter().enumerate() {
                Floats::load(simd, dy, plane + column)
                    .store(packed, (filter * N + n) * S::F32_LANES);
            }
        }
    }

    /// Rows `first..first + M` of the GEMM. Returns M.
    ///
    /// # Safety
    /// The rows and the strip are in range, and this thread alone writes the strip's outputs.
    #[inline(always)]
    unsafe fn block<S: Simd, const M: usize, const N: usize>(
        &self,
        simd: S,
        strip: &Strip<N>,
        first: usize,
    ) -> usize {
        let op = self.0;
        let (taps, filters) = (&op.offsets.taps, op.geometry.filters);
        if FORWARD {
            // SAFETY: the filters exist, a corner plus a tap lies within a tile of `x`, and the strip's
            // outputs are this thread's.
            unsafe {
                let filter = strip.input * op.wide_filters() + first;
                let (x, y) = (op.x.data.pointer().cast_const(), op.y.data.pointer());
                let mut sum = [[Floats::zero(simd); N]; M];
                for (sum, &bias) in sum.iter_mut().zip(op.parameters.bias.part(filter, M)) {
                    *sum = [Floats::splat(simd, bias); N];
                }
                let weights = op.parameters.weights.pointer().add(filter * taps.len()).cast_const();
                let windows = strip.x.map(|at| x.add(at));
                let weights = Strided { start: weights, m_step: taps.len(), k_step: 1 };
                let sum = microkernel(simd, sum, weights, windows, taps.iter().copied());
                for (m, sum) in sum.into_iter().enumerate() {
                    let plane = y.add(op.offsets.planes[filter + m]);
                    for (n, sum) in sum.into_iter().enumerate() {
                        if n < strip.len {
                            sum.write(plane.add(strip.y[n]));
                        }
                    }
                }
            }
        } else {
            // SAFETY: the taps exist, a corner plus a tap lies within a tile of `dx`, and that tile is
            // this thread's.
            unsafe {
                let weights =
                    op.parameters.weights.pointer().add(strip.input * filters * taps.len() + first);
                let dx = op.x.data.pointer();
                let packed = op.scratch.pointer().add(self.packed_at(strip));
                let columns = std::array::from_fn(|n| packed.add(n * S::F32_LANES).cast_const());
                let zero = [[Floats::zero(simd); N]; M];
                let lines = (0..filters).map(|f| f * N * S::F32_LANES);
                let weights = Strided { start: weights, m_step: 1, k_step: taps.len() };
                let sum = microkernel(simd, zero, weights, columns, lines);
                for (sum, tap) in sum.into_iter().zip(&taps[first..first + M]) {
                    for (n, sum) in sum.into_iter().enumerate() {
                        if n < strip.len {
                            let pixel = dx.add(strip.x[n] + tap);
                            (Floats::read(simd, pixel) + sum).write(pixel);
                        }
                    }
                }
            }
        }
        M
    }
}
