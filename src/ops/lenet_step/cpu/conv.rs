//! Both convolutions, one image at a time, with the channels side by side in memory.
//!
//! A pooling square's four windows cover a patch of 6 x 6 pixels. An input is therefore copied into
//! strips, 6 pixels wide, in which each patch is one run of floats. If a filter's rows are padded to
//! 6 pixels too, each of the four windows is that run from some offset. The backward passes then take
//! one run of vector FMAs for each output that has a gradient, and nothing for the others.

use super::vectors::{Term, add_terms, append, multiply, pool};
use crate::ops::batch::Scaling;
use crate::ops::lenet_step::layout::{
    FILTERS1, FILTERS2, Layer, SIDE0, SIDE1, SIDE2, TAPS, UNITS, WINDOW,
};
use crate::runtime::prelude::*;

const PATCH: usize = WINDOW + 1;
const PIXELS1: usize = SIDE1 * SIDE1;
const PIXELS2: usize = SIDE2 * SIDE2;
/// The floats in a row of the first layer's output, and in a row of a strip of it.
const ROW1: usize = SIDE1 * FILTERS1;
const STRIP_ROW: usize = PATCH * FILTERS1;
const STRIP0: usize = SIDE0 * PATCH;
const STRIP1: usize = SIDE1 * STRIP_ROW;
/// Where the four windows start in a patch of each layer's input.
const CORNERS1: [u32; 4] = [0, 1, PATCH as u32, PATCH as u32 + 1];
const CORNERS2: [u32; 4] = [0, 6, STRIP_ROW as u32, STRIP_ROW as u32 + 6];
/// A padded filter of each layer, and a patch of the second, in whole vectors of any width.
const FILTER1: usize = 32;
const FILTER2: usize = 176;
const PATCH2: usize = 224;
/// The zeros before a padded filter of the second layer, which let it be read shifted.
const LEAD: usize = 48;

/// The filters, in the forms that the passes read. Their padding stays zero.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Filters {
    /// `[pixel of a patch][window of a square][filter]`, for pixels as they are stored.
    first: [[f32; 32]; PATCH * PATCH],
    first_bias: [f32; 2 * TILE],
    /// `[row][column][channel][filter]`
    second: [[f32; FILTERS2]; TAPS * FILTERS1],
    second_bias: [f32; FILTERS2],
    second_padded: [[f32; LEAD + PATCH2]; FILTERS2],
}

/// What an image's forward pass keeps for its backward pass. A vector may overrun the end of
/// what an array holds, so each is longer.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Activations {
    strips: [f32; SIDE1 * STRIP0 + TILE],
    /// `[pixel][filter]`
    pooled: [f32; PIXELS1 * FILTERS1 + TILE],
    winners1: [f32; PIXELS1 * FILTERS1 + TILE],
    /// `[pixel][filter]`
    winners2: [[f32; FILTERS2]; PIXELS2],
    /// The first layer's pooling squares whose patches are not blank, and how many they are.
    inked: [u32; PIXELS1 + TILE - 1],
    inked_count: u32,
}

/// The gradients of a tile of images, with the filters padded.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Gradients {
    first: [[f32; FILTER1]; FILTERS1],
    /// `[pixel, modulo 8][filter]`
    first_bias: [f32; 8 * FILTERS1],
    second: [[f32; FILTER2]; FILTERS2],
    second_bias: [f32; FILTERS2],
}

/// Memory that one image's pass uses and the next overwrites.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Temporary {
    /// The four outputs of each inked square. The last stays zero, for the blank squares.
    squares: [[f32; 48]; PIXELS1 + 5],
    strips: [f32; SIDE2 * STRIP1 + TILE],
    strip_grads: [f32; SIDE2 * STRIP1 + TILE],
    pooled_grads: [f32; PIXELS1 * FILTERS1],
    /// The same, with zeros where ReLU has cut the output.
    passed_grads: [f32; PIXELS1 * FILTERS1],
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

