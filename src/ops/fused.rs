//! What the fused sweeps share: the rules for their jobs, and those jobs' training in f64.

use super::batch::{Sample, Samples};
use super::loss::{self, Objective};
use super::optimizer::{self, Optimizer, OptimizerKind};
use crate::runtime::prelude::*;

type Job<'a> = (&'a Objective, &'a Optimizer);

/// Asserts that these jobs can train in one launch of the linear or the narrow sweep: they are
/// independent, and have the methods' losses and one optimiser.
pub(super) fn assert_can_fuse<'a>(jobs: impl Iterator<Item = Job<'a>>, samples: &Samples) {
    let jobs = Vec::from_iter(jobs);
    for (objective, optimizer) in &jobs {
        assert!(objective.loss.code().is_some());
        assert!(optimizer.kind == jobs[0].1.kind && optimizer.decay == jobs[0].1.decay);
    }
    assert_independent(jobs.into_iter(), samples);
}

/// Asserts that fused kernels can step each job, and that none writes where another reads or writes.
pub(super) fn assert_independent<'a>(jobs: impl Iterator<Item = Job<'a>>, samples: &Samples) {
    let mut written = Vec::new();
    let mut read = Vec::new();
    for (objective, optimizer) in jobs {
        assert!(objective.suits(samples));
        assert!(optimizer.kind != OptimizerKind::Momentum, "momentum is not fused");
        written.extend(optimizer.state().chain([&objective.totals]));
        read.extend(objective.side.iter().chain(&objective.probabilities));
    }
    assert_disjoint(&written, &read);
}

/// Cuts a run of models after as many as fit in `room`, given each one's size.
pub(super) fn split_off<'a, M>(
    models: &mut &'a [M],
    room: usize,
    size: impl Fn(&M) -> usize,
) -> &'a [M] {
    let ends = models.iter().scan(0, |end, model| {
        *end += size(model);
        Some(*end)
    });
    let count = ends.take_while(|&end| end <= room).count();
    models.split_off(..count).unwrap_or_default()
}

/// One job in f64, as training moves it.
pub(super) struct Simulated {
    pub state: optimizer::Reference,
    loss: loss::reference::Reference,
}

impl Simulated {
    pub fn read(device: &Device, objective: &Objective, optimizer: &Optimizer) -> Result<Self> {
        let loss = loss::reference::Reference::read(device, objective)?;
        Ok(Self { state: optimizer::Reference::read(device, optimizer)?, loss })
    }

    /// Adds a batch to a model's total, and gives the gradients of its logits, which are
    /// `[row][head]`.
    pub fn add_batch(&mut self, model: usize, samples: &[Sample], logits: &[f64]) -> Vec<f64> {
        self.loss.add_batch(model, samples, logits)
    }

    pub fn expected(
        self,
        objective: &Objective,
        optimizer: &Optimizer,
        tolerance: f64,
    ) -> Vec<Expected> {
        let totals = Expected::new("totals", &objective.totals, self.loss.totals, tolerance);
        self.state.expected(optimizer, tolerance).into_iter().chain([totals.in_place()]).collect()
    }
}

/// One model's logits and their gradients in the layout that the loss wants, and the loss's
/// scratch.
#[derive(Default)]
pub(super) struct LossBuffers {
    pub logits: Vec<f32>,
    pub grads: Vec<f32>,
    scratch: Vec<f32>,
}

impl LossBuffers {
    /// It has room for any method's loss.
    pub fn new(batch: usize) -> Self {
        Self::with_heads(batch, loss::MOST_HEADS)
    }

    pub fn with_heads(batch: usize, heads: usize) -> Self {
        let lines = |count: usize| vec![0.0; count * batch.next_multiple_of(TILE)];
        Self { logits: lines(heads), grads: lines(heads), scratch: lines(2) }
    }

    /// Adds the batch to the model's total, and writes the logits' gradients.
    ///
    /// # Safety
    /// As for [`Objective::add_batch`].
    #[inline(always)]
    pub unsafe fn run<S: Simd>(
        &mut self,
        simd: S,
        of: &Objective,
        model: usize,
        samples: &[Sample],
    ) {
        let Self { logits, grads, scratch } = self;
        // SAFETY: passed on to the caller.
        unsafe { of.add_batch(simd, model, samples, logits, grads, scratch) }
    }
}
