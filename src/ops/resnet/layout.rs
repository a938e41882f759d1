//! The op's buffers, and where the net's parameters lie.

use crate::ops::batch::{Inputs, Samples, Scaling, Scores};
use crate::ops::gemm::Geometry;
use crate::runtime::prelude::*;

#[derive(Clone, Copy)]
pub struct Conv {
    pub geometry: Geometry,
    pub weights: usize,
    pub bias: usize,
    /// Whether it adds the input of the convolution before it.
    pub has_shortcut: bool,
}

#[derive(Clone, Copy)]
pub struct Head {
    pub outputs: usize,
    pub weights: usize,
    pub bias: usize,
}

/// One net.
pub struct Resnet {
    pub parameters: Buffer<f32>,
    /// The mean and the deviation of each of the image's channels, once it is scaled.
    pub channels: [[f32; 2]; 3],
    pub convs: Vec<Conv>,
    pub head: Option<Head>,
}

/// What the kernels read the layers from, and their room for the rounded weights.
pub(super) struct Tables {
    pub convs: Buffer<crate::ops::abi::resnet::Conv>,
    pub squares: usize,
    pub packed: Buffer<u32>,
}

pub struct ResnetInference {
    pub(super) inputs: Inputs,
    pub(super) scaling: Scaling,
    pub(super) samples: Samples,
    pub(super) net: Resnet,
    pub(super) scores: Scores,
    pub(super) tables: Tables,
}

impl ResnetInference {
    /// For each channel, the scale and the shift from a stored value to what the stem sees.
    pub(super) fn standardising(&self) -> [[f32; 2]; 3] {
        let Scaling { scale, shift } = self.scaling;
        self.net.channels.map(|[mean, deviation]| [scale / deviation, (shift - mean) / deviation])
    }
}
