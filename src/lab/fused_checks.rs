//! Every fused op against the autograd, on the examples that its row of the table gives.

use super::op_checks::Check;
use crate::error::Result;
use crate::runtime::{Context, Fixture, Precision, Verdict, compare, widen, worst};
use crate::train::fused::{Example, TRAINING};
use crate::train::{Scorer, Trainer};

/// Rounding alone can turn a near tie of pooling or ReLU, and so move a whole gradient. A draw that
/// meets one is passed over, up to this many times.
const MOST_DRAWS: u64 = 200;

pub(super) fn all(context: &Context) -> impl Iterator<Item = Check<'_>> {
    TRAINING.iter().flat_map(|op| (op.examples)()).map(move |example| {
        let name = format!("fused/{}", example.name);
        Check::new(name, move || {
            context.with_precision(Precision::F32, || check(context, &example))
        })
    })
}

pub(super) fn wide(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// `None` where the op is not used, as on a GPU with too little shared memory.
fn check(context: &Context, example: &Example) -> Result<Option<Verdict>> {
    let mut verdicts = Vec::new();
    for stream in 0..MOST_DRAWS {
        let start = |fuse: bool| {
            let f = &mut Fixture::new(&context.device);
            f.random.set_stream(stream);
            let (rows, sweeps) = (example.draw)(f)?;
            let seeds = &[1, 2][..rows.listed.groups];
            Trainer::new(context, &rows, seeds, example.config, &sweeps, fuse)
        };
        let fused = start(true)?;
        if !fused.is_fused() {
            return Ok(None);
        }
        // The f64 reference decides this, so a wrong kernel cannot have its draws passed over.
        if fused.meets_a_tie()? {
            continue;
        }
        let pairs = outcome(context, fused)?.into_iter().zip(outcome(context, start(false)?)?);
        verdicts
            .push(worst(pairs.map(|((name, one), (_, other))| compare(&name, &one, &other, 2e-4))));
        if verdicts.len() == example.draws {
            return Ok(Some(worst(verdicts)));
        }
    }
    Ok(Some(Err(format!("only {} of {MOST_DRAWS} draws were clear of ties", verdicts.len()))))
}

/// Each sweep's losses, how far each of its tensors moves, and its scores at the end.
fn outcome(context: &Context, mut trainer: Trainer<'_>) -> Result<Vec<(String, Vec<f64>)>> {
    let (device, fuse, epochs) = (&context.device, trainer.is_fused(), trainer.config.epochs);
    let starts = trainer.jobs().iter().map(|job| widen(device, &job.net.parameters));
    let starts = starts.collect::<Result<Vec<_>>>()?;
    // One path queues its epochs together, and the other waits for each.
    let mut losses = Vec::new();
    while trainer.epochs_done() < epochs {
        losses.extend(trainer.epochs(if fuse { epochs } else { 1 })?);
    }
    let mut all = Vec::new();
    for (number, (job, start)) in trainer.jobs().iter().zip(starts).enumerate() {
        let mut add = |what: &str, values| all.push((format!("sweep {number}: {what}"), values));
        add("losses", losses.iter().flat_map(|epoch| wide(&epoch[number])).collect());
        let end = widen(device, &job.net.parameters)?;
        for (tensor, places) in job.net.tensors.iter().enumerate() {
            let moves = places.clone().map(|at| end[at] - start[at]).collect();
            add(&format!("tensor {tensor}"), moves);
        }
        let scores = Scorer::new(context, &job.rows, &job.net, fuse)?.into_scores()?;
        add("scores", widen(device, &scores.data)?);
    }
    Ok(all)
}
