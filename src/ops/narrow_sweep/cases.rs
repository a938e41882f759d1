//! Seeded sweeps on which f32 and f64 must agree closely.
//!
//! Where pooling or ReLU is near a tie, rounding decides which way a whole gradient goes. So an
//! image that brings any net near one is replaced. And so that every precision meets the same
//! ties, the first layer's weights and the pixels are exact in bf16, and stay so from step to step.

use super::layout::{HIDDEN, IMAGE, Job, NarrowSweep, Nets, TAPS};
use super::reference::simulate;
use crate::ops::batch::{Inputs, Sample, Samples, Scaling, Scores};
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::{Optimizer, OptimizerKind};
use crate::runtime::prelude::*;

const SCALING: Scaling = Scaling { scale: 1.0 / 64.0, shift: -1.9 };

#[derive(Clone, Copy)]
struct CaseShape {
    groups: usize,
    /// The models of each loss in each group.
    models: usize,
    losses: &'static [Loss],
    batch: usize,
    total: usize,
    floats: bool,
    /// More than one step needs Adam, whose state can hold the first layer still.
    rule: OptimizerKind,
    /// At 0 the weights stay, so that one op can be checked again after it has run.
    rate: f64,
}

/// One step of bracketing's sweep in the paper's experiment.
const BRACKETING: CaseShape = CaseShape {
    groups: 1,
    models: 72,
    losses: &[Loss::OneSided],
    batch: 64,
    total: 64,
    floats: false,
    rule: OptimizerKind::Adam,
    rate: 0.002,
};
const ONE: CaseShape = CaseShape { models: 1, batch: 1, total: 1, ..BRACKETING };

impl CaseShape {
    fn nets(self, f: &mut Fixture<'_>, loss: Loss) -> Result<Nets> {
        let models = self.groups * self.models;
        let nets = loss.nets();
        let heads = loss.heads() / nets;
        let mut values = Vec::new();
        let mut starts = Vec::new();
        for (units, inputs) in Nets::layers(heads) {
            for len in [units * inputs, units] {
                let bound = 2.0 / (inputs as f32).sqrt();
                starts.push(values.len());
                let len = (models * nets * len).next_multiple_of(TILE);
                values.extend(f.values(len, -bound, bound));
            }
        }
        values[..starts[1]].iter_mut().for_each(|w| *w = Precision::Bf16.round(*w));
        let starts = std::array::from_fn(|tensor| starts[tensor]);
        Ok(Nets { parameters: f.device.upload(&values)?, starts, models, nets, heads })
    }

    fn inputs(self, f: &Fixture<'_>, pixels: &[u8]) -> Result<Inputs> {
        let floats = || Vec::from_iter(pixels.iter().map(|&pixel| f32::from(pixel)));
        match self.floats {
            true => Inputs::upload(f.device, &floats(), IMAGE.features()),
            false => Inputs::upload(f.device, pixels, IMAGE.features()),
        }
    }

    /// Each sample has an image of its own.
    fn images(self, f: &mut Fixture<'_>) -> Result<(Vec<u8>, Samples)> {
        let pixels = f.bytes(self.groups * self.total * IMAGE.features());
        let samples = f.samples(self.groups, self.total, 2)?;
        let total = to_u32(self.total)?;
        let mut all = f.viewed(&samples)?.read(f.device)?;
        for (sample, at) in all.iter_mut().zip(0..) {
            sample.row = at / total * total + sample.position;
        }
        let lists: Vec<Vec<Sample>> = all.chunks(self.total).map(Vec::from).collect();
        Ok((pixels, Samples::upload(f.device, &lists)?))
    }

    fn scoring(self, f: &mut Fixture<'_>) -> Result<NarrowSweep> {
        let (pixels, samples) = self.images(f)?;
        let nets = self.nets(f, self.losses[0])?;
        let scores = Scores::zeros(f.device, nets.models, nets.nets * nets.heads, self.total)?;
        NarrowSweep::score(f.device, (&self.inputs(f, &pixels)?, SCALING, &samples), nets, &scores)
    }

