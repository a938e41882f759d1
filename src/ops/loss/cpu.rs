//! The losses on the CPU, with the batch's rows in the lanes. The fused sweep calls this code too.

use std::ops::Range;

use super::{Knob, Loss, LossOp, Objective, Sides};
use crate::device::simd::{Floats, Kernel, Simd};
use crate::ops::batch::Sample;
use crate::runtime::TILE;

const LANE_NUMBERS: [f32; TILE] =
    [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

impl Kernel for LossOp {
    /// A task is one model.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let (rows, models) = (self.logits.tiles * TILE, self.logits.models);
        let len = rows * self.objective.loss.heads();
        for model in tasks {
            // SAFETY: this model's slopes, scratch and total belong to this task, and no task
            // writes anything else.
            unsafe {
                let (samples, logits) =
                    (self.batch.of_model(model, models), self.logits.data.part(model * len, len));
                let slopes = self.slopes.data.part_mut(model * len, len);
                let scratch = self.scratch.part_mut(model * 2 * rows, 2 * rows);
                self.objective.add_batch(simd, model, samples, logits, slopes, scratch);
            }
        }
    }
}

impl Objective {
    /// One model's batch: adds to its total, and writes the mean loss's derivatives. `logits` and
    /// `slopes` are `[tile][head][TILE]`, and `scratch` has room for two floats for each padded row.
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
        slopes: &mut [f32],
        scratch: &mut [f32],
    ) {
        // SAFETY: passed on to the caller.
        let (total, knob) =
            unsafe { (&mut self.totals.part_mut(model, 1)[0], self.knobs.all()[model]) };
        if let Loss::CrossEntropy(classes) = self.loss {
            *total += cross_entropy(classes, samples, logits, slopes);
            return;
        }
        let (answers, sides) = scratch.split_at_mut(scratch.len() / 2);
        answers.iter_mut().zip(samples).for_each(|(answer, draw)| *answer = draw.answer as f32);
        if let Some(side) = &self.side {
            let len = side.len() / self.models();
            // SAFETY: passed on to the caller.
            let side = unsafe { side.part(model * len, len) };
            sides.iter_mut().zip(samples).for_each(|(q, draw)| *q = side[draw.position as usize]);
        }
        let batch = MethodBatch {
            simd,
            loss: self.loss,
            knob,
            rows: samples.len(),
            logits,
            answers,
            sides,
        };
        *total += batch.run(slopes);
    }
}

fn cross_entropy(classes: usize, samples: &[Sample], logits: &[f32], slopes: &mut [f32]) -> f32 {
    slopes.fill(0.0);
    let mut total = 0.0;
    for (row, draw) in samples.iter().enumerate() {
        let at = |class| (row / TILE * classes + class) * TILE + row % TILE;
        let top = (0..classes).map(|class| logits[at(class)]).fold(f32::NEG_INFINITY, f32::max);
        let mut sum = 0.0;
        for class in 0..classes {
            // Below exp(-40) a slope would only breed subnormal numbers in the backward pass.
            let below = logits[at(class)] - top;
            slopes[at(class)] = if below < -40.0 { 0.0 } else { below.exp() };
            sum += slopes[at(class)];
        }
        for class in 0..classes {
            let wanted = f32::from(class == draw.answer as usize);
            slopes[at(class)] = (slopes[at(class)] / sum - wanted) / samples.len() as f32;
        }
        total += sum.ln() + (top - logits[at(draw.answer as usize)]);
    }
    total
}

/// The log-loss of a logit `z` for an answer `y` of -1 or 1, and its derivative.
#[inline(always)]
fn log_loss<S: Simd>(y: Floats<S>, z: Floats<S>) -> (Floats<S>, Floats<S>) {
    ((-y * z).softplus(), -y * (-y * z).sigmoid())
}

impl<S: Simd> Sides<Floats<S>> {
    /// The loss of a logit, and its derivative.
    #[inline(always)]
    pub(in crate::ops) fn loss(self, answer: Floats<S>, z: Floats<S>) -> (Floats<S>, Floats<S>) {
        let (off, zero) = (answer - self.class, z.like(0.0));
        let other = (off * off).above(zero);
        let (y, weight) =
            (other.select(-self.sign, self.sign), other.select(self.weights[1], self.weights[0]));
        let (bounded, s) = (other.select(zero, self.bounded).above(zero), (-y * z).sigmoid());
        let loss = bounded.select(s, (-y * z).softplus());
        (weight * loss, weight * (-y * bounded.select(s * (z.like(1.0) - s), s)))
    }
}

struct MethodBatch<'a, S> {
    simd: S,
    loss: Loss,
    knob: Knob,
    rows: usize,
    logits: &'a [f32],
    answers: &'a [f32],
    sides: &'a [f32],
}

