//! Winograd's F(4x4, 3x3): a square of 4x4 outputs from a patch of 6x6 inputs, with 36 multiplies
//! for each pair of channels where the formula has 144.
//!
//! Along one axis, the window and the patch are taken to their values at six points, multiplied
//! there, and brought back. The points are 0, ±A, ±B and infinity. The batch is in the lanes, so
//! each step is plain vector arithmetic, with no shuffles.

use super::mapping::{Inputs, Mapping, POINTS, Tile, multiply, pairs};
use super::workspace::Workspace;
use crate::ops::gemm::layer::Pass;
use crate::ops::shortcut::Pixels;
use crate::runtime::prelude::*;

pub const SQUARE: usize = 4;
const PATCH: usize = 6;

/// `A` and `B` are nearly inverses, which keeps the powers, and so the rounding errors, small.
const A: f32 = 0.625;
const B: f32 = 1.5;

/// `x * factor + addend`
#[inline(always)]
fn scaled<S: Simd>(x: Floats<S>, factor: f32, addend: Floats<S>) -> Floats<S> {
    x.mul_add(x.like(factor), addend)
}

#[inline(always)]
fn window_at_points<S: Simd>([g0, g1, g2]: [Floats<S>; 3]) -> [Floats<S>; PATCH] {
    let (even_a, even_b) = (scaled(g2, A * A, g0), scaled(g2, B * B, g0));
    let (by_a, by_b) = (0.5 / (A * A * (A * A - B * B)), 0.5 / (B * B * (B * B - A * A)));
    [
        g0 * (A * A * B * B).recip(),
        scaled(g1, A, even_a) * by_a,
        scaled(g1, -A, even_a) * by_a,
        scaled(g1, B, even_b) * by_b,
        scaled(g1, -B, even_b) * by_b,
        g2,
    ]
}

#[inline(always)]
fn patch_at_points<S: Simd>([d0, d1, d2, d3, d4, d5]: [Floats<S>; PATCH]) -> [Floats<S>; PATCH] {
    let (even_a, odd_a) = (scaled(d2, -B * B, d4), scaled(d1, -B * B, d3));
    let (even_b, odd_b) = (scaled(d2, -A * A, d4), scaled(d1, -A * A, d3));
    [
        scaled(scaled(d0, -B * B, d2), -A * A, even_a),
        scaled(odd_a, A, even_a),
        scaled(odd_a, -A, even_a),
        scaled(odd_b, B, even_b),
        scaled(odd_b, -B, even_b),
        scaled(odd_a, -A * A, scaled(d3, -B * B, d5)),
    ]
}

#[inline(always)]
fn from_points<S: Simd>([m0, m1, m2, m3, m4, m5]: [Floats<S>; PATCH]) -> [Floats<S>; SQUARE] {
    let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
    [
        m0 + even_a + even_b,
        scaled(odd_a, A, odd_b * B),
        scaled(even_a, A * A, even_b * (B * B)),
        scaled(odd_a, A * A * A, scaled(odd_b, B * B * B, m5)),
    ]
}

/// A 3x3 window in each lane, at the points.
#[inline(always)]
pub fn weights<S: Simd>(simd: S, taps: &[[f32; TILE]; 9]) -> [Floats<S>; POINTS] {
    let zero = Floats::zero(simd);
    let mut columns = [[zero; PATCH]; 3];
    let mut out = [zero; POINTS];
    for (v, column) in columns.iter_mut().enumerate() {
        let mut window = [zero; 3];
        for (u, tap) in window.iter_mut().enumerate() {
            *tap = Floats::load(simd, &taps[3 * u + v], 0);
        }
        *column = window_at_points(window);
    }
    for (u, row) in out.as_chunks_mut::<PATCH>().0.iter_mut().enumerate() {
        *row = window_at_points([columns[0][u], columns[1][u], columns[2][u]]);
    }
    out
}

/// A task is one row of squares of one tile.
pub struct Bands<'a>(pub Mapping<'a>);

