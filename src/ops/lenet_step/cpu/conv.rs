//! Both convolutions, one image at a time, with the channels side by side in memory.
//!
//! Forward, both are [`winograd`] down the columns, with the filters in the lanes. A band is the four
//! rows of outputs that one transform gives.
//!
//! A pooling square's four windows cover a patch of 6 x 6 pixels. For the backward passes an input is
//! copied into strips, 6 pixels wide, in which each patch is one run of floats. If a filter's rows are
//! padded alike, each of the four windows is that run from some offset. Each output that has a gradient
//! then takes one run of vector FMAs, and the others nothing.

use super::vectors::{Term, add_terms, append, multiply, pool};
use crate::device::simd::pack_flags;
use crate::ops::batch::Scaling;
use crate::ops::lenet_step::layout::{
    FILTERS1, FILTERS2, Layer, SIDE0, SIDE1, SIDE2, TAPS, UNITS, WINDOW,
};
use crate::ops::winograd;
use crate::runtime::prelude::*;

const PATCH: usize = WINDOW + 1;
const PIXELS1: usize = SIDE1 * SIDE1;
const PIXELS2: usize = SIDE2 * SIDE2;
/// The floats in a row of the first layer's output, and its pitch, which lets a vector overrun.
const ROW1: usize = SIDE1 * FILTERS1;
const PITCH1: usize = 96;
/// A row of a strip of that output. Its padding keeps the next row's vectors aligned.
const STRIP_ROW: usize = PATCH * FILTERS1 + 4;
const STRIP0: usize = SIDE0 * PATCH;
const STRIP1: usize = SIDE1 * STRIP_ROW;
/// A padded filter of each layer, and a patch of the second, in whole vectors of any width.
const FILTER1: usize = 32;
const FILTER2: usize = 192;
const PATCH2: usize = PATCH * STRIP_ROW;
/// Where the four windows start in a patch of each layer's input. In the second, the upper half of
/// the word is where a filter that is moved to that window starts in [`Filters::second_padded`].
const CORNERS1: [u32; 4] = [0, 1, PATCH as u32, PATCH as u32 + 1];
const CORNERS2: [u32; 4] = {
    let (across, down, patch) = (FILTERS1 as u32, STRIP_ROW as u32, PATCH2 as u32);
    [down << 16, across | (patch + down) << 16, down, (across + down) | patch << 16]
};
/// The columns of the first layer that are worked out or skipped together.
const RUN: usize = 4;

/// `[point][filter]`
type Points = [[f32; TILE]; 8];

/// The filters, in the forms that the passes read. Their padding stays zero.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Filters {
    /// `[point][column][filter]`, for pixels as they are stored.
    first: [[[f32; TILE]; WINDOW]; 8],
    first_bias: [f32; TILE],
    /// `[point][column][channel][filter]`
    second: [[[f32; FILTERS2]; WINDOW * FILTERS1]; 8],
    second_bias: [f32; FILTERS2],
    /// Each filter in a patch's lower left window, and then in its lower right one.
    second_padded: [f32; 2 * FILTERS2 * PATCH2 + 3 * TILE],
}

/// What an image's forward pass keeps for its backward pass. A vector may overrun the end of
/// what an array holds, so each is longer.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Activations {
    strips: [f32; SIDE1 * STRIP0 + TILE],
    /// `[row][column][filter]`
    pooled: [f32; SIDE1 * PITCH1],
    winners1: [f32; SIDE1 * PITCH1],
    /// `[pixel][filter]`
    winners2: [[f32; FILTERS2]; PIXELS2],
    /// The first layer's squares whose patches are not blank: their places in `strips` and `pooled`.
    inked: [[u16; 2]; PIXELS1 + TILE - 1],
    inked_count: u32,
}

/// The gradients of a tile of images, with the filters padded.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Gradients {
    first: [[f32; FILTER1]; FILTERS1],
    /// `[column][filter]`
    first_bias: [f32; PITCH1],
    second: [[f32; FILTER2]; FILTERS2],
    /// `[filter][pixel]`
    second_bias: [f32; UNITS[0]],
}

