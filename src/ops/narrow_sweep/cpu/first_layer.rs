//! The first convolution, which is 88% of the plain algorithm's forward pass.
//!
//! Forward, it is [`winograd`] down the columns. The images' side of that transform is shared by all nets.
//!
//! Backward, pooling leaves one pixel of each square with a gradient. Nets differ in which, so here
//! they go one at a time, with the window's 75 inputs in the lanes.

use super::tile::largest;
use crate::ops::batch::{CropFlip, Row, Sample, Scaling};
use crate::ops::narrow_sweep::layout::{IMAGE, NarrowSweep, TAPS, UNIT};
use crate::ops::winograd;
use crate::runtime::prelude::*;

const SIDE: usize = IMAGE.width;
/// The sides of the convolution's output and of the pooled one.
const WIDE: usize = SIDE - 4;
pub(super) const POOLED: usize = WIDE / 2;
pub(super) const OUTPUTS: usize = 3 * POOLED * POOLED;

/// The columns that are summed at once.
const RUN: usize = 7;

/// `[band of four output lines][point][channel][x]`
type Transformed = [[[[f32; SIDE]; 3]; 8]; WIDE / 4];
/// `[y][x][channel]`, and room to read a whole strip's line at the last window.
const INTERLEAVED: usize = 3 * SIDE * SIDE + 16;

/// One line of a window, for all channels, and one float to spare.
const LINE: usize = 16;
/// A strip has the lines of all windows in one column, so that a window is 80 aligned floats.
const STRIP: usize = SIDE * LINE;
/// The strips that are made at once: few enough to stay in the nearest cache.
const STRIPS: usize = 4;
/// From a square's first window to each of its four, as the bits of a float.
const OFFSETS: [f32; 4] = {
    let (across, down) = (STRIP as u32, LINE as u32);
    [0.0, f32::from_bits(across), f32::from_bits(down), f32::from_bits(across + down)]
};

/// Some rows' images: mirrored, cropped and scaled.
pub(super) struct Images<'a> {
    pub(super) samples: &'a [Sample],
    transformed: Vec<Transformed>,
    interleaved: Vec<[f32; INTERLEAVED]>,
}

impl<'a> Images<'a> {
    pub(super) fn new(rows: usize) -> Self {
        let transformed = vec![[[[[0.0; SIDE]; 3]; 8]; WIDE / 4]; rows];
        Self { samples: &[], transformed, interleaved: vec![[0.0; INTERLEAVED]; rows] }
    }

    /// Does nothing if they are the rows that it holds.
    ///
    /// # Safety
    /// Nothing writes to the op's inputs.
    #[inline(always)]
    pub(super) unsafe fn stage<S: Simd>(
        &mut self,
        simd: S,
        op: &NarrowSweep,
        samples: &'a [Sample],
    ) {
        let held = std::mem::replace(&mut self.samples, samples);
        if std::ptr::eq(held, samples) {
            return;
        }
        // SAFETY: passed on to the caller.
        let words = unsafe { op.inputs.words.all() };
        let row = |sample: &Sample| op.inputs.row(words, sample.row as usize);
        outlined!(simd, {
            let mut planes = [[[0.0; SIDE]; SIDE]; 3];
            for (r, sample) in samples.iter().enumerate() {
                if let Some(Row::Bytes(next)) = samples.get(r + 1).map(row) {
                    next.iter().step_by(64).for_each(|line| prefetch(line));
                }
                let view = CropFlip::new(sample.view);
                let interleaved = &mut self.interleaved[r];
                match row(sample) {
                    Row::Bytes(row) => look(row, view, op.scaling, &mut planes, interleaved),
                    Row::Floats(row) => look(row, view, op.scaling, &mut planes, interleaved),
                }
                transform_image(simd, &planes, &mut self.transformed[r]);
            }
        });
    }
}

type Planes = [[[f32; SIDE]; SIDE]; 3];

/// Writes a row's image as the nets see it, in both layouts.
#[inline(never)]
fn look<T: Copy + Into<f32>>(
    row: &[T],
    view: CropFlip,
    Scaling { scale, shift }: Scaling,
    planes: &mut Planes,
    interleaved: &mut [f32; INTERLEAVED],
) {
    planes.as_flattened_mut().as_flattened_mut().fill(shift);
    let seen = |x: &usize| view.column(*x, SIDE).is_some();
    let columns = (0..SIDE).find(seen).unwrap_or(0)..(0..SIDE).rfind(seen).map_or(0, |x| x + 1);
    let [first, last] = [columns.start, columns.end - 1].map(|x| view.column(x, SIDE).unwrap_or(0));
    for (plane, stored) in planes.iter_mut().zip(row.chunks_exact(SIDE * SIDE)) {
        for (y, line) in plane.iter_mut().enumerate() {
            let Some(y) = view.line(y, SIDE) else { continue };
            let to = &mut line[columns.clone()];
            let from = &stored[y * SIDE..][first.min(last)..=first.max(last)];
            to.iter_mut().zip(from).for_each(|(x, &raw)| *x = raw.into() * scale + shift);
            if first > last {
                to.reverse();
            }
        }
    }
    let [red, green, blue] = planes.each_ref().map(|plane| plane.as_flattened());
    for (at, pixel) in interleaved[..3 * SIDE * SIDE].as_chunks_mut().0.iter_mut().enumerate() {
        *pixel = [red[at], green[at], blue[at]];
    }
}

