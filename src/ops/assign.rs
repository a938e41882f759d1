//! Alternating minimisation's assignment step. For each model, with its logits `f` and `u`:
//!
//! ```text
//! q[i] = sigmoid(A[i] - B[i] - beta),   A = sp(-y f) + sp(u),   B = sp(-u)
//! ```
//!
//! `beta` is 0 if then the mean of `q` is within the model's budget, and otherwise the value, found
//! by bisection, that makes it equal. A budget of 0 gives `q = 0`.
//!
//! The LP form drops the entropy: it minimises the sum of `q (B - A)`, with `q` in [0, 1] and its
//! mean within the budget. That is a fractional knapsack. The rows of largest `A - B > 0` get 1,
//! and those at the edge share what is left equally.

use super::batch::{Samples, Scores};
use super::loss::reference::{sigmoid, softplus};
use crate::ops::abi;
use crate::runtime::prelude::*;

pub static INFO: OpInfo =
    OpInfo::new("assign", &[&CudaVariant::new("plain", "assign", GRID)], |s| cases(s, Form::Soft));
pub static LP: OpInfo =
    OpInfo::new("assign-lp", &[&CudaVariant::new("plain", "assign_lp", GRID)], |s| {
        cases(s, Form::Lp)
    });
const GRID: PlanOf<Assign> = |op, _| Some(Grid::blocks(op.scores.models, 512));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Soft,
    Lp,
}

pub struct Assign {
    form: Form,
    scores: Scores,
    listed: Samples,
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
        form: Form,
        scores: &Scores,
        listed: &Samples,
        budgets: &[f32],
        q: &Buffer<f32>,
    ) -> Result<Self> {
        let models = budgets.len();
        let rows = listed.total;
        assert_eq!([scores.models, scores.heads, scores.rows], [models, 2, rows]);
        assert!(q.len() == models * rows && models.is_multiple_of(listed.groups));
        assert_disjoint(&[q], &[&scores.data]);
        Ok(Self {
            form,
            scores: scores.clone(),
            listed: listed.clone(),
            budgets: device.upload(budgets)?,
            gaps: device.zeros(models * rows.next_multiple_of(TILE))?,
            q: q.clone(),
            change: device.zeros(models)?,
        })
    }

    /// `[model][rows]`: `A - B` in f64.
    fn exact_gaps(&self, device: &Device) -> Result<Vec<f64>> {
        let scores = widen(device, &self.scores.data)?;
        let listed = self.listed.read(device)?;
        let Scores { models, rows, .. } = self.scores;
        let gap = |(model, i): (usize, usize)| {
            let (f, u) = (scores[model * 2 * rows + i], scores[(model * 2 + 1) * rows + i]);
            let y = 2.0 * f64::from(listed[self.listed.start_for(model, models) + i].answer) - 1.0;
            softplus(-y * f) + softplus(u) - softplus(-u)
        };
        Ok((0..models * rows).map(|at| gap((at / rows, at % rows))).collect())
    }
}

/// The sum of `sigmoid(gap - beta)`.
#[inline(always)]
fn mass<S: Simd>(simd: S, gaps: &[f32], beta: f32) -> f32 {
    let mut total = 0.0;
    // Short runs keep the rounding of a long sum small.
    for run in gaps.chunks(64 * TILE) {
        let mut sum = Floats::zero(simd);
        for at in (0..run.len()).step_by(S::F32_LANES) {
            sum = sum + (Floats::load(simd, run, at) - beta).sigmoid();
        }
        total += sum.sum();
    }
    total
}

/// Turns the gaps, of which those past `rows` are padding, into the soft assignment.
#[inline(always)]
fn soften<S: Simd>(simd: S, gaps: &mut [f32], rows: usize, budget: f32) {
    let allowed = budget * rows as f32;
    let mut low = 0.0;
    let mut high = 0.0;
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

    for at in (0..gaps.len()).step_by(S::F32_LANES) {
        (Floats::load(simd, gaps, at) - high).sigmoid().store(gaps, at);
    }
}