/// Memory that one image's pass uses and the next overwrites.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Temporary {
    pixels: [f32; SIDE0 * SIDE0 + TILE],
    /// One band's transformed inputs by point, and its products by column.
    transformed: [[f32; PITCH1]; 8],
    products: [Points; 2 * SIDE1],
    strips: [f32; SIDE2 * STRIP1],
    /// These two are summed into, and whoever reads them leaves zeros.
    strip_grads: [f32; SIDE2 * STRIP1],
    pooled_grads: [f32; SIDE1 * PITCH1],
    /// The same, with zeros where ReLU has cut the output.
    passed_grads: [f32; SIDE1 * PITCH1],
    by_filter: [[Term; PIXELS2]; FILTERS2],
    by_pixel: [[Term; FILTERS2]; PIXELS2],
}

/// Where the weight at `tap` of a filter of the second layer lies, if its rows are `row` floats long.
#[inline(always)]
fn channels_last(tap: usize, row: usize) -> usize {
    tap % TAPS / WINDOW * row + tap % WINDOW * FILTERS1 + tap / TAPS
}

/// The same for the first layer, in a padded filter.
#[inline(always)]
fn padded(tap: usize) -> usize {
    tap / WINDOW * PATCH + tap % WINDOW
}

/// Transforms `[row][tap of the row][filter]` down its columns.
#[inline(always)]
fn transform_filters<S: Simd, const ROW: usize>(
    simd: S,
    plain: &[[[f32; TILE]; ROW]; WINDOW],
    out: &mut [[[f32; TILE]; ROW]; 8],
) {
    for at in (0..ROW * TILE).step_by(S::F32_LANES) {
        let mut window = [Floats::zero(simd); WINDOW];
        for (weight, row) in window.iter_mut().zip(plain) {
            *weight = Floats::load(simd, row.as_flattened(), at);
        }
        for (point, out) in winograd::weights(window).into_iter().zip(out.iter_mut()) {
            point.store(out.as_flattened_mut(), at);
        }
    }
}

/// Transforms the band whose first input row starts `rows`.
#[inline(always)]
fn transform_band<S: Simd>(
    simd: S,
    rows: &[f32],
    [width, pitch]: [usize; 2],
    out: &mut [[f32; PITCH1]; 8],
) {
    for at in (0..width).step_by(S::F32_LANES) {
        for (point, out) in winograd::inputs(simd, rows, at, pitch).into_iter().zip(out.iter_mut())
        {
            point.store(out, at);
        }
    }
}

/// From the products of two columns to a band's upper and lower square there, as [`pool`] gives them.
#[inline(always)]
fn squares<S: Simd>(
    simd: S,
    columns: &[Points; 2],
    (biases, filter): (&[f32], usize),
    corners: [u32; 4],
) -> [(Floats<S>, Floats<S>); 2] {
    let mut z = [[Floats::zero(simd); 4]; 2];
    for (z, points) in z.iter_mut().zip(columns) {
        let mut products = [Floats::zero(simd); 8];
        for (product, point) in products.iter_mut().zip(points) {
            *product = Floats::load(simd, point, filter);
        }
        *z = winograd::outputs(products);
    }
    let ([left, right], bias) = (z, Floats::load(simd, biases, filter));
    [
        pool([left[0], right[0], left[1], right[1]], bias, corners),
        pool([left[2], right[2], left[3], right[3]], bias, corners),
    ]
}