/// A pair of squares' values at the points: `[point][channel][pair of vectors]`. Points lie one
/// pair further apart than they need to, or they would all fall in one set of the L1 cache.
struct Points<'a> {
    values: &'a mut [f32],
    pitch: usize,
}

/// Where a pair of vectors lies: its tile, its first row, and each one's square and first lane.
#[derive(Clone, Copy)]
struct Place<'a> {
    tile: Tile<'a>,
    top: usize,
    vectors: [(usize, usize); 2],
}

impl Bands<'_> {
    /// How far a patch starts before its square.
    #[inline(always)]
    fn margin(&self) -> usize {
        let padding = self.0.op.geometry.padding;
        if self.0.op.pass == Pass::Forward { padding } else { 2 - padding }
    }

    /// Asks for one point's share of what these squares will store and add, and of what the next
    /// ones will read. Those are too many short runs for the processor to foresee, and it can fetch
    /// them during the GEMMs.
    #[inline(always)]
    fn foresee<S: Simd>(&self, place: &Place<'_>, point: usize) {
        #[inline(always)]
        fn fetch<const ROWS: usize>(pixels: Pixels, [top, left]: [usize; 2], point: usize) {
            for run in (point..ROWS * pixels.channels).step_by(POINTS) {
                let start = pixels.at(run / ROWS, top.wrapping_add(run % ROWS), left);
                (0..SQUARE).for_each(|j| prefetch(start.wrapping_add(j * pixels.steps[2])));
            }
        }
        let tile = &place.tile;
        let across = self.0.to.shape.width.next_multiple_of(SQUARE);
        for (square, _) in place.vectors.into_iter().filter(|&(_, lane)| lane == 0) {
            fetch::<SQUARE>(tile.to, [place.top, square * SQUARE], point);
            fetch::<SQUARE>(tile.epilogue.source, [place.top, square * SQUARE], point);
            let left = (square + (2 * S::F32_LANES).div_ceil(TILE)) * SQUARE;
            let [top, left] =
                if left < across { [place.top, left] } else { [place.top + SQUARE, left - across] };
            let unread = [top.wrapping_sub(self.margin()), left + 2 - self.margin()];
            fetch::<PATCH>(tile.from, unread, point);
        }
    }

    /// Takes each channel's patches to the points.
    #[inline(always)]
    fn spread<S: Simd>(&self, simd: S, place: Place<'_>, points: &mut Points<'_>) {
        let shape = self.0.from.shape;
        let zero = Floats::zero(simd);
        let x = place.tile.x;
        let plane_len = shape.pixels() * TILE;
        let pitch = points.pitch;
        assert!(x.len() == shape.channels * plane_len && points.values.len() == POINTS * pitch);
        assert!(shape.channels * 2 * S::F32_LANES <= pitch);
        // Each patch's offsets in a plane are `[v][u]`. Those off its edge lie past its end.
        let offsets = place.vectors.map(|(square, lane)| {
            let mut offsets = [[usize::MAX; PATCH]; PATCH];
            for (v, column) in offsets.iter_mut().enumerate() {
                for (u, offset) in column.iter_mut().enumerate() {
                    let i = (place.top + u).wrapping_sub(self.margin());
                    let j = (square * SQUARE + v).wrapping_sub(self.margin());
                    if i < shape.height && j < shape.width {
                        *offset = (i * shape.width + j) * TILE + lane;
                    }
                }
            }
            offsets
        });
        for (channel, plane) in x.chunks(plane_len).enumerate() {
            for (n, offsets) in offsets.iter().enumerate() {
                let mut half = [[zero; PATCH]; PATCH];
                for (half, offsets) in half.iter_mut().zip(offsets) {
                    let mut column = [zero; PATCH];
                    for (value, &at) in column.iter_mut().zip(offsets) {
                        if at != usize::MAX {
                            // SAFETY: the other offsets are of vectors within a plane.
                            *value = unsafe { Floats::read(simd, plane.as_ptr().add(at)) };
                        }
                    }
                    *half = patch_at_points(column);
                }
                let first = (2 * channel + n) * S::F32_LANES;
                for u in 0..PATCH {
                    let [a, b, c, d, e, f] = &half;
                    let row = patch_at_points([a[u], b[u], c[u], d[u], e[u], f[u]]);
                    for (v, value) in row.into_iter().enumerate() {
                        let at = (u * PATCH + v) * pitch + first;
                        // SAFETY: by the assertions, each point has room for each channel's pair.
                        unsafe { value.write(points.values.as_mut_ptr().add(at)) };
                    }
                }
            }
        }
    }

    /// Brings each channel's squares back from the points, and stores what lies within the image.
    ///
    /// # Safety
    /// The squares belong to this thread.
    #[inline(always)]
    unsafe fn gather<S: Simd>(&self, simd: S, points: &Points<'_>, place: Place<'_>) {
        let shape = self.0.to.shape;
        let zero = Floats::zero(simd);
        let pitch = points.pitch;
        assert!(points.values.len() == POINTS * pitch);
        assert!(shape.channels * 2 * S::F32_LANES <= pitch);
        for channel in 0..shape.channels {
            let bias = place.tile.bias(channel);
            for (n, (square, lane)) in place.vectors.into_iter().enumerate() {
                let mut half = [[zero; SQUARE]; PATCH];
                for (v, half) in half.iter_mut().enumerate() {
                    let mut column = [zero; PATCH];
                    for (u, value) in column.iter_mut().enumerate() {
                        let at = (u * PATCH + v) * pitch + (2 * channel + n) * S::F32_LANES;
                        // SAFETY: by the assertion, each point has each channel's pair.
                        *value = unsafe { Floats::read(simd, points.values.as_ptr().add(at)) };
                    }
                    *half = from_points(column);
                }
                for u in 0..SQUARE.min(shape.height - place.top) {
                    let [a, b, c, d, e, f] = &half;
                    let row = from_points([a[u], b[u], c[u], d[u], e[u], f[u]]);
                    for (v, value) in row.into_iter().enumerate() {
                        let j = square * SQUARE + v;
                        if j < shape.width {
                            let at = [channel, place.top + u, j, lane];
                            // SAFETY: the pixel lies in the plane; the rest is the caller's.
                            unsafe { place.tile.store(simd, value + bias, at) };
                        }
                    }
                }
            }
        }
    }
}

