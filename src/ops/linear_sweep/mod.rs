//! The fused linear sweep: a whole epoch of forward, loss, backward and update, for the models of
//! several methods at once. For each batch, and each head `h` of each model:
//!
//! ```text
//! z[r][h] = b[h] + sum over c of w[h][c] * scale * x[r][c]
//! w, b    = update(w, b, the gradient of the batch's mean loss)
//! ```
//!
//! The tensor variants round `x`, `w` and the logits' gradients as they enter the two GEMMs.

mod cpu;
mod cuda;
mod layout;

pub use layout::{Job, LinearSweep};

use std::sync::OnceLock;

use self::layout::Model;
use super::batch::{Inputs, Samples, Scaling};
use super::fused::{Simulated, assert_can_fuse};
use super::loss::{Loss, Objective};
use super::optimizer::{Optimizer, OptimizerKind, Rate};
use crate::runtime::prelude::*;

pub static INFO: OpInfo = OpInfo::new("linear-sweep", cuda::VARIANTS, cases);

impl LinearSweep {
    /// The jobs share an update rule and a decay, and no buffers.
    pub fn new(
        device: &Device,
        (inputs, scale): (&Inputs, f32),
        samples: &Samples,
        batch: usize,
        rates: &Buffer<Rate>,
        jobs: Vec<Job>,
    ) -> Result<Self> {
        assert!(samples.row_bound <= inputs.rows && rates.len() == samples.total.div_ceil(batch));
        assert_can_fuse(jobs.iter().map(|job| (&job.objective, &job.optimizer)), samples);
        let mut models = Vec::new();
        for (number, job) in jobs.iter().enumerate() {
            let count = job.objective.models();
            let heads = job.objective.loss.heads();
            assert!(count * heads * inputs.width <= job.bias_start);
            assert!(job.bias_start + count * heads <= job.optimizer.parameters.len());
            models.extend((0..count).map(|index| Model {
                job: number,
                index,
                group: index / (count / samples.groups),
                heads,
                weights: index * heads * inputs.width,
                bias: job.bias_start + index * heads,
            }));
        }
        models.sort_by_key(|model| model.group);
        let mut op = Self {
            inputs: inputs.clone(),
            scale,
            samples: samples.clone(),
            batch: batch.min(samples.total),
            rates: rates.clone(),
            jobs,
            models,
            masks: OnceLock::new(),
            on_gpu: None,
        };
        op.on_gpu = device.gpu().map(|gpu| cuda::tables(device, gpu, &op)).transpose()?;
        Ok(op)
    }
}

impl Op for LinearSweep {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        cuda::run(self, launch)
    }

    fn reference(&self, device: &Device, precision: Precision) -> Result<Vec<Expected>> {
        // From one step to the next, an f32 weight or gradient and its f64 twin may round to
        // different sides. So the tolerance cannot be finer than the operands are.
        let tolerance = match precision {
            Precision::F32 => 1e-4,
            Precision::Tf32 | Precision::F16 => 5e-4,
            Precision::Bf16 => 4e-3,
        };
        let operand = |round: fn(Precision, f32) -> f32, value: f64| {
            if precision == Precision::F32 { value } else { round(precision, value as f32).into() }
        };
        let mut rows = self.inputs.widen(device, Scaling { scale: 1.0, shift: 0.0 })?;
        for x in rows.iter_mut().flatten() {
            *x = operand(Precision::round, *x) * f64::from(self.scale);
        }
        let order = self.samples.read(device)?;
        let rates = device.read(&self.rates)?;
        let mut expected = Vec::new();
        for (number, Job { objective, optimizer, .. }) in self.jobs.iter().enumerate() {
            let mut job = Simulated::read(device, objective, optimizer)?;
            for model in self.models.iter().filter(|model| model.job == number) {
                let order = &order[model.group * self.samples.total..][..self.samples.total];
                let weights = |head: usize| {
                    (model.weights + head * self.inputs.width..).take(self.inputs.width)
                };
                for (samples, &rate) in order.chunks(self.batch).zip(&rates) {
                    let x = Vec::from_iter(samples.iter().map(|sample| &rows[sample.row as usize]));
                    let all = &job.state.parameters;
                    // The bias takes no part in the GEMMs, and so is never rounded.
                    let logit = |(x, head): (&&Vec<f64>, usize)| {
                        let w = weights(head).map(|at| operand(Precision::round, all[at]));
                        w.zip(*x).map(|(w, x)| w * x).sum::<f64>() + all[model.bias + head]
                    };
                    let logits =
                        Vec::from_iter(itertools::iproduct!(&x, 0..model.heads).map(logit));
                    let grads = job.add_batch(model.index, samples, &logits);
                    for head in 0..model.heads {
                        let dz = grads[head..].iter().step_by(model.heads);
                        let rounded = Vec::from_iter(
                            dz.clone().map(|&dz| operand(Precision::round_gradient, dz)),
                        );
                        for (c, at) in weights(head).enumerate() {
                            let terms = rounded.iter().zip(&x).map(|(dz, x)| dz * x[c]);
                            job.state.apply(at, terms.sum(), rate);
                        }
                        job.state.apply(model.bias + head, dz.sum(), rate);
                    }
                }
            }
            expected.extend(job.expected(objective, optimizer, tolerance));
        }
        Ok(expected)
    }
}

