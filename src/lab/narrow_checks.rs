//! The fused narrow-LeNet sweep against the autograd, and its reduced precisions against f32.

use rand::RngExt;

use super::check::{Check, worst};
use super::training_checks::{sample_sweep, wide};
use crate::error::Result;
use crate::nn::Architecture;
use crate::ops::batch::{Inputs, Scaling};
use crate::ops::case::{Fixture, Verdict, compare, widen};
use crate::ops::loss::Loss;
use crate::ops::narrow_sweep;
use crate::ops::optimizer::OptimizerKind;
use crate::runtime::{Context, Precision};
use crate::train::{Rows, Scorer, TrainConfig, Trainer};

/// Rounding alone can turn a near tie of pooling or ReLU, and so move a whole gradient. That spoils
/// about one sample in twenty, where a fault spoils them all.
const SAMPLES: usize = 3;

pub(super) fn all(context: &Context) -> Vec<Check<'_>> {
    let mut checks = Vec::new();
    for loss in Loss::OF_METHODS {
        let run = Box::new(move || fused(context, loss).map(Some));
        checks.push(Check { name: format!("fused/narrow-{loss}"), run });
    }
    if context.device.gpu().is_some() {
        for precision in [Precision::Tf32, Precision::Bf16, Precision::F16] {
            let run = Box::new(move || reduced(context, precision));
            checks.push(Check { name: format!("precision/narrow/{}", precision.name()), run });
        }
    }
    checks
}

/// Two groups, with flips and crops, and a last batch that is not full. Gives each epoch's losses,
/// how far the weights moved, and the scores that they end with.
fn outcome(context: &Context, loss: Loss, sample: usize, fuse: bool) -> Result<[Vec<f64>; 3]> {
    const ROWS: usize = 3;
    let (device, f) = (&context.device, &mut Fixture::new(&context.device));
    f.random.set_stream(sample as u64);
    let architecture = Architecture::narrow_lenet(loss.nets(), loss.heads());
    let (width, scaling) = (architecture.input.features(), Scaling { scale: 0.02, shift: -2.5 });
    let mut pixels = vec![0_u8; ROWS * width];
    f.random.fill(&mut pixels[..]);
    let (inputs, listed) = (Inputs::upload(device, &pixels, width)?, f.samples(2, ROWS, 2)?);
    let (rows, sweep) =
        (Rows { inputs, scaling, listed }, sample_sweep(f, &architecture, loss, 2, ROWS)?);
    let config = TrainConfig {
        rule: OptimizerKind::Sgd,
        rate: 0.05,
        halve_every: 1,
        tenth_after: &[],
        epochs: 1,
        batch: 2,
        decay: 0.01,
        augment: true,
    };
    let start = wide(&sweep.net.read(device)?.concat());
    let mut trainer =
        Trainer::new(context, &rows, &[1, 2], config, std::slice::from_ref(&sweep), fuse)?;
    assert_eq!(trainer.is_fused(), fuse, "the check must compare the two paths");
    let losses = wide(&trainer.epoch()?.concat());
    let end = wide(&sweep.net.read(device)?.concat());
    let scores = Scorer::new(context, &rows, &sweep.net, fuse)?.into_scores()?;
    Ok([
        losses,
        end.iter().zip(start).map(|(end, start)| end - start).collect(),
        widen(device, &scores.data)?,
    ])
}

fn fused(context: &Context, loss: Loss) -> Result<Verdict> {
    let mut verdict = Ok(0.0);
    for sample in 0..SAMPLES {
        let [fused, autograd] = [true, false].map(|fuse| {
            context.with_precision(Precision::F32, || outcome(context, loss, sample, fuse))
        });
        let parts = fused?.into_iter().zip(autograd?).zip(["losses", "steps", "scores"]);
        verdict =
            worst(parts.map(|((fused, autograd), name)| compare(name, &fused, &autograd, 2e-4)));
        if verdict.is_ok() {
            break;
        }
    }
    Ok(verdict)
}

/// The op's own cases round nothing. Here the weights are rounded, and the losses stay within 2%.
fn reduced(context: &Context, precision: Precision) -> Result<Option<Verdict>> {
    let op =
        narrow_sweep::cases::CaseShape::ONE.training(&mut Fixture::new(&context.device), false)?;
    let losses = |precision| {
        context.with_precision(precision, || -> Result<Option<Vec<f64>>> {
            let taken =
                context.choose(&op).is_ok_and(|name| Precision::of_variant(name) == precision);
            let run = || Ok(outcome(context, Loss::Selective, 0, true)?[0].clone());
            taken.then(run).transpose()
        })
    };
    Ok(losses(precision)?.zip(losses(Precision::F32)?).map(|(found, full)| match found == full {
        true => Err("the losses have f32's bits, so nothing was rounded".into()),
        false => compare("losses", &found, &full, 0.01),
    }))
}
