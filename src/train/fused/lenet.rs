//! The LeNet step takes one LeNet on bytes, in f32.

use super::contract::{Epoch, Example, FusedOp, Job, SMALL};
use crate::error::Result;
use crate::nn::Architecture;
use crate::ops::AUTOGRAD_OPS;
use crate::ops::batch::Scaling;
use crate::ops::lenet_step::{IMAGE, INFO, LenetStep, MOST_CLASSES};
use crate::ops::loss::Loss;
use crate::runtime::{Fixture, Op, Precision};
use crate::train::{Rows, Sweep, TrainConfig};

pub(super) static OP: FusedOp = FusedOp { info: &INFO, takes, build, is_replayed: true, examples };

/// A user who pins one of the autograd's ops wants to see it train.
fn takes(&Epoch { context, config }: &Epoch<'_>, job: &Job) -> bool {
    let Loss::CrossEntropy(classes @ ..=MOST_CLASSES) = job.objective.loss else { return false };
    if job.objective.probabilities.is_some() {
        return false;
    }
    job.net.models == 1
        && job.net.architecture == Architecture::lenet(classes)
        && job.rows.inputs.are_bytes()
        && !(job.has_overrides || config.augment)
        && context.precision == Precision::F32
        && (context.is_pinned(&INFO) || !AUTOGRAD_OPS.iter().any(|info| context.is_pinned(info)))
}

fn build(epoch: &Epoch<'_>, jobs: &[&Job]) -> Result<Vec<Box<dyn Op>>> {
    let step = |Job { rows, rates, objective, optimizer, .. }: &&Job| {
        let (device, batch) = (&epoch.context.device, epoch.config.batch);
        Ok(Box::new(LenetStep::new(device, rows.images(), batch, rates, (objective, optimizer))?)
            as _)
    };
    jobs.iter().map(step).collect()
}

/// Two steps, of which the second has a batch that is not full.
fn examples() -> Vec<Example> {
    let example = |classes: usize| {
        let draw = move |f: &mut Fixture<'_>| {
            let rows = Rows {
                inputs: f.inputs(3, IMAGE.features(), false)?,
                scaling: Scaling { scale: 0.05, shift: -1.0 },
                listed: f.samples(1, 3, classes as u32)?,
            };
            Ok((
                rows,
                vec![Sweep::sample(
                    f,
                    &Architecture::lenet(classes),
                    Loss::CrossEntropy(classes),
                    [1, 3],
                )?],
            ))
        };
        let config = TrainConfig { rate: 0.2, batch: 2, ..SMALL };
        Example { name: format!("lenet-{classes}"), config, draws: 2, draw: Box::new(draw) }
    };
    [2, 10].map(example).into()
}