impl Filters {
    /// The scaling is folded into the first layer, so that a blank pixel stays zero.
    #[inline(always)]
    pub(super) fn load<S: Simd>(
        &mut self,
        simd: S,
        parameters: &[f32],
        layers: &[Layer; 5],
        scaling: Scaling,
    ) {
        let mut plain = [[[0.0; TILE]; WINDOW]; WINDOW];
        let filters = parameters[layers[0].weights..].as_chunks::<TAPS>().0;
        for (filter, weights) in filters[..FILTERS1].iter().enumerate() {
            for (across, w) in plain.as_flattened_mut().iter_mut().zip(weights) {
                across[filter] = w * scaling.scale;
            }
            let shifted = scaling.shift * weights.iter().sum::<f32>();
            self.first_bias[filter] = parameters[layers[0].bias + filter] + shifted;
        }
        transform_filters(simd, &plain, &mut self.first);
        let mut plain = [[[0.0; FILTERS2]; WINDOW * FILTERS1]; WINDOW];
        let filters = parameters[layers[1].weights..].as_chunks::<{ FILTERS1 * TAPS }>().0;
        for tap in 0..FILTERS1 * TAPS {
            let across = &mut plain.as_flattened_mut()[channels_last(tap, WINDOW * FILTERS1)];
            let at = STRIP_ROW + channels_last(tap, STRIP_ROW);
            for (filter, weights) in filters[..FILTERS2].iter().enumerate() {
                across[filter] = weights[tap];
                self.second_padded[2 * filter * PATCH2 + at] = weights[tap];
                self.second_padded[(2 * filter + 1) * PATCH2 + FILTERS1 + at] = weights[tap];
            }
        }
        transform_filters(simd, &plain, &mut self.second);
        self.second_bias.copy_from_slice(&parameters[layers[1].bias..][..FILTERS2]);
    }
}

impl Gradients {
    /// Writes them as the parameters are laid out.
    #[inline(always)]
    pub(super) fn store(&self, out: &mut [f32], layers: &[Layer; 5], scaling: Scaling) {
        for (filter, sums) in self.first.iter().enumerate() {
            let bias: f32 = self.first_bias[filter..ROW1].iter().step_by(FILTERS1).sum();
            out[layers[0].bias + filter] = bias;
            let weights = &mut out[layers[0].weights + filter * TAPS..][..TAPS];
            for (tap, w) in weights.iter_mut().enumerate() {
                *w = sums[padded(tap)] * scaling.scale + bias * scaling.shift;
            }
        }
        let filters = out[layers[1].weights..].as_chunks_mut::<{ FILTERS1 * TAPS }>().0;
        for tap in 0..FILTERS1 * TAPS {
            let at = channels_last(tap, STRIP_ROW);
            for (weights, sums) in filters[..FILTERS2].iter_mut().zip(&self.second) {
                weights[tap] = sums[at];
            }
        }
        let by_filter = self.second_bias.as_chunks::<PIXELS2>().0;
        for (bias, pixels) in out[layers[1].bias..].iter_mut().zip(by_filter) {
            *bias = pixels.iter().sum();
        }
    }
}

impl Activations {
    /// Copies an image into `pixels` and the strips, and lists the inked squares. Returns a bit for each
    /// pixel of each row of squares, which is set if a patch that starts there has ink.
    #[inline(always)]
    fn load(&mut self, image: &[u8; SIDE0 * SIDE0], pixels: &mut [f32]) -> [u32; SIDE1] {
        pixels.iter_mut().zip(image).for_each(|(to, &pixel)| *to = pixel.into());
        // Each copy of 8 floats overruns by 2, which the next one overwrites.
        for x in 0..SIDE1 {
            for y in 0..SIDE0 {
                let from = &pixels[y * SIDE0 + 2 * x..][..8];
                self.strips[x * STRIP0 + y * PATCH..][..8].copy_from_slice(from);
            }
        }
        let mut pairs = [0; SIDE0 / 2];
        for (pair, ink) in pairs.iter_mut().enumerate() {
            // The last pair of rows is read from eight pixels earlier, to stay within the image.
            let start = (2 * pair * SIDE0).min(image.len() - 64);
            let mut flags = [0; 64];
            flags
                .iter_mut()
                .zip(&image[start..start + 64])
                .for_each(|(flag, &pixel)| *flag = u8::from(pixel != 0));
            let both = pack_flags(&flags) >> (2 * pair * SIDE0 - start);
            *ink = (both | both >> SIDE0) as u32;
        }
        let (mut rows, mut count) = ([0; SIDE1], 0);
        for (y, row) in rows.iter_mut().enumerate() {
            let columns = pairs[y] | pairs[y + 1] | pairs[y + 2];
            *row = (0..PATCH).fold(0, |any, x| any | columns >> x);
            for x in 0..SIDE1 {
                let places = [x * STRIP0 + 2 * y * PATCH, y * PITCH1 + x * FILTERS1];
                self.inked[count] = places.map(|place| place as u16);
                count += (*row >> (2 * x) & 1) as usize;
            }
        }
        self.inked_count = count as u32;
        rows
    }

