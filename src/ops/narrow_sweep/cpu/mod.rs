//! The fused narrow-LeNet sweep on the CPU.
//!
//! Nets lie side by side in the vector lanes, so three channels waste nothing, and a net's bits do
//! not depend on its neighbours. A thread takes its own packs of nets through the whole epoch, and
//! waits for no other. It prepares each batch's images once, for all of them.

mod first_layer;
mod net;
mod tile;

use std::ops::Range;

use first_layer::Images;
use net::{CHUNK, Workspace};

use super::{Job, MOST_HEADS, Model, NarrowSweep, PARAMETERS, Task};
use crate::device::Buffer;
use crate::device::simd::{Aligned, Cpu, Floats, Kernel, Simd, apart};
use crate::ops::batch::{Sample, Scores};
use crate::ops::optimizer::{Rate, adam, sgd};
use crate::runtime::TILE;

pub(super) fn run(op: &NarrowSweep, cpu: Cpu<'_>) {
    let packs = op.packs(cpu.isa.lanes().max(2));
    cpu.launch(&Epoch { op, packs: &packs }, packs.len(), usize::MAX);
}

struct Epoch<'a> {
    op: &'a NarrowSweep,
    packs: &'a [&'a [Model]],
}

impl Kernel for Epoch<'_> {
    /// A task is one pack.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let (op, total) = (self.op, self.op.samples.total);
        let batch = if let Task::Train { batch, .. } = op.task { batch } else { CHUNK.min(total) };
        let mut worker = Worker::new(simd, op, batch);
        for group in self.packs[tasks].chunk_by(|a, b| a[0].group == b[0].group) {
            // SAFETY: these models' parameters, moments, totals and scores belong to this task, and
            // no task writes any other buffer.
            unsafe {
                let order = op.samples.buffer.part(group[0][0].group * total, total);
                let mut packs = Vec::from_iter(group.iter().map(|models| Pack::new(op, models)));
                packs.iter_mut().for_each(|pack| pack.exchange(op, true));
                for (step, samples) in order.chunks(batch).enumerate() {
                    for pack in &mut packs {
                        worker.forward(pack, samples);
                        match &op.task {
                            Task::Score(scores) => {
                                worker.collect(pack, scores, step * batch, samples.len())
                            }
                            Task::Train { jobs, rates, .. } => {
                                worker.loss(pack, jobs, samples);
                                worker.backward(pack, samples);
                                worker.update(pack, jobs[0].optimizer.decay, rates.all()[step]);
                            }
                        }
                    }
                }
                if let Task::Train { .. } = op.task {
                    packs.iter_mut().for_each(|pack| pack.exchange(op, false));
                }
            }
        }
    }
}

/// Models whose nets fill one vector. Without vectors, it takes two to hold a pair of nets.
struct Pack<'a, S: Simd> {
    models: &'a [Model],
    /// For each vector, the parameters and then any moments. Heads that a net lacks stay zero.
    states: Vec<Vec<Aligned<S>>>,
}

/// The buffers that a sweep's state lies in.
fn state_of(op: &NarrowSweep, sweep: usize) -> Vec<&Buffer<f32>> {
    match &op.task {
        Task::Train { jobs, .. } => jobs[sweep].optimizer.state().collect(),
        Task::Score(_) => vec![&op.sweeps[sweep].parameters],
    }
}

impl<'a, S: Simd> Pack<'a, S> {
    fn new(op: &NarrowSweep, models: &'a [Model]) -> Self {
        let nets: usize = models.iter().map(|model| op.nets_of(model).len()).sum();
        let state = vec![Aligned::zeros(PARAMETERS); state_of(op, 0).len()];
        Self { models, states: vec![state; nets.div_ceil(S::F32_LANES)] }
    }

    /// Each model, with the seat of its first net. Seats are counted along the vectors' lanes.
    fn seated(&self, op: &'a NarrowSweep) -> impl Iterator<Item = (&'a Model, usize)> + use<'a, S> {
        self.models.iter().scan(0, |end, model| {
            let seat = *end;
            *end += op.nets_of(model).len();
            Some((model, seat))
        })
    }

    /// Copies the state between the sweeps' buffers and the lanes.
    ///
    /// # Safety
    /// No other thread touches these models' parameters and moments.
    unsafe fn exchange(&mut self, op: &'a NarrowSweep, inward: bool) {
        for (model, first) in self.seated(op) {
            for (seat, net) in (first..).zip(op.nets_of(model)) {
                let state = &mut self.states[seat / S::F32_LANES];
                for (buffer, packed) in state_of(op, model.sweep).into_iter().zip(state) {
                    let lane = bytemuck::cast_slice_mut::<_, f32>(packed)[seat % S::F32_LANES..]
                        .iter_mut();
                    for (near, at) in
                        lane.step_by(S::F32_LANES).zip(op.sweeps[model.sweep].places(net))
                    {
                        // SAFETY: passed on to the caller.
                        let far = unsafe { &mut buffer.part_mut(at, 1)[0] };
                        if inward { *near = *far } else { *far = *near }
                    }
                }
            }
        }
    }
}

/// What one thread works with.
struct Worker<'a, S: Simd> {
    simd: S,
    op: &'a NarrowSweep,
    images: Images<'a>,
    /// One for each vector of a pack.
    spaces: Vec<Workspace<S>>,
    /// Likewise, `[row][head]`: the batch's logits, and then their slopes.
    logits: Vec<Aligned<S>>,
    /// One model's logits and slopes as the loss wants them, and the loss's scratch.
    for_loss: [Vec<f32>; 3],
}

