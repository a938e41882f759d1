//! The sweep's buffers, and where a net's parameters lie in them.

use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::ops::gemm::Geometry;
use crate::ops::loss::Objective;
use crate::ops::optimizer::{Optimizer, Rate};
use crate::ops::relu;
use crate::runtime::prelude::*;

/// What follows a layer's ReLU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    None,
    /// The largest of each 2x2 square, or of each pair on an output of one row.
    Max,
    /// Each channel's mean over its pixels.
    Mean,
}

/// A linear layer or an unpadded convolution of a job's nets.
#[derive(Clone, Copy)]
pub struct Layer {
    pub geometry: Geometry,
    pub pooling: Pooling,
    /// The weights of one unit or filter.
    pub inputs: usize,
    /// The units or filters.
    pub outputs: usize,
    /// Where `[net][output][input]` starts among the parameters.
    pub weights: usize,
    /// Where `[net][output]` starts.
    pub bias: usize,
}

impl Layer {
    pub fn new(geometry: Geometry, pooling: Pooling, [weights, bias]: [usize; 2]) -> Self {
        Self {
            geometry,
            pooling,
            inputs: geometry.taps(),
            outputs: geometry.filters,
            weights,
            bias,
        }
    }

    /// What the next layer takes.
    pub fn pooled(self) -> Shape {
        match self.pooling {
            Pooling::Mean => Shape::flat(self.outputs),
            pooling => relu::output_shape(self.geometry.output(), pooling == Pooling::Max),
        }
    }

    /// The same, with the starts of one net.
    pub(in crate::ops) fn of_net(self, net: usize) -> Self {
        let weights = self.weights + net * self.outputs * self.inputs;
        Self { weights, bias: self.bias + net * self.outputs, ..self }
    }
}

/// The shape of a job's models.
#[derive(Clone)]
pub struct Nets {
    /// All but the last have ReLU. The last is linear.
    pub layers: Vec<Layer>,
    /// How many nets in a row make a model.
    pub nets: usize,
    /// Whether a head is the second of two outputs less the first.
    pub differences: bool,
}

impl Nets {
    pub fn input(&self) -> Shape {
        self.layers[0].geometry.input
    }

    /// The parameters of one net.
    pub fn parameters(&self) -> usize {
        self.layers.iter().map(|layer| layer.outputs * (layer.inputs + 1)).sum()
    }

    /// The heads of one net.
    pub(in crate::ops) fn heads(&self) -> usize {
        self.layers[self.layers.len() - 1].outputs >> usize::from(self.differences)
    }

    /// Where a net's parameters lie, unit by unit, each with its weights and then its bias.
    pub(in crate::ops) fn places(&self, net: usize) -> impl Iterator<Item = usize> {
        self.layers.iter().map(move |layer| layer.of_net(net)).flat_map(|layer| {
            (0..layer.outputs).flat_map(move |unit| {
                let weights = (layer.weights + unit * layer.inputs..).take(layer.inputs);
                weights.chain([layer.bias + unit])
            })
        })
    }

    /// The multiply-adds of one model's two passes over a row. The first layer needs no input
    /// gradient.
    pub(in crate::ops) fn multiply_adds(&self) -> usize {
        let once = |layer: &Layer| layer.geometry.flops() / 2;
        self.nets * (3 * self.layers.iter().map(once).sum::<usize>() - once(&self.layers[0]))
    }
}

/// Models of one shape, with what they train on.
pub struct Job {
    pub nets: Nets,
    pub inputs: Inputs,
    /// One for each step.
    pub rates: Buffer<Rate>,
    pub objective: Objective,
    pub optimizer: Optimizer,
}

#[derive(Clone, Copy)]
pub(in crate::ops) struct Model {
    pub job: usize,
    /// Its number within the job.
    pub index: usize,
    pub group: usize,
}

/// `T` holds what the op's kernels read to tell the models apart.
pub struct NetSweep<T> {
    pub(in crate::ops) samples: Samples,
    pub(in crate::ops) scaling: Scaling,
    pub(in crate::ops) batch: usize,
    pub(in crate::ops) jobs: Vec<Job>,
    pub(in crate::ops) models: Vec<Model>,
    pub(in crate::ops) on_gpu: T,
}
