//! Nets: an architecture, and the parameters of a sweep of models that have it.

mod architecture;
pub mod autograd;
mod layer;
mod reference;
mod residual;

pub use architecture::{Architecture, Node};
pub use layer::Layer;
pub use residual::RESNET_CHANNELS;

use std::ops::Range;

use self::autograd::{Tape, Value};
use crate::device::{Buffer, Device};
use crate::error::Result;
use crate::ops::batch::{Batch, Inputs, Scores};
use crate::ops::gemm::Parameters;
use crate::runtime::TILE;

/// Models of one architecture. Their parameters are one buffer, so that one launch updates them
/// all; in it, each parameter tensor is `[model][...]` and starts on a cache line.
#[derive(Clone)]
pub struct Net {
    pub architecture: Architecture,
    pub models: usize,
    pub parameters: Buffer<f32>,
    /// Any batch norms' running statistics: `[layer][model][channel][mean, variance]`.
    pub statistics: Option<Buffer<f32>>,
    /// Where each layer's weights and then its biases lie among the parameters.
    pub tensors: Vec<Range<usize>>,
}

impl Net {
    pub fn new(device: &Device, architecture: &Architecture, models: &[Vec<f32>]) -> Result<Self> {
        let mut end = 0;
        let place = |len: usize| {
            let start = end;
            end = (start + len * models.len()).next_multiple_of(TILE);
            start..start + len * models.len()
        };
        let tensors = architecture.tensor_lengths().map(place).collect();
        let fresh = [0.0, 1.0].repeat(models.len() * architecture.statistic_count() / 2);
        let statistics = (!fresh.is_empty()).then(|| device.upload(&fresh)).transpose()?;
        let architecture = architecture.clone();
        let parameters = device.zeros(end)?;
        let net = Self { architecture, models: models.len(), parameters, statistics, tensors };
        net.write(device, models)?;
        Ok(net)
    }

    /// Where each of a model's parameters lies in the buffer.
    fn places(&self, model: usize) -> impl Iterator<Item = usize> {
        self.tensors.iter().enumerate().flat_map(move |(number, tensor)| {
            let len = tensor.len() / self.models;
            // A sparse layer's weights are transposed.
            let lines = if number == 0 && self.architecture.sparse {
                len / self.architecture.input.features()
            } else {
                1
            };
            let (start, end) = (tensor.start + model * len, tensor.start + (model + 1) * len);
            (0..lines).flat_map(move |line| (start + line..end).step_by(lines))
        })
    }

    pub fn write(&self, device: &Device, models: &[Vec<f32>]) -> Result<()> {
        let count = self.architecture.parameter_count();
        assert!(models.len() == self.models && models.iter().all(|model| model.len() == count));
        let mut all = vec![0.0; self.parameters.len()];
        for (model, values) in models.iter().enumerate() {
            self.places(model).zip(values).for_each(|(at, &value)| all[at] = value);
        }
        device.write(&self.parameters, &all)
    }

    pub fn read(&self, device: &Device) -> Result<Vec<Vec<f32>>> {
        Ok(self.by_model(&device.read(&self.parameters)?))
    }

    pub fn read_statistics(&self, device: &Device) -> Result<Vec<f32>> {
        self.statistics.as_ref().map_or(Ok(Vec::new()), |statistics| device.read(statistics))
    }

    /// Each model's part of something laid out like the parameters.
    pub fn by_model(&self, all: &[f32]) -> Vec<Vec<f32>> {
        (0..self.models).map(|model| self.places(model).map(|at| all[at]).collect()).collect()
    }

    /// Room for the logits of this many rows.
    pub fn blank_scores(&self, device: &Device, rows: usize) -> Result<Scores> {
        let Architecture { nets, output, .. } = self.architecture;
        Scores::zeros(device, self.models / nets, nets * output.features(), rows)
    }

