//! The kinds of local model: their layers, how they start, and the form in which they ship.

use rand::rngs::ChaCha8Rng;

use super::method::Method;
use super::plan::{Grids, Plan};
use super::select::Family;
use crate::nn::Architecture;
use crate::ops::loss::Loss;
use crate::policy::{Footprint, Layer, Model, Scaling, Weights};
use crate::runtime::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// Of the paper's two outputs for a head, it keeps only the difference.
    Linear,
    /// It has hidden layers of these widths. The second is 0 if there is only one.
    Mlp([usize; 2]),
    /// It takes images of this shape.
    NarrowLenet(Shape),
    /// The same size, spent on three 3x3 convolutions and no hidden linear layer.
    ThreeConvolutions(Shape),
}

impl Local {
    fn input(self, width: usize) -> Shape {
        match self {
            Self::NarrowLenet(image) | Self::ThreeConvolutions(image) => image,
            Self::Linear | Self::Mlp(_) => Shape::flat(width),
        }
    }

    fn nets(self, loss: Loss) -> usize {
        if self == Self::Linear { 1 } else { loss.nets() }
    }

    /// The layers of one net, which gives this many heads.
    fn layers(self, loss: Loss, heads: usize) -> Vec<Layer> {
        let mut layers = match self {
            Self::Linear => Vec::new(),
            Self::Mlp([only, 0]) => Layer::hidden(&[only]),
            Self::Mlp(widths) => Layer::hidden(&widths),
            Self::NarrowLenet(_) => Layer::NARROW_LENET_BODY.into(),
            Self::ThreeConvolutions(_) => [6, 10, 9]
                .map(|filters| [Layer::Conv { filters, window: 3 }, Layer::ReluPool])
                .concat(),
        };
        if self == Self::Linear || matches!(loss, Loss::CrossEntropy(_)) {
            layers.push(Layer::Linear { outputs: heads });
        } else {
            layers.extend(Layer::differences(heads));
        }
        layers
    }

    pub(super) fn architecture(self, loss: Loss, width: usize) -> Architecture {
        let nets = self.nets(loss);
        Architecture::new(self.input(width), &self.layers(loss, loss.heads() / nets), nets)
    }

    /// Starts one net at random.
    pub(super) fn cold(self, architecture: &Architecture, random: &mut ChaCha8Rng) -> Vec<f32> {
        let mut net = architecture.initial(random);
        if self == Self::Linear {
            net.iter_mut().zip(architecture.initial(random)).for_each(|(one, zero)| *one -= zero);
        }
        net
    }

    /// Starts one net from the plain model. A linear gate starts at zero.
    pub(super) fn warm(self, architecture: &Architecture, plain: &[f32]) -> Vec<f32> {
        if self != Self::Linear {
            return plain.into();
        }
        let (weights, bias) = plain.split_at(plain.len() - 1);
        let gates = architecture.output.features() - 1;
        [weights, &vec![0.0; gates * weights.len()], bias, &vec![0.0; gates]].concat()
    }

    /// The size of the largest policy that a method can make of such models.
    pub fn footprint(
        self,
        method: &Method,
        (grids, classes): (Grids, usize),
        scaling: &Scaling,
        weights: Weights,
    ) -> Footprint {
        let plan = (method.plan)(grids, classes);
        let width = scaling.centre.len();
        let local = (method.local)(self);
        let architecture = local.architecture(plan.loss, width);
        let nets = vec![vec![0.0; architecture.parameter_count()]; architecture.nets];
        let model = Model { weights, ..local.shipped(&plan, width, nets) };
        let count = if plan.family == Family::Brackets { classes } else { 1 };
        Footprint::of(scaling, std::iter::repeat_n((&model, plan.members[0].rule), count))
    }

    /// A trained model as a policy holds it.
    pub(super) fn shipped(self, plan: &Plan, width: usize, mut nets: Vec<Vec<f32>>) -> Model {
        let loss = plan.loss;
        let mut heads = loss.heads() / self.nets(loss);
        if plan.auxiliary_head {
            let lengths = Vec::from_iter(self.architecture(loss, width).tensor_lengths());
            let [weights, biases] = [2, 1].map(|back| lengths[lengths.len() - back]);
            let net = &mut nets[0];
            let biases_start = net.len() - biases;
            net.truncate(net.len() - biases / heads);
            net.drain(biases_start - weights / heads..biases_start);
            heads -= 1;
        }
        let Shape { channels, height, width } = self.input(width);
        Model {
            input: [channels, height, width],
            layers: self.layers(loss, heads),
            nets,
            ..Model::default()
        }
    }
}
