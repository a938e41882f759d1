//! A chain of layers, apart from any parameters.

use std::f32::consts::SQRT_2;

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;

use super::layer::Layer;
use crate::ops::gemm::Geometry;
use crate::ops::relu;
use crate::runtime::Shape;

/// A step of the forward pass, with the shapes that it has in its net.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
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

impl Node {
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

    /// Takes its parameters off the front of one model's.
    pub(super) fn take<'a, T>(&self, parameters: &mut &'a [T]) -> &'a [T] {
        parameters.split_off(..self.tensor_lengths().sum()).expect("a model has every layer")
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
    pub layers: Vec<Node>,
    /// Whether it takes sparse rows. Its first layer is then linear.
    pub sparse: bool,
}

impl Architecture {
    pub(super) fn on(input: Shape) -> Self {
        Self { input, output: input, nets: 1, layers: Vec::new(), sparse: false }
    }

    /// A model of so many nets of these layers.
    pub fn new(input: Shape, layers: &[Layer], nets: usize) -> Self {
        layers.iter().fold(Self { nets, ..Self::on(input) }, |net, &layer| net.with(layer))
    }

    /// One linear layer.
    pub fn linear(inputs: usize, outputs: usize) -> Self {
        Self::new(Shape::flat(inputs), &[Layer::Linear { outputs }], 1)
    }

    /// One net with these hidden layers.
    pub fn mlp(inputs: usize, hidden: &[usize], outputs: usize) -> Self {
        Self::new(Shape::flat(inputs), &Layer::hidden(hidden), 1).with(Layer::Linear { outputs })
    }

    /// The cloud model of the MNIST experiments.
    pub fn lenet(classes: usize) -> Self {
        let convs = [6, 16].map(|filters| [Layer::conv(filters, 5), Layer::ReluPool]);
        let hidden = [120, 84].map(|outputs| [Layer::Linear { outputs }, Layer::Relu]);
        let body = [convs, hidden].concat().concat();
        Self::new(Shape::image(1, 28, 28), &body, 1).with(Layer::Linear { outputs: classes })
    }

    /// The local model of the CIFAR-10 experiment.
    pub fn narrow_lenet(nets: usize, heads: usize) -> Self {
        let layers = [&Layer::NARROW_LENET_BODY[..], &Layer::differences(heads / nets)].concat();
        Self::new(Shape::image(3, 32, 32), &layers, nets)
    }

    pub(super) fn with(self, layer: Layer) -> Self {
        let input = self.output;
        let gemm = |geometry: Geometry| (Node::Gemm(geometry), geometry.output());
        let relu = |pool| (Node::Relu { input, pool }, relu::output_shape(input, pool));
        let (node, output) = match layer {
            Layer::Linear { outputs } => gemm(Geometry::linear(input.features(), outputs)),
            Layer::Conv { filters, window, stride } => {
                gemm(Geometry::conv(input, filters, window).padded(0, stride, true))
            }
            Layer::Mean => (Node::Mean(input), Shape::flat(input.channels)),
            Layer::Relu => relu(false),
            Layer::ReluPool => relu(true),
            Layer::LogitDiff => (Node::LogitDiff, Shape::flat(input.features() / 2)),
        };
        self.then(node, output)
    }

    pub(super) fn then(mut self, layer: Node, output: Shape) -> Self {
        self.layers.push(layer);
        Self { output, ..self }
    }

    fn geometries(&self) -> impl Iterator<Item = Geometry> {
        self.layers.iter().filter_map(Node::geometry)
    }

    /// The length of each of one model's parameter tensors. Absent biases count, as 0.
    pub fn tensor_lengths(&self) -> impl Iterator<Item = usize> {
        self.layers.iter().flat_map(Node::tensor_lengths)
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
    /// weights have Kaiming's normal start instead, and its batch norms a scale of 1 and no shift.
    pub fn initial(&self, random: &mut impl Rng) -> Vec<f32> {
        let mut values = Vec::new();
        let residual = self.layers.contains(&Node::Fork);
        for layer in &self.layers {
            if let Node::BatchNorm { shape, .. } = layer {
                values.extend([1.0, 0.0].iter().flat_map(|&value| vec![value; shape.channels]));
            }
            let Some(layer) = layer.geometry() else { continue };
            let weights = layer.filters * layer.taps();
            let bound = (layer.taps() as f32).sqrt().recip();
            values.extend((0..weights + layer.biases()).map(|at| match residual && at < weights {
                true => random.sample::<f32, _>(StandardNormal) * SQRT_2 * bound,
                false => random.random_range(-bound..bound),
            }));
        }
        values
    }
}
