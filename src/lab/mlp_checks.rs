//! The fused MLP sweep against the autograd.

use super::op_checks::Check;
use super::training_checks::{CONFIG, sample_sweep, wide};
use crate::error::Result;
use crate::nn::{Architecture, Layer};
use crate::ops::batch::Samples;
use crate::ops::loss::Loss;
use crate::ops::mlp_sweep::{Job, MlpSweep};
use crate::ops::optimizer::{Optimizer, OptimizerKind, Rate};
use crate::runtime::{Context, Fixture, Precision, Shape, Verdict, compare, worst};
use crate::train::{OwnSettings, Rows, Sweep, TrainConfig, Trainer, UNSCALED};

/// Rounding alone can flip a ReLU near zero, and so move a whole gradient. A sweep that meets one is
/// passed over, up to this many times.
const MOST_TRIED: u64 = 50;
const ROWS: usize = 21;

pub(super) fn all(context: &Context) -> Vec<Check<'_>> {
    let rules = [("sgd", OptimizerKind::Sgd), ("adam", OptimizerKind::Adam)];
    let check = |(name, optimizer)| {
        let config = TrainConfig { optimizer, epochs: 1, batch: 8, cosine: true, ..CONFIG };
        let run = move || context.with_precision(Precision::F32, || fused(context, config));
        Check::new(format!("fused/mlp-{name}"), run)
    };
    rules.map(check).into()
}

/// Every loss, each with a shape, inputs, a rate and a decay of its own, in two groups.
fn sample(context: &Context, stream: u64) -> Result<(Rows, Vec<Sweep>)> {
    let f = &mut Fixture::new(&context.device);
    f.random.set_stream(stream);
    let inputs = f.inputs(ROWS, 1, true)?;
    let rows = Rows { inputs, scaling: UNSCALED, listed: f.samples(2, ROWS, 2)? };
    let mut sweeps = Vec::new();
    for (number, &loss) in (1_u8..).zip(Loss::OF_METHODS.iter().chain(&[Loss::CrossEntropy(3)])) {
        let width = 3 * usize::from(number);
        let heads = loss.heads() / loss.nets();
        let mut layers = Layer::hidden(&[5, 7][..usize::from(number + 1) % 3]);
        if loss.nets() == 2 || number == 4 {
            layers.extend(Layer::differences(heads));
        } else {
            layers.push(Layer::Linear { outputs: heads });
        }
        let architecture = Architecture::new(Shape::flat(width), &layers, loss.nets());
        let own = OwnSettings {
            inputs: f.inputs(ROWS, width, true)?,
            rate_factor: 1.0 / f32::from(1 + number % 3),
            decay: 0.1 * f32::from(number),
        };
        sweeps.push(Sweep { own: Some(own), ..sample_sweep(f, &architecture, loss, 2, ROWS)? });
    }
    Ok((rows, sweeps))
}

/// Each sweep's losses and how far its weights have moved; and the order of the rows.
fn train(
    context: &Context,
    (rows, sweeps): (Rows, Vec<Sweep>),
    config: TrainConfig,
    fuse: bool,
) -> Result<(Vec<Vec<f64>>, Samples)> {
    let weights = |sweep: &Sweep| Ok(wide(&sweep.net.read(&context.device)?.concat()));
    let starts = sweeps.iter().map(weights).collect::<Result<Vec<_>>>()?;
    let mut trainer = Trainer::new(context, &rows, &[1, 2], config, &sweeps, fuse)?;
    assert_eq!(trainer.is_fused(), fuse, "the check must compare the two paths");
    let mut outcome = Vec::new();
    for ((losses, sweep), start) in trainer.epoch()?.iter().zip(&sweeps).zip(starts) {
        let steps = weights(sweep)?.into_iter().zip(start).map(|(end, start)| end - start);
        outcome.extend([wide(losses), steps.collect()]);
    }
    Ok((outcome, trainer.order().clone()))
}

/// The f64 reference decides this, so a wrong kernel cannot have its sweeps passed over.
fn meets_a_tie(
    context: &Context,
    sweeps: Vec<Sweep>,
    config: TrainConfig,
    order: &Samples,
) -> Result<bool> {
    let device = &context.device;
    let job = |Sweep { net, objective, own }| {
        let OwnSettings { inputs, rate_factor, decay } = own.expect("`sample` gives each its own");
        let rates = config.rates(0, ROWS.div_ceil(config.batch)).into_iter();
        let rates = rates.map(|rate| Rate { step: rate_factor * rate.step, ..rate });
        Ok(Job {
            nets: net.as_mlp().expect("`sample` makes MLPs"),
            inputs,
            rates: device.upload(&Vec::from_iter(rates))?,
            objective,
            optimizer: Optimizer::new(device, &net.parameters, config.optimizer, decay)?,
        })
    };
    let jobs = sweeps.into_iter().map(job).collect::<Result<_>>()?;
    let tied = MlpSweep::new(device, order, config.batch, jobs)?.rows_near_a_tie(device)?;
    Ok(tied.iter().any(|rows| !rows.is_empty()))
}

fn fused(context: &Context, config: TrainConfig) -> Result<Verdict> {
    for stream in 0..MOST_TRIED {
        let fresh = || sample(context, stream);
        let (fused, order) = train(context, fresh()?, config, true)?;
        if meets_a_tie(context, fresh()?.1, config, &order)? {
            continue;
        }
        let autograd = train(context, fresh()?, config, false)?.0;
        let pairs = fused.iter().zip(&autograd).enumerate();
        return Ok(worst(pairs.map(|(at, (one, other))| {
            let name = format!("sweep {}: {}", at / 2, ["losses", "steps"][at % 2]);
            compare(&name, one, other, 2e-4)
        })));
    }
    Ok(Err(format!("none of {MOST_TRIED} sweeps was clear of ties")))
}
