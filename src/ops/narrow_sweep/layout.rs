//! The narrow LeNet's sizes, the op's buffers, and where each net lies in them.

use crate::ops::abi::narrow_sweep::Net;
pub(super) use crate::ops::abi::narrow_sweep::{HIDDEN, PARAMETERS, TAPS};
use crate::ops::batch::{Inputs, Samples, Scaling, Scores};
use crate::ops::fused::split_off;
use crate::ops::loss::Objective;
use crate::ops::optimizer::{Optimizer, Rate};
use crate::runtime::prelude::*;

pub const IMAGE: Shape = Shape::image(3, 32, 32);
/// A unit's parameters are its weights and then its bias.
pub(super) const UNIT: usize = TAPS + 1;

/// The nets of one sweep.
#[derive(Clone)]
pub struct Nets {
    pub parameters: Buffer<f32>,
    /// Where each layer's weights, `[net][unit][input]`, and then its biases start.
    pub starts: [usize; 8],
    pub models: usize,
    /// The nets of each model.
    pub nets: usize,
    /// The heads of each net.
    pub heads: usize,
}

impl Nets {
    /// Each layer's units, and the inputs of each.
    pub(super) fn layers(heads: usize) -> [(usize, usize); 4] {
        [(3, TAPS), (3, TAPS), (HIDDEN, TAPS), (2 * heads, HIDDEN)]
    }

    /// Where a net's parameters lie: layer by layer and unit by unit, the weights and then the
    /// bias.
    pub(super) fn places(&self, net: usize) -> impl Iterator<Item = usize> + use<> {
        let layers = Self::layers(self.heads);
        let starts = self.starts;
        layers.into_iter().enumerate().flat_map(move |(layer, (units, inputs))| {
            (net * units..(net + 1) * units).flat_map(move |unit| {
                let weights = starts[2 * layer] + unit * inputs;
                (weights..weights + inputs).chain([starts[2 * layer + 1] + unit])
            })
        })
    }
}

/// One method's models. The optimiser's parameters are the nets'.
#[derive(Clone)]
pub struct Job {
    pub nets: Nets,
    pub objective: Objective,
    pub optimizer: Optimizer,
}

/// Where one model is found.
#[derive(Clone, Copy)]
pub(super) struct Model {
    pub(super) sweep: usize,
    pub(super) index: usize,
    pub(super) group: usize,
}

pub(super) enum Task {
    /// Trains with a job for each sweep, and a rate for each step of the epoch.
    Train { jobs: Vec<Job>, batch: usize, rates: Buffer<Rate> },
    /// Writes the scores of the one sweep.
    Score(Scores),
}

pub struct NarrowSweep {
    pub(super) inputs: Inputs,
    pub(super) scaling: Scaling,
    /// Between runs they may be shuffled, but not replaced.
    pub(super) samples: Samples,
    pub(super) sweeps: Vec<Nets>,
    /// Sorted by group. In a group pairs of nets come first, so that packs have no gaps, and then
    /// the rest by their heads, so that those which a GPU must score ahead share blocks.
    pub(super) models: Vec<Model>,
    pub(super) task: Task,
    pub(super) on_gpu: Option<Tables>,
}

impl NarrowSweep {
    /// The models of each group.
    pub(super) fn groups(&self) -> impl Iterator<Item = &[Model]> {
        self.models.chunk_by(|a, b| a.group == b.group)
    }

    /// Cuts each group's models into runs of at most `room` nets.
    pub(super) fn packs(&self, room: usize) -> Vec<&[Model]> {
        let mut packs = Vec::new();
        for mut rest in self.groups() {
            while !rest.is_empty() {
                packs.push(split_off(&mut rest, room, |model| self.nets_of(model).len()));
            }
        }
        packs
    }

    /// A model's nets, by their numbers in its sweep.
    pub(super) fn nets_of(&self, model: &Model) -> Range<usize> {
        let nets = self.sweeps[model.sweep].nets;
        model.index * nets..(model.index + 1) * nets
    }
}

/// What the kernels read the nets from.
pub(super) struct Tables {
    /// `[thread block][2]`
    pub duos: Buffer<Net>,
    /// The duos with a loss that needs the whole batch's logits first.
    pub ahead: Option<Buffer<Net>>,
    /// `[duo][slice][net]`: a gradient, and then a loss.
    pub partials: Buffer<f32>,
    /// `[model][head][batch]`, for each sweep that goes ahead.
    pub _logits: Vec<Option<Buffer<f32>>>,
}