/// Where the patch of a pooling square starts in the strips of an image.
#[inline(always)]
fn patch_of(square: u32) -> usize {
    square as usize % SIDE1 * STRIP0 + square as usize / SIDE1 * 2 * PATCH
}

impl Filters {
    /// The scaling is folded into the first layer, so that a blank pixel stays zero.
    #[inline(always)]
    pub(super) fn load(&mut self, parameters: &[f32], layers: &[Layer; 5], scaling: Scaling) {
        let filters = parameters[layers[0].weights..].as_chunks::<TAPS>().0;
        for (filter, weights) in filters[..FILTERS1].iter().enumerate() {
            for (tap, w) in weights.iter().enumerate() {
                for (window, corner) in CORNERS1.into_iter().enumerate() {
                    let pixel = corner as usize + padded(tap);
                    self.first[pixel][window * FILTERS1 + filter] = w * scaling.scale;
                }
            }
            let shifted = scaling.shift * weights.iter().sum::<f32>();
            self.first_bias[filter] = parameters[layers[0].bias + filter] + shifted;
        }
        let filters = parameters[layers[1].weights..].as_chunks::<{ FILTERS1 * TAPS }>().0;
        for tap in 0..FILTERS1 * TAPS {
            let across = &mut self.second[channels_last(tap, WINDOW * FILTERS1)];
            let at = LEAD + channels_last(tap, STRIP_ROW);
            for (filter, weights) in filters[..FILTERS2].iter().enumerate() {
                across[filter] = weights[tap];
                self.second_padded[filter][at] = weights[tap];
            }
        }
        self.second_bias.copy_from_slice(&parameters[layers[1].bias..][..FILTERS2]);
    }
}

impl Gradients {
    /// Writes them as the parameters are laid out.
    #[inline(always)]
    pub(super) fn store(&self, out: &mut [f32], layers: &[Layer; 5], scaling: Scaling) {
        for (filter, sums) in self.first.iter().enumerate() {
            let bias: f32 = self.first_bias[filter..].iter().step_by(FILTERS1).sum();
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
        out[layers[1].bias..][..FILTERS2].copy_from_slice(&self.second_bias);
    }
}

impl Activations {
    /// Copies an image into the strips, and lists the inked squares. Returns each square's place in
    /// that list, or `blank`.
    #[inline(always)]
    fn load(&mut self, image: &[u8; SIDE0 * SIDE0], blank: u8) -> [u8; PIXELS1] {
        let mut pixels = [0.0; SIDE0 * SIDE0 + 2];
        pixels.iter_mut().zip(image).for_each(|(to, &pixel)| *to = pixel.into());
        // Each copy of 8 floats overruns by 2, which the next one overwrites.
        for x in 0..SIDE1 {
            for y in 0..SIDE0 {
                let from = &pixels[y * SIDE0 + 2 * x..][..8];
                self.strips[x * STRIP0 + y * PATCH..][..8].copy_from_slice(from);
            }
        }
        let mut columns = [0; SIDE0 * (2 * SIDE1 - 1) + 8];
        for (at, column) in columns[..SIDE0 * (2 * SIDE1 - 1)].iter_mut().enumerate() {
            *column = (0..PATCH).fold(0, |any, y| any | image[at + y * SIDE0]);
        }
        let mut places = [0; PIXELS1];
        let mut count = 0;
        for y in 0..SIDE1 {
            for x in 0..SIDE1 {
                let eight =
                    columns[2 * (y * SIDE0 + x)..].first_chunk().copied().unwrap_or_default();
                let inked = u64::from_le_bytes(eight) << (8 * (8 - PATCH)) != 0;
                self.inked[count] = (y * SIDE1 + x) as u32;
                places[y * SIDE1 + x] = std::hint::select_unpredictable(inked, count as u8, blank);
                count += usize::from(inked);
            }
        }
        self.inked[count..][..3].fill(0);
        self.inked_count = count as u32;
        places
    }