#[derive(Clone, Copy)]
struct CaseShape {
    groups: usize,
    /// The models of each loss in each group.
    models: usize,
    width: usize,
    floats: bool,
    batch: usize,
    total: usize,
    rule: OptimizerKind,
    losses: &'static [Loss],
}

const MNIST: CaseShape = CaseShape {
    groups: 1,
    models: 1,
    width: Shapes::MNIST,
    floats: false,
    batch: 64,
    total: 150,
    rule: OptimizerKind::Sgd,
    losses: Loss::OF_METHODS,
};

fn cases(shapes: &Shapes) -> Vec<Case> {
    let case = |name: &str, shape| Case::new(name, move |f| build_case(f, shape, BRISK));
    let floats = CaseShape { floats: true, ..MNIST };
    let adam = CaseShape { rule: OptimizerKind::Adam, ..MNIST };
    let one_sided = CaseShape { losses: &[Loss::OneSided], ..MNIST };
    let by_class = CaseShape { losses: &[Loss::OneClass, Loss::Bounded], ..MNIST };
    // The fused kernel alone. `step/linear-sweep` is the one to hold against libtorch.
    let &Shapes { batch, models, .. } = shapes;
    let steps = shapes.steps.min(10);
    let inputs = steps * batch * MNIST.width;
    let bytes = inputs + 8 * models * (MNIST.width + 1);
    let cost = Cost::new(&[steps, batch, MNIST.width, models], 4 * inputs * models, bytes);
    vec![
        case("one", CaseShape { width: 1, batch: 1, total: 1, ..MNIST }),
        case("batch-1", CaseShape { width: 5, batch: 1, total: 7, ..floats }),
        case(
            "primes",
            CaseShape { groups: 2, models: 3, width: 67, batch: 13, total: 43, ..MNIST },
        ),
        case("floats-adam", CaseShape { width: 37, floats: true, batch: 31, total: 83, ..adam }),
        case("bytes-adam", CaseShape { models: 2, width: 131, batch: 17, total: 41, ..adam }),
        case("batch-of-three-chunks", CaseShape { width: 19, batch: 149, total: 367, ..MNIST }),
        case("batch-over-the-rows", CaseShape { width: 3, batch: 100, total: 11, ..MNIST }),
        case("widest-staged", CaseShape { width: 896, batch: 5, total: 11, ..MNIST }),
        case("too-wide", CaseShape { width: 897, batch: 3, total: 5, ..MNIST }),
        case("wide-floats", CaseShape { width: 601, batch: 7, total: 17, ..floats }),
        case("large-shared", CaseShape { batch: 128, total: 129, ..one_sided }),
        case("many-models", CaseShape { models: 23, width: 11, batch: 16, total: 37, ..MNIST }),
        case("classes", CaseShape { models: 4, width: 9, total: 70, ..by_class }),
        case("mnist", MNIST),
        case("bracketing", CaseShape { models: 42, total: 256, ..one_sided }).tuned(true),
        Case::new("ten-steps", move |f| {
            build_case(f, CaseShape { models, batch, total: steps * batch, ..one_sided }, GENTLE)
        })
        .benchmark(cost),
    ]
}

/// How far a case's weights start from zero, and how fast they move.
#[derive(Clone, Copy)]
struct Pace {
    bound: f32,
    decay: f32,
    rate: fn(u64) -> f64,
}

/// A check needs each step to show, where a benchmark runs many thousands.
const BRISK: Pace = Pace { bound: 0.2, decay: 0.1, rate: |step| 0.05 / (1.0 + step as f64) };
const GENTLE: Pace = Pace { bound: 0.05, decay: 1e-5, rate: |_| 1e-3 };

fn build_case(f: &mut Fixture<'_>, shape: CaseShape, pace: Pace) -> Result<LinearSweep> {
    let CaseShape { groups, width, floats, batch, total, rule, .. } = shape;
    let classes = shape.losses.iter().map(|loss| loss.classes() as u32).min().unwrap_or(2);
    let inputs = f.inputs(total, width, floats)?;
    let samples = f.samples(groups, total, classes)?;
    let mut jobs = Vec::new();
    for &loss in shape.losses {
        let heads = groups * shape.models * loss.heads();
        let parameters =
            f.uniform((heads * (width + 1)).next_multiple_of(TILE), -pace.bound, pace.bound)?;
        let optimizer = Optimizer::new(f.device, &parameters, rule, pace.decay)?;
        if let Some(second) = optimizer.moments.get(1) {
            // From zero, Adam turns the rounding of a tiny gradient into a whole step.
            f.fill(second, 1e-4, 1e-3)?;
        }
        let objective = Objective::sample(f, loss, groups * shape.models, total)?;
        jobs.push(Job { objective, optimizer, bias_start: heads * width });
    }
    let rates = (0..).map(|step| rule.rate((pace.rate)(step), step));
    let rates = f.device.upload(&Vec::from_iter(rates.take(total.div_ceil(batch))))?;
    let scale = if floats { 0.5 } else { 1.0 / 255.0 };
    LinearSweep::new(f.device, (&inputs, scale), &samples, batch, &rates, jobs)
}
