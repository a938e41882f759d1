//! A net as the MLP sweep and the convolutional sweep take it: layers with ReLU and any pooling between them.

use super::contract::Job;
use crate::nn::{Architecture, Node};
use crate::ops::net_sweep::{self, Layer, Nets, Pooling};

pub(super) fn nets(Job { net, objective, .. }: &Job) -> Option<Nets> {
    let Architecture { nets, layers: nodes, .. } = &net.architecture;
    let differences = nodes.last() == Some(&Node::LogitDiff);
    let chain = &nodes[..nodes.len() - usize::from(differences)];
    let mut layers = Vec::new();
    let mut parts = chain.chunk_by(|_, next| !matches!(next, Node::Gemm(_))).peekable();
    while let Some(part) = parts.next() {
        let [Node::Gemm(geometry), after @ ..] = part else { return None };
        let pooling = match (after, parts.peek()) {
            ([], None) if geometry.is_linear() => Pooling::None,
            ([Node::Relu { pool: false, .. }], Some(_)) => Pooling::None,
            ([Node::Relu { pool: true, .. }], Some(_)) => Pooling::Max,
            ([Node::Relu { pool: false, .. }, Node::Mean(_)], Some(_)) => Pooling::Mean,
            _ => return None,
        };
        let starts = [0, 1].map(|tensor| net.tensors[2 * layers.len() + tensor].start);
        layers.push(Layer::new(*geometry, pooling, starts));
    }
    let is_plain = layers.iter().all(|layer| layer.geometry.padding == 0 && layer.geometry.bias);
    let has_loss = objective.loss.code().is_some() || !differences;
    (is_plain && has_loss && !layers.is_empty()).then_some(Nets {
        layers,
        nets: *nets,
        differences,
    })
}

pub(super) fn jobs(jobs: &[&Job]) -> Vec<net_sweep::Job> {
    let job = |job: &&Job| {
        Some(net_sweep::Job {
            nets: nets(job)?,
            inputs: job.rows.inputs.clone(),
            rates: job.rates.clone(),
            objective: job.objective.clone(),
            optimizer: job.optimizer.clone(),
        })
    };
    jobs.iter().filter_map(job).collect()
}
