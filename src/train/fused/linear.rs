//! The linear sweep takes single linear layers, under the methods' losses.

use super::contract::{Epoch, Example, FusedOp, Job, SMALL};
use crate::error::Result;
use crate::nn::{Architecture, Node};
use crate::ops::batch::Scaling;
use crate::ops::linear_sweep::{self, LinearSweep};
use crate::ops::loss::Loss;
use crate::ops::optimizer::OptimizerKind::{Adam, Sgd};
use crate::runtime::{Fixture, Op};
use crate::train::{Rows, Sweep, TrainConfig};

pub(super) static OP: FusedOp =
    FusedOp { info: &linear_sweep::INFO, takes, build, is_replayed: false, examples };

fn takes(epoch: &Epoch<'_>, job: &Job) -> bool {
    // It skips zeros, which a shift would turn into something else.
    let keeps_zeros = !epoch.config.augment && job.rows.scaling.shift == 0.0;
    matches!(job.net.architecture.layers[..], [Node::Gemm(layer)] if layer.is_linear())
        && keeps_zeros
        && !job.has_overrides
        && job.objective.loss.code().is_some()
}

fn build(epoch: &Epoch<'_>, jobs: &[&Job]) -> Result<Vec<Box<dyn Op>>> {
    let Job { rows, rates, .. } = jobs[0];
    let jobs = jobs.iter().map(|job| linear_sweep::Job {
        objective: job.objective.clone(),
        optimizer: job.optimizer.clone(),
        bias_start: job.net.tensors[1].start,
    });
    let (device, inputs) = (&epoch.context.device, (&rows.inputs, rows.scaling.scale));
    Ok(vec![Box::new(LinearSweep::new(
        device,
        inputs,
        &rows.listed,
        epoch.config.batch,
        rates,
        jobs.collect(),
    )?)])
}

/// Four models for each loss.
pub fn sweeps(f: &mut Fixture<'_>, rows: &Rows) -> Result<Vec<Sweep>> {
    let sweep = |&loss: &Loss| {
        Sweep::sample(
            f,
            &Architecture::linear(rows.inputs.width, loss.heads()),
            loss,
            [4, rows.listed.total],
        )
    };
    Loss::OF_METHODS.iter().map(sweep).collect()
}

/// All losses in one launch, for two groups and two epochs, with a last batch that is not full.
fn examples() -> Vec<Example> {
    let example = |(name, optimizer, floats, width, batch): (&str, _, bool, usize, usize)| {
        let draw = move |f: &mut Fixture<'_>| {
            let total = 3 * batch + 5;
            let scaling = Scaling { scale: if floats { 1.0 } else { 1.0 / 255.0 }, shift: 0.0 };
            let rows = Rows {
                inputs: f.inputs(total, width, floats)?,
                scaling,
                listed: f.samples(2, total, 2)?,
            };
            Ok((rows.clone(), sweeps(f, &rows)?))
        };
        let config = TrainConfig { optimizer, batch, epochs: 2, ..SMALL };
        Example { name: name.into(), config, draws: 1, draw: Box::new(draw) }
    };
    let all = [
        ("sgd-bytes", Sgd, false, 101, 64),
        ("sgd-floats", Sgd, true, 7, 13),
        ("adam-floats", Adam, true, 29, 37),
    ];
    all.map(example).into()
}