    /// Records the forward pass. `gradients`, if wanted, is laid out like the parameters.
    pub fn forward(
        &self,
        tape: &mut Tape<'_>,
        x: Value,
        gradients: Option<&Buffer<f32>>,
    ) -> Result<Value> {
        assert!(!self.architecture.sparse);
        self.layers_from(0, tape, x, gradients)
    }

    /// The same on a batch of sparse rows.
    pub fn forward_sparse(
        &self,
        tape: &mut Tape<'_>,
        rows: (&Inputs, &Batch),
        gradients: Option<&Buffer<f32>>,
    ) -> Result<Value> {
        assert!(self.architecture.sparse);
        let within = |all| parameters(all, &self.tensors);
        let outputs = self.tensors[1].len() / self.models;
        let x =
            tape.sparse_linear(rows, outputs, &within(&self.parameters), gradients.map(within))?;
        self.layers_from(1, tape, x, gradients)
    }

    /// The layers before the `first` each have weights and biases.
    fn layers_from(
        &self,
        first: usize,
        tape: &mut Tape<'_>,
        mut x: Value,
        gradients: Option<&Buffer<f32>>,
    ) -> Result<Value> {
        let mut tensors = &self.tensors[2 * first..];
        let mut forked = None;
        let mut statistics_used = 0;
        for &layer in &self.architecture.layers[first..] {
            let places = tensors.split_off(..layer.tensor_lengths().count()).unwrap_or_default();
            let within = |all| parameters(all, places);
            x = match layer {
                Node::Relu { pool, .. } => tape.relu(x, pool)?,
                Node::LogitDiff => tape.logit_diff(x, self.architecture.nets)?,
                Node::Standardise(channels) => tape.standardise(x, channels)?,
                Node::Mean(_) => tape.mean(x)?,
                Node::Fork => forked.insert(x).clone(),
                Node::Gemm(geometry) => {
                    tape.gemm(x, geometry, within(&self.parameters), gradients.map(within))?
                }
                Node::Folded { geometry, shortcut } => {
                    let inputs = (x, forked.take_if(|_| shortcut.is_some()));
                    tape.folded(inputs, geometry, &within(&self.parameters))?
                }
                Node::BatchNorm { shortcut, .. } => {
                    let all = self.statistics.as_ref().expect("`new` counted this layer");
                    let running = all.view(statistics_used, 2 * places[0].len());
                    statistics_used += running.len();
                    let inputs = (x, forked.take_if(|_| shortcut.is_some()));
                    let state = (within(&self.parameters), &running);
                    tape.batch_norm(inputs, state, gradients.map(within))?
                }
            };
        }
        Ok(x)
    }
}

/// A layer's part of a buffer, given the places of its weights and its biases.
fn parameters(all: &Buffer<f32>, places: &[Range<usize>]) -> Parameters {
    let [weights, bias] = [0, 1].map(|i| all.view(places[i].start, places[i].len()));
    Parameters { weights, bias }
}

#[cfg(test)]
mod tests {
    #[test]
    fn lenet_has_the_papers_size() {
        assert_eq!(super::Architecture::lenet(2).parameter_count(), 43_746);
        assert_eq!(super::Architecture::narrow_lenet(1, 1).parameter_count(), 1_628);
        let (first, rest) = (6 * 576 * 25, 16 * 64 * 150 + 256 * 120 + 120 * 84 + 84 * 2);
        assert_eq!(super::Architecture::lenet(2).training_flops(), 4 * first + 6 * rest);
        assert_eq!(crate::ops::lenet_step::cases::FLOPS, 4 * first + 6 * rest);
    }

    #[test]
    fn the_fused_narrow_sweep_declares_the_flops_of_its_architecture() {
        let shapes = crate::runtime::Shapes::new(false);
        let flops =
            |training| crate::ops::narrow_sweep::cases::cost(&shapes, training).flops / (64 * 72);
        let net = super::Architecture::narrow_lenet(1, 1);
        assert_eq!([flops(false), flops(true)], [net.forward_flops(), net.training_flops()]);
    }
}
