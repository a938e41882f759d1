//! A whole net in plain f64.

use super::architecture::{Architecture, Node};
use crate::ops::batch_norm::reference::{moments, standardised};
use crate::ops::gemm::reference::forward;
use crate::ops::shortcut::Shortcut;
use crate::ops::{logit_diff, mean_pool, relu};
use crate::runtime::Shape;

type Rows = Vec<Vec<f64>>;

impl Architecture {
    /// One model's outputs for each row of a batch. Batch norm takes the `running` statistics if
    /// there are any, and otherwise the batch's own.
    pub fn reference(&self, mut parameters: &[f64], running: Option<&[f64]>, mut x: Rows) -> Rows {
        let mut running = running.map(|all| all.as_chunks::<2>().0.iter());
        let mut forked = Rows::new();
        for &layer in &self.layers {
            let of_layer = layer.take(&mut parameters);
            let (weights, bias) = of_layer.split_at(layer.tensor_lengths().next().unwrap_or(0));
            let mut each = |f: &dyn Fn(&[f64]) -> Vec<f64>| x.iter_mut().for_each(|x| *x = f(x));
            match layer {
                Node::Gemm(geometry) => each(&|x| forward(geometry, weights, bias, x)),
                Node::Folded { geometry, shortcut } => {
                    each(&|x| forward(geometry, weights, bias, x));
                    epilogue(&mut x, geometry.output(), shortcut, &forked);
                }
                Node::Relu { input, pool } => each(&|x| relu::reference(input, pool, x)),
                Node::LogitDiff => each(&logit_diff::reference),
                Node::Mean(input) => each(&|x| mean_pool::reference(input, x)),
                Node::Fork => forked.clone_from(&x),
                Node::Standardise(channels) => {
                    for (c, &[mean, deviation]) in channels.iter().enumerate() {
                        let values = channel(&mut x, c, channels.len());
                        values.for_each(|x| *x = (*x - f64::from(mean)) / f64::from(deviation));
                    }
                }
                Node::BatchNorm { shape: shape @ Shape { channels, .. }, shortcut } => {
                    for c in 0..channels {
                        let mut values = Vec::from_iter(channel(&mut x, c, channels));
                        let kept = running.as_mut().and_then(Iterator::next).copied();
                        let used = kept.unwrap_or_else(|| moments(values.iter().map(|x| **x)));
                        for x in &mut values {
                            **x = weights[c] * standardised(**x, used) + bias[c];
                        }
                    }
                    epilogue(&mut x, shape, shortcut, &forked);
                }
            }
        }
        x
    }
}

fn channel(rows: &mut Rows, c: usize, channels: usize) -> impl Iterator<Item = &mut f64> {
    rows.iter_mut().flat_map(move |row| {
        let pixels = row.len() / channels;
        &mut row[c * pixels..][..pixels]
    })
}

/// Any shortcut, and ReLU.
fn epilogue(rows: &mut Rows, shape: Shape, shortcut: Option<Shape>, forked: &Rows) {
    for (r, row) in rows.iter_mut().enumerate() {
        for (to, from) in shortcut.iter().flat_map(|&from| Shortcut::between(from, shape).links()) {
            row[to] += forked[r][from];
        }
        *row = relu::reference(shape, false, row);
    }
}