    /// Without `checked`, ties are left in: finding them takes as long as the reference.
    fn training(self, f: &mut Fixture<'_>, checked: bool) -> Result<NarrowSweep> {
        let (mut pixels, samples) = self.images(f)?;
        let steps = self.total.div_ceil(self.batch);
        let mut jobs = Vec::new();
        for &loss in self.losses {
            let nets = self.nets(f, loss)?;
            let optimizer = Optimizer::new(f.device, &nets.parameters, self.rule, 0.01)?;
            if let Some(second) = optimizer.state().nth(2) {
                // From zero, Adam turns the rounding of a tiny gradient into a whole step.
                let mut values = f.values(second.len(), 1e-4, 1e-3);
                if steps > 1 {
                    values[..nets.models * nets.nets * 3 * TAPS].fill(1e14);
                }
                f.device.write(second, &values)?;
            }
            let objective = Objective::sample(f, loss, nets.models, self.total)?;
            jobs.push(Job { nets, objective, optimizer });
        }
        let rates = (0..).map(|step| self.rule.rate(self.rate / (1.0 + step as f64), step + 99));
        let rates = f.device.upload(&Vec::from_iter(rates.take(steps)))?;
        let images = (&self.inputs(f, &pixels)?, SCALING, &samples);
        let mut op = NarrowSweep::train(f.device, images, self.batch, &rates, jobs)?;
        if checked {
            simulate(&op, f.device, |row| {
                let image = f.bytes(IMAGE.features());
                pixels[row as usize * image.len()..][..image.len()].copy_from_slice(&image);
                Some(image)
            })?;
            op.inputs = self.inputs(f, &pixels)?;
        }
        Ok(op)
    }
}

/// The FLOPs of one net on one row. Training also takes each layer's weight gradient, and for all
/// but the first its input gradient.
pub(super) fn flops(training: bool) -> usize {
    let first = 2 * 3 * 28 * 28 * TAPS;
    let rest = 2 * (3 * 10 * 10 * TAPS + HIDDEN * TAPS + 2 * HIDDEN);
    if training { 2 * first + 3 * rest } else { first + rest }
}

/// One step of bracketing's sweep, or one batch's scores.
pub fn cost(shapes: &Shapes, training: bool) -> Cost {
    let models = shapes.narrow_models();
    // Adam reads and writes each parameter and both of its moments.
    let parameters: usize =
        Nets::layers(1).iter().map(|(units, inputs)| units * (inputs + 1)).sum();
    let state = models * parameters * if training { 24 } else { 4 };
    let bytes = shapes.batch * IMAGE.features() + state;
    Cost::new(&[shapes.batch, models], shapes.batch * models * flops(training), bytes)
}

const ALL: &[Loss] = Loss::OF_METHODS;

/// The emulator's timings mean nothing, so it is spared the size.
fn tuned(f: &Fixture<'_>) -> CaseShape {
    if f.device.is_emulator() { ONE } else { BRACKETING }
}

fn benchmarked(shapes: &Shapes) -> CaseShape {
    let &Shapes { batch, .. } = shapes;
    CaseShape { models: shapes.narrow_models(), batch, total: batch, rate: 0.0, ..ONE }
}

pub(super) fn training(shapes: &Shapes) -> Vec<Case> {
    let case = |name: &str, shape: CaseShape, checked| {
        Case::new(name, move |f| shape.training(f, checked))
    };
    let sgd = CaseShape { rule: OptimizerKind::Sgd, rate: 0.05, ..ONE };
    let selective = CaseShape { losses: &[Loss::Selective], ..ONE };
    let cost = cost(shapes, true);
    vec![
        case("one", ONE, true),
        case("all-losses", CaseShape { losses: ALL, batch: 3, total: 3, ..ONE }, true),
        case("steps", CaseShape { groups: 2, losses: ALL, batch: 2, total: 3, ..ONE }, true),
        case("floats-sgd", CaseShape { floats: true, batch: 9, total: 5, ..sgd }, true),
        case("many-models", CaseShape { models: 17, ..ONE }, true),
        case("long-batch", CaseShape { batch: 67, total: 67, ..selective }, true),
        Case::new("bracketing", |f| tuned(f).training(f, false)).only_tuned(),
        case("one-step", benchmarked(shapes), cost.flops <= Cost::MOST_CHECKED_FLOPS)
            .benchmark(cost),
    ]
}

pub(super) fn scoring(shapes: &Shapes) -> Vec<Case> {
    let case = |name: &str, shape: CaseShape| Case::new(name, move |f| shape.scoring(f));
    let gated = CaseShape { losses: &[Loss::Gated], ..ONE };
    vec![
        case("one", ONE),
        case("pairs", CaseShape { groups: 2, models: 5, floats: true, ..gated }),
        case("three-heads", CaseShape { losses: &[Loss::Selective], total: 67, ..ONE }),
        Case::new("bracketing", |f| tuned(f).scoring(f)).only_tuned(),
        case("one-batch", benchmarked(shapes)).benchmark(cost(shapes, false)),
    ]
}
