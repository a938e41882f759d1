//! A sweep's loss with its knobs, and its form on the CPU, which has the batch's rows in the lanes.

use super::table::{Knob, Loss, MOST_HEADS, Rows};
use super::traced::{Program, Traced, TracedBatch};
use crate::ops::batch::{Sample, Samples};
use crate::runtime::prelude::*;

const LANE_NUMBERS: [f32; TILE] =
    [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

/// A sweep's loss, and where it adds up.
#[derive(Clone)]
pub struct Objective {
    pub loss: Loss,
    /// `[model]`
    pub knobs: Buffer<Knob>,
    /// `[model][position]`, for a loss that has side data.
    pub side: Option<Buffer<f32>>,
    /// `[position][class]`: what the softmax learns in place of each row's answer, if anything.
    pub probabilities: Option<Buffer<f32>>,
    pub traced: Option<Traced>,
    /// `[model]`: the sum over rows, since it was last cleared.
    pub totals: Buffer<f32>,
}

impl Objective {
    /// Makes one for training lists of `rows` rows. The side data starts at zero.
    pub fn new(device: &Device, loss: Loss, knobs: &[Knob], rows: usize) -> Result<Self> {
        let side = loss.spec().side_data.then(|| device.zeros(knobs.len() * rows)).transpose()?;
        let totals = device.zeros(knobs.len())?;
        Ok(Self {
            loss,
            knobs: device.upload(knobs)?,
            side,
            probabilities: None,
            traced: None,
            totals,
        })
    }

    pub fn traced(device: &Device, traced: Traced) -> Result<Self> {
        let loss = Loss::Traced(traced.program.sizes[0]);
        Ok(Self {
            traced: Some(traced.clone()),
            ..Self::new(device, loss, &vec![[0.0; 2]; traced.models], 0)?
        })
    }

    /// Makes one of a program, with random knobs and targets.
    pub fn sample_of(
        f: &mut Fixture<'_>,
        program: Program,
        models: usize,
        rows: usize,
    ) -> Result<Self> {
        let knobs = Vec::from_iter((0..models).map(|_| f.values(program.sizes[2], 0.5, 3.0)));
        let targets = f.uniform(rows * program.sizes[1], -1.0, 1.0)?;
        let knobs = Vec::from_iter(knobs.iter().map(Vec::as_slice));
        Self::traced(f.device, Traced::new(f.device, &program.into(), &knobs, &targets)?)
    }

    /// Makes one with knobs across their whole range, and random side data.
    pub fn sample(f: &mut Fixture<'_>, loss: Loss, models: usize, rows: usize) -> Result<Self> {
        if let Loss::Traced(heads) = loss {
            return Self::sample_of(f, Program::of_every_operation(heads), models, rows);
        }
        let knobs: Vec<_> = loss.spec().knobs.iter().copied().cycle().take(models).collect();
        let objective = Self::new(f.device, loss, &knobs, rows)?;
        objective.side.iter().try_for_each(|side| f.fill(side, 0.0, 1.0))?;
        Ok(objective)
    }

    /// The same with random probabilities for so many rows.
    pub fn with_probabilities(self, f: &mut Fixture<'_>, rows: usize) -> Result<Self> {
        let mut all = f.values(rows * self.loss.heads(), 0.01, 1.0);
        for row in all.chunks_mut(self.loss.heads()) {
            let sum: f32 = row.iter().sum();
            row.iter_mut().for_each(|p| *p /= sum);
        }
        Ok(Self { probabilities: Some(f.device.upload(&all)?), ..self })
    }

    /// A model's own side data if the loss has any, or else any probabilities.
    pub(in crate::ops) fn side_of(&self, model: usize) -> Option<Buffer<f32>> {
        let Some(side) = &self.side else { return self.probabilities.clone() };
        let len = side.len() / self.models();
        Some(side.view(model * len, len))
    }

    pub fn models(&self) -> usize {
        self.knobs.len()
    }

    /// Whether kernels can index this objective with these samples.
    pub(in crate::ops) fn suits(&self, samples: &Samples) -> bool {
        self.models().is_multiple_of(samples.groups)
            && (samples.class_bound <= self.loss.classes() || self.loss.spec().any_classes)
            && self.probabilities.as_ref().is_none_or(|all| {
                matches!(self.loss, Loss::CrossEntropy(_))
                    && all.len() == samples.total * self.loss.heads()
            })
            && self.traced.is_some() == matches!(self.loss, Loss::Traced(_))
            && self.traced.as_ref().is_none_or(|traced| traced.suits(samples))
            && self.totals.len() == self.models()
            && self.side.is_some() == self.loss.spec().side_data
            && self.side.as_ref().is_none_or(|side| side.len() == self.models() * samples.total)
    }

    /// One model's batch: adds to its total, and writes the mean loss's derivatives. `logits` and
    /// `gradients` are `[tile][head][TILE]`, and `scratch` has room for two floats for each padded
    /// row.
    ///
    /// # Safety
    /// No other thread touches this model's total, or writes the knobs or the side data.
    #[inline(always)]
    pub(in crate::ops) unsafe fn add_batch<S: Simd>(
        &self,
        simd: S,
        model: usize,
        samples: &[Sample],
        logits: &[f32],
        grads: &mut [f32],
        scratch: &mut [f32],
    ) {
        // SAFETY: passed on to the caller.
        let (total, knob) =
            unsafe { (&mut self.totals.part_mut(model, 1)[0], self.knobs.all()[model]) };
        if let Some(traced) = &self.traced {
            *total += interpret(simd, TracedBatch { traced, model, samples, logits, grads });
            return;
        }
        let (answers, sides) = scratch.split_at_mut(scratch.len() / 2);
        answers.iter_mut().zip(samples).for_each(|(answer, sample)| *answer = sample.answer as f32);
        if let Some(side) = &self.side {
            let len = side.len() / self.models();
            // SAFETY: passed on to the caller.
            let side = unsafe { side.part(model * len, len) };
            for (q, sample) in sides.iter_mut().zip(samples) {
                *q = side[sample.position as usize];
            }
        }
        let heads = self.loss.heads();
        let batch = ModelBatch { simd, heads, rows: samples.len(), logits, answers, sides };
        *total += match self.loss {
            Loss::CrossEntropy(_) => batch.cross_entropy(knob, grads),
            loss => batch.run(loss, knob, grads),
        };
        if let Some(probabilities) = &self.probabilities {
            // SAFETY: passed on to the caller.
            *total += batch.soften(unsafe { probabilities.all() }, samples, grads);
        }
    }
}

/// Every kernel shares this one copy of the interpreter.
#[inline(never)]
fn interpret<S: Simd>(simd: S, batch: TracedBatch<'_>) -> f32 {
    simd.vectorize(batch)
}

/// One model's batch. The logits are `[tile][head][TILE]`.
struct ModelBatch<'a, S> {
    simd: S,
    heads: usize,
    rows: usize,
    logits: &'a [f32],
    answers: &'a [f32],
    sides: &'a [f32],
}

