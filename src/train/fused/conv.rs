//! The convolutional sweep takes small nets that start with a convolution.

use super::contract::{Epoch, Example, FusedOp, Job, SMALL};
use super::{chain, narrow};
use crate::error::Result;
use crate::nn::Layer::{Conv, Linear, Mean, Relu, ReluPool};
use crate::nn::{Architecture, Layer};
use crate::ops::batch::Scaling;
use crate::ops::conv_sweep::{self, ConvSweep};
use crate::ops::loss::Loss;
use crate::ops::optimizer::OptimizerKind::{Adam, Sgd};
use crate::runtime::{Fixture, Op, Shape};
use crate::train::{Overrides, Rows, Sweep, TrainConfig, UNSCALED};

pub(super) static OP: FusedOp =
    FusedOp { info: &conv_sweep::INFO, takes, build, is_replayed: false, examples };

/// The narrow LeNets keep their own op, whatever else is in their round.
fn takes(epoch: &Epoch<'_>, job: &Job) -> bool {
    !(narrow::OP.takes)(epoch, job) && chain::nets(job).is_some_and(|nets| ConvSweep::takes(&nets))
}

fn build(epoch: &Epoch<'_>, jobs: &[&Job]) -> Result<Vec<Box<dyn Op>>> {
    let (device, Rows { listed, scaling, .. }) = (&epoch.context.device, &jobs[0].rows);
    Ok(vec![Box::new(ConvSweep::new(
        device,
        listed,
        *scaling,
        epoch.config.batch,
        chain::jobs(jobs),
    )?)])
}

const ROWS: usize = 21;
const STRIDED: Layer = Conv { filters: 4, window: 3, stride: 2 };

/// Nets on images and on windows, and an MLP that goes to another op. Each has inputs, a rate and a decay of its own.
fn mixed(f: &mut Fixture<'_>) -> Result<(Rows, Vec<Sweep>)> {
    let rows = Rows {
        inputs: f.inputs(ROWS, 1, true)?,
        scaling: UNSCALED,
        listed: f.samples(1, ROWS, 2)?,
    };
    let bodies: [(_, &[Layer], _); 4] = [
        (
            Shape::image(2, 11, 9),
            &[STRIDED, Relu, Layer::conv(3, 2), ReluPool],
            Loss::CrossEntropy(3),
        ),
        (Shape::image(3, 1, 22), &[STRIDED, Relu, STRIDED, Relu, Mean], Loss::Selective),
        (
            Shape::image(1, 1, 12),
            &[Layer::conv(2, 4), ReluPool, Linear { outputs: 5 }, Relu],
            Loss::OneSided,
        ),
        (Shape::flat(7), &[Linear { outputs: 5 }, Relu], Loss::CrossEntropy(2)),
    ];
    let mut sweeps = Vec::new();
    for (number, (input, body, loss)) in (1_u8..).zip(bodies) {
        let net =
            Architecture::new(input, &[body, &[Linear { outputs: loss.heads() }]].concat(), 1);
        let overrides = Some(Overrides {
            inputs: f.inputs(ROWS, input.features(), true)?,
            rate_factor: 1.0 / f32::from(number),
            decay: 0.1 * f32::from(number),
        });
        sweeps.push(Sweep { overrides, ..Sweep::sample(f, &net, loss, [1, ROWS])? });
    }
    Ok((rows, sweeps))
}

/// Models of two nets, in two groups, on bytes.
fn on_bytes(f: &mut Fixture<'_>) -> Result<(Rows, Vec<Sweep>)> {
    let (input, loss) = (Shape::image(2, 9, 10), Loss::Gated);
    let (scaling, listed) = (Scaling { scale: 0.01, shift: -0.3 }, f.samples(2, ROWS, 2)?);
    let rows = Rows { inputs: f.inputs(ROWS, input.features(), false)?, scaling, listed };
    let layers =
        [&[STRIDED, ReluPool][..], &Layer::differences(loss.heads() / loss.nets())].concat();
    Ok((
        rows,
        vec![Sweep::sample(f, &Architecture::new(input, &layers, loss.nets()), loss, [2, ROWS])?],
    ))
}

fn examples() -> Vec<Example> {
    let config = TrainConfig { batch: 8, cosine: true, ..SMALL };
    let example = |name: &str, config, draw| Example { name: name.into(), config, draws: 1, draw };
    vec![
        example("conv-mixed-sgd", TrainConfig { optimizer: Sgd, ..config }, Box::new(mixed)),
        example("conv-mixed-adam", TrainConfig { optimizer: Adam, ..config }, Box::new(mixed)),
        example("conv-augmented", TrainConfig { augment: true, ..config }, Box::new(on_bytes)),
    ]
}
