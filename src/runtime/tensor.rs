//! Activations, in the layout that both back ends use: `[model][tile][feature][TILE]`.
//!
//! The rows then fill a CPU vector and a GPU's `float4` loads however few channels a layer has, and a
//! convolution needs no unfolded copy. Models that read the same input are computed as one wide layer.

use crate::device::{Arg, Buffer, Checks, Device, Pointer};
use crate::error::{Result, to_u32};

/// Rows of a batch that lie side by side: one AVX-512 vector, one cache line, four `float4`.
pub const TILE: usize = 16;

/// The features of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Shape {
    pub const fn image(channels: usize, height: usize, width: usize) -> Self {
        Self { channels, height, width }
    }

    /// The rows of a convolution's or a pooling's window. It is square unless this has one row.
    pub fn window_rows(self, window: usize) -> usize {
        if self.height == 1 { 1 } else { window }
    }

    pub const fn flat(features: usize) -> Self {
        Self::image(features, 1, 1)
    }

    pub const fn pixels(self) -> usize {
        self.height * self.width
    }

    pub const fn features(self) -> usize {
        self.channels * self.pixels()
    }
}

/// A tensor's models, tiles and shape.
pub type Dimensions = (usize, usize, Shape);

/// `[model][tile][feature][TILE]`, with the rows of the batch innermost.
///
/// Rows past the batch's end are padding. Gathering makes their inputs zero and the losses make
/// their gradients zero, so the ops in between treat them like any other row.
#[derive(Clone)]
pub struct Tensor {
    pub data: Buffer<f32>,
    /// For gathered inputs, the groups: each copy serves all models of its group.
    pub models: usize,
    pub tiles: usize,
    pub shape: Shape,
}

impl Tensor {
    pub fn zeros(device: &Device, models: usize, tiles: usize, shape: Shape) -> Result<Self> {
        let per_model = to_u32(tiles * shape.features() * TILE)? as usize;
        Ok(Self { data: device.zeros(models * per_model)?, models, tiles, shape })
    }

    pub fn zeros_like(&self, device: &Device) -> Result<Self> {
        Self::zeros(device, self.models, self.tiles, self.shape)
    }

    /// The same memory, with the same features arranged another way.
    pub fn reshaped(&self, shape: Shape) -> Self {
        assert_eq!(shape.features(), self.shape.features());
        Self { shape, ..self.clone() }
    }

    pub fn dimensions(&self) -> Dimensions {
        (self.models, self.tiles, self.shape)
    }

    /// How many runs of `[pixel][TILE]` it has: one for each model, tile and channel.
    pub fn planes(&self) -> usize {
        self.models * self.tiles * self.shape.channels
    }

    /// Each row of each model, padding included, as (model, row).
    pub fn all_rows(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        itertools::iproduct!(0..self.models, 0..self.tiles * TILE)
    }

    /// Where one element lies in `data`.
    pub fn index(&self, model: usize, row: usize, feature: usize) -> usize {
        ((model * self.tiles + row / TILE) * self.shape.features() + feature) * TILE + row % TILE
    }

    /// Where each of a row's features lies in `data`.
    pub fn row(&self, model: usize, row: usize) -> impl Iterator<Item = usize> + use<> {
        (self.index(model, row, 0)..).step_by(TILE).take(self.shape.features())
    }
}

impl Arg<Pointer<f32>> for Tensor {
    fn field(&self, checks: &mut Checks) -> Pointer<f32> {
        self.data.field(checks)
    }
}