    /// The lanes hold a square's four outputs of all six filters. `R` squares and `V` vectors are
    /// taken at a time.
    #[inline(always)]
    fn first_layer<S: Simd, const R: usize, const V: usize>(
        &mut self,
        simd: S,
        image: &[u8; SIDE0 * SIDE0],
        filters: &Filters,
        temporary: &mut Temporary,
    ) {
        let places = self.load(image, (temporary.squares.len() - 1) as u8);
        let inked =
            self.inked[..(self.inked_count as usize).next_multiple_of(R)].as_chunks::<R>().0;
        for (squares, out) in inked.iter().zip(temporary.squares.as_chunks_mut::<R>().0) {
            let patches = squares.map(|square| self.strips.as_ptr().wrapping_add(patch_of(square)));
            for first in (0..4 * FILTERS1).step_by(V * S::F32_LANES) {
                let mut sums = [[Floats::zero(simd); V]; R];
                let weights = (filters.first.as_flattened()[first..].as_ptr(), 32);
                // SAFETY: a square's patch lies within its strip, and the vectors end by 32.
                unsafe { multiply(simd, &mut sums, patches, weights, PATCH * PATCH) };
                for (sums, out) in sums.into_iter().zip(out.iter_mut()) {
                    for (v, sum) in sums.into_iter().enumerate() {
                        sum.store(out, first + v * S::F32_LANES);
                    }
                }
            }
        }
        // Lanes past the sixth are overwritten by the next square's.
        for (square, place) in places.into_iter().enumerate() {
            let z = &temporary.squares[usize::from(place)];
            for first in (0..FILTERS1).step_by(S::F32_LANES) {
                let mut four = [Floats::zero(simd); 4];
                for (window, output) in four.iter_mut().enumerate() {
                    *output = Floats::load(simd, z, window * FILTERS1 + first);
                }
                let bias = Floats::load(simd, &filters.first_bias, first);
                let (pooled, winner) = pool(four, bias, CORNERS1);
                pooled.store(&mut self.pooled, square * FILTERS1 + first);
                winner.store(&mut self.winners1, square * FILTERS1 + first);
            }
        }
    }

