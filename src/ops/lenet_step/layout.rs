//! The net's sizes, and the op's buffers.

pub use crate::ops::abi::lenet::{
    FILTERS1, FILTERS2, MOST_CLASSES, SIDE0, SIDE1, SIDE2, TAPS, WINDOW,
};
use crate::ops::abi::lenet::{UNITS0, UNITS1, UNITS2};
use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::ops::loss::Objective;
use crate::ops::optimizer::{Optimizer, Rate};
use crate::runtime::prelude::*;

pub const IMAGE: Shape = Shape::image(1, SIDE0, SIDE0);
/// The inputs of the three linear layers.
pub(super) const UNITS: [usize; 3] = [UNITS0, UNITS1, UNITS2];

/// One layer, and where its tensors start among the parameters.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    /// The weights of one output or filter.
    pub inputs: usize,
    pub outputs: usize,
    pub weights: usize,
    pub bias: usize,
    /// Where the next layer starts.
    pub end: usize,
}

/// The five layers. As in any net's buffer, each tensor starts on a multiple of [`TILE`].
pub(super) fn layers(classes: usize) -> [Layer; 5] {
    let [x0, x1, x2] = UNITS;
    let mut end = 0;
    let sizes = [(TAPS, FILTERS1), (FILTERS1 * TAPS, FILTERS2), (x0, x1), (x1, x2), (x2, classes)];
    sizes.map(|(inputs, outputs)| {
        let weights = end;
        let bias = weights + (inputs * outputs).next_multiple_of(TILE);
        end = bias + outputs.next_multiple_of(TILE);
        Layer { inputs, outputs, weights, bias, end }
    })
}

pub struct LenetStep {
    pub(super) inputs: Inputs,
    pub(super) scaling: Scaling,
    /// The rows in the epoch's order. Between runs they may be shuffled, but not replaced.
    pub(super) samples: Samples,
    pub(super) batch: usize,
    /// One for each step of the epoch.
    pub(super) rates: Buffer<Rate>,
    pub(super) objective: Objective,
    pub(super) optimizer: Optimizer,
    pub(super) layers: [Layer; 5],
    /// What the passes leave for the update. Each back end lays it out in its own way.
    pub(super) records: Buffer<f32>,
    /// On a GPU, the update's tables. On the CPU, each thread's memory.
    pub(super) scratch: Buffer<u32>,
}