#[inline(always)]
fn transform_image<S: Simd>(simd: S, planes: &Planes, transformed: &mut Transformed) {
    for at in (0..WIDE / 4 * 3 * SIDE).step_by(S::F32_LANES) {
        let (band, c, x) = (at / (3 * SIDE), at / SIDE % 3, at % SIDE);
        let points = winograd::inputs(simd, planes[c].as_flattened(), 4 * band * SIDE + x, SIDE);
        for (point, out) in points.into_iter().zip(&mut transformed[band]) {
            point.store(&mut out[c], x);
        }
    }
}

pub(super) struct FirstLayer<S: Simd> {
    simd: S,
    /// `[point][filter][channel][column of the window]`
    weights: Aligned<S>,
    /// `[filter][x][point]`, for one band.
    products: Aligned<S>,
    strips: Aligned<S>,
    /// `[lane][filter][line of the window][LINE]`
    gradients: Aligned<S>,
}

impl<S: Simd> FirstLayer<S> {
    /// The vectors in one window.
    const WINDOW: usize = 5 * LINE / S::F32_LANES;

    pub(super) fn new(simd: S) -> Self {
        Self {
            simd,
            weights: Aligned::zeros(8 * 15 * 3),
            products: Aligned::zeros(3 * WIDE * 8),
            strips: Aligned::zeros(STRIPS * STRIP / S::F32_LANES),
            gradients: Aligned::zeros(3 * 5 * LINE),
        }
    }

    #[inline(always)]
    fn transform_weights(&mut self, parameters: &[S::f32s]) {
        for at in 0..45 {
            let column = &parameters[at / 15 * UNIT + at / 5 % 3 * 25 + at % 5..];
            let window = [0, 5, 10, 15, 20].map(|line| Floats::new(self.simd, column[line]));
            for (point, value) in winograd::weights(window).into_iter().enumerate() {
                self.weights[point * 45 + at] = value.1;
            }
        }
    }

    /// One filter's products at one point, for a run of columns. Five weights and the sums stay in
    /// registers, and each input is fetched once.
    #[inline(always)]
    fn run_of_products(
        simd: S,
        weights: &[S::f32s; 15],
        lines: &[[f32; SIDE]; 3],
        x: usize,
    ) -> [Floats<S>; RUN] {
        let mut sums = [Floats::zero(simd); RUN];
        for (weights, line) in weights.as_chunks::<5>().0.iter().zip(lines) {
            let inputs = &line[x..x + RUN + 4];
            // Written out, since the compiler would leave a loop with this test in it rolled up.
            macro_rules! spread {
                ($($at:literal)*) => {$(
                    for v in ($at + 1_usize).saturating_sub(RUN)..5.min($at + 1) {
                        let input = Floats::splat(simd, inputs[$at]);
                        let weight = weights[v];
                        sums[$at - v] = input.mul_add(Floats::new(simd, weight), sums[$at - v]);
                    }
                )*};
            }
            spread!(0 1 2 3 4 5 6 7 8 9 10);
        }
        sums
    }

    /// Four lines' outputs at one column, from its eight products.
    #[inline(always)]
    fn lines(&self, m: &[S::f32s]) -> [Floats<S>; 4] {
        let mut products = [Floats::zero(self.simd); 8];
        for (product, &lanes) in products.iter_mut().zip(&m[..8]) {
            product.1 = lanes;
        }
        winograd::outputs(products)
    }