/// Turns the gaps into the knapsack's assignment, with a sum of at most `allowed`.
fn pack(gaps: &mut [f32], allowed: f64) {
    let above = |edge: f32| gaps.iter().map(|&gap| u32::from(gap > edge)).sum::<u32>();
    // The least edge with few enough rows above it. Positive floats are ordered as their bits are.
    let (mut low, mut high) = (0, f32::INFINITY.to_bits());
    while low < high {
        let middle = low.midpoint(high);
        let too_many = f64::from(above(f32::from_bits(middle))) > allowed;
        if too_many { low = middle + 1 } else { high = middle }
    }
    let edge = f32::from_bits(high);
    let tied = gaps.iter().filter(|&&gap| gap == edge).count() as f64;
    let share = if edge > 0.0 { (allowed - f64::from(above(edge))) / tied } else { 0.0 } as f32;
    gaps.iter_mut()
        .for_each(|gap| *gap = if *gap == edge { share } else { f32::from(*gap > edge) });
}

impl TaskKernel for Assign {
    /// A task is one model.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, model: usize) {
        let rows = self.scores.rows;
        let padded = self.scores.rows.next_multiple_of(TILE);
        // SAFETY: this model's gaps, q and change belong to this task, and no task writes the
        // rest.
        let (scores, samples, budget, gaps, q, change) = unsafe {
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
        for ((gap, &f), sample) in gaps.iter_mut().zip(f).zip(samples) {
            *gap = if sample.answer == 0 { f } else { -f };
        }
        for at in (0..padded).step_by(S::F32_LANES) {
            Floats::load(simd, gaps, at).softplus().store(gaps, at);
        }
        // sp(u) - sp(-u) = u
        gaps.iter_mut().zip(u).for_each(|(gap, u)| *gap += u);
        gaps[rows..].fill(f32::NEG_INFINITY);

        match self.form {
            Form::Soft => soften(simd, gaps, rows, budget),
            Form::Lp => pack(&mut gaps[..rows], f64::from(budget) * rows as f64),
        }
        let mut moved = 0.0;
        for (q, &next) in q.iter_mut().zip(&*gaps) {
            let next = if budget > 0.0 { next } else { 0.0 };
            moved += f64::from((next - std::mem::replace(q, next)).abs());
        }
        *change = (moved / rows as f64) as f32;
    }
}

impl Op for Assign {
    fn info(&self) -> &'static OpInfo {
        if self.form == Form::Lp { &LP } else { &INFO }
    }

    fn work(&self) -> Work {
        Work::new(&[self.scores.models, self.scores.rows], 0)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.scores.models, self.scores.rows * 500);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::assign::AssignArgs {
            scores: self.scores.data,
            listed: self.listed.buffer,
            budgets: self.budgets,
            gaps: self.gaps,
            q: self.q,
            change: self.change,
            per_group: self.scores.models / self.listed.groups,
            rows: self.scores.rows,
        });
        // SAFETY: `new` held every buffer to the numbers of models and rows.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let rows = self.scores.rows;
        let old = widen(device, &self.q)?;
        let mut new = Vec::new();
        let mut change = Vec::new();
        let gaps = self.exact_gaps(device)?;
        let budgets = widen(device, &self.budgets)?;
        for (model, (gaps, budget)) in gaps.chunks(rows).zip(budgets).enumerate() {
            let reference = if self.form == Form::Lp { lp_reference } else { soft_reference };
            new.extend(reference(gaps, budget * rows as f64));
            let moved = (model * rows..new.len()).map(|at| (new[at] - old[at]).abs());
            change.push(moved.sum::<f64>() / rows as f64);
        }
        Ok(vec![
            Expected::new("q", &self.q, new, 2e-5).in_place(),
            Expected::new("change", &self.change, change, 2e-5),
        ])
    }
}

fn soft_reference(gaps: &[f64], allowed: f64) -> Vec<f64> {
    let q = |beta: f64| gaps.iter().map(move |gap| sigmoid(gap - beta));
    // Within its budget the bisection closes on 0, and at a budget of 0 on infinity.
    let (mut low, mut high) = (0.0, 1e4);
    for _ in 0..60 {
        let middle = 0.5 * (low + high);
        if q(middle).sum::<f64>() > allowed { low = middle } else { high = middle }
    }
    q(high).collect()
}

