//! Nets: an architecture, and the parameters of a sweep of models that have it.

pub mod autograd;
mod reference;
mod residual;

pub use residual::RESNET_CHANNELS;

use std::ops::Range;

use rand::{Rng, RngExt};

use crate::device::{Buffer, Device};
use crate::error::Result;
use crate::nn::autograd::{Tape, Value};
use crate::ops::batch::Scores;
use crate::ops::gemm::{Geometry, Parameters};
use crate::ops::{narrow_sweep, relu};
use crate::runtime::{Shape, TILE};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layer {
    Gemm(Geometry),
    Relu {
        input: Shape,
        pool: bool,
    },
    LogitDiff,
    /// Each channel's fixed mean and deviation.
    Standardise(&'static [[f32; 2]]),
    /// Keeps its input for the next shortcut.
    Fork,
    /// Batch norm, any shortcut from a fork of that shape, and ReLU.
    BatchNorm {
        shape: Shape,
        shortcut: Option<Shape>,
    },
    /// A convolution with such a norm folded in. It cannot be trained.
    Folded {
        geometry: Geometry,
        shortcut: Option<Shape>,
    },
    /// Over the pixels of an input of this shape.
    Mean(Shape),
}

impl Layer {
    fn geometry(&self) -> Option<Geometry> {
        match *self {
            Self::Gemm(geometry) | Self::Folded { geometry, .. } => Some(geometry),
            _ => None,
        }
    }

    /// Of its weights and of its biases, if it has parameters.
    fn tensor_lengths(&self) -> impl Iterator<Item = usize> + use<> {
        let lengths = match self {
            Self::BatchNorm { shape, .. } => Some([shape.channels; 2]),
            _ => self.geometry().map(|layer| [layer.filters * layer.taps(), layer.biases()]),
        };
        lengths.into_iter().flatten()
    }
}

/// A chain of layers. On the host, one model's parameters are each layer's weights and then its
/// biases, one layer after another.
#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub input: Shape,
    pub output: Shape,
    /// How many nets in a row make one model of a sweep, whose heads are all of their outputs.
    pub nets: usize,
    layers: Vec<Layer>,
}

impl Architecture {
    pub fn on(input: Shape) -> Self {
        Self { input, output: input, nets: 1, layers: Vec::new() }
    }

    /// The cloud model of the MNIST experiments.
    pub fn lenet(classes: usize) -> Self {
        let features =
            Self::on(Shape::image(1, 28, 28)).conv(6, 5).relu_pool().conv(16, 5).relu_pool();
        features.linear(120).relu().linear(84).relu().linear(classes)
    }

    /// The local model of the CIFAR-10 experiment. Each head is the difference of two outputs.
    pub fn narrow_lenet(nets: usize, heads: usize) -> Self {
        let features =
            Self::on(Shape::image(3, 32, 32)).conv(3, 5).relu_pool().conv(3, 5).relu_pool();
        features.linear(15).relu().linear(2 * heads / nets).contrast(nets)
    }

    /// The last layer of a model that has `nets` nets: two outputs give one logit.
    pub fn contrast(self, nets: usize) -> Self {
        let output = Shape::flat(self.output.features() / 2);
        Self { nets, ..self.then(Layer::LogitDiff, output) }
    }

    pub fn conv(self, filters: usize, window: usize) -> Self {
        let geometry = Geometry::conv(self.output, filters, window);
        self.then(Layer::Gemm(geometry), geometry.output())
    }

    pub fn linear(self, outputs: usize) -> Self {
        let geometry = Geometry::linear(self.output.features(), outputs);
        self.then(Layer::Gemm(geometry), geometry.output())
    }

    pub fn relu(self) -> Self {
        self.rectify(false)
    }

    pub fn relu_pool(self) -> Self {
        self.rectify(true)
    }

    fn rectify(self, pool: bool) -> Self {
        let input = self.output;
        self.then(Layer::Relu { input, pool }, relu::output_shape(input, pool))
    }

    fn then(mut self, layer: Layer, output: Shape) -> Self {
        self.layers.push(layer);
        Self { output, ..self }
    }

    fn geometries(&self) -> impl Iterator<Item = Geometry> {
        self.layers.iter().filter_map(Layer::geometry)
    }

    /// The length of each of one model's parameter tensors. Absent biases count, as 0.
    pub fn tensor_lengths(&self) -> impl Iterator<Item = usize> {
        self.layers.iter().flat_map(Layer::tensor_lengths)
    }

    pub fn parameter_count(&self) -> usize {
        self.tensor_lengths().sum()
    }

    /// Of one row.
    pub fn forward_flops(&self) -> usize {
        self.geometries().map(|layer| 2 * layer.output().features() * layer.taps()).sum()
    }

    /// Of one row's forward and backward passes. The first layer needs no input gradient.
    pub fn training_flops(&self) -> usize {
        let passes = std::iter::once(2).chain(std::iter::repeat(3));
        self.geometries()
            .zip(passes)
            .map(|(layer, passes)| passes * 2 * layer.output().features() * layer.taps())
            .sum()
    }