    #[inline(always)]
    fn first_layer<S: Simd>(
        &mut self,
        simd: S,
        image: &[u8; SIDE0 * SIDE0],
        filters: &Filters,
        Temporary { pixels, transformed, products, .. }: &mut Temporary,
    ) {
        let rows = self.load(image, pixels);
        for (band, [upper, lower]) in rows.as_chunks().0.iter().enumerate() {
            transform_band(simd, &pixels[4 * band * SIDE0..], [SIDE0; 2], transformed);
            // The runs from the first that has ink to the last.
            let ink = (upper | lower) & 0x55_5555;
            let runs = (ink.trailing_zeros() as usize / RUN).min(2 * SIDE1 / RUN)
                ..((u32::BITS - ink.leading_zeros()) as usize).div_ceil(RUN);
            for first in (0..FILTERS1).step_by(S::F32_LANES) {
                for (point, (inputs, taps)) in transformed.iter().zip(&filters.first).enumerate() {
                    let mut weights = [Floats::zero(simd); WINDOW];
                    for (weight, tap) in weights.iter_mut().zip(taps) {
                        *weight = Floats::load(simd, tap, first);
                    }
                    for run in runs.start..runs.end.min(2 * SIDE1 / RUN) {
                        for x in 0..RUN {
                            let mut sum = weights[0] * inputs[run * RUN + x];
                            for (tap, weight) in weights.iter().enumerate().skip(1) {
                                sum = weight.mul_add(sum.like(inputs[run * RUN + x + tap]), sum);
                            }
                            sum.store(&mut products[run * RUN + x][point], first);
                        }
                    }
                }
            }
            // Lanes past the sixth are overwritten by the next square's.
            for (x, columns) in products.as_chunks().0.iter().enumerate() {
                for first in (0..FILTERS1).step_by(S::F32_LANES) {
                    let both = if runs.contains(&(2 * x / RUN)) {
                        squares(simd, columns, (&filters.first_bias, first), CORNERS1)
                    } else {
                        let bias = Floats::load(simd, &filters.first_bias, first);
                        [(bias.at_least(0.0), Floats::zero(simd)); 2]
                    };
                    for (y, (pooled, winner)) in (2 * band..).zip(both) {
                        pooled.store(&mut self.pooled, y * PITCH1 + x * FILTERS1 + first);
                        winner.store(&mut self.winners1, y * PITCH1 + x * FILTERS1 + first);
                    }
                }
            }
        }
    }

