//! The narrow sweep takes narrow LeNets, under the methods' losses, and scores them too.

use super::contract::{Epoch, Example, FusedOp, Job, SMALL};
use crate::error::Result;
use crate::nn::{Architecture, Net};
use crate::ops::batch::{Inputs, Scaling, Scores};
use crate::ops::loss::Loss;
use crate::ops::narrow_sweep::{self, IMAGE, NarrowSweep, Nets};
use crate::runtime::{Context, Fixture, Op};
use crate::train::{Rows, Sweep, TrainConfig};

pub(super) static OP: FusedOp = FusedOp {
    info: &narrow_sweep::TRAIN,
    takes: |_, job| {
        !job.has_overrides && job.objective.loss.code().is_some() && nets(&job.net).is_some()
    },
    build,
    is_replayed: false,
    examples: || Loss::OF_METHODS.iter().copied().map(example).collect(),
};

fn nets(net: &Net) -> Option<Nets> {
    let Architecture { nets, output, .. } = net.architecture;
    (net.architecture == Architecture::narrow_lenet(nets, nets * output.features())).then(|| Nets {
        parameters: net.parameters.clone(),
        starts: std::array::from_fn(|tensor| net.tensors[tensor].start),
        models: net.models / nets,
        nets,
        heads: output.features(),
    })
}

fn build(epoch: &Epoch<'_>, jobs: &[&Job]) -> Result<Vec<Box<dyn Op>>> {
    let Job { rows, rates, .. } = jobs[0];
    let jobs = jobs.iter().filter_map(|Job { net, objective, optimizer, .. }| {
        Some(narrow_sweep::Job {
            nets: nets(net)?,
            objective: objective.clone(),
            optimizer: optimizer.clone(),
        })
    });
    let (device, batch) = (&epoch.context.device, epoch.config.batch);
    Ok(vec![Box::new(NarrowSweep::train(device, rows.images(), batch, rates, jobs.collect())?)])
}

pub(super) fn score(
    context: &Context,
    rows: &Rows,
    net: &Net,
    scores: &Scores,
) -> Result<Option<Box<dyn Op>>> {
    let Some(nets) = nets(net) else { return Ok(None) };
    Ok(Some(Box::new(NarrowSweep::score(&context.device, rows.images(), nets, scores)?)))
}

/// One model in each of two groups takes two steps, with flips and crops. The second batch is not full.
pub fn example(loss: Loss) -> Example {
    let draw = move |f: &mut Fixture<'_>| {
        let rows = Rows {
            inputs: Inputs::upload(f.device, &f.bytes(3 * IMAGE.features()), IMAGE.features())?,
            scaling: Scaling { scale: 0.02, shift: -2.5 },
            listed: f.samples(2, 3, 2)?,
        };
        Ok((
            rows,
            vec![Sweep::sample(
                f,
                &Architecture::narrow_lenet(loss.nets(), loss.heads()),
                loss,
                [2, 3],
            )?],
        ))
    };
    let config = TrainConfig { rate: 0.05, batch: 2, augment: true, ..SMALL };
    Example { name: format!("narrow-{loss}"), config, draws: 3, draw: Box::new(draw) }
}