    /// One model, as PyTorch starts it: uniform within 1 / sqrt(fan-in) of zero. A residual net's
    /// weights have Kaiming's start instead, and its batch norms a scale of 1 and no shift.
    pub fn initial(&self, random: &mut impl Rng) -> Vec<f32> {
        let (mut values, residual) = (Vec::new(), self.layers.contains(&Layer::Fork));
        for layer in &self.layers {
            if let Layer::BatchNorm { shape, .. } = layer {
                values.extend([1.0, 0.0].iter().flat_map(|&value| vec![value; shape.channels]));
            }
            let Some(layer) = layer.geometry() else { continue };
            let (weights, bound) =
                (layer.filters * layer.taps(), (layer.taps() as f32).sqrt().recip());
            values.extend((0..weights + layer.biases()).map(|at| match residual && at < weights {
                true => residual::kaiming(layer.taps(), random),
                false => random.random_range(-bound..bound),
            }));
        }
        values
    }
}

/// Models of one architecture. Their parameters are one buffer, so that one launch updates them
/// all; in it, each parameter tensor is `[model][...]` and starts on a cache line.
#[derive(Clone)]
pub struct Net {
    pub architecture: Architecture,
    pub models: usize,
    pub parameters: Buffer<f32>,
    /// Any batch norms' running statistics: `[layer][model][channel][mean, variance]`.
    pub statistics: Option<Buffer<f32>>,
    tensors: Vec<Range<usize>>,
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
        let (architecture, parameters) = (architecture.clone(), device.zeros(end)?);
        let net = Self { architecture, models: models.len(), parameters, statistics, tensors };
        net.write(device, models)?;
        Ok(net)
    }

    /// Where each of a model's parameters lies in the buffer.
    fn places(&self, model: usize) -> impl Iterator<Item = usize> {
        self.tensors.iter().flat_map(move |tensor| {
            let len = tensor.len() / self.models;
            tensor.start + model * len..tensor.start + (model + 1) * len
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

    /// Where the biases start, if the net is a single linear layer.
    pub fn linear_bias_start(&self) -> Option<usize> {
        let linear =
            matches!(self.architecture.layers[..], [Layer::Gemm(layer)] if layer.is_linear());
        linear.then(|| self.tensors[1].start)
    }

    /// What the fused kernels need, if the nets are narrow LeNets.
    pub fn as_narrow(&self) -> Option<narrow_sweep::Nets> {
        let Architecture { nets, output, .. } = self.architecture;
        let narrow =
            self.architecture == Architecture::narrow_lenet(nets, nets * output.features());
        narrow.then(|| narrow_sweep::Nets {
            parameters: self.parameters.clone(),
            starts: std::array::from_fn(|tensor| self.tensors[tensor].start),
            models: self.models / nets,
            nets,
            heads: output.features(),
        })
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
        mut x: Value,
        gradients: Option<&Buffer<f32>>,
    ) -> Result<Value> {
        let (mut tensors, mut forked, mut statistics_used) = (&self.tensors[..], None, 0);
        for &layer in &self.architecture.layers {
            let own;
            (own, tensors) = tensors.split_at(layer.tensor_lengths().count());
            let within = |all: &Buffer<f32>| {
                let [weights, bias] = [0, 1].map(|i| all.view(own[i].start, own[i].len()));
                Parameters { weights, bias }
            };
            x = match layer {
                Layer::Relu { pool, .. } => tape.rectify(x, pool)?,
                Layer::LogitDiff => tape.contrast(x, self.architecture.nets)?,
                Layer::Standardise(channels) => tape.standardise(x, channels)?,
                Layer::Mean(_) => tape.mean(x)?,
                Layer::Fork => forked.insert(x).clone(),
                Layer::Gemm(geometry) => {
                    tape.affine(x, geometry, within(&self.parameters), gradients.map(within))?
                }
                Layer::Folded { geometry, shortcut } => {
                    let inputs = (x, forked.take_if(|_| shortcut.is_some()));
                    tape.folded(inputs, geometry, &within(&self.parameters))?
                }
                Layer::BatchNorm { shortcut, .. } => {
                    let all = self.statistics.as_ref().expect("`new` counted this layer");
                    let running = all.view(statistics_used, 2 * own[0].len());
                    statistics_used += running.len();
                    let inputs = (x, forked.take_if(|_| shortcut.is_some()));
                    tape.norm(inputs, (within(&self.parameters), &running), gradients.map(within))?
                }
            };
        }
        Ok(x)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn lenet_has_the_papers_size() {
        assert_eq!(super::Architecture::lenet(2).parameter_count(), 43_746);
        assert_eq!(super::Architecture::narrow_lenet(1, 1).parameter_count(), 1_628);
        let (first, rest) = (6 * 576 * 25, 16 * 64 * 150 + 256 * 120 + 120 * 84 + 84 * 2);
        assert_eq!(super::Architecture::lenet(2).training_flops(), 4 * first + 6 * rest);
    }
}