    /// For each image, writes the pooled outputs, and which pixel of its square each one is.
    #[inline(always)]
    pub(super) fn forward(
        &mut self,
        parameters: &[S::f32s],
        images: &Images<'_>,
        [outputs, winners]: [&mut [S::f32s]; 2],
    ) {
        self.transform_weights(parameters);
        let rows = outputs.chunks_exact_mut(OUTPUTS).zip(winners.chunks_exact_mut(OUTPUTS));
        let images = &images.transformed[..images.samples.len()];
        for (image, (outputs, winners)) in images.iter().zip(rows) {
            for (band, points) in image.iter().enumerate() {
                let products = self.products[..3 * WIDE * 8].as_chunks_mut::<8>().0;
                for (at, weights) in self.weights.as_chunks().0.iter().enumerate() {
                    let (point, f) = (at / 3 % 8, at % 3);
                    let ahead = points[point][f].as_ptr().wrapping_add(8 * 3 * SIDE);
                    prefetch(ahead);
                    prefetch(ahead.wrapping_add(16));
                    for x in (0..WIDE).step_by(RUN) {
                        // Otherwise the inputs that two runs share are kept, and AVX-512 spills.
                        let lines = std::hint::black_box(&points[point]);
                        let sums = Self::run_of_products(self.simd, weights, lines, x);
                        for (products, sum) in products[f * WIDE + x..][..RUN].iter_mut().zip(sums)
                        {
                            products[point] = sum.1;
                        }
                    }
                }
                for (f, products) in self.products.chunks_exact(WIDE * 8).enumerate() {
                    let bias = Floats::new(self.simd, parameters[f * UNIT + TAPS]);
                    let start = (f * POOLED + 2 * band) * POOLED;
                    let outputs = &mut outputs[start..][..2 * POOLED];
                    let winners = &mut winners[start..][..2 * POOLED];
                    for (x, both) in (0..POOLED).zip(products.as_chunks::<16>().0) {
                        let (left, right) = (self.lines(&both[..8]), self.lines(&both[8..]));
                        for y in 0..2 {
                            let square =
                                [left[2 * y], right[2 * y], left[2 * y + 1], right[2 * y + 1]];
                            let [value, winner] = largest(square, OFFSETS);
                            outputs[y * POOLED + x] = (value + bias).at_least(0.0).1;
                            winners[y * POOLED + x] = winner.1;
                        }
                    }
                }
            }
        }
    }

    /// Adds one image's share to the weights' gradients, given the gradients of the pooled outputs.
    #[inline(always)]
    pub(super) fn backward(
        &mut self,
        images: &Images<'_>,
        row: usize,
        [grads, winners]: [&[S::f32s]; 2],
    ) {
        let simd = self.simd;
        let image = &images.interleaved[row];
        let grads = &bytemuck::cast_slice::<_, f32>(grads)[..OUTPUTS * S::F32_LANES];
        let winners = &bytemuck::cast_slice::<_, u32>(winners)[..OUTPUTS * S::F32_LANES];
        for first in (0..WIDE).step_by(STRIPS) {
            let strips: &mut [f32] = bytemuck::cast_slice_mut(&mut self.strips);
            for (x, strip) in (first..).zip(strips.as_chunks_mut::<STRIP>().0) {
                for (y, line) in strip.as_chunks_mut::<LINE>().0.iter_mut().enumerate() {
                    line.copy_from_slice(&image[3 * (y * SIDE + x)..][..LINE]);
                }
            }
            for (unit, gradient) in self.gradients.chunks_exact_mut(Self::WINDOW).enumerate() {
                let mut sums = [Floats::zero(simd); 5 * LINE];
                for k in 0..Self::WINDOW {
                    sums[k] = Floats::new(simd, gradient[k]);
                }
                let start = (unit % 3 * POOLED * POOLED + first / 2) * S::F32_LANES + unit / 3;
                for y in 0..POOLED {
                    for x in 0..STRIPS / 2 {
                        let at = start + (y * POOLED + x) * S::F32_LANES;
                        // SAFETY: `at` is one lane of one output. `forward` made its winner one of
                        // the offsets, all of whose windows lie in these strips.
                        unsafe {
                            let grad = Floats::splat(simd, *grads.get_unchecked(at));
                            let corner =
                                2 * (x * STRIP + y * LINE) + *winners.get_unchecked(at) as usize;
                            let window = strips.as_ptr().add(corner);
                            for (k, sum) in sums[..Self::WINDOW].iter_mut().enumerate() {
                                let x = Floats::read(simd, window.add(k * S::F32_LANES));
                                *sum = x.mul_add(grad, *sum);
                            }
                        }
                    }
                }
                for k in 0..Self::WINDOW {
                    gradient[k] = sums[k].1;
                }
            }
        }
    }

    /// Moves what [`Self::backward`] has summed into the lanes of `gradient`.
    pub(super) fn hand_over(&mut self, gradient: &mut [S::f32s]) {
        let (lanes, sums): (&mut [f32], &mut [f32]) =
            (bytemuck::cast_slice_mut(gradient), bytemuck::cast_slice_mut(&mut self.gradients));
        for (unit, window) in sums.as_chunks::<{ 5 * LINE }>().0.iter().enumerate() {
            for tap in 0..TAPS {
                let at = (unit % 3 * UNIT + tap) * S::F32_LANES + unit / 3;
                lanes[at] += window[tap / 5 % 5 * LINE + tap % 5 * 3 + tap / 25];
            }
        }
        sums.fill(0.0);
    }
}
