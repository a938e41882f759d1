//! Alternating minimisation's assignment step. For each model, with its logits `f` and `u`:
//!
//! ```text
//! q[i] = sigmoid(A[i] - B[i] - beta),   A = sp(-y f) + sp(u),   B = sp(-u)
//! ```
//!
//! `beta` is 0 if then the mean of `q` is within the model's budget, and otherwise the value, found
//! by bisection, that makes it equal. A budget of 0 gives `q = 0`.

use std::ops::Range;

use super::batch::{Draws, Scores};
use super::case::{Case, Expected, widen};
use super::loss::reference::{sigmoid, softplus};
use super::{Op, OpInfo, TILE, kernel_struct};
use crate::device::simd::{Cpu, Floats, Kernel, Simd};
use crate::device::{Buffer, Device, Gpu, Grid};
use crate::error::{Result, narrow};

pub static INFO: OpInfo = OpInfo { name: "assign", cuda: &["plain"], cases };

pub struct Assign {
    scores: Scores,
    listed: Draws,
    budgets: Buffer<f32>,
    /// `[model][rows]`, padded to whole tiles: `A - B`.
    gaps: Buffer<f32>,
    q: Buffer<f32>,
    /// `[model]`: the mean distance from the old `q` to the new.
    pub change: Buffer<f32>,
}

impl Assign {
    /// `scores` are those of `listed`. Each run replaces `q`, which is `[model][rows]`.
    pub fn new(
        device: &Device,
        scores: &Scores,
        listed: &Draws,
        budgets: &[f32],
        q: &Buffer<f32>,
    ) -> Result<Self> {
        let (models, rows) = (budgets.len(), listed.total);
        assert_eq!(
            (scores.models, scores.heads, scores.rows, q.len()),
            (models, 2, rows, models * rows)
        );
        assert!(models.is_multiple_of(listed.groups));
        Ok(Self {
            scores: scores.clone(),
            listed: listed.clone(),
            budgets: device.upload(budgets)?,
            gaps: device.zeros(models * rows.next_multiple_of(TILE))?,
            q: q.clone(),
            change: device.zeros(models)?,
        })
    }
}

/// The sum of `sigmoid(gap - beta)`.
#[inline(always)]
fn mass<S: Simd>(simd: S, gaps: &[f32], beta: f32) -> f32 {
    let mut total = 0.0;
    // Short runs keep the rounding of a long sum small.
    for run in gaps.chunks(64 * TILE) {
        let mut sum = Floats::splat(simd, 0.0);
        for at in (0..run.len()).step_by(S::F32_LANES) {
            sum = sum + (Floats::load(simd, run, at) - beta).sigmoid();
        }
        total += sum.sum();
    }
    total
}

impl Kernel for Assign {
    /// A task is one model.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let (rows, padded) = (self.scores.rows, self.scores.rows.next_multiple_of(TILE));
        for model in tasks {
            // SAFETY: this model's gaps, q and change belong to this task, and no task writes the rest.
            let (scores, draws, budget, gaps, q, change) = unsafe {
                (
                    self.scores.data.part(model * 2 * rows, 2 * rows),
                    self.listed.buffer.part(self.listed.start_for(model, self.scores.models), rows),
                    self.budgets.all()[model],
                    self.gaps.part_mut(model * padded, padded),
                    self.q.part_mut(model * rows, rows),
                    &mut self.change.part_mut(model, 1)[0],
                )
            };
            let (f, u) = scores.split_at(rows);
            for ((gap, &f), draw) in gaps.iter_mut().zip(f).zip(draws) {
                *gap = if draw.answer == 0 { f } else { -f };
            }
            for at in (0..padded).step_by(S::F32_LANES) {
                Floats::load(simd, gaps, at).softplus().store(gaps, at);
            }
            // sp(u) - sp(-u) = u
            gaps.iter_mut().zip(u).for_each(|(gap, u)| *gap += u);
            gaps[rows..].fill(f32::NEG_INFINITY);

            let (allowed, mut low, mut high) = (budget * rows as f32, 0.0, 0.0);
            if budget > 0.0 && mass(simd, gaps, 0.0) > allowed {
                high = 1.0;
                while high < 1e30 && mass(simd, gaps, high) > allowed {
                    (low, high) = (high, 2.0 * high);
                }
                for _ in 0..24 {
                    let middle = 0.5 * (low + high);
                    if mass(simd, gaps, middle) > allowed { low = middle } else { high = middle }
                }
            }

            for at in (0..padded).step_by(S::F32_LANES) {
                (Floats::load(simd, gaps, at) - high).sigmoid().store(gaps, at);
            }
            let mut moved = 0.0;
            for (q, &next) in q.iter_mut().zip(&*gaps) {
                let next = if budget > 0.0 { next } else { 0.0 };
                moved += f64::from((next - std::mem::replace(q, next)).abs());
            }
            *change = (moved / rows as f64) as f32;
        }
    }
}

