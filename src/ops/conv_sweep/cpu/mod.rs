//! The sweep on the CPU. A few rows go through both passes of each net of a pack in turn, so that all
//! activations stay in the L2 cache. Only a loss that needs the batch's means takes a whole batch at once.

mod passes;
mod stage;

use itertools::Itertools;

use self::passes::Pair;
use self::stage::{Stage, stages};
use super::layout::{ConvSweep, Tables};
use crate::ops::batch::Sample;
use crate::ops::fused::LossBuffers;
use crate::ops::gather::Source;
use crate::ops::net_sweep::threads::Train;
use crate::ops::net_sweep::{Job, Model, Nets};
use crate::ops::optimizer::step_all;
use crate::runtime::prelude::*;

/// Floats that start on a cache line.
type Line = Aligned<pulp::Scalar>;

impl Train for Tables {
    /// In parameters, and enough for eight small nets.
    const PACK: usize = 16_000;

    fn share_of_pack(nets: &Nets) -> usize {
        (nets.nets * nets.parameters()).max(Self::PACK / 8)
    }

    #[inline(always)]
    unsafe fn epoch<S: Simd>(simd: S, op: &ConvSweep, pack: &[Model]) {
        for needs_means in [false, true] {
            let is_alike = |model: &&Model| {
                op.jobs[model.job].objective.loss.spec().batch_means == needs_means
            };
            let alike = pack.iter().filter(is_alike).copied().collect_vec();
            let rows =
                if needs_means { op.batch } else { 1 }.next_multiple_of(TILE.max(2 * S::F32_LANES));
            if !alike.is_empty() {
                // SAFETY: passed on to the caller.
                unsafe { epoch(simd, op, &alike, rows) };
            }
        }
    }
}

/// A copy of one of a job's nets.
struct Net {
    number: usize,
    stages: Vec<Stage>,
    /// The parameters, and then any moments.
    state: Vec<Line>,
    gradients: Line,
}

struct Learner<'a> {
    job: &'a Job,
    index: usize,
    nets: Vec<Net>,
    /// The floats that it needs in a tile's workspace, with the inputs.
    floats: usize,
}

/// The values of some tiles of rows, one tile after another.
struct Workspace {
    values: Line,
    tile: usize,
    loss: LossBuffers,
}

impl<'a> Learner<'a> {
    fn new(op: &'a ConvSweep, &Model { job, index, .. }: &Model) -> Self {
        let job = &op.jobs[job];
        let mut floats = job.inputs.width * TILE;
        let zeros = || Line::zeros(job.nets.parameters().next_multiple_of(TILE));
        let net = |number| Net {
            number,
            stages: stages(&job.nets, &mut floats),
            state: job.optimizer.state().map(|_| zeros()).collect(),
            gradients: zeros(),
        };
        let nets = (index * job.nets.nets..(index + 1) * job.nets.nets).map(net).collect();
        Self { job, index, nets, floats }
    }

    /// Calls `copy` on each of its parameters and moments, with the same one of the job's.
    ///
    /// # Safety
    /// As for [`Train::epoch`].
    unsafe fn transfer(&mut self, copy: fn(&mut f32, &mut f32)) {
        for net in &mut self.nets {
            for (line, shared) in net.state.iter_mut().zip(self.job.optimizer.state()) {
                for (value, at) in line.iter_mut().zip(self.job.nets.places(net.number)) {
                    // SAFETY: passed on to the caller.
                    copy(value, unsafe { &mut shared.part_mut(at, 1)[0] });
                }
            }
        }
    }

    /// For each tile and head: where its first output lies in the workspace, and where the loss has it.
    #[inline(always)]
    fn heads(&self, tiles: usize, tile: usize) -> impl Iterator<Item = (usize, usize)> {
        let (heads, apart) =
            (self.job.nets.heads(), TILE << usize::from(self.job.nets.differences));
        let logits = self.nets.iter().map(|net| net.stages[net.stages.len() - 1].forward.out);
        let of_tile =
            logits.flat_map(move |first| (0..heads).map(move |head| first + head * apart));
        let all =
            (0..tiles).flat_map(move |number| of_tile.clone().map(move |at| number * tile + at));
        all.zip((0..).step_by(TILE))
    }