    /// It takes `V` vectors of filters and `R` columns at a time.
    #[inline(always)]
    fn second_layer<S: Simd, const R: usize, const V: usize>(
        &mut self,
        simd: S,
        filters: &Filters,
        Temporary { transformed, products, .. }: &mut Temporary,
        x0: &mut [f32],
    ) {
        let mut pooled = [[0.0; FILTERS2]; PIXELS2];
        let products = &mut products[..2 * SIDE2];
        for band in 0..SIDE2 / 2 {
            transform_band(simd, &self.pooled[4 * band * PITCH1..], [ROW1, PITCH1], transformed);
            for (point, (inputs, weights)) in transformed.iter().zip(&filters.second).enumerate() {
                for (run, columns) in products.as_chunks_mut::<R>().0.iter_mut().enumerate() {
                    let x = std::array::from_fn(|r| inputs[(run * R + r) * FILTERS1..].as_ptr());
                    for first in (0..FILTERS2).step_by(V * S::F32_LANES) {
                        let mut sums = [[Floats::zero(simd); V]; R];
                        let weights = (weights.as_flattened()[first..].as_ptr(), FILTERS2);
                        // SAFETY: these are rows of windows within the input, and of the filters.
                        unsafe { multiply(simd, &mut sums, x, weights, WINDOW * FILTERS1) };
                        for (sums, column) in sums.into_iter().zip(columns.iter_mut()) {
                            for (v, sum) in sums.into_iter().enumerate() {
                                sum.store(&mut column[point], first + v * S::F32_LANES);
                            }
                        }
                    }
                }
            }
            for (x, columns) in products.as_chunks().0.iter().enumerate() {
                for first in (0..FILTERS2).step_by(S::F32_LANES) {
                    let both = squares(simd, columns, (&filters.second_bias, first), CORNERS2);
                    for (y, (out, winner)) in (2 * band..).zip(both) {
                        out.store(&mut pooled[y * SIDE2 + x], first);
                        winner.store(&mut self.winners2[y * SIDE2 + x], first);
                    }
                }
            }
        }
        for (filter, out) in x0[..UNITS[0]].as_chunks_mut::<PIXELS2>().0.iter_mut().enumerate() {
            out.iter_mut().zip(&pooled).for_each(|(out, pooled)| *out = pooled[filter]);
        }
    }

    /// From an image to the first linear layer's inputs.
    #[inline(always)]
    pub(super) fn forward<S: Simd>(
        &mut self,
        simd: S,
        image: &[u8; SIDE0 * SIDE0],
        filters: &Filters,
        temporary: &mut Temporary,
        x0: &mut [f32],
    ) {
        outlined!(simd, self.first_layer(simd, image, filters, temporary));
        if const { S::F32_LANES == 16 } {
            outlined!(simd, self.second_layer::<S, 8, 1>(simd, filters, temporary, x0));
        } else {
            outlined!(simd, self.second_layer::<S, 4, 2>(simd, filters, temporary, x0));
        }
    }

    /// Adds to the second layer's gradients, and leaves its input's in `pooled_grads`.
    #[inline(always)]
    fn second_backward<S: Simd>(
        &self,
        simd: S,
        dx0: &[f32; UNITS[0]],
        filters: &Filters,
        temporary: &mut Temporary,
        gradients: &mut Gradients,
    ) {
        let Temporary { strips, strip_grads, pooled_grads, by_filter, by_pixel, .. } = temporary;
        let patch_of = |square: usize| square % SIDE2 * STRIP1 + square / SIDE2 * 2 * STRIP_ROW;
        let rows = || (0..SIDE2 * SIDE1).map(|at| at % SIDE1 * PITCH1 + at / SIDE1 * 2 * FILTERS1);
        for (row, from) in strips.as_chunks_mut::<STRIP_ROW>().0.iter_mut().zip(rows()) {
            row.copy_from_slice(&self.pooled[from..][..STRIP_ROW]);
        }
        let mut filter_counts = [0; FILTERS2];
        let mut pixel_counts = [0; PIXELS2];
        for (filter, grads) in dx0.as_chunks::<PIXELS2>().0.iter().enumerate() {
            let mut count = 0;
            for (square, &factor) in grads.iter().enumerate() {
                let corner = self.winners2[square][filter].to_bits();
                let window = Term { factor, offset: patch_of(square) as u32 + (corner & 0xffff) };
                let shifted =
                    Term { factor, offset: (2 * filter * PATCH2) as u32 + (corner >> 16) };
                let wanted = factor.to_bits() << 1 != 0;
                append(&mut by_filter[filter], &mut count, window, wanted);
                append(&mut by_pixel[square], &mut pixel_counts[square], shifted, wanted);
            }
            filter_counts[filter] = count;
        }
        gradients.second_bias.iter_mut().zip(dx0).for_each(|(sum, grad)| *sum += grad);
        for (filter, sums) in gradients.second.iter_mut().enumerate() {
            let terms = &by_filter[filter][..filter_counts[filter]];
            // SAFETY: `pool` gave each corner, and the strips are padded past their last window.
            unsafe { add_terms::<S, 12, false>(simd, sums, strips.as_ptr(), terms) };
        }
        // A block of every patch at a time, so that the filters' parts stay in the L1 cache.
        for block in (0..PATCH2).step_by(15 * S::F32_LANES) {
            let table = filters.second_padded[block..].as_ptr();
            for (square, (terms, &count)) in by_pixel.iter().zip(&pixel_counts).enumerate() {
                let part = &mut strip_grads[patch_of(square) + block..][..15 * S::F32_LANES];
                // SAFETY: a whole patch follows each of `CORNERS2` in the padded filters.
                unsafe { add_terms::<S, 15, false>(simd, part, table, &terms[..count]) };
            }
        }
        for (row, to) in strip_grads.as_chunks_mut::<STRIP_ROW>().0.iter_mut().zip(rows()) {
            let sums = &mut pooled_grads[to..][..STRIP_ROW];
            let row = std::mem::replace(row, [0.0; STRIP_ROW]);
            sums.iter_mut().zip(row).for_each(|(sum, grad)| *sum += grad);
        }
    }

