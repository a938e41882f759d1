//! A chain of layers, apart from any parameters.

use rand::{Rng, RngExt};

use crate::ops::gemm::Geometry;
use crate::ops::relu;
use crate::runtime::Shape;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layer {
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
    /// Each channel's mean over the pixels of an input of this shape.
    Mean(Shape),
}

impl Layer {
    fn geometry(&self) -> Option<Geometry> {
        match *self {
            Self::Gemm(geometry) | Self::Folded { geometry, .. } => Some(geometry),
            _ => None,
        }
    }

    /// The lengths of its weights and of its biases, if it has parameters.
    pub(super) fn tensor_lengths(&self) -> impl Iterator<Item = usize> + use<> {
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
    pub(super) layers: Vec<Layer>,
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
        features.linear(15).relu().linear(2 * heads / nets).logit_diff(nets)
    }

    /// The last layer of a model that has `nets` nets: two outputs give one logit.
    pub fn logit_diff(self, nets: usize) -> Self {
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
        self.relu_layer(false)
    }

    pub fn relu_pool(self) -> Self {
        self.relu_layer(true)
    }

    fn relu_layer(self, pool: bool) -> Self {
        let input = self.output;
        self.then(Layer::Relu { input, pool }, relu::output_shape(input, pool))
    }

    pub(super) fn then(mut self, layer: Layer, output: Shape) -> Self {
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

    /// The FLOPs of one row's forward pass.
    pub fn forward_flops(&self) -> usize {
        self.geometries().map(Geometry::flops).sum()
    }

    /// The FLOPs of one row's two passes. The first layer needs no input gradient.
    pub fn training_flops(&self) -> usize {
        let passes = std::iter::once(2).chain(std::iter::repeat(3));
        self.geometries().zip(passes).map(|(layer, passes)| passes * layer.flops()).sum()
    }

    /// One model, as PyTorch starts it: uniform within 1 / sqrt(fan-in) of zero. A residual net's
    /// weights have Kaiming's start instead, and its batch norms a scale of 1 and no shift.
    pub fn initial(&self, random: &mut impl Rng) -> Vec<f32> {
        let mut values = Vec::new();
        let residual = self.layers.contains(&Layer::Fork);
        for layer in &self.layers {
            if let Layer::BatchNorm { shape, .. } = layer {
                values.extend([1.0, 0.0].iter().flat_map(|&value| vec![value; shape.channels]));
            }
            let Some(layer) = layer.geometry() else { continue };
            let weights = layer.filters * layer.taps();
            let bound = (layer.taps() as f32).sqrt().recip();
            values.extend((0..weights + layer.biases()).map(|at| match residual && at < weights {
                true => kaiming(layer.taps(), random),
                false => random.random_range(-bound..bound),
            }));
        }
        values
    }
}

/// Kaiming's start: normal, with a variance of 2 / fan-in.
fn kaiming(fan_in: usize, random: &mut impl Rng) -> f32 {
    let (radius, turn) = (1.0 - random.random::<f64>(), random.random::<f64>());
    ((-4.0 * radius.ln() / fan_in as f64).sqrt() * (std::f64::consts::TAU * turn).cos()) as f32
}