impl<'a, S: Simd> Worker<'a, S> {
    fn new(simd: S, op: &'a NarrowSweep, batch: usize) -> Self {
        let (vectors, rows) = (2_usize.div_ceil(S::F32_LANES), batch.min(CHUNK));
        Self {
            simd,
            op,
            images: Images::new(rows),
            spaces: (0..vectors).map(|_| Workspace::new(simd, rows)).collect(),
            logits: vec![Aligned::zeros(batch * MOST_HEADS); vectors],
            for_loss: [3, 3, 2].map(|lines| vec![0.0; lines * batch.next_multiple_of(TILE)]),
        }
    }

    /// Where a model's logit for a row is kept.
    #[inline(always)]
    fn logit(&mut self, (model, seat): (&Model, usize), row: usize, head: usize) -> &mut f32 {
        let heads = self.op.sweeps[model.sweep].heads;
        let (seat, head) = if head < heads { (seat, head) } else { (seat + 1, head - heads) };
        let lanes: &mut [f32] = bytemuck::cast_slice_mut(&mut self.logits[seat / S::F32_LANES]);
        &mut lanes[(row * MOST_HEADS + head) * S::F32_LANES + seat % S::F32_LANES]
    }

    /// # Safety
    /// Nothing writes to the op's inputs.
    #[inline(always)]
    unsafe fn forward(&mut self, pack: &Pack<'a, S>, samples: &'a [Sample]) {
        for (chunk, samples) in samples.chunks(CHUNK).enumerate() {
            // SAFETY: passed on to the caller.
            unsafe { self.images.stage(self.simd, self.op, samples) };
            for ((space, state), logits) in
                self.spaces.iter_mut().zip(&pack.states).zip(&mut self.logits)
            {
                space.forward(&state[0], &self.images);
                space.logits(
                    &mut logits[chunk * CHUNK * MOST_HEADS..][..samples.len() * MOST_HEADS],
                );
            }
        }
    }

    /// # Safety
    /// No other thread touches these models' scores.
    unsafe fn collect(&mut self, pack: &Pack<'a, S>, scores: &Scores, start: usize, rows: usize) {
        for seated @ (model, _) in pack.seated(self.op) {
            for head in 0..scores.heads {
                let line = (model.index * scores.heads + head) * scores.rows;
                // SAFETY: passed on to the caller.
                let line = unsafe { scores.data.part_mut(line + start, rows) };
                line.iter_mut()
                    .zip(0..)
                    .for_each(|(score, row)| *score = *self.logit(seated, row, head));
            }
        }
    }

    /// Replaces the logits by their slopes. Those of absent nets and heads are zero already.
    ///
    /// # Safety
    /// No other thread touches these models' totals, or writes the knobs or the side data.
    #[inline(always)]
    unsafe fn loss(&mut self, pack: &Pack<'a, S>, jobs: &[Job], samples: &[Sample]) {
        let [mut logits, mut slopes, mut scratch] = std::mem::take(&mut self.for_loss);
        for seated @ (model, _) in pack.seated(self.op) {
            let objective = &jobs[model.sweep].objective;
            let heads = objective.loss.heads();
            let places = (0..samples.len()).flat_map(|row| {
                (0..heads)
                    .map(move |head| (row, head, (row / TILE * heads + head) * TILE + row % TILE))
            });
            places.clone().for_each(|(row, head, at)| logits[at] = *self.logit(seated, row, head));
            // SAFETY: passed on to the caller.
            unsafe {
                objective.add_batch(
                    self.simd,
                    model.index,
                    samples,
                    &logits,
                    &mut slopes,
                    &mut scratch,
                )
            };
            places.for_each(|(row, head, at)| *self.logit(seated, row, head) = slopes[at]);
        }
        self.for_loss = [logits, slopes, scratch];
    }

    /// The activations of one chunk are kept, so a longer batch goes forward again.
    ///
    /// # Safety
    /// As for [`Self::forward`].
    #[inline(always)]
    unsafe fn backward(&mut self, pack: &Pack<'a, S>, samples: &'a [Sample]) {
        for (chunk, rows) in samples.chunks(CHUNK).enumerate().rev() {
            // SAFETY: passed on to the caller.
            unsafe { self.images.stage(self.simd, self.op, rows) };
            for ((space, state), slopes) in
                self.spaces.iter_mut().zip(&pack.states).zip(&self.logits)
            {
                if (chunk + 1) * CHUNK < samples.len() {
                    space.forward(&state[0], &self.images);
                }
                let slopes = &slopes[chunk * CHUNK * MOST_HEADS..][..rows.len() * MOST_HEADS];
                space.backward(&state[0], &self.images, slopes);
            }
        }
    }

    /// Leaves the gradients zero.
    #[inline(always)]
    fn update(&mut self, pack: &mut Pack<'a, S>, decay: f32, rate: Rate) {
        let simd = self.simd;
        for (space, state) in self.spaces.iter_mut().zip(&mut pack.states) {
            apart(
                simd,
                #[inline(always)]
                || {
                    for (at, slope) in space.gradient.iter_mut().enumerate() {
                        let (w, gradient) =
                            (Floats::new(simd, state[0][at]), Floats::new(simd, *slope));
                        if let [weights, first, second] = &mut state[..] {
                            let old =
                                [w, Floats::new(simd, first[at]), Floats::new(simd, second[at])];
                            let new = adam(old, gradient, decay, rate);
                            (weights[at], first[at], second[at]) = (new[0].1, new[1].1, new[2].1);
                        } else {
                            state[0][at] = sgd(w, gradient, decay, rate).1;
                        }
                        *slope = w.like(0.0).1;
                    }
                },
            );
        }
    }
}
