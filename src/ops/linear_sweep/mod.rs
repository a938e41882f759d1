//! The fused linear sweep: a whole epoch of forward, loss, backward and update, for the models of
//! several methods at once. For each batch, and each head `h` of each model:
//!
//! ```text
//! z[r][h] = b[h] + sum over c of w[h][c] * scale * x[r][c]
//! w, b    = update(w, b, the gradient of the batch's mean loss)
//! ```
//!
//! The tensor variants round `x`, `w` and the logits' gradients as they enter the two products.

mod cpu;
mod cuda;

use std::sync::OnceLock;

use super::batch::{Inputs, Samples, Scaling};
use super::case::{Case, Expected, Fixture, widen};
use super::gemm::reference::round_gradient;
use super::loss::{self, Loss, Objective};
use super::optimizer::{self, Optimizer, OptimizerKind, Rate};
use crate::device::simd::Cpu;
use crate::device::{Backend, Buffer, Device, Gpu};
use crate::error::Result;
use crate::runtime::{Op, OpInfo, Precision, TILE};

pub static INFO: OpInfo = OpInfo {
    name: "linear-sweep",
    cuda: &["staged", "tensor-tf32", "tensor-bf16", "tensor-f16", "plain"],
    cases,
};

/// One method's models.
#[derive(Clone)]
pub struct Job {
    pub objective: Objective,
    /// Its parameters start with the weights, `[model][head][width]`.
    pub optimizer: Optimizer,
    /// Where the biases, `[model][head]`, start among the parameters.
    pub bias_start: usize,
}

/// Where one model is found.
#[derive(Clone, Copy)]
struct Model {
    job: usize,
    index: usize,
    group: usize,
    heads: usize,
    weights: usize,
    bias: usize,
}

pub struct LinearSweep {
    inputs: Inputs,
    scale: f32,
    /// In the epoch's order. Between runs they may be shuffled, but not replaced.
    samples: Samples,
    batch: usize,
    /// One for each step of the epoch.
    rates: Buffer<Rate>,
    jobs: Vec<Job>,
    models: Vec<Model>,
    /// On the CPU, which inputs are not zero.
    masks: OnceLock<Vec<u64>>,
    on_gpu: Option<cuda::Tables>,
}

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
        let rule = |job: &Job| (job.optimizer.moments.is_some(), job.optimizer.decay);
        let mut models = Vec::new();
        for (number, job) in jobs.iter().enumerate() {
            let (count, heads) = (job.objective.models(), job.objective.loss.heads());
            assert!(job.objective.loss.code().is_some() && job.objective.suits(samples));
            assert!(job.optimizer.velocity.is_none());
            assert!(count * heads * inputs.width <= job.bias_start && rule(job) == rule(&jobs[0]));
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
        let (inputs, samples, rates) = (inputs.clone(), samples.clone(), rates.clone());
        let (batch, masks) = (batch.min(samples.total), OnceLock::new());
        let mut op =
            Self { inputs, scale, samples, batch, rates, jobs, models, masks, on_gpu: None };
        if let Backend::Cuda(_) = device.backend() {
            op.on_gpu = Some(cuda::Tables::new(device, &op)?);
        }
        Ok(op)
    }
}

impl Model {
    /// Where a head's weight for a column lies among its job's parameters. The bias is the column
    /// after the last.
    #[inline(always)]
    fn parameter(&self, head: usize, column: usize, width: usize) -> usize {
        if column < width { self.weights + head * width + column } else { self.bias + head }
    }
}

impl Op for LinearSweep {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, gpu: &Gpu, variant: &str) -> Result<()> {
        cuda::run(self, gpu, variant)
    }

    fn fits(&self, gpu: &Gpu, variant: &str) -> bool {
        cuda::plan(self, gpu, variant).is_some()
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        self.reference_at(device, Precision::F32)
    }

    fn reference_at(&self, device: &Device, precision: Precision) -> Result<Vec<Expected>> {
        // From one step to the next, an f32 weight or gradient and its f64 twin may round to
        // different sides. So the tolerance cannot be finer than the operands are.
        let tolerance = match precision {
            Precision::F32 => 1e-4,
            Precision::Tf32 | Precision::F16 => 5e-4,
            Precision::Bf16 => 4e-3,
        };
        // The bias, whose column is the last, takes no part in the products.
        let operand = |round: fn(Precision, f32) -> f32, column: usize, value: f64| {
            let exact = precision == Precision::F32 || column == self.inputs.width;
            if exact { value } else { round(precision, value as f32).into() }
        };
        let mut rows = self.inputs.widen(device, Scaling { scale: 1.0, shift: 0.0 })?;
        for row in &mut rows {
            row.iter_mut()
                .for_each(|x| *x = operand(Precision::round, 0, *x) * f64::from(self.scale));
            row.push(1.0);
        }
        let (order, rates, width) =
            (self.samples.read(device)?, device.read(&self.rates)?, self.inputs.width);
        let mut expected = Vec::new();
        for (number, job) in self.jobs.iter().enumerate() {
            let objective = loss::reference::Reference::read(device, &job.objective)?;
            let mut state = optimizer::Reference::read(device, &job.optimizer)?;
            let mut totals = widen(device, &job.objective.totals)?;
            for model in self.models.iter().filter(|model| model.job == number) {
                let order = &order[model.group * self.samples.total..][..self.samples.total];
                for (samples, &rate) in order.chunks(self.batch).zip(&rates) {
                    let x = |r: usize, column: usize| rows[samples[r].row as usize][column];
                    let weight = |head, c| {
                        operand(
                            Precision::round,
                            c,
                            state.parameters[model.parameter(head, c, width)],
                        )
                    };
                    let of_head = |head| Vec::from_iter((0..=width).map(|c| weight(head, c)));
                    let weights = Vec::from_iter((0..model.heads).map(of_head));
                    let logit = |(r, head): (usize, usize)| -> f64 {
                        (0..=width).map(|c| weights[head][c] * x(r, c)).sum()
                    };
                    let places = (0..samples.len() * model.heads)
                        .map(|i| (i / model.heads, i % model.heads));
                    let logits: Vec<_> = places.map(logit).collect();
                    totals[model.index] +=
                        objective.mean(model.index, samples, &logits) * samples.len() as f64;
                    let slopes = objective.slopes(model.index, samples, &logits);
                    let rounded =
                        Vec::from_iter(slopes.iter().map(|&s| operand(round_gradient, 0, s)));
                    for head in 0..model.heads {
                        for c in 0..=width {
                            let slopes = if c < width { &rounded } else { &slopes };
                            let terms = (0..samples.len())
                                .map(|r| slopes[r * model.heads + head] * x(r, c));
                            state.apply(model.parameter(head, c, width), terms.sum(), rate);
                        }
                    }
                }
            }
            expected.extend(state.expected(&job.optimizer, tolerance));
            expected
                .push(Expected::new("totals", &job.objective.totals, totals, tolerance).in_place());
        }
        Ok(expected)
    }

    fn flops(&self) -> Option<u64> {
        let heads: usize = self.models.iter().map(|model| model.heads).sum();
        Some(4 * (heads * self.inputs.width * self.samples.total) as u64)
    }
}

