//! Checks of a small residual net as a whole: its gradients, its training, and its inference.

use super::fused_checks::wide;
use super::op_checks::Check;
use super::training_checks::gradient;
use crate::error::Result;
use crate::nn::{Architecture, Net};
use crate::ops::loss::Loss;
use crate::papers::{cifar_cloud, cloud};
use crate::runtime::{Context, Fixture, Verdict, compare, worst};
use crate::train::{Rows, Scorer, TrainConfig, Trainer};

pub(super) fn all(context: &Context) -> Vec<Check<'_>> {
    let gradients = move || {
        let resnet = Architecture::resnet(3, 2, 1, 3);
        gradient(context, &resnet, Loss::CrossEntropy(3), [1, 2, 19])
    };
    vec![
        Check::new("gradient/resnet", gradients),
        Check::new("training/resnet", || training(context)),
    ]
}

/// The logits of the first `count` rows in inference, `[row][class]`, from the net's f64 reference.
pub(super) fn reference_logits(
    context: &Context,
    rows: &Rows,
    net: &Architecture,
    [parameters, statistics]: [&[f32]; 2],
    count: usize,
) -> Result<Vec<f64>> {
    let mut x = rows.inputs.widen(&context.device, rows.scaling)?;
    x.truncate(count);
    Ok(net.reference(&wide(parameters), Some(&wide(statistics)), x).concat())
}

/// Holds a single model's logits on its first rows, layer by layer, to those.
pub(super) fn inference(
    context: &Context,
    rows: &Rows,
    net: &Net,
    expected: &[f64],
) -> Result<Verdict> {
    let found =
        Scorer::new(context, rows, net, false)?.into_scores()?.by_row(&context.device, 0)?;
    Ok(compare("logits", &found[..expected.len()], expected, 1e-4))
}

/// The published recipe, on batches of which the last is short, must lower the loss. The trained
/// net must then give the reference's logits, as it is and folded.
fn training(context: &Context) -> Result<Verdict> {
    const ROWS: usize = 41;
    let device = &context.device;
    let resnet = Architecture::resnet(4, 2, 1, 2);
    // There is something to learn: an image of class 1 is the brighter.
    let labels = Vec::from_iter((0..ROWS).map(|row| (row % 2) as u8));
    let mut pixels = Fixture::new(device).picks(ROWS * 48, &[0_u8, 37, 90, 141]);
    pixels.iter_mut().enumerate().for_each(|(at, pixel)| *pixel += 90 * labels[at / 48]);
    let rows = cifar_cloud::rows(context, &pixels, &labels)?;
    // A crop would leave little of so small an image.
    let config = TrainConfig { epochs: 6, batch: 24, augment: false, ..cifar_cloud::SCHEDULE };
    let sweep = cloud::untrained(context, &resnet, &rows)?;
    let mut trainer =
        Trainer::new(context, &rows, &[1], config, std::slice::from_ref(&sweep), true)?;
    let losses = (0..config.epochs).map(|_| Ok(trainer.epoch()?[0][0]));
    let losses = losses.collect::<Result<Vec<_>>>()?;
    let fell = losses[config.epochs - 1] < 0.5 * losses[0];
    let mut verdicts =
        vec![fell.then_some(0.0).ok_or(format!("the loss did not halve: {losses:?}"))];

    let parameters = sweep.net.read(device)?.remove(0);
    let statistics = sweep.net.read_statistics(device)?;
    let (folded, weights) = resnet.folded(&parameters, &statistics);
    let expected = reference_logits(context, &rows, &resnet, [&parameters, &statistics], ROWS)?;
    for net in [&sweep.net, &Net::new(device, &folded, &[weights])?] {
        verdicts.push(inference(context, &rows, net, &expected)?);
    }
    Ok(worst(verdicts))
}
