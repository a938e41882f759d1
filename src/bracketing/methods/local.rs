//! The kinds of local model: their layers, how they start, and the form in which they ship.

use rand::rngs::ChaCha8Rng;

use crate::nn::Architecture;
use crate::ops::loss::Loss;
use crate::policy::{Layer, Model};
use crate::runtime::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// Of the paper's two outputs for a head, it keeps only the difference.
    Linear,
    /// With this many hidden units.
    Mlp(usize),
    /// On images of this shape.
    NarrowLenet(Shape),
}

/// For models of this many nets.
pub fn architecture_of(input: Shape, layers: &[Layer], nets: usize) -> Architecture {
    layers.iter().fold(Architecture::on(input), |net, &layer| match layer {
        Layer::Linear { outputs } => net.linear(outputs),
        Layer::Conv { filters, window } => net.conv(filters, window),
        Layer::Relu => net.relu(),
        Layer::ReluPool => net.relu_pool(),
        Layer::LogitDiff => net.logit_diff(nets),
    })
}

impl Local {
    fn input(self, width: usize) -> Shape {
        if let Self::NarrowLenet(image) = self { image } else { Shape::flat(width) }
    }

    fn nets(self, loss: Loss) -> usize {
        if self == Self::Linear { 1 } else { loss.nets() }
    }

    /// Of one net, which gives this many heads.
    fn layers(self, loss: Loss, heads: usize) -> Vec<Layer> {
        let conv = Layer::Conv { filters: 3, window: 5 };
        let mut layers = match self {
            Self::Linear => Vec::new(),
            Self::Mlp(outputs) => vec![Layer::Linear { outputs }, Layer::Relu],
            Self::NarrowLenet(_) => {
                let hidden = Layer::Linear { outputs: 15 };
                vec![conv, Layer::ReluPool, conv, Layer::ReluPool, hidden, Layer::Relu]
            }
        };
        if self == Self::Linear || matches!(loss, Loss::CrossEntropy(_)) {
            layers.push(Layer::Linear { outputs: heads });
        } else {
            layers.extend([Layer::Linear { outputs: 2 * heads }, Layer::LogitDiff]);
        }
        layers
    }

    pub(super) fn architecture(self, loss: Loss, width: usize) -> Architecture {
        let nets = self.nets(loss);
        architecture_of(self.input(width), &self.layers(loss, loss.heads() / nets), nets)
    }

    /// One net, at random.
    pub(super) fn cold(self, architecture: &Architecture, random: &mut ChaCha8Rng) -> Vec<f32> {
        let mut net = architecture.initial(random);
        if self == Self::Linear {
            net.iter_mut().zip(architecture.initial(random)).for_each(|(one, zero)| *one -= zero);
        }
        net
    }

    /// One net, from the plain model. A linear gate starts at zero.
    pub(super) fn warm(self, architecture: &Architecture, plain: &[f32]) -> Vec<f32> {
        if self != Self::Linear {
            return plain.into();
        }
        let ((weights, bias), gates) =
            (plain.split_at(plain.len() - 1), architecture.output.features() - 1);
        [weights, &vec![0.0; gates * weights.len()], bias, &vec![0.0; gates]].concat()
    }

    /// A trained model as a policy holds it. SelectiveNet's last head only trains, and is cut off.
    pub(super) fn shipped(self, loss: Loss, width: usize, mut nets: Vec<Vec<f32>>) -> Model {
        let mut heads = loss.heads() / self.nets(loss);
        if loss == Loss::Selective {
            let lengths = Vec::from_iter(self.architecture(loss, width).tensor_lengths());
            let ([weights, biases], net) =
                ([2, 1].map(|back| lengths[lengths.len() - back]), &mut nets[0]);
            let biases_start = net.len() - biases;
            net.truncate(net.len() - biases / heads);
            net.drain(biases_start - weights / heads..biases_start);
            heads -= 1;
        }
        let (Shape { channels, height, width }, layers) =
            (self.input(width), self.layers(loss, heads));
        Model { input: [channels, height, width], channels_last: false, layers, nets }
    }
}
