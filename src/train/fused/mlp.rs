//! The MLP sweep takes linear layers with ReLUs between them, on floats as they are stored.

use super::chain;
use super::contract::{Epoch, Example, FusedOp, Job, SMALL};
use crate::error::Result;
use crate::nn::{Architecture, Layer};
use crate::ops::loss::Loss;
use crate::ops::mlp_sweep::{self, MlpSweep};
use crate::ops::optimizer::OptimizerKind::{Adam, Sgd};
use crate::runtime::{Fixture, Op, Shape};
use crate::train::{Overrides, Rows, Sweep, TrainConfig, UNSCALED};

pub(super) static OP: FusedOp =
    FusedOp { info: &mlp_sweep::INFO, takes, build, is_replayed: false, examples };

fn takes(epoch: &Epoch<'_>, job @ Job { rows, .. }: &Job) -> bool {
    let as_stored = !epoch.config.augment && rows.scaling == UNSCALED && !rows.inputs.are_bytes();
    as_stored && chain::nets(job).is_some_and(|nets| MlpSweep::takes(&nets))
}

fn build(epoch: &Epoch<'_>, jobs: &[&Job]) -> Result<Vec<Box<dyn Op>>> {
    let (device, listed) = (&epoch.context.device, &jobs[0].rows.listed);
    Ok(vec![Box::new(MlpSweep::new(
        device,
        listed,
        UNSCALED,
        epoch.config.batch,
        chain::jobs(jobs),
    )?)])
}

/// Every loss, each with a shape, inputs, a rate and a decay of its own, in two groups.
fn draw(f: &mut Fixture<'_>) -> Result<(Rows, Vec<Sweep>)> {
    const ROWS: usize = 21;
    let rows = Rows {
        inputs: f.inputs(ROWS, 1, true)?,
        scaling: UNSCALED,
        listed: f.samples(2, ROWS, 2)?,
    };
    let mut sweeps = Vec::new();
    for (number, &loss) in (1_u8..).zip(Loss::OF_METHODS.iter().chain(&[Loss::CrossEntropy(3)])) {
        let (width, heads) = (3 * usize::from(number), loss.heads() / loss.nets());
        let mut layers = Layer::hidden(&[5, 7][..usize::from(number + 1) % 3]);
        if loss.nets() == 2 || number == 4 {
            layers.extend(Layer::differences(heads));
        } else {
            layers.push(Layer::Linear { outputs: heads });
        }
        let net = Architecture::new(Shape::flat(width), &layers, loss.nets());
        let overrides = Some(Overrides {
            inputs: f.inputs(ROWS, width, true)?,
            rate_factor: 1.0 / f32::from(1 + number % 3),
            decay: 0.1 * f32::from(number),
        });
        sweeps.push(Sweep { overrides, ..Sweep::sample(f, &net, loss, [2, ROWS])? });
    }
    Ok((rows, sweeps))
}

fn examples() -> Vec<Example> {
    let example = |(name, optimizer): (&str, _)| {
        let config = TrainConfig { optimizer, batch: 8, cosine: true, ..SMALL };
        Example { name: name.into(), config, draws: 1, draw: Box::new(draw) }
    };
    [("mlp-sgd", Sgd), ("mlp-adam", Adam)].map(example).into()
}