impl<S: Simd> MethodBatch<'_, S> {
    #[inline(always)]
    fn at(&self, row: usize, head: usize) -> usize {
        (row / TILE * self.loss.heads() + head) * TILE + row % TILE
    }

    #[inline(always)]
    fn logit(&self, row: usize, head: usize) -> Floats<S> {
        Floats::load(self.simd, self.logits, self.at(row, head))
    }

    /// The answers, as -1 and 1.
    #[inline(always)]
    fn sign(&self, row: usize) -> Floats<S> {
        Floats::load(self.simd, self.answers, row) * 2.0 + -1.0
    }

    /// The vector of rows from `row`, with zeros for the padding.
    #[inline(always)]
    fn unpadded(&self, row: usize, value: Floats<S>) -> Floats<S> {
        let left = value.like(self.rows.saturating_sub(row) as f32);
        left.above(Floats::load(self.simd, &LANE_NUMBERS, 0)).select(value, value.like(0.0))
    }

    /// SelectiveNet's coverage and selective risk.
    #[inline(always)]
    fn batch_means(&self) -> (f32, f32) {
        let (mut covered, mut risk) =
            (Floats::splat(self.simd, 0.0), Floats::splat(self.simd, 0.0));
        for row in (0..self.rows).step_by(S::F32_LANES) {
            let s = self.logit(row, 1).sigmoid();
            let entropy = (-self.sign(row) * self.logit(row, 0)).softplus();
            covered = covered + self.unpadded(row, s);
            risk = risk + self.unpadded(row, s * entropy);
        }
        let coverage = (covered.sum() / self.rows as f32).max(1e-30);
        (coverage, risk.sum() / self.rows as f32 / coverage)
    }

    /// The losses of a vector of rows, and the derivatives of the batch's summed loss.
    #[inline(always)]
    fn rows(&self, row: usize, (coverage, risk): (f32, f32)) -> (Floats<S>, [Floats<S>; 3]) {
        let (y, z) = (self.sign(row), self.logit(row, 0));
        let (a, zero, one) = (self.knob[0], y.like(0.0), y.like(1.0));
        if let Some(sides) = self.loss.sides(self.knob) {
            let answer = Floats::load(self.simd, self.answers, row);
            let (loss, slope) = sides
                .map(
                    #[inline(always)]
                    |value| z.like(value),
                )
                .loss(answer, z);
            return (loss, [slope, zero, zero]);
        }
        if self.loss == Loss::SumRelaxation {
            let (r, steepness) = (self.logit(row, 1), a / (1.0 - 2.0 * a));
            let predict = ((r - y * z) * 0.5 + 1.0).at_least(0.0);
            let reject = r * -steepness + a;
            let (rejects, half) =
                (reject.above(predict), predict.above(zero).select(y.like(0.5), zero));
            let slopes =
                [rejects.select(zero, -y * half), rejects.select(y.like(-steepness), half), zero];
            return (rejects.select(reject, predict), slopes);
        }
        let (entropy, entropy_slope) = log_loss(y, z);
        let gate = self.logit(row, 1);
        let s = gate.sigmoid();
        if self.loss == Loss::Gated {
            let q = Floats::load(self.simd, self.sides, row);
            let loss = (one - q) * (entropy + gate.softplus()) + q * (-gate).softplus();
            return (loss, [(one - q) * entropy_slope, s - q, zero]);
        }
        let (shortfall, share, auxiliary) =
            ((a - coverage).max(0.0), s / coverage, -y * self.logit(row, 2));
        let selection = (-gate).sigmoid() * (share * (entropy - risk) - s * (64.0 * shortfall));
        let loss = share * entropy + 32.0 * shortfall * shortfall + auxiliary.softplus();
        (loss * 0.5, [share * entropy_slope * 0.5, selection * 0.5, y * auxiliary.sigmoid() * -0.5])
    }

    /// Returns the summed loss.
    #[inline(always)]
    fn run(&self, slopes: &mut [f32]) -> f32 {
        let means = if self.loss == Loss::Selective { self.batch_means() } else { (1.0, 0.0) };
        let (mut total, per_row) = (Floats::splat(self.simd, 0.0), 1.0 / self.rows as f32);
        for row in (0..self.rows.next_multiple_of(TILE)).step_by(S::F32_LANES) {
            let (loss, derivatives) = self.rows(row, means);
            total = total + self.unpadded(row, loss);
            for (head, slope) in derivatives.into_iter().enumerate().take(self.loss.heads()) {
                self.unpadded(row, slope * per_row).store(slopes, self.at(row, head));
            }
        }
        total.sum()
    }
}
