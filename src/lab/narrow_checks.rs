//! The fused narrow-LeNet sweep against the autograd, and its reduced precisions against f32.

use super::op_checks::Check;
use super::training_checks::{CONFIG, against_f32, sample_sweep, wide};
use crate::error::Result;
use crate::nn::Architecture;
use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::ops::loss::Loss;
use crate::ops::narrow_sweep::cases::CaseShape;
use crate::ops::narrow_sweep::{IMAGE, Job, NarrowSweep};
use crate::ops::optimizer::Optimizer;
use crate::runtime::{Context, Fixture, Precision, Verdict, compare, widen, worst};
use crate::train::{Rows, Scorer, Sweep, TrainConfig, Trainer};

/// How many random sweeps must agree, and among how many they are sought. Rounding alone can turn a
/// near tie of pooling or ReLU, and so move a whole gradient: a sweep that meets one is passed
/// over.
const SAMPLES: usize = 3;
const MOST_TRIED: u64 = 50;

/// Two steps, with flips and crops. The second batch is not full.
const TRAINING: TrainConfig =
    TrainConfig { rate: 0.05, epochs: 1, batch: 2, augment: true, ..CONFIG };
const ROWS: usize = 3;

pub(super) fn all(context: &Context) -> Vec<Check<'_>> {
    let mut checks = Vec::new();
    for &loss in Loss::OF_METHODS {
        let run = move || context.with_precision(Precision::F32, || fused(context, loss));
        checks.push(Check::new(format!("fused/narrow-{loss}"), run));
    }
    for precision in Precision::REDUCED.into_iter().filter(|_| context.device.gpu().is_some()) {
        let name = format!("precision/narrow/{}", precision.name());
        checks.push(Check::new(name, move || reduced(context, precision)));
    }
    checks
}

/// One model in each of two groups, the same for the same `stream`.
fn sample(context: &Context, loss: Loss, stream: u64) -> Result<(Rows, Sweep)> {
    let f = &mut Fixture::new(&context.device);
    f.random.set_stream(stream);
    let rows = Rows {
        inputs: Inputs::upload(f.device, &f.bytes(ROWS * IMAGE.features()), IMAGE.features())?,
        scaling: Scaling { scale: 0.02, shift: -2.5 },
        listed: f.samples(2, ROWS, 2)?,
    };
    let architecture = Architecture::narrow_lenet(loss.nets(), loss.heads());
    Ok((rows, sample_sweep(f, &architecture, loss, 2, ROWS)?))
}

/// What an epoch ends with.
struct Outcome {
    losses: Vec<f64>,
    /// How far each weight has moved.
    steps: Vec<f64>,
    scores: Vec<f64>,
    order: Samples,
}

fn train(context: &Context, (rows, sweep): (Rows, Sweep), fuse: bool) -> Result<Outcome> {
    let device = &context.device;
    let start = wide(&sweep.net.read(device)?.concat());
    let mut trainer =
        Trainer::new(context, &rows, &[1, 2], TRAINING, std::slice::from_ref(&sweep), fuse)?;
    assert_eq!(trainer.is_fused(), fuse, "the check must compare the two paths");
    let losses = wide(&trainer.epoch()?.concat());
    let end = wide(&sweep.net.read(device)?.concat());
    let steps = end.iter().zip(start).map(|(end, start)| end - start).collect();
    let scores = Scorer::new(context, &rows, &sweep.net, fuse)?.into_scores()?;
    Ok(Outcome {
        losses,
        steps,
        scores: widen(device, &scores.data)?,
        order: trainer.order().clone(),
    })
}

/// The f64 reference decides this, so a wrong kernel cannot have its sweeps passed over.
fn meets_a_tie(context: &Context, (rows, sweep): (Rows, Sweep), order: &Samples) -> Result<bool> {
    let device = &context.device;
    let TrainConfig { optimizer: rule, rate, batch, decay, .. } = TRAINING;
    let nets = sweep.net.as_narrow().expect("`sample` makes narrow LeNets");
    let optimizer = Optimizer::new(device, &nets.parameters, rule, decay)?;
    let jobs = vec![Job { nets, objective: sweep.objective, optimizer }];
    let rates = device.upload(&[rule.rate(rate, 0), rule.rate(rate, 1)])?;
    NarrowSweep::train(device, (&rows.inputs, rows.scaling, order), batch, &rates, jobs)?
        .meets_a_tie(device)
}

fn fused(context: &Context, loss: Loss) -> Result<Verdict> {
    let mut verdicts = Vec::new();
    for stream in 0..MOST_TRIED {
        let fresh = || sample(context, loss, stream);
        let fused = train(context, fresh()?, true)?;
        if meets_a_tie(context, fresh()?, &fused.order)? {
            continue;
        }
        let autograd = train(context, fresh()?, false)?;
        verdicts.push(worst([
            compare("losses", &fused.losses, &autograd.losses, 2e-4),
            compare("steps", &fused.steps, &autograd.steps, 2e-4),
            compare("scores", &fused.scores, &autograd.scores, 2e-4),
        ]));
        if verdicts.len() == SAMPLES {
            return Ok(worst(verdicts));
        }
    }
    Ok(Err(format!("only {} of {MOST_TRIED} sweeps were clear of ties", verdicts.len())))
}

/// The op's own cases round nothing. Here the weights are rounded, and the losses stay within 2%.
fn reduced(context: &Context, precision: Precision) -> Result<Option<Verdict>> {
    let op = CaseShape::ONE.training(&mut Fixture::new(&context.device), false)?;
    let takes = |precision| context.choose(&op).is_ok_and(|variant| variant.precision == precision);
    let losses = || Ok(train(context, sample(context, Loss::Selective, 0)?, true)?.losses);
    against_f32(context, precision, takes, losses)
}