    /// The lanes hold filters, `V` vectors at a time, for the `R` outputs of one or two squares.
    #[inline(always)]
    fn second_layer<S: Simd, const R: usize, const V: usize>(
        &mut self,
        simd: S,
        filters: &Filters,
        x0: &mut [f32],
    ) {
        let mut pooled = [[0.0; FILTERS2]; PIXELS2];
        for square in (0..PIXELS2).step_by(R / 4) {
            let corner = 2 * (square / SIDE2 * ROW1 + square % SIDE2 * FILTERS1);
            for first in (0..FILTERS2).step_by(V * S::F32_LANES) {
                let mut sums = [[Floats::zero(simd); V]; R];
                for y in 0..WINDOW {
                    let start = self.pooled[corner + y * ROW1..].as_ptr();
                    let x = std::array::from_fn(|r| {
                        start.wrapping_add(r % 4 / 2 * ROW1 + (r / 4 * 2 + r % 2) * FILTERS1)
                    });
                    let weights = filters.second[y * WINDOW * FILTERS1..].as_flattened();
                    let weights = (weights[first..].as_ptr(), FILTERS2);
                    // SAFETY: these are the rows of windows within the input, and of the filters.
                    unsafe { multiply(simd, &mut sums, x, weights, WINDOW * FILTERS1) };
                }
                for (square, z) in (square..).zip(sums.as_chunks::<4>().0) {
                    for (v, filter) in (0..V).map(|v| (v, first + v * S::F32_LANES)) {
                        let bias = Floats::load(simd, &filters.second_bias, filter);
                        let (out, winner) =
                            pool([z[0][v], z[1][v], z[2][v], z[3][v]], bias, CORNERS2);
                        out.store(&mut pooled[square], filter);
                        winner.store(&mut self.winners2[square], filter);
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
        if const { S::F32_LANES == 16 } {
            outlined!(simd, self.first_layer::<S, 4, 2>(simd, image, filters, temporary));
            outlined!(simd, self.second_layer::<S, 8, 1>(simd, filters, x0));
        } else {
            outlined!(simd, self.first_layer::<S, 3, 3>(simd, image, filters, temporary));
            outlined!(simd, self.second_layer::<S, 4, 2>(simd, filters, x0));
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
        let rows = || (0..SIDE2 * SIDE1).map(|at| at % SIDE1 * ROW1 + at / SIDE1 * 2 * FILTERS1);
        for (row, from) in strips.as_chunks_mut::<STRIP_ROW>().0.iter_mut().zip(rows()) {
            row.copy_from_slice(&self.pooled[from..][..STRIP_ROW]);
        }
        let mut filter_counts = [0; FILTERS2];
        let mut pixel_counts = [0; PIXELS2];
        for (filter, grads) in dx0.as_chunks::<PIXELS2>().0.iter().enumerate() {
            let mut count = 0;
            for (square, &factor) in grads.iter().enumerate() {
                let corner = self.winners2[square][filter].to_bits();
                let window = Term { factor, offset: patch_of(square) as u32 + corner };
                let shifted =
                    Term { factor, offset: (filter * (LEAD + PATCH2) + LEAD) as u32 - corner };
                let wanted = factor.to_bits() << 1 != 0;
                append(&mut by_filter[filter], &mut count, window, wanted);
                append(&mut by_pixel[square], &mut pixel_counts[square], shifted, wanted);
            }
            filter_counts[filter] = count;
            let mut sum = Floats::zero(simd);
            for first in (0..PIXELS2).step_by(S::F32_LANES) {
                sum = sum + Floats::load(simd, grads, first);
            }
            gradients.second_bias[filter] += sum.sum();
        }
        for (filter, sums) in gradients.second.iter_mut().enumerate() {
            let terms = &by_filter[filter][..filter_counts[filter]];
            // SAFETY: `pool` gave each corner, and the strips are padded past their last window.
            unsafe { add_terms::<S, 11, false>(simd, sums, strips.as_ptr(), terms) };
        }
        strip_grads.fill(0.0);
        for (square, terms) in by_pixel.iter().enumerate() {
            let patch = &mut strip_grads[patch_of(square)..][..PATCH2];
            let table = filters.second_padded.as_ptr().cast();
            // SAFETY: no corner is past `LEAD`, so each term stays within its filter's line.
            unsafe {
                add_terms::<S, 14, false>(simd, patch, table, &terms[..pixel_counts[square]])
            };
        }
        pooled_grads.fill(0.0);
        for (row, to) in strip_grads.as_chunks::<STRIP_ROW>().0.iter().zip(rows()) {
            let sums = &mut pooled_grads[to..][..STRIP_ROW];
            let row = *row;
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
        for at in (0..grads.len()).step_by(S::F32_LANES) {
            let passes = Floats::load(simd, &self.pooled, at).above(zero);
            passes.select(Floats::load(simd, pooled_grads, at), zero).store(grads, at);
        }
        let mut bias = gradients.first_bias;
        for grads in grads.as_chunks::<{ 8 * FILTERS1 }>().0 {
            bias.iter_mut().zip(grads).for_each(|(sum, grad)| *sum += grad);
        }
        gradients.first_bias = bias;
        for (half, three) in gradients.first.as_chunks_mut::<3>().0.iter_mut().enumerate() {
            for first in (0..FILTER1).step_by(V * S::F32_LANES) {
                let mut sums = [[zero; V]; 3];
                for &square in &self.inked[..self.inked_count as usize] {
                    let patch = self.strips.as_ptr().wrapping_add(patch_of(square) + first);
                    for (filter, sums) in sums.iter_mut().enumerate() {
                        let at = square as usize * FILTERS1 + 3 * half + filter;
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
