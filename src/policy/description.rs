//! A model's layers in words.

use itertools::{Itertools, chain};

use super::model::{Model, Step};
use crate::nn::Layer;

impl Model {
    /// As in `6 x 1 x 64 → 20 filters of 1 x 5 with stride 2 → max pool 1 x 2 → mean → 7`. A bare
    /// number is the width of a flat input or of a linear layer.
    pub fn describe(&self) -> String {
        let is_flat = self.input[1..] == [1, 1];
        let input = if is_flat { self.input[0].to_string() } else { self.input.iter().join(" x ") };
        let pool = self.pool.map(|pool| pool.to_string());
        let count = if self.nets.len() > 1 { "two nets of " } else { "" };
        format!("{count}{}", chain!([input], pool, self.steps().filter_map(words)).join(" → "))
    }
}

fn words(step: Step) -> Option<String> {
    let window = || step.window().iter().join(" x ");
    Some(match step.layer {
        Layer::Linear { outputs } => outputs.to_string(),
        Layer::Conv { filters, stride: 1, .. } => format!("{filters} filters of {}", window()),
        Layer::Conv { filters, stride, .. } => {
            format!("{filters} filters of {} with stride {stride}", window())
        }
        Layer::ReluPool => format!("max pool {}", window()),
        Layer::Mean => "mean".into(),
        Layer::Relu | Layer::LogitDiff => return None,
    })
}
