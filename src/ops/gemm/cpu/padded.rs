//! The forward pass and the input gradient of a padded convolution. Each maps the channels of one
//! tensor to those of another through a stack of small matrices: one for each place in the window,
//! or for a 3x3 window at stride 1 those of [`winograd`]. A first launch lays the weights out as
//! that stack, `[model][matrix][channel read][channel written]`.
//!
//! Work goes a pair of vectors at a time: with AVX2 the two halves of a column, with AVX-512 two
//! columns.

use itertools::Itertools;

use super::mapping::{Inputs, Mapping, multiply, pairs};
use super::winograd;
use super::workspace::Workspace;
use crate::ops::gemm::layer::{Geometry, Pass};
use crate::runtime::prelude::*;

pub fn run(map: Mapping<'_>, cpu: Cpu<'_>) {
    let tiles = map.to.models * map.to.tiles;
    let to = map.to.shape;
    let lines = map.to.models * map.from.shape.channels;
    cpu.launch(&Stack(map), lines, map.matrices() * map.outs * 16);
    let row_work = to.width * map.op.geometry.window_area() * map.matrix_len() * TILE;
    match map.is_winograd() {
        true => {
            let bands = tiles * to.height.div_ceil(winograd::SQUARE);
            cpu.launch(&winograd::Bands(map), bands, row_work);
        }
        false => cpu.launch(&Direct(map), tiles * to.height, row_work),
    }
}

/// Lays out the matrices. A task is one line of each of one model's.
struct Stack<'a>(Mapping<'a>);

impl TaskKernel for Stack<'_> {
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, task: usize) {
        let map = self.0;
        let op = self.0.op;
        let ins = map.from.shape.channels;
        let written = map.to.shape.channels;
        let area = op.geometry.window_area();
        let forward = op.pass == Pass::Forward;
        // From one channel's window of weights to the next channel's: read, and written.
        let (by_in, by_out) = if forward { (area, ins * area) } else { (written * area, area) };
        let model = task / ins;
        let channel = task % ins;
        let len = ins * written * area;
        // SAFETY: no task writes the weights.
        let weights = &unsafe { op.parameters.weights.part(model * len, len) }[channel * by_in..];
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
            return;
        }
        for first in (0..written).step_by(S::F32_LANES) {
            let mut taps = [[0.0; TILE]; 9];
            for lane in 0..S::F32_LANES.min(written - first) {
                for (tap, &weight) in weights[(first + lane) * by_out..][..9].iter().enumerate() {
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

/// So many pairs are stored together, so that each plane gets a run of cache lines.
const TOGETHER: usize = 8;

/// Any window and stride. A task is one row of pixels of one tile. It keeps the rows under its
/// window as `[column][channel]`: planes are often a multiple of 4 KB apart, and a pixel's channels
/// would all fall in one set of the L1 cache.
struct Direct<'a>(Mapping<'a>);

/// Neighbouring places in a row of the window, from `v` on. Their pixels lie side by side from these columns, and so
/// make one longer product.
#[derive(Clone, Copy)]
struct Span {
    v: usize,
    places: usize,
    columns: [Option<usize>; 2],
}

impl Direct<'_> {
    /// Along one axis, the pixel read that a place in the window joins to a pixel written.
    #[inline(always)]
    fn source(&self, pixel: usize, place: usize, side: usize) -> Option<usize> {
        let Geometry { stride, padding, .. } = self.0.op.geometry;
        let source = match self.0.op.pass {
            Pass::Forward => (pixel * stride + place).checked_sub(padding)?,
            _ => (pixel + padding).checked_sub(place).filter(|at| at % stride == 0)? / stride,
        };
        (source < side).then_some(source)
    }

    /// The places in a row of the window at which either of two columns reads anything.
    fn spans(&self, written: [usize; 2]) -> Vec<Span> {
        let span = |v: usize| Span {
            v,
            places: 1,
            columns: written.map(|j| self.source(j, v, self.0.from.shape.width)),
        };
        let all = (0..self.0.op.geometry.window).map(span).filter(|span| span.columns != [None; 2]);
        let join = |a: Span, b: Span| {
            let follows =
                |n: usize| a.columns[n].is_some_and(|j| b.columns[n] == Some(j + a.places));
            let are_one = b.v == a.v + a.places && follows(0) && follows(1);
            if are_one { Ok(Span { places: a.places + 1, ..a }) } else { Err((a, b)) }
        };
        all.coalesce(join).collect()
    }
}

impl Kernel for Direct<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let map = self.0;
        let pair = 2 * S::F32_LANES;
        let mut workspace = Workspace::take();
        let from = map.from.shape;
        let to = map.to.shape;
        let window = map.op.geometry.window;
        let (pixel_len, row_len) = (from.channels * TILE, from.width * from.channels * TILE);
        let floats = workspace.floats(window * row_len + pixel_len + TOGETHER * map.outs * pair);
        let (rows, sums) = floats.split_at_mut(window * row_len + pixel_len);
        // After the rows comes a pixel of zeros, which stands for any that is missing.
        rows[window * row_len..].fill(0.0);
        // Columns of the input gradient use the same taps if they are a stride apart, so those pair up.
        let apart = if map.op.pass == Pass::Forward { 1 } else { map.op.geometry.stride };
        let order = Vec::from_iter((0..apart).flat_map(|first| (first..to.width).step_by(apart)));
        let plan = pairs::<S>(to.width).map(|vectors| vectors.map(|(at, lane)| (order[at], lane)));
        let plan =
            Vec::from_iter(plan.map(|vectors| (vectors, self.spans(vectors.map(|(j, _)| j)))));
        let mut first_new = 0;
        for task in tasks {
            // SAFETY: no task writes what is read.
            let tile = unsafe { map.tile(task / to.height) };
            let i = task % to.height;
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
            let under = Vec::from_iter(under.map(|(u, row)| (u, row % window * row_len)));
            for plan in plan.chunks(TOGETHER) {
                sums.fill(0.0);
                for ((vectors, spans), sums) in plan.iter().zip(sums.chunks_mut(map.outs * pair)) {
                    for &Span { v, places, columns } in spans {
                        for &(u, row) in &under {
                            let start = |n: usize| match columns[n] {
                                Some(j) => row + j * pixel_len + vectors[n].1,
                                None => window * row_len,
                            };
                            let inputs = [&rows[start(0)..], &rows[start(1)..]];
                            let matrix = &tile.matrices[(u * window + v) * map.matrix_len()..];
                            let matrix = &matrix[..places * map.matrix_len()];
                            let inputs =
                                Inputs { pair: inputs, ins: places * from.channels, step: TILE };
                            multiply::<S, true>(simd, matrix, inputs, sums);
                        }
                    }
                }
                for channel in 0..to.channels {
                    let bias = tile.bias(channel);
                    for (at, (vectors, _)) in plan.iter().enumerate() {
                        let sums = &sums[(at * map.outs + channel) * pair..][..pair];
                        for (n, &(j, lane)) in vectors.iter().enumerate() {
                            prefetch(tile.to.at(channel + 2, i, j));
                            let z = Floats::load(simd, sums, n * S::F32_LANES) + bias;
                            // SAFETY: this row of each plane belongs to this task.
                            unsafe { tile.store(simd, z, [channel, i, j, lane]) };
                        }
                    }
                }
            }
        }
    }
}
