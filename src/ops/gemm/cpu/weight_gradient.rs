//! The weight gradients on the CPU. Each takes two launches, with a scratch buffer between them.

use super::workspace::Workspace;
use crate::device::simd::{has_32_registers, transposed};
use crate::ops::gemm::layer::{Gemm, Geometry, Offsets};
use crate::ops::microkernel::{ROWS, Strided, microkernel};
use crate::runtime::prelude::*;

pub fn scratch_len(op: &Gemm) -> usize {
    let rows = op.y.tiles * TILE;
    let taps = op.geometry.taps();
    op.x.models
        * match op.geometry.is_linear() {
            true => rows * (taps.next_multiple_of(TILE) + op.wide_filters().next_multiple_of(ROWS)),
            false => op.y.tiles * op.wide_filters() * (taps + 1),
        }
}

pub fn run(op: &Gemm, cpu: Cpu<'_>) {
    let tiles = op.x.models * op.x.tiles;
    let filters = op.wide_filters();
    let taps = op.geometry.taps();
    if op.geometry.is_linear() {
        cpu.launch(&Transpose(op), tiles, taps * TILE * 16);
        let blocks = op.x.models * filters.div_ceil(ROWS);
        cpu.launch(&LinearWeightGradient(op), blocks, ROWS * taps * op.x.tiles * TILE);
    } else {
        let pairs = tiles * filters.div_ceil(2);
        cpu.launch(&ConvWeightGradient(op), pairs, 2 * taps * op.y.shape.pixels() * TILE);
        cpu.launch(&SumTiles(op), op.x.models * filters, taps * op.x.tiles * 4);
    }
}

/// Copies a tile of `x` into the middle of its padding, which it leaves alone.
fn frame(geometry @ Geometry { input, padding, .. }: Geometry, x: &[f32], framed: &mut [f32]) {
    let frame = geometry.framed();
    for (line, pixels) in x.chunks(input.width * TILE).enumerate() {
        let row = line / input.height * frame.height + line % input.height + padding;
        framed[(row * frame.width + padding) * TILE..][..pixels.len()].copy_from_slice(pixels);
    }
}

/// The taps whose sums stay in registers together.
const TAPS: usize = 5;

/// A few filters take the positions over so many pixels in turn, while those are in the L1 cache.
const PIXELS: usize = 256;

/// Adds some positions to the sums of `M` filters at some taps, which stay in registers meanwhile.
///
/// # Safety
/// Each of `dy` has a column for each corner, and each of `under` has one at each corner.
#[inline(always)]
unsafe fn over_positions<S: Simd, const M: usize>(
    simd: S,
    dy: [*const f32; M],
    under: [*const f32; TAPS],
    corners: &[usize],
    kept: &mut [[Floats<S>; TAPS]],
) {
    let zero = Floats::zero(simd);
    let mut sums = [[zero; TAPS]; M];
    sums.copy_from_slice(&kept[..M]);
    for (position, corner) in corners.iter().enumerate() {
        for lane in (0..TILE).step_by(S::F32_LANES) {
            let mut grads = [zero; M];
            // SAFETY: passed on to the caller.
            unsafe {
                for (grad, dy) in grads.iter_mut().zip(dy) {
                    *grad = Floats::read(simd, dy.add(position * TILE + lane));
                }
                for (n, under) in under.iter().enumerate() {
                    let x = Floats::read(simd, under.add(corner + lane));
                    for (sums, grad) in sums.iter_mut().zip(grads) {
                        sums[n] = grad.mul_add(x, sums[n]);
                    }
                }
            }
        }
    }
    kept[..M].copy_from_slice(&sums);
}

/// A task is two filters on one tile. The scratch is `[input][tile][filter][tap, bias]`.
struct ConvWeightGradient<'a>(&'a Gemm);

