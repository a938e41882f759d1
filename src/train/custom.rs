//! Training on a loss that the host works out. The net's two passes and the update run on the
//! device as ever; between them, each step's logits come down and their slopes go up.

use super::{Recipe, Rows};
use crate::autograd::Tape;
use crate::error::{Result, narrow};
use crate::nn::Net;
use crate::ops::Context;
use crate::ops::batch::{Batch, Draw};
use crate::ops::shuffle::Shuffle;
use crate::ops::update::{Optimiser, Update};

/// Given a model, a row and its logits, it fills in the derivatives and returns the loss.
pub type HostLoss<'a> = &'a dyn Fn(usize, &Draw, &[f32], &mut [f32]) -> f64;

/// For one group of rows. Returns each model's mean loss in the last epoch.
pub fn train_on(
    context: &Context,
    (rows, net): (&Rows, &Net),
    (recipe, seed): (Recipe, u64),
    loss: HostLoss<'_>,
) -> Result<Vec<f64>> {
    let (device, total, heads) =
        (&context.device, rows.listed.total, net.architecture.output.features());
    let (mut shuffle, size) =
        (Shuffle::new(device, &rows.listed, &[seed])?, recipe.batch.min(total));
    let (step, rates, gradients) = (
        device.zeros(1)?,
        device.zeros(total.div_ceil(size))?,
        device.zeros(net.parameters.len())?,
    );
    let optimiser = Optimiser::new(device, &net.parameters, recipe.rule, recipe.decay)?;
    let passes = |count: usize| {
        let (batch, mut tape) = (
            Batch { draws: shuffle.shuffled.clone(), step: step.clone(), size, rows: count },
            Tape::new(device),
        );
        let output = rows.logits(&mut tape, &batch, net, Some(&gradients))?;
        let (logits, slopes) = (output.tensor.clone(), output.tensor.zeros_like(device)?);
        let forward = context.compile(std::mem::take(&mut tape.ops))?;
        tape.backpropagate(&output, slopes.clone().into())?;
        tape.push(Update::new(&optimiser, &gradients, &rates, &step));
        Ok((forward, logits, slopes, context.compile(tape.ops)?))
    };
    // For the full batches, and for the last.
    let passes: [Result<_>; 2] = [size, (total - 1) % size + 1].map(passes);
    let passes = passes.into_iter().collect::<Result<Vec<_>>>()?;

    let (mut means, mut z, mut dz) = (vec![0.0; net.models], vec![0.0; heads], vec![0.0; heads]);
    for epoch in 0..recipe.epochs {
        shuffle.epoch = narrow(epoch)?;
        context.run(&shuffle)?;
        device.write(&rates, &recipe.rates(epoch, rates.len()))?;
        means.fill(0.0);
        for (number, draws) in shuffle.shuffled.read(device)?.chunks(size).enumerate() {
            let (forward, logits, slopes, backward) = &passes[usize::from(draws.len() < size)];
            device.write(&step, &[narrow(number)?])?;
            forward.run()?;
            let (all, mut derivatives) = (device.read(&logits.data)?, vec![0.0; slopes.data.len()]);
            for (model, mean) in means.iter_mut().enumerate() {
                for (row, draw) in draws.iter().enumerate() {
                    z.iter_mut().zip(logits.row(model, row)).for_each(|(z, at)| *z = all[at]);
                    *mean += loss(model, draw, &z, &mut dz) / total as f64;
                    dz.iter()
                        .zip(logits.row(model, row))
                        .for_each(|(dz, at)| derivatives[at] = dz / draws.len() as f32);
                }
            }
            device.write(&slopes.data, &derivatives)?;
            backward.run()?;
        }
    }
    Ok(means)
}