    /// Adds to the gradients those of these rows, which are gathered, and are this share of their batch.
    ///
    /// # Safety
    /// As for [`Train::epoch`], and the workspace has room for the rows in whole pairs of vectors.
    #[inline(always)]
    unsafe fn learn<S: Simd>(
        &mut self,
        simd: S,
        room: &mut Workspace,
        samples: &[Sample],
        share: f32,
    ) {
        let Workspace { values, tile, loss } = room;
        let (tile, rows) = (*tile, samples.len().next_multiple_of(2 * S::F32_LANES));
        let pairs = |values: &mut Line| {
            let first = values.as_mut_ptr();
            let at = move |row: usize| first.wrapping_add(row / TILE * tile + row % TILE);
            let starts = (0..rows)
                .step_by(2 * S::F32_LANES)
                .map(move |row| [at(row), at(row + S::F32_LANES)]);
            starts.map(move |starts| Pair { simd, starts })
        };
        for pair in pairs(values) {
            for Net { stages, state, .. } in &self.nets {
                // SAFETY: passed on to the caller.
                outlined!(simd, unsafe { pair.forward(stages, &state[0]) });
            }
        }
        let (tiles, differences) = (samples.len().div_ceil(TILE), self.job.nets.differences);
        let added = TILE * usize::from(differences);
        for (at, head) in self.heads(tiles, tile) {
            for (logit, at) in loss.logits[head..][..TILE].iter_mut().zip(at..) {
                *logit = values[at + added] - if differences { values[at] } else { 0.0 };
            }
        }
        // SAFETY: passed on to the caller.
        unsafe { loss.run(simd, &self.job.objective, self.index, samples) };
        loss.grads[tiles * self.job.objective.loss.heads() * TILE..].fill(0.0);
        for (at, head) in self.heads(rows.div_ceil(TILE), tile) {
            for (grad, at) in loss.grads[head..][..TILE].iter().zip(at..) {
                values[at] = -grad * share;
                values[at + added] = grad * share;
            }
        }
        for pair in pairs(values) {
            for Net { stages, state, gradients, .. } in &mut self.nets {
                // SAFETY: passed on to the caller.
                outlined!(simd, unsafe { pair.backward(stages, &state[0], gradients) });
            }
        }
    }
}

/// Takes so many `rows` at a time, which are whole tiles and whole pairs of vectors.
///
/// # Safety
/// As for [`Train::epoch`].
#[inline(always)]
unsafe fn epoch<S: Simd>(simd: S, op: &ConvSweep, pack: &[Model], rows: usize) {
    let mut learners = pack.iter().map(|model| Learner::new(op, model)).collect_vec();
    // SAFETY: passed on to the caller.
    learners
        .iter_mut()
        .for_each(|learner| unsafe { learner.transfer(|copy, shared| *copy = *shared) });
    let most = |of: fn(&Learner<'_>) -> usize| learners.iter().map(of).max().unwrap_or(0);
    let (tile, heads) =
        (most(|learner| learner.floats), most(|learner| learner.job.objective.loss.heads()));
    let values = Line::zeros(rows / TILE * tile);
    let room = &mut Workspace { values, tile, loss: LossBuffers::with_heads(rows, heads) };
    let (Job { inputs, nets, .. }, total) = (learners[0].job, op.samples.total);
    // SAFETY: passed on to the caller.
    let (list, words) =
        unsafe { (op.samples.buffer.part(pack[0].group * total, total), inputs.words.all()) };
    let source = Source { inputs, words, scaling: op.scaling, shape: nets.input() };
    for (step, batch) in list.chunks(op.batch).enumerate() {
        for samples in batch.chunks(rows) {
            for (first, tile) in (0..).step_by(TILE).zip(room.values.chunks_mut(tile)) {
                let rest = samples.get(first..).unwrap_or_default();
                outlined!(simd, source.fill(simd, rest, &mut tile[..inputs.width * TILE]));
            }
            for learner in &mut learners {
                // SAFETY: passed on to the caller, and the workspace has room for every learner.
                unsafe {
                    learner.learn(simd, room, samples, samples.len() as f32 / batch.len() as f32)
                };
            }
        }
        for Learner { job, nets, .. } in &mut learners {
            // SAFETY: passed on to the caller.
            let rate = unsafe { job.rates.all()[step] };
            for Net { state, gradients, .. } in nets {
                step_all(
                    simd,
                    state.iter_mut().map(|line| &mut **line),
                    gradients,
                    job.optimizer.decay,
                    rate,
                );
                gradients.fill(0.0);
            }
        }
    }
    // SAFETY: passed on to the caller.
    learners
        .iter_mut()
        .for_each(|learner| unsafe { learner.transfer(|copy, shared| *shared = *copy) });
}