impl Kernel for ConvWeightGradient<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        const TOGETHER: usize = 4;
        let op = self.0;
        let filters = op.wide_filters();
        let Offsets { taps, corners, planes } = &op.offsets;
        let mut workspace = Workspace::take();
        let mut framed_tile = None;
        let pairs = filters.div_ceil(2);
        let line = taps.len() + 1;
        let positions = PIXELS.div_ceil(op.geometry.stride.pow(2));
        let mut next = tasks.start;
        while next < tasks.end {
            // A few pairs take each block of taps in turn, while its inputs are in the L2 cache.
            let x_tile = next / pairs;
            let end = tasks.end.min(next + TOGETHER).min((x_tile + 1) * pairs);
            let run = next % pairs * 2..filters.min((end - x_tile * pairs) * 2);
            next = end;
            let (input, tile) = (x_tile / op.x.tiles, x_tile % op.x.tiles);
            // SAFETY: these lines of the scratch belong to these tasks, and no task writes the rest.
            let (mut x, all_dy, out) = unsafe {
                let x = op.x.data.part(x_tile * op.x_tile(), op.x_tile());
                let out =
                    op.scratch.part_mut((x_tile * filters + run.start) * line, run.len() * line);
                (x, op.y.data.all(), out)
            };
            let dy_of = |filter: usize| {
                &all_dy[planes[input * filters + filter] + tile * op.y_tile()..]
                    [..corners.len() * TILE]
            };
            let dys: [_; 2 * TOGETHER] =
                std::array::from_fn(|m| dy_of((run.start + m).min(filters - 1)));
            if op.geometry.padding > 0 {
                let framed = workspace.floats(op.geometry.framed().features() * TILE);
                if framed_tile.is_none() {
                    framed.fill(0.0);
                }
                if framed_tile.replace(x_tile) != Some(x_tile) {
                    frame(op.geometry, x, framed);
                }
                x = framed;
            }
            for (block, taps) in taps.chunks(TAPS).enumerate() {
                // Past the last filter or tap, the last one is computed again and not stored.
                let under: [_; TAPS] =
                    std::array::from_fn(|n| x[taps[n.min(taps.len() - 1)]..].as_ptr());
                let mut sums = [[Floats::zero(simd); TAPS]; 2 * TOGETHER];
                for (part, corners) in corners.chunks(positions).enumerate() {
                    let mut first = 0;
                    while first < run.len() {
                        let dy = |m: usize| dys[first + m][part * positions * TILE..].as_ptr();
                        let sums = &mut sums[first..];
                        // Four filters go together where they fit.
                        // SAFETY: a position lies within a plane, and a corner plus a tap in `x`.
                        first += unsafe {
                            if has_32_registers::<S>() && first + 3 <= run.len() {
                                over_positions(simd, [0, 1, 2, 3].map(dy), under, corners, sums);
                                4
                            } else {
                                over_positions(simd, [0, 1].map(dy), under, corners, sums);
                                2
                            }
                        };
                    }
                }
                for (out, sums) in out.chunks_mut(line).zip(&sums) {
                    for (out, sum) in out[block * TAPS..][..taps.len()].iter_mut().zip(sums) {
                        *out = sum.sum();
                    }
                }
            }
            for (out, filter) in out.chunks_mut(line).zip(run) {
                let mut sum = [0.0; TILE];
                for column in dy_of(filter).as_chunks::<TILE>().0 {
                    sum.iter_mut().zip(column).for_each(|(sum, value)| *sum += value);
                }
                out[taps.len()] = sum.iter().sum();
            }
        }
    }
}

/// A task adds up one filter's gradients over the tiles, in order.
struct SumTiles<'a>(&'a Gemm);

impl TaskKernel for SumTiles<'_> {
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, _: S, task: usize) {
        let op = self.0;
        let filters = self.0.wide_filters();
        let taps = self.0.geometry.taps();
        // SAFETY: this filter's gradients belong to this task, and no task writes the scratch.
        unsafe {
            let dw = op.parameters.weights.part_mut(task * taps, taps);
            let mut db = 0.0;
            dw.fill(0.0);
            for tile in 0..op.x.tiles {
                let line = (task / filters * op.x.tiles + tile) * filters + task % filters;
                let line = op.scratch.part(line * (taps + 1), taps + 1);
                dw.iter_mut().zip(line).for_each(|(sum, value)| *sum += value);
                db += line[taps];
            }
            if op.geometry.bias {
                op.parameters.bias.part_mut(task, 1)[0] = db;
            }
        }
    }
}

/// A linear layer's weight gradient sums over too few rows to pay for adding up lanes, so the
/// features go in the lanes instead. A task copies one tile of `x` to the scratch, as
/// `[input][panel of TILE features][row][TILE]`. Features past the last stay zero.
struct Transpose<'a>(&'a Gemm);

