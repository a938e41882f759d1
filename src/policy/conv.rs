//! A convolution of one row on the host. Each lane of a vector is an output pixel, and adds its
//! products in the order of the taps, as the C header does.

use std::sync::LazyLock;

use itertools::iproduct;

use crate::device::simd::{Floats, Isa, Simd};
use crate::ops::gemm::Geometry;

/// The sums of so many filters, at so many vectors of pixels, stay in registers.
const FILTERS: usize = 4;
const VECTORS: usize = 2;

/// Every instruction set gives the same bits. Small outputs would not fill AVX-512's vectors.
static ISA: LazyLock<Isa> = LazyLock::new(|| {
    let fastest = Isa::available()[0];
    fastest.halved().unwrap_or(fastest)
});

/// Memory that a convolution keeps from row to row.
#[derive(Default)]
pub(super) struct Workspace {
    /// The input after space-to-depth, which makes any stride a stride of 1.
    planes: Vec<f32>,
    /// Where the values that each tap multiplies start in `planes`.
    offsets: Vec<usize>,
    /// The sums of [`FILTERS`] filters. Their rows have the pitch of `planes`.
    sums: Vec<f32>,
}

impl Workspace {
    /// Fills `planes` and `offsets`, and returns the pitch.
    fn load(&mut self, geometry: Geometry, x: &[f32]) -> usize {
        let Geometry { input, window, stride, .. } = geometry;
        let (output, window_rows) = (geometry.output(), geometry.window_rows());
        let pitch = output.width + (window - 1) / stride;
        let plane = (output.height + (window_rows - 1) / stride) * pitch;
        // A channel has a plane for each remainder that a tap's row and column leave by the stride.
        let (down, across) = (stride.min(window_rows), stride.min(window));
        let channel = down * across * plane;
        self.planes.clear();
        if stride == 1 {
            self.planes.extend_from_slice(x);
        } else {
            self.planes.resize(input.channels * channel, 0.0);
            let sources = iproduct!(x.chunks_exact(input.pixels()), 0..down, 0..across);
            for (to, (from, top, left)) in self.planes.chunks_exact_mut(plane).zip(sources) {
                for (to, row) in to.chunks_exact_mut(pitch).zip((top..input.height).step_by(stride))
                {
                    let line = &from[row * input.width..][left..input.width];
                    to.iter_mut().zip(line.iter().step_by(stride)).for_each(|(to, x)| *to = *x);
                }
            }
        }
        self.offsets.clear();
        self.offsets.extend(iproduct!(0..window_rows, 0..window).map(|(u, v)| {
            (u % stride * across + v % stride) * plane + u / stride * pitch + v / stride
        }));
        for tap in 0..geometry.taps() - geometry.window_area() {
            self.offsets.push(self.offsets[tap] + channel);
        }
        pitch
    }
}

/// One unpadded convolution, which appends its output to `y`.
pub(super) struct Conv<'a> {
    pub geometry: Geometry,
    pub weights: &'a [f32],
    pub biases: &'a [f32],
    /// Without scales a sum starts from its bias. With them it starts from 0.
    pub scales: &'a [f32],
    pub x: &'a [f32],
    pub y: &'a mut Vec<f32>,
    pub workspace: &'a mut Workspace,
}

