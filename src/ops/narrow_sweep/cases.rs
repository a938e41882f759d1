//! Seeded sweeps on which f32 and f64 must agree closely.
//!
//! Where pooling or ReLU is near a tie, rounding decides which way a whole gradient goes. So an
//! image that brings any net near one is drawn again. And so that every precision meets the same
//! ties, the first layer's weights and the pixels are exact in bf16, and stay so from step to step.

use rand::RngExt;

use super::reference::Simulation;
use super::{IMAGE, Job, NarrowSweep, Nets, TAPS, Task};
use crate::error::{Result, to_u32};
use crate::ops::batch::{CropFlip, Inputs, Sample, Samples, Scaling, Scores};
use crate::ops::case::{Case, Fixture};
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::{Optimizer, OptimizerKind};
use crate::runtime::{Precision, TILE};

/// Several times the error that f32 leaves in a layer's outputs.
const MARGIN: f64 = 2e-5;
const SCALING: Scaling = Scaling { scale: 1.0 / 64.0, shift: -1.9 };

#[derive(Clone, Copy)]
pub struct CaseShape {
    pub groups: usize,
    /// Of each loss, in each group.
    pub models: usize,
    pub losses: &'static [Loss],
    pub batch: usize,
    pub total: usize,
    pub floats: bool,
    /// More than one step needs Adam, whose state can hold the first layer still.
    pub rule: OptimizerKind,
    /// At 0 the weights stay, so that one op can be checked again after it has run.
    pub rate: f64,
}

impl CaseShape {
    /// One step of bracketing's sweep in the paper's experiment.
    pub const BRACKETING: Self = Self {
        groups: 1,
        models: 72,
        losses: &[Loss::OneSided],
        batch: 64,
        total: 64,
        floats: false,
        rule: OptimizerKind::Adam,
        rate: 0.002,
    };

    pub const ONE: Self = Self { models: 1, batch: 1, total: 1, ..Self::BRACKETING };

    fn nets(self, f: &mut Fixture<'_>, loss: Loss) -> Result<Nets> {
        let (models, nets) = (self.groups * self.models, loss.nets());
        let (heads, mut values, mut starts) = (loss.heads() / nets, Vec::new(), Vec::new());
        for (units, inputs) in Nets::layers(heads) {
            for len in [units * inputs, units] {
                let bound = 2.0 / (inputs as f32).sqrt();
                starts.push(values.len());
                values.extend(f.values(
                    (models * nets * len).next_multiple_of(TILE),
                    -bound,
                    bound,
                ));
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

    /// Each draw has an image of its own.
    fn images(self, f: &mut Fixture<'_>) -> Result<(Vec<u8>, Samples)> {
        let mut pixels = vec![0; self.groups * self.total * IMAGE.features()];
        f.random.fill(&mut pixels[..]);
        let (samples, total) = (f.samples(self.groups, self.total, 2)?, to_u32(self.total)?);
        let mut all = f.viewed(&samples)?.read(f.device)?;
        all.iter_mut()
            .zip(0..)
            .for_each(|(draw, at)| draw.row = at / total * total + draw.position);
        let lists: Vec<Vec<Sample>> = all.chunks(self.total).map(Vec::from).collect();
        Ok((pixels, Samples::upload(f.device, &lists)?))
    }

    pub fn scoring(self, f: &mut Fixture<'_>) -> Result<NarrowSweep> {
        let ((pixels, samples), nets) = (self.images(f)?, self.nets(f, self.losses[0])?);
        let scores = Scores::zeros(f.device, nets.models, nets.nets * nets.heads, self.total)?;
        NarrowSweep::score(f.device, (&self.inputs(f, &pixels)?, SCALING, &samples), nets, &scores)
    }

    /// Without `checked`, ties are left in: finding them takes as long as the reference.
    pub fn training(self, f: &mut Fixture<'_>, checked: bool) -> Result<NarrowSweep> {
        let ((mut pixels, samples), steps) = (self.images(f)?, self.total.div_ceil(self.batch));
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
            redraw_ties(f, &op, &mut pixels)?;
            op.inputs = self.inputs(f, &pixels)?;
        }
        Ok(op)
    }
}

fn redraw_ties(f: &mut Fixture<'_>, op: &NarrowSweep, pixels: &mut [u8]) -> Result<()> {
    let Task::Train { jobs, batch, rates } = &op.task else { return Ok(()) };
    let (all, rates) = (op.samples.read(f.device)?, f.device.read(rates)?);
    let (mut simulation, len) = (Simulation::new(op, f.device, jobs)?, IMAGE.features());
    let scaled = |raw: u8| f64::from(raw) * f64::from(SCALING.scale) + f64::from(SCALING.shift);
    for (group, order) in
        op.models.chunk_by(|a, b| a.group == b.group).zip(all.chunks(op.samples.total))
    {
        for (samples, &rate) in order.chunks(*batch).zip(&rates) {
            let untied = |draw: &Sample| loop {
                let image = &mut pixels[draw.row as usize * len..][..len];
                let seen =
                    CropFlip::new(draw.view).sources(IMAGE).map(|at| at.map_or(0, |at| image[at]));
                let traces = simulation.forward(group, &Vec::from_iter(seen.map(scaled)));
                if traces.iter().flatten().all(|trace| trace.margin > MARGIN) {
                    return traces;
                }
                f.random.fill(image);
            };
            let rows = Vec::from_iter(samples.iter().map(untied));
            simulation.step(group, samples, &rows, rate);
        }
    }
    Ok(())
}

const ONE: CaseShape = CaseShape::ONE;
const ALL: &[Loss] = &Loss::OF_METHODS;

/// The stand-in driver's timings mean nothing, so it is spared the size.
fn timed(f: &Fixture<'_>) -> CaseShape {
    if f.device.is_emulator() { ONE } else { CaseShape::BRACKETING }
}

pub(super) fn training() -> Vec<Case> {
    let samples = [
        ("one", ONE),
        ("all-losses", CaseShape { losses: ALL, batch: 3, total: 3, ..ONE }),
        ("steps", CaseShape { groups: 2, losses: ALL, batch: 2, total: 3, ..ONE }),
        (
            "floats-sgd",
            CaseShape {
                floats: true,
                rule: OptimizerKind::Sgd,
                rate: 0.05,
                batch: 9,
                total: 5,
                ..ONE
            },
        ),
        ("many-models", CaseShape { models: 17, ..ONE }),
        ("long-batch", CaseShape { losses: &[Loss::Selective], batch: 67, total: 67, ..ONE }),
    ];
    let checked = samples.map(|(name, sample)| Case::new(name, move |f| sample.training(f, true)));
    let large = Case::new("bracketing", |f| timed(f).training(f, false));
    checked.into_iter().chain([large.only_timed()]).collect()
}

pub(super) fn scoring() -> Vec<Case> {
    let samples = [
        ("one", ONE),
        ("pairs", CaseShape { groups: 2, models: 5, losses: &[Loss::Gated], floats: true, ..ONE }),
        ("three-heads", CaseShape { losses: &[Loss::Selective], total: 67, ..ONE }),
    ];
    let checked = samples.map(|(name, sample)| Case::new(name, move |f| sample.scoring(f)));
    let large = Case::new("bracketing", |f| timed(f).scoring(f));
    checked.into_iter().chain([large.only_timed()]).collect()
}