fn lp_reference(gaps: &[f64], mut allowed: f64) -> Vec<f64> {
    let mut q = vec![0.0; gaps.len()];
    let mut gainful = Vec::from_iter(0..gaps.len());
    gainful.retain(|&i| gaps[i] > 0.0);
    gainful.sort_by(|&a, &b| gaps[b].total_cmp(&gaps[a]));
    for tied in gainful.chunk_by(|&a, &b| gaps[a] == gaps[b]) {
        let taken = allowed.min(tied.len() as f64);
        tied.iter().for_each(|&i| q[i] = taken / tied.len() as f64);
        allowed -= taken;
    }
    q
}

const BUDGETS: &[f32] = &[0.0, 0.04, 0.3, 0.5, 0.9, 1.0];

/// With `tied`, the logits take only a few values.
fn sample(
    f: &mut Fixture<'_>,
    form: Form,
    budgets: &[f32],
    [groups, rows]: [usize; 2],
    tied: bool,
) -> Result<Assign> {
    let models = budgets.len();
    let len = models * 2 * rows;
    let logits = if tied { f.picks(len, &[-3.0, 0.5, 1.75]) } else { f.values(len, -6.0, 6.0) };
    let scores = Scores { data: f.device.upload(&logits)?, models, heads: 2, rows };
    let listed = f.samples(groups, rows, 2)?;
    Assign::new(f.device, form, &scores, &listed, budgets, &f.uniform(models * rows, 0.0, 1.0)?)
}

fn cases(&Shapes { rows, .. }: &Shapes, form: Form) -> Vec<Case> {
    vec![
        Case::new("1x1", move |f| sample(f, form, &[0.001], [1, 1], false)),
        Case::new("6x1091", move |f| sample(f, form, BUDGETS, [2, 1091], false)),
        Case::new("2x67-tied", move |f| sample(f, form, &[0.1, 0.4], [2, 67], true)),
        Case::new("round", move |f| sample(f, form, &[0.1, 0.3, 0.5, 0.7], [1, rows], false))
            .benchmark(Cost::new(&[rows, 4], 0, 4 * 16 * rows)),
    ]
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::runtime::Context;

    #[test]
    fn the_lp_form_is_feasible_and_has_clarabels_objective() {
        let context = Context::new(Device::cpu(2).unwrap(), &[]).unwrap();
        for (seed, rows) in (0..).zip([1, 2, 7, 50, 333, 1000]) {
            let device = &context.device;
            let f = &mut Fixture { device, random: SeedableRng::seed_from_u64(seed) };
            let op = sample(f, Form::Lp, BUDGETS, [2, rows], seed % 2 == 1).unwrap();
            context.run(&op).unwrap();
            let gaps = op.exact_gaps(device).unwrap();
            let q = widen(device, &op.q).unwrap();
            for ((gaps, q), &budget) in gaps.chunks(rows).zip(q.chunks(rows)).zip(BUDGETS) {
                let allowed = f64::from(budget) * rows as f64;
                assert!(q.iter().all(|q| (0.0..=1.0).contains(q)));
                assert!(q.iter().sum::<f64>() <= allowed * (1.0 + 1e-6));
                // q >= 0, -q >= -1, and -(the sum of q) >= -allowed.
                let columns =
                    (0..rows).map(|i| vec![(2 * i, 1.0), (2 * i + 1, -1.0), (2 * rows, -1.0)]);
                let floors = [[0.0, -1.0].repeat(rows), vec![-allowed]].concat();
                let program = (gaps.iter().map(|gap| -gap).collect(), columns.collect(), floors);
                let ours: f64 = gaps.iter().zip(q).map(|(gap, q)| -gap * q).sum();
                let theirs = crate::clarabel::minimum(&program, 1e-10);
                approx::assert_relative_eq!(ours, theirs, epsilon = 1e-7, max_relative = 1e-6);
            }
        }
    }
}