impl TaskKernel for Transpose<'_> {
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, _: S, task: usize) {
        let op = self.0;
        let panels = self.0.geometry.taps().div_ceil(TILE);
        // SAFETY: no task writes `x`.
        let x = unsafe { op.x.data.part(task * op.x_tile(), op.x_tile()) };
        for (panel, features) in x.as_chunks::<TILE>().0.chunks(TILE).enumerate() {
            let square = (task / op.x.tiles * panels + panel) * op.x.tiles + task % op.x.tiles;
            // SAFETY: this square of the scratch belongs to this task.
            let square = unsafe { op.scratch.part_mut(square * TILE * TILE, TILE * TILE) };
            let square = bytemuck::cast_slice_mut::<_, [[u32; 4]; 4]>(square);
            let (fours, rest) = bytemuck::cast_slice::<_, [[u32; 4]; 4]>(features).as_chunks::<4>();
            for (column, [a, b, c, d]) in fours.iter().enumerate() {
                for (at, rows) in square[..TILE].as_chunks_mut::<4>().0.iter_mut().enumerate() {
                    let turned = transposed([a[at], b[at], c[at], d[at]]);
                    rows.iter_mut().zip(turned).for_each(|(row, four)| row[column % 4] = four);
                }
            }
            for (i, feature) in rest.iter().enumerate() {
                for (row, &value) in square.iter_mut().zip(feature.as_flattened()) {
                    row[fours.len()][i] = value;
                }
            }
        }
    }
}

/// A task is `ROWS` filters. It copies their `dy` behind the panels, as `[filter][row]`, and
/// multiplies that by each panel, with k over the batch's rows.
struct LinearWeightGradient<'a>(&'a Gemm);

impl TaskKernel for LinearWeightGradient<'_> {
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, task: usize) {
        // SAFETY: passed on to the caller.
        unsafe {
            match has_32_registers::<S>() {
                true => self.filters::<S, 4>(simd, task),
                false => self.filters::<S, 2>(simd, task),
            }
        }
    }
}

impl LinearWeightGradient<'_> {
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn filters<S: Simd, const N: usize>(&self, simd: S, task: usize) {
        let op = self.0;
        let filters = op.wide_filters();
        let taps = op.geometry.taps();
        let rows = op.x.tiles * TILE;
        let (input, first) = (task / filters.div_ceil(ROWS), task % filters.div_ceil(ROWS) * ROWS);
        let filter = input * filters + first;
        let count = (filters - first).min(ROWS);
        let panels_len = taps.next_multiple_of(TILE) * rows;
        // SAFETY: these filters' gradients and their part of the scratch belong to this task, and
        // no task writes the panels or `dy`.
        let (dw, db, packed, panels, dy) = unsafe {
            (
                op.parameters.weights.part_mut(filter * taps, count * taps),
                op.parameters.bias.part_mut(filter, count),
                op.scratch.part_mut(op.x.models * panels_len + task * ROWS * rows, ROWS * rows),
                op.scratch.part(input * panels_len, panels_len),
                op.y.data.all(),
            )
        };
        for (m, (packed, db)) in packed.chunks_mut(rows).zip(db).enumerate() {
            let mut sum = Floats::zero(simd);
            for row in (0..rows).step_by(S::F32_LANES) {
                let at = op.offsets.planes[filter + m] + row / TILE * op.y_tile() + row % TILE;
                let dy = Floats::load(simd, dy, at);
                dy.store(packed, row);
                sum = sum + dy;
            }
            *db = sum.sum();
        }
        for start in (0..taps).step_by(N * S::F32_LANES) {
            let columns: [_; N] = std::array::from_fn(|n| {
                let tap = Some(start + n * S::F32_LANES).filter(|&tap| tap < taps).unwrap_or(start);
                panels[tap / TILE * rows * TILE + tap % TILE..].as_ptr()
            });
            let zero = [[Floats::zero(simd); N]; ROWS];
            let steps = (0..rows).map(|row| row * TILE);
            let left = Strided { start: packed.as_ptr(), m_step: rows, k_step: 1 };
            // SAFETY: `packed` has ROWS lines of `rows`, and a panel has `rows` lines of TILE.
            let sum = unsafe { microkernel(simd, zero, left, columns, steps) };
            for (m, sum) in sum.into_iter().enumerate() {
                for (n, sum) in sum.into_iter().enumerate() {
                    let tap = start + n * S::F32_LANES;
                    if m < count && tap < taps {
                        sum.store_up_to(&mut dw[m * taps + tap..(m + 1) * taps]);
                    }
                }
            }
        }
    }
}