impl<S: Simd> ModelBatch<'_, S> {
    #[inline(always)]
    fn at(&self, row: usize, head: usize) -> usize {
        (row / TILE * self.heads + head) * TILE + row % TILE
    }

    /// The vector of rows from `row`.
    #[inline(always)]
    fn load(&self, row: usize) -> Rows<S> {
        let mut z = [Floats::zero(self.simd); MOST_HEADS];
        for (head, z) in z.iter_mut().enumerate() {
            if head < self.heads {
                *z = Floats::load(self.simd, self.logits, self.at(row, head));
            }
        }
        let answer = Floats::load(self.simd, self.answers, row);
        Rows { z, answer, side: Floats::load(self.simd, self.sides, row) }
    }

    /// A value for those rows, with zeros for the padding.
    #[inline(always)]
    fn unpadded(&self, row: usize, value: Floats<S>) -> Floats<S> {
        let left = value.like(self.rows.saturating_sub(row) as f32);
        left.above(Floats::load(self.simd, &LANE_NUMBERS, 0)).select(value, value.like(0.0))
    }

    /// [`Self::run`] for the softmax, which has any number of heads.
    #[inline(always)]
    fn cross_entropy(&self, [a, _]: Knob, grads: &mut [f32]) -> f32 {
        let zero = Floats::zero(self.simd);
        let mut total = 0.0;
        for row in (0..self.rows.next_multiple_of(TILE)).step_by(S::F32_LANES) {
            let answer = Floats::load(self.simd, self.answers, row);
            let mut top = Floats::load(self.simd, self.logits, self.at(row, 0));
            for class in 1..self.heads {
                let z = Floats::load(self.simd, self.logits, self.at(row, class));
                top = z.above(top).select(z, top);
            }
            let mut sum = zero;
            let mut shortfall = zero;
            for class in 0..self.heads {
                let below = top - Floats::load(self.simd, self.logits, self.at(row, class));
                // Below exp(-40) a gradient would only breed subnormal numbers in the backward pass.
                let e = below.above(zero.like(40.0)).select(zero, below.decay());
                e.store(grads, self.at(row, class));
                sum = sum + e;
                shortfall = answer.equals(zero.like(class as f32)).select(below, shortfall);
            }
            let mut weight = zero.like(1.0);
            if a != 0.0 {
                let p = shortfall.decay() / sum;
                total += a * self.unpadded(row, weight - p).sum();
                weight = p * a + 1.0;
            }
            for class in 0..self.heads {
                let wanted = answer.equals(zero.like(class as f32)).select(zero.like(1.0), zero);
                let share = Floats::load(self.simd, grads, self.at(row, class)) / sum;
                self.unpadded(row, (share - wanted) * weight / self.rows as f32)
                    .store(grads, self.at(row, class));
            }
            // Each sum lies between 1 and the classes, so one logarithm can serve the whole vector.
            let mut sums = [1.0; TILE];
            sum.store(&mut sums, 0);
            let real = sums.iter().take(self.rows.saturating_sub(row).min(S::F32_LANES));
            let logarithms = real.map(|&sum| f64::from(sum)).product::<f64>().ln();
            total += logarithms as f32 + self.unpadded(row, shortfall).sum();
        }
        total
    }

    /// Turns the derivatives for the answers into those for these probabilities, and returns what the summed loss gains.
    #[inline(always)]
    fn soften(&self, probabilities: &[f32], samples: &[Sample], grads: &mut [f32]) -> f32 {
        let (per_row, mut total) = (1.0 / self.rows as f32, 0.0);
        for (row, sample) in samples.iter().enumerate() {
            let (first, answer) = (self.at(row, 0), self.at(row, sample.answer as usize));
            let wanted = &probabilities[sample.position as usize * self.heads..][..self.heads];
            let mut gain = 0.0;
            for (at, q) in (first..).step_by(TILE).zip(wanted) {
                grads[at] -= q * per_row;
                gain += q * (self.logits[answer] - self.logits[at]);
            }
            grads[answer] += per_row;
            total += gain;
        }
        total
    }

    /// Writes the mean loss's derivatives, and returns the summed loss.
    #[inline(always)]
    fn run(&self, loss: Loss, knob: Knob, grads: &mut [f32]) -> f32 {
        let mut means = [0.0; 2];
        if loss.spec().batch_means {
            let mut sums = [Floats::zero(self.simd); 2];
            for row in (0..self.rows).step_by(S::F32_LANES) {
                for (sum, term) in sums.iter_mut().zip(loss.mean_terms(self.load(row))) {
                    *sum = *sum + self.unpadded(row, term);
                }
            }
            means = [sums[0].sum() / self.rows as f32, sums[1].sum() / self.rows as f32];
        }
        let mut total = Floats::zero(self.simd);
        let per_row = 1.0 / self.rows as f32;
        for row in (0..self.rows.next_multiple_of(TILE)).step_by(S::F32_LANES) {
            let (losses, derivatives) = loss.vector(knob, self.load(row), means);
            total = total + self.unpadded(row, losses);
            for (head, grad) in derivatives.into_iter().enumerate().take(self.heads) {
                self.unpadded(row, grad * per_row).store(grads, self.at(row, head));
            }
        }
        total.sum()
    }
}
