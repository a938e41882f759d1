//! The op's buffers, and where each model lies in them.

use std::sync::OnceLock;

use crate::ops::abi::linear_sweep as abi;
use crate::ops::batch::{Inputs, Samples};
use crate::ops::loss::Objective;
use crate::ops::optimizer::{Optimizer, Rate};
use crate::runtime::prelude::*;

/// One method's models.
#[derive(Clone)]
pub struct Job {
    pub objective: Objective,
    /// Its parameters start with the weights, `[model][head][width]`.
    pub optimizer: Optimizer,
    /// Where the biases, `[model][head]`, start among the parameters.
    pub bias_start: usize,
}

/// Where one model is found.
#[derive(Clone, Copy)]
pub(super) struct Model {
    pub(super) job: usize,
    pub(super) index: usize,
    pub(super) group: usize,
    pub(super) heads: usize,
    pub(super) weights: usize,
    pub(super) bias: usize,
}

pub struct LinearSweep {
    pub(super) inputs: Inputs,
    pub(super) scale: f32,
    /// The rows in the epoch's order. Between runs they may be shuffled, but not replaced.
    pub(super) samples: Samples,
    pub(super) batch: usize,
    /// One for each step of the epoch.
    pub(super) rates: Buffer<Rate>,
    pub(super) jobs: Vec<Job>,
    pub(super) models: Vec<Model>,
    /// On the CPU, which inputs are not zero, if most are.
    pub(super) masks: OnceLock<Option<Vec<u64>>>,
    pub(super) on_gpu: Option<Tables>,
    pub(super) class: &'static str,
}

/// What the kernels read the models from.
pub(super) struct Tables {
    pub models: Buffer<abi::Model>,
    /// `[thread block][16]`: a model and one of its heads, for the tensor variants.
    pub slots: Buffer<abi::HeadSlot>,
    /// The same with 4 and with 8 slots in a block, for `integer` and `tiled`.
    pub packed: [Buffer<abi::HeadSlot>; 2],
    /// The same for each cluster of the `cluster` variant.
    pub clustered: Buffer<abi::HeadSlot>,
    /// The plain variant keeps its logits and gradients here.
    pub scratch: Buffer<[f32; 4]>,
}
