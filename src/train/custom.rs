//! Training on a loss that the host works out. The net's two passes and the update run on the
//! device as ever; between them, each step's logits come down and their slopes go up.

use super::{Rows, TrainConfig};
use crate::error::{Result, to_u32};
use crate::nn::Net;
use crate::nn::autograd::Tape;
use crate::ops::batch::{Batch, Sample};
use crate::ops::optimizer::{Optimizer, OptimizerStep};
use crate::ops::shuffle::Shuffle;
use crate::runtime::Context;

/// Given a model, a row and its logits, it fills in the derivatives and returns the loss.
pub type HostLoss<'a> = &'a dyn Fn(usize, &Sample, &[f32], &mut [f32]) -> f64;

/// For one group of rows. Returns each model's mean loss in the last epoch.
pub fn train_on(
    context: &Context,
    (rows, net): (&Rows, &Net),
    (config, seed): (TrainConfig, u64),
    loss: HostLoss<'_>,
) -> Result<Vec<f64>> {
    let (device, total, heads) =
        (&context.device, rows.listed.total, net.architecture.output.features());
    let (mut shuffle, size) =
        (Shuffle::new(device, &rows.listed, &[seed])?, config.batch.min(total));
    let (step, rates, gradients) = (
        device.zeros(1)?,
        device.zeros(total.div_ceil(size))?,
        device.zeros(net.parameters.len())?,
    );
    let optimizer = Optimizer::new(device, &net.parameters, config.rule, config.decay)?;
    let passes = |count: usize| {
        let (batch, mut tape) = (
            Batch { samples: shuffle.shuffled.clone(), step: step.clone(), size, rows: count },
            Tape::new(device),
        );
        let output = rows.logits(&mut tape, &batch, net, Some(&gradients))?;
        let (logits, slopes) = (output.tensor.clone(), output.tensor.zeros_like(device)?);
        let forward = context.compile(std::mem::take(&mut tape.ops))?;
        tape.backpropagate(&output, slopes.clone().into())?;
        tape.push(OptimizerStep::new(&optimizer, &gradients, &rates, &step));
        Ok((forward, logits, slopes, context.compile(tape.ops)?))
    };
    // For the full batches, and for the last.
    let passes: [Result<_>; 2] = [size, (total - 1) % size + 1].map(passes);
    let passes = passes.into_iter().collect::<Result<Vec<_>>>()?;

    let (mut means, mut z, mut dz) = (vec![0.0; net.models], vec![0.0; heads], vec![0.0; heads]);
    for epoch in 0..config.epochs {
        shuffle.epoch = to_u32(epoch)?;
        context.run(&shuffle)?;
        device.write(&rates, &config.rates(epoch, rates.len()))?;
        means.fill(0.0);
        for (number, samples) in shuffle.shuffled.read(device)?.chunks(size).enumerate() {
            let (forward, logits, slopes, backward) = &passes[usize::from(samples.len() < size)];
            device.write(&step, &[to_u32(number)?])?;
            forward.run()?;
            let (all, mut derivatives) = (device.read(&logits.data)?, vec![0.0; slopes.data.len()]);
            for (model, mean) in means.iter_mut().enumerate() {
                for (row, draw) in samples.iter().enumerate() {
                    z.iter_mut().zip(logits.row(model, row)).for_each(|(z, at)| *z = all[at]);
                    *mean += loss(model, draw, &z, &mut dz) / total as f64;
                    dz.iter()
                        .zip(logits.row(model, row))
                        .for_each(|(dz, at)| derivatives[at] = dz / samples.len() as f32);
                }
            }
            device.write(&slopes.data, &derivatives)?;
            backward.run()?;
        }
    }
    Ok(means)
}
