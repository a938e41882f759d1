//! A body with the heads that a method's loss takes: its layers, its start, and what ships of it.

use rand::rngs::ChaCha8Rng;

use super::plan::Plan;
use crate::nn::{Architecture, Layer};
use crate::ops::loss::Loss;
use crate::policy::Model;

/// Of the paper's two outputs for a head, a linear model keeps only the difference.
pub(super) fn with_heads(body: &Model, loss: Loss, heads: usize) -> Model {
    let nets = if body.layers.is_empty() { 1 } else { loss.nets() };
    let model = match body.layers.is_empty() || matches!(loss, Loss::CrossEntropy(_)) {
        true => body.with(&[Layer::Linear { outputs: heads / nets }]),
        false => body.with(&Layer::differences(heads / nets)),
    };
    Model { nets: vec![Vec::new(); nets], ..model }
}

/// Starts one net at random.
pub(super) fn cold(body: &Model, net: &Architecture, random: &mut ChaCha8Rng) -> Vec<f32> {
    let mut weights = net.initial(random);
    if body.layers.is_empty() {
        weights.iter_mut().zip(net.initial(random)).for_each(|(one, zero)| *one -= zero);
    }
    weights
}

/// Starts one net from the plain model. A linear gate starts at zero.
pub(super) fn warm(body: &Model, net: &Architecture, plain: &[f32]) -> Vec<f32> {
    if !body.layers.is_empty() {
        return plain.into();
    }
    let (weights, bias) = plain.split_at(plain.len() - 1);
    let gates = net.output.features() - 1;
    [weights, &vec![0.0; gates * weights.len()], bias, &vec![0.0; gates]].concat()
}

/// The model that a policy holds, as yet without weights.
pub(super) fn shipped(body: &Model, plan: &Plan) -> Model {
    with_heads(body, plan.loss, plan.loss.heads() - usize::from(plan.auxiliary_head))
}

/// Cuts the last of a net's heads off its weights.
pub(super) fn drop_last_head(net: &Architecture, weights: &mut Vec<f32>) {
    let (lengths, heads) = (Vec::from_iter(net.tensor_lengths()), net.output.features());
    let [matrix, biases] = [2, 1].map(|back| lengths[lengths.len() - back]);
    let biases_start = weights.len() - biases;
    weights.truncate(weights.len() - biases / heads);
    weights.drain(biases_start - matrix / heads..biases_start);
}