impl Kernel for Bands<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let map = self.0;
        let pair = 2 * S::F32_LANES;
        let mut workspace = Workspace::take();
        let ins = map.from.shape.channels * pair;
        let outs = map.outs * pair;
        let to = map.to.shape;
        let floats = workspace.floats(POINTS * (ins + outs + 2 * pair));
        let (inputs, sums) = floats.split_at_mut(POINTS * (ins + pair));
        let mut inputs = Points { values: inputs, pitch: ins + pair };
        let sums = Points { values: sums, pitch: outs + pair };
        let bands = to.height.div_ceil(SQUARE);
        for task in tasks {
            // SAFETY: no task writes what is read.
            let tile = unsafe { map.tile(task / bands) };
            for vectors in pairs::<S>(to.width.div_ceil(SQUARE)) {
                let place = Place { tile, top: task % bands * SQUARE, vectors };
                outlined!(simd, self.spread(simd, place, &mut inputs));
                for (point, matrix) in tile.matrices.chunks(map.matrix_len()).enumerate() {
                    self.foresee::<S>(&place, point);
                    let inputs = &inputs.values[point * inputs.pitch..][..ins];
                    let sums = &mut sums.values[point * sums.pitch..][..outs];
                    let inputs = Inputs {
                        pair: [inputs, &inputs[S::F32_LANES..]],
                        ins: ins / pair,
                        step: pair,
                    };
                    multiply::<S, false>(simd, matrix, inputs, sums);
                }
                // SAFETY: this row of squares belongs to this task.
                outlined!(simd, unsafe { self.gather(simd, &sums, place) });
            }
        }
    }
}