impl Conv<'_> {
    pub fn run(self) {
        ISA.dispatch(self);
    }

    /// Writes the sums of `N` filters from the `first`, at `span` pixels each.
    #[inline(always)]
    fn sum<S: Simd, const N: usize>(&mut self, simd: S, first: usize, span: usize) {
        let Workspace { planes, offsets, sums } = &mut *self.workspace;
        let taps = offsets.len();
        let mut weights = [self.weights; N];
        for (filter, weights) in weights.iter_mut().enumerate() {
            *weights = &weights[(first + filter) * taps..][..taps];
        }
        for pixel in (0..span).step_by(VECTORS * S::F32_LANES) {
            let mut tile = [[Floats::zero(simd); VECTORS]; N];
            if self.scales.is_empty() {
                for (sums, &bias) in tile.iter_mut().zip(&self.biases[first..first + N]) {
                    *sums = [Floats::splat(simd, bias); VECTORS];
                }
            }
            for (tap, offset) in offsets.iter().enumerate() {
                let values = &planes[pixel + offset..][..VECTORS * S::F32_LANES];
                for vector in 0..VECTORS {
                    let x = Floats::load(simd, values, vector * S::F32_LANES);
                    for (sums, weights) in tile.iter_mut().zip(weights) {
                        sums[vector] = sums[vector] + x * weights[tap];
                    }
                }
            }
            for (filter, vectors) in tile.into_iter().enumerate() {
                for (vector, sum) in vectors.into_iter().enumerate() {
                    sum.store(sums, filter * span + pixel + vector * S::F32_LANES);
                }
            }
        }
    }
}

impl pulp::WithSimd for Conv<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let output = self.geometry.output();
        let pitch = self.workspace.load(self.geometry, self.x);
        let tile = VECTORS * S::F32_LANES;
        let span = ((output.height - 1) * pitch + output.width).next_multiple_of(tile);
        // The last tile reads past the last plane, into lanes that are dropped.
        self.workspace.planes.extend(std::iter::repeat_n(0.0, tile));
        self.workspace.sums.resize(FILTERS * span, 0.0);
        for first in (0..output.channels).step_by(FILTERS) {
            match output.channels - first {
                1 => self.sum::<S, 1>(simd, first, span),
                2 => self.sum::<S, 2>(simd, first, span),
                3 => self.sum::<S, 3>(simd, first, span),
                _ => self.sum::<S, FILTERS>(simd, first, span),
            }
            for (filter, sums) in (first..output.channels).zip(self.workspace.sums.chunks_mut(span))
            {
                if let Some(&scale) = self.scales.get(filter) {
                    let bias = self.biases[filter];
                    sums.iter_mut().for_each(|sum| *sum = *sum * scale + bias);
                }
                for row in 0..output.height {
                    self.y.extend_from_slice(&sums[row * pitch..][..output.width]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Shape;

    #[test]
    fn every_instruction_set_adds_the_products_in_the_order_of_the_taps() {
        let values = |count: usize| Vec::from_iter((0..count).map(|at| (at as f32 + 0.5).sin()));
        let workspace = &mut Workspace::default();
        let sizes = iproduct!([(1, 37), (5, 5), (8, 11)], [1, 2, 5], [1, 2, 3, 40]);
        for (case, ((height, width), window, stride)) in sizes.enumerate() {
            let (input, filters) = (Shape::image(1 + case % 3, height, width), 1 + case % 7);
            let geometry = Geometry::conv(input, filters, window).padded(0, stride, true);
            let (output, taps) = (geometry.output(), geometry.taps());
            let [x, weights, biases] = &[input.features(), filters * taps, filters].map(values);
            let scales = &values(if case % 5 < 2 { filters } else { 0 });
            let pixel = |(f, i, j): (usize, usize, usize)| {
                let places = iproduct!(0..input.channels, 0..geometry.window_rows(), 0..window);
                let inputs = places
                    .map(|(c, u, v)| x[(c * height + i * stride + u) * width + j * stride + v]);
                let start = if scales.is_empty() { biases[f] } else { 0.0 };
                let sum = inputs.zip(&weights[f * taps..]).fold(start, |sum, (x, w)| sum + w * x);
                scales.get(f).map_or(sum, |scale| sum * scale + biases[f])
            };
            let expected =
                Vec::from_iter(iproduct!(0..filters, 0..output.height, 0..output.width).map(pixel));
            for isa in Isa::available() {
                let y = &mut Vec::new();
                isa.dispatch(Conv { geometry, weights, biases, scales, x, y, workspace });
                assert_eq!(*y, expected, "{} on {geometry:?}", isa.name());
            }
        }
    }
}
