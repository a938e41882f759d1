//! The op's buffers, and where a net's parameters lie in them.

use std::sync::OnceLock;

use crate::ops::abi::mlp_sweep as abi;
use crate::ops::batch::{Inputs, Samples};
use crate::ops::loss::Objective;
use crate::ops::optimizer::{Optimizer, Rate};
use crate::runtime::prelude::*;

/// Two hidden layers and the last.
pub const MOST_LAYERS: usize = 3;

/// A linear layer of a job's nets.
#[derive(Clone, Copy)]
pub struct Layer {
    pub inputs: usize,
    pub outputs: usize,
    /// Where `[net][output][input]` starts among the parameters.
    pub weights: usize,
    /// Where `[net][output]` starts.
    pub bias: usize,
}

impl Layer {
    /// The same, with the starts of one net.
    pub(super) fn of_net(self, net: usize) -> Self {
        let weights = self.weights + net * self.outputs * self.inputs;
        Self { weights, bias: self.bias + net * self.outputs, ..self }
    }
}

/// The shape of a job's models.
#[derive(Clone)]
pub struct Nets {
    /// All but the last have ReLU.
    pub layers: Vec<Layer>,
    /// How many nets in a row make a model.
    pub nets: usize,
    /// Whether a head is the second of two outputs less the first.
    pub differences: bool,
}

impl Nets {
    /// The heads of one net.
    pub(super) fn heads(&self) -> usize {
        self.layers[self.layers.len() - 1].outputs >> usize::from(self.differences)
    }

    /// Where a net's parameters lie, unit by unit, each with its weights and then its bias.
    pub(super) fn places(&self, net: usize) -> impl Iterator<Item = usize> {
        self.layers.iter().map(move |layer| layer.of_net(net)).flat_map(|layer| {
            (0..layer.outputs).flat_map(move |unit| {
                let weights = (layer.weights + unit * layer.inputs..).take(layer.inputs);
                weights.chain([layer.bias + unit])
            })
        })
    }

    /// The multiply-adds of one model's two passes over a row. The first layer needs no input
    /// gradient.
    pub(super) fn multiply_adds(&self) -> usize {
        let layers = self.layers.iter().zip([2, 3, 3]);
        self.nets * layers.map(|(own, passes)| passes * own.inputs * own.outputs).sum::<usize>()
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
pub(super) struct Model {
    pub job: usize,
    /// Its number within the job.
    pub index: usize,
    pub group: usize,
}

/// What the kernels read to tell the models apart. A variant makes its table on first use.
#[derive(Default)]
pub(super) struct Tables {
    pub workspaces: OnceLock<Workspaces>,
    /// For one, two and three planes.
    pub planes: [OnceLock<Planes>; 3],
}

/// The table of the kernels on tensor cores.
pub(super) struct Planes {
    /// Those that fit in shared memory.
    pub models: Option<Buffer<abi::TensorModel>>,
    /// The most shared memory that any of them takes.
    pub bytes: usize,
    pub too_large: Option<Workspaces>,
    /// The models point into this.
    pub _gradients: Option<Buffer<f32>>,
}

/// The table of the other kernels.
pub(super) struct Workspaces {
    /// They go from the smallest workspace to the largest.
    pub models: Buffer<abi::Model>,
    /// The bytes of each one's workspace.
    pub bytes: Vec<usize>,
    /// The models point into these.
    pub _layers: Buffer<abi::Layer>,
    pub _workspaces: Buffer<f32>,
}

pub struct MlpSweep {
    pub(super) samples: Samples,
    pub(super) batch: usize,
    pub(super) jobs: Vec<Job>,
    pub(super) models: Vec<Model>,
    pub(super) class: &'static str,
    pub(super) on_gpu: Tables,
}

impl MlpSweep {
    pub(super) fn training(&self, Model { job, index, group }: Model) -> Args<abi::Training> {
        let Job { nets, inputs, rates, objective, optimizer } = &self.jobs[job];
        args!(abi::Training {
            inputs: inputs.args(),
            optimizer: optimizer.args(0),
            parameters: optimizer.parameters,
            samples: self.samples.of_group(group).buffer,
            rates,
            knob: objective.knobs.view(index, 1).cast(),
            side: objective.side_of(index),
            total: objective.totals.view(index, 1),
            layer_count: nets.nets * nets.layers.len(),
            nets: nets.nets,
            is_softmax: objective.loss.code().is_none(),
            kind: objective.loss.code().unwrap_or(0),
            differences: nets.differences,
            unused: 0_u32,
        })
    }
}