impl Op for Assign {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.scores.models, self.scores.rows * 500);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                scores: u64, listed: u64, budgets: u64, gaps: u64, q: u64, change: u64,
                per_group: u32, rows: u32,
            }
        }
        let args = Args {
            scores: self.scores.data.address(),
            listed: self.listed.buffer.address(),
            budgets: self.budgets.address(),
            gaps: self.gaps.address(),
            q: self.q.address(),
            change: self.change.address(),
            per_group: narrow(self.scores.models / self.listed.groups)?,
            rows: narrow(self.scores.rows)?,
        };
        // SAFETY: `new` held every buffer to the numbers of models and rows.
        unsafe { gpu.launch("assign", Grid::blocks(self.scores.models, 512), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let (scores, listed, rows) =
            (widen(device, &self.scores.data)?, self.listed.read(device)?, self.scores.rows);
        let (old, mut new, mut change) = (widen(device, &self.q)?, Vec::new(), Vec::new());
        for (model, budget) in widen(device, &self.budgets)?.into_iter().enumerate() {
            let draws = &listed[self.listed.start_for(model, self.scores.models)..];
            let q = |i: usize, beta: f64| {
                let (f, u) = (scores[model * 2 * rows + i], scores[(model * 2 + 1) * rows + i]);
                let y = 2.0 * f64::from(draws[i].answer) - 1.0;
                sigmoid(softplus(-y * f) + softplus(u) - softplus(-u) - beta)
            };
            // Within its budget the bisection closes on 0, and at a budget of 0 on infinity.
            let (mut low, mut high) = (0.0, 1e4);
            for _ in 0..60 {
                let middle = 0.5 * (low + high);
                let over = (0..rows).map(|i| q(i, middle)).sum::<f64>() > budget * rows as f64;
                if over { low = middle } else { high = middle }
            }
            new.extend((0..rows).map(|i| q(i, high)));
            let moved = (model * rows..new.len()).map(|at| (new[at] - old[at]).abs());
            change.push(moved.sum::<f64>() / rows as f64);
        }
        Ok(vec![
            Expected::new("q", &self.q, new, 2e-5).in_place(),
            Expected::new("change", &self.change, change, 2e-5),
        ])
    }
}

fn cases() -> Vec<Case> {
    let case = |(groups, budgets, rows): (usize, &'static [f32], usize)| {
        let models = budgets.len();
        Case::new(format!("{models}x{rows}"), move |f| {
            let scores =
                Scores { data: f.uniform(models * 2 * rows, -6.0, 6.0)?, models, heads: 2, rows };
            let (listed, q) = (f.draws(groups, rows, 2)?, f.uniform(models * rows, 0.0, 1.0)?);
            Assign::new(f.device, &scores, &listed, budgets, &q)
        })
    };
    vec![case((1, &[0.001], 1)), case((2, &[0.0, 0.04, 0.3, 0.5, 0.9, 1.0], 1091))]
}