#[derive(Clone, Copy)]
struct CaseShape {
    groups: usize,
    /// Of each loss, in each group.
    models: usize,
    width: usize,
    floats: bool,
    batch: usize,
    total: usize,
    rule: OptimizerKind,
    losses: &'static [Loss],
}

fn cases() -> Vec<Case> {
    let (losses, rule) = (&Loss::OF_METHODS[..], OptimizerKind::Sgd);
    let base = CaseShape {
        groups: 1,
        models: 1,
        width: 784,
        floats: false,
        batch: 64,
        total: 150,
        rule,
        losses,
    };
    let shapes = [
        ("one", CaseShape { width: 1, batch: 1, total: 1, ..base }),
        ("batch-1", CaseShape { width: 5, batch: 1, total: 7, floats: true, ..base }),
        ("primes", CaseShape { groups: 2, models: 3, width: 67, batch: 13, total: 43, ..base }),
        (
            "floats-adam",
            CaseShape {
                width: 37,
                floats: true,
                batch: 31,
                total: 83,
                rule: OptimizerKind::Adam,
                ..base
            },
        ),
        (
            "bytes-adam",
            CaseShape {
                models: 2,
                width: 131,
                batch: 17,
                total: 41,
                rule: OptimizerKind::Adam,
                ..base
            },
        ),
        ("batch-of-three-chunks", CaseShape { width: 19, batch: 149, total: 367, ..base }),
        ("batch-over-the-rows", CaseShape { width: 3, batch: 100, total: 11, ..base }),
        ("widest-staged", CaseShape { width: 896, batch: 5, total: 11, ..base }),
        ("too-wide", CaseShape { width: 897, batch: 3, total: 5, ..base }),
        ("wide-floats", CaseShape { width: 601, floats: true, batch: 7, total: 17, ..base }),
        ("large-shared", CaseShape { batch: 128, total: 129, losses: &[Loss::OneSided], ..base }),
        ("many-models", CaseShape { models: 23, width: 11, batch: 16, total: 37, ..base }),
        (
            "classes",
            CaseShape {
                models: 4,
                width: 9,
                total: 70,
                losses: &[Loss::OneClass, Loss::Bounded],
                ..base
            },
        ),
        ("mnist", base),
        ("bracketing", CaseShape { models: 42, total: 256, losses: &[Loss::OneSided], ..base }),
    ];
    shapes
        .map(|(name, shape)| {
            Case::new(name, move |f| build_case(f, shape)).timed(name == "bracketing")
        })
        .into()
}

fn build_case(f: &mut Fixture<'_>, shape: CaseShape) -> Result<LinearSweep> {
    let CaseShape { groups, width, floats, batch, total, rule, .. } = shape;
    let classes = shape.losses.iter().map(|loss| loss.classes() as u32).min().unwrap_or(2);
    let (inputs, samples) = (f.inputs(total, width, floats)?, f.samples(groups, total, classes)?);
    let mut jobs = Vec::new();
    for &loss in shape.losses {
        let heads = groups * shape.models * loss.heads();
        let parameters = f.uniform((heads * (width + 1)).next_multiple_of(TILE), -0.2, 0.2)?;
        let optimizer = Optimizer::new(f.device, &parameters, rule, 0.1)?;
        if let Some([_, second]) = &optimizer.moments {
            // From zero, Adam turns the rounding of a tiny gradient into a whole step.
            f.device.write(second, &f.values(second.len(), 1e-4, 1e-3))?;
        }
        let objective = Objective::sample(f, loss, groups * shape.models, total)?;
        jobs.push(Job { objective, optimizer, bias_start: heads * width });
    }
    let rates = (0..).map(|step| rule.rate(0.05 / (1.0 + step as f64), step));
    let rates = f.device.upload(&Vec::from_iter(rates.take(total.div_ceil(batch))))?;
    let scale = if floats { 0.5 } else { 1.0 / 255.0 };
    LinearSweep::new(f.device, (&inputs, scale), &samples, batch, &rates, jobs)
}
