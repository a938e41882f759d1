//! A layer's sizes and parameters, and the operands of one of its passes.

use super::copies::Copies;
use crate::ops::shortcut::Epilogue;
use crate::runtime::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Forward,
    InputGradient,
    WeightGradient,
}

/// The sizes of one layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub input: Shape,
    pub filters: usize,
    /// The side of a square, or the length of a line on an input of one row.
    pub window: usize,
    /// The zeros on each side, which are fewer than the window is wide.
    pub padding: usize,
    pub stride: usize,
    pub bias: bool,
}

impl Geometry {
    pub const fn linear(inputs: usize, outputs: usize) -> Self {
        Self::conv(Shape::flat(inputs), outputs, 1)
    }

    pub const fn conv(input: Shape, filters: usize, window: usize) -> Self {
        Self { input, filters, window, padding: 0, stride: 1, bias: true }
    }

    /// The same layer with a margin of zeros, a stride, or no bias.
    pub const fn padded(self, padding: usize, stride: usize, bias: bool) -> Self {
        Self { padding, stride, bias, ..self }
    }

    /// Whether it needs the ops of a padded convolution.
    pub fn is_padded(self) -> bool {
        self.padding > 0 || self.stride > 1 || !self.bias
    }

    pub fn is_linear(self) -> bool {
        self.input.pixels() == 1 && !self.is_padded()
    }

    /// The input with its padding.
    pub(super) fn framed(self) -> Shape {
        let Shape { channels, height, width } = self.input;
        Shape::image(channels, height + 2 * self.padding, width + 2 * self.padding)
    }

    pub fn window_rows(self) -> usize {
        self.framed().window_rows(self.window)
    }

    pub fn window_area(self) -> usize {
        self.window_rows() * self.window
    }

    pub fn output(self) -> Shape {
        let Shape { height, width, .. } = self.framed();
        let positions = |side: usize, window: usize| (side - window) / self.stride + 1;
        Shape::image(
            self.filters,
            positions(height, self.window_rows()),
            positions(width, self.window),
        )
    }

    pub fn biases(self) -> usize {
        if self.bias { self.filters } else { 0 }
    }

    /// The FLOPs of any one pass on one row.
    pub fn flops(self) -> usize {
        2 * self.output().features() * self.taps()
    }

    /// The weights of one filter.
    pub fn taps(self) -> usize {
        self.input.channels * self.window_area()
    }
}

/// A layer's parameters, or their gradients.
#[derive(Clone)]
pub struct Parameters {
    /// `[model][filter][tap]`
    pub weights: Buffer<f32>,
    /// `[model][filter]`, or empty.
    pub bias: Buffer<f32>,
}

impl Parameters {
    pub fn models(&self, geometry: Geometry) -> usize {
        self.weights.len() / (geometry.filters * geometry.taps())
    }
}

/// One pass of one layer. Which of the three operands it writes depends on the pass; in the two
/// backward passes the one written, and `y`, hold gradients.
pub struct Gemm {
    pub(super) pass: Pass,
    pub(super) geometry: Geometry,
    pub x: Tensor,
    pub(super) parameters: Parameters,
    pub y: Tensor,
    pub(super) epilogue: Epilogue,
    pub(super) offsets: Offsets,
    pub(super) scratch: Buffer<f32>,
    pub(super) copies: Copies,
    /// A check may have a persistent grid use only so many, so that each block takes several tiles.
    pub(super) multiprocessors: Option<usize>,
}

impl Gemm {
    /// The sizes m, n and k of the GEMM for one copy of `x`.
    pub(super) fn sizes(&self) -> [usize; 3] {
        let geometry = self.geometry;
        let rows = self.y.tiles * TILE;
        let columns = rows * self.y.shape.pixels();
        match self.pass {
            Pass::Forward => [self.wide_filters(), columns, geometry.taps()],
            Pass::InputGradient => {
                let k = geometry.filters * geometry.window_area();
                [geometry.input.channels, rows * geometry.input.pixels(), k]
            }
            Pass::WeightGradient => {
                [self.wide_filters(), geometry.taps() + usize::from(geometry.bias), columns]
            }
        }
    }

    /// The size m, were the model alone.
    pub(super) fn rows_of_a_model(&self) -> usize {
        let Geometry { input, filters, .. } = self.geometry;
        if self.pass == Pass::InputGradient { input.channels } else { filters }
    }

    /// The filters of all models that read one copy of `x`.
    pub(super) fn wide_filters(&self) -> usize {
        self.y.models / self.x.models * self.geometry.filters
    }

    #[inline(always)]
    pub(super) fn x_tile(&self) -> usize {
        self.x.shape.features() * TILE
    }

    #[inline(always)]
    pub(super) fn y_tile(&self) -> usize {
        self.y.shape.features() * TILE
    }
}

/// Offsets for the CPU, in floats. Those in `x` are in a tile of it with its padding.
pub(super) struct Offsets {
    /// How far each tap lies from its window's corner in `x`.
    pub(super) taps: Vec<usize>,
    /// Where the corner of each position's window lies in `x`.
    pub(super) corners: Vec<usize>,
    /// Where the first tile's plane of each filter of each model lies in `y`.
    pub(super) planes: Vec<usize>,
}

impl Offsets {
    pub(super) fn new(geometry: Geometry, y: &Tensor) -> Self {
        let input = geometry.framed();
        let output = geometry.output();
        let (window, area) = (geometry.window, geometry.window_area());
        let tap =
            |t: usize| (t / area * input.height + t % area / window) * input.width + t % window;
        let corner =
            |p: usize| (p / output.width * input.width + p % output.width) * geometry.stride;
        let plane =
            |f: usize| y.index(f / output.channels, 0, f % output.channels * output.pixels());
        Self {
            taps: (0..geometry.taps()).map(|t| tap(t) * TILE).collect(),
            corners: (0..output.pixels()).map(|p| corner(p) * TILE).collect(),
            planes: (0..y.models * output.channels).map(plane).collect(),
        }
    }
}