    /// Adds to the first layer's gradients: three filters and `V` vectors at a time.
    #[inline(always)]
    fn first_backward<S: Simd, const V: usize>(
        &self,
        simd: S,
        Temporary { pooled_grads, passed_grads: grads, .. }: &mut Temporary,
        gradients: &mut Gradients,
    ) {
        let zero = Floats::zero(simd);
        for column in (0..ROW1).step_by(S::F32_LANES) {
            let mut bias = Floats::load(simd, &gradients.first_bias, column);
            for at in (0..SIDE1).map(|y| y * PITCH1 + column) {
                let passes = Floats::load(simd, &self.pooled, at).above(zero);
                let grad = passes.select(Floats::load(simd, pooled_grads, at), zero);
                grad.store(grads, at);
                zero.store(pooled_grads, at);
                bias = bias + grad;
            }
            bias.store(&mut gradients.first_bias, column);
        }
        for (half, three) in gradients.first.as_chunks_mut::<3>().0.iter_mut().enumerate() {
            for first in (0..FILTER1).step_by(V * S::F32_LANES) {
                let mut sums = [[zero; V]; 3];
                for &[patch, square] in &self.inked[..self.inked_count as usize] {
                    let patch = self.strips.as_ptr().wrapping_add(usize::from(patch) + first);
                    for (filter, sums) in sums.iter_mut().enumerate() {
                        let at = usize::from(square) + 3 * half + filter;
                        // SAFETY: `load` lists only squares, `pool` gave each corner, and the
                        // strips are padded past their last window.
                        unsafe {
                            let grad = Floats::splat(simd, *grads.get_unchecked(at));
                            let window =
                                patch.add(self.winners1.get_unchecked(at).to_bits() as usize);
                            for (v, sum) in sums.iter_mut().enumerate() {
                                *sum = grad.mul_add(
                                    Floats::read(simd, window.add(v * S::F32_LANES)),
                                    *sum,
                                );
                            }
                        }
                    }
                }
                for (sums, out) in sums.into_iter().zip(three.iter_mut()) {
                    for (at, sum) in (first..).step_by(S::F32_LANES).zip(sums) {
                        (sum + Floats::load(simd, out, at)).store(out, at);
                    }
                }
            }
        }
    }

    /// Adds this image's gradients. `dx0` is zero where ReLU has cut the output.
    #[inline(always)]
    pub(super) fn backward<S: Simd>(
        &self,
        simd: S,
        dx0: &[f32; UNITS[0]],
        filters: &Filters,
        temporary: &mut Temporary,
        gradients: &mut Gradients,
    ) {
        outlined!(simd, self.second_backward(simd, dx0, filters, temporary, gradients));
        if const { S::F32_LANES == 16 } {
            outlined!(simd, self.first_backward::<S, 2>(simd, temporary, gradients));
        } else {
            outlined!(simd, self.first_backward::<S, 4>(simd, temporary, gradients));
        }
    }
}
