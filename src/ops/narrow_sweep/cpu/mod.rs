//! The fused narrow-LeNet sweep on the CPU.
//!
//! Nets lie side by side in the vector lanes, so three channels waste nothing, and a net's bits do
//! not depend on its neighbours. A thread takes its own packs of nets through the whole epoch, and
//! waits for no other. It prepares each batch's images once, for all of them.

mod first_layer;
mod net;
mod second_backward;
mod tile;

use self::first_layer::Images;
use self::net::{CHUNK, Workspace};
use super::layout::{Job, Model, NarrowSweep, PARAMETERS, Task};
use crate::device::simd::Isa;
use crate::ops::batch::{Sample, Scores};
use crate::ops::fused::LossBuffers;
use crate::ops::loss::{MOST_HEADS, Objective};
use crate::ops::optimizer::{Rate, adam, sgd};
use crate::runtime::prelude::*;

pub(super) fn run(op: &NarrowSweep, cpu: Cpu<'_>) {
    let packs = op.packs(cpu.isa.lanes().max(2));
    // Half a vector of nets takes half the time in the narrower set, and gets the same bits.
    let isa_of = |pack: &[Model]| {
        let nets: usize = pack.iter().map(|model| op.nets_of(model).len()).sum();
        cpu.isa.halved().filter(|half| nets <= half.lanes()).unwrap_or(cpu.isa)
    };
    let isa = cpu.isa;
    let isas = Vec::from_iter(packs.iter().map(|pack| isa_of(pack)));
    cpu.pool.split(packs.len(), usize::MAX, |tasks| {
        let mut first = tasks.start;
        for alike in isas[tasks].chunk_by(|a, b| a.lanes() == b.lanes()) {
            // SAFETY: the pool hands out disjoint ranges, and nothing else runs until all return.
            unsafe { alike[0].run(&Epoch { op, packs: &packs, isa }, first..first + alike.len()) };
            first += alike.len();
        }
    });
}

struct Epoch<'a> {
    op: &'a NarrowSweep,
    packs: &'a [&'a [Model]],
    /// A loss adds up lanes, so it takes this set in a pack of any width.
    isa: Isa,
}

impl Kernel for Epoch<'_> {
    /// A task is one pack.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let op = self.op;
        let total = self.op.samples.total;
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
                                worker.loss(self.isa, pack, jobs, samples);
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

    /// Each model, with the slot of its first net. Slots are counted along the vectors' lanes.
    fn slotted(
        &self,
        op: &'a NarrowSweep,
    ) -> impl Iterator<Item = (&'a Model, usize)> + use<'a, S> {
        self.models.iter().scan(0, |end, model| {
            let slot = *end;
            *end += op.nets_of(model).len();
            Some((model, slot))
        })
    }

    /// Copies the state between the sweeps' buffers and the lanes.
    ///
    /// # Safety
    /// No other thread touches these models' parameters and moments.
    unsafe fn exchange(&mut self, op: &'a NarrowSweep, inward: bool) {
        for (model, first) in self.slotted(op) {
            for (slot, net) in (first..).zip(op.nets_of(model)) {
                let state = &mut self.states[slot / S::F32_LANES];
                for (buffer, packed) in state_of(op, model.sweep).into_iter().zip(state) {
                    let lanes: &mut [f32] = bytemuck::cast_slice_mut(packed);
                    let lane = lanes[slot % S::F32_LANES..].iter_mut().step_by(S::F32_LANES);
                    for (near, at) in lane.zip(op.sweeps[model.sweep].places(net)) {
                        // SAFETY: passed on to the caller.
                        let far = unsafe { &mut buffer.part_mut(at, 1)[0] };
                        if inward { *near = *far } else { *far = *near }
                    }
                }
            }
        }
    }
}

/// One model's loss on a batch. Only [`Worker::loss`] makes one.
struct BatchLoss<'a>(&'a mut LossBuffers, &'a Objective, usize, &'a [Sample]);

impl pulp::WithSimd for BatchLoss<'_> {
    type Output = ();
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // SAFETY: passed on to the caller of `Worker::loss`.
        unsafe { self.0.run(simd, self.1, self.2, self.3) }
    }
}

/// What one thread works with.
struct Worker<'a, S: Simd> {
    simd: S,
    op: &'a NarrowSweep,
    images: Images<'a>,
    /// One for each vector of a pack.
    spaces: Vec<Workspace<S>>,
    /// For each vector, `[row][head]`: the batch's logits, and then their gradients.
    logits: Vec<Aligned<S>>,
    for_loss: LossBuffers,
}

impl<'a, S: Simd> Worker<'a, S> {
    fn new(simd: S, op: &'a NarrowSweep, batch: usize) -> Self {
        let vectors = 2_usize.div_ceil(S::F32_LANES);
        let rows = batch.min(CHUNK);
        Self {
            simd,
            op,
            images: Images::new(rows),
            spaces: (0..vectors).map(|_| Workspace::new(simd, rows)).collect(),
            logits: vec![Aligned::zeros(batch * MOST_HEADS); vectors],
            for_loss: LossBuffers::new(batch),
        }
    }

    /// Where a model's logit for a row is kept.
    #[inline(always)]
    fn logit(&mut self, (model, slot): (&Model, usize), row: usize, head: usize) -> &mut f32 {
        let heads = self.op.sweeps[model.sweep].heads;
        let (slot, head) = if head < heads { (slot, head) } else { (slot + 1, head - heads) };
        let lanes: &mut [f32] = bytemuck::cast_slice_mut(&mut self.logits[slot / S::F32_LANES]);
        &mut lanes[(row * MOST_HEADS + head) * S::F32_LANES + slot % S::F32_LANES]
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
                let logits = &mut logits[chunk * CHUNK * MOST_HEADS..];
                space.logits(&mut logits[..samples.len() * MOST_HEADS]);
            }
        }
    }

    /// # Safety
    /// No other thread touches these models' scores.
    unsafe fn collect(&mut self, pack: &Pack<'a, S>, scores: &Scores, start: usize, rows: usize) {
        for slotted @ (model, _) in pack.slotted(self.op) {
            for head in 0..scores.heads {
                let line = (model.index * scores.heads + head) * scores.rows;
                // SAFETY: passed on to the caller.
                let line = unsafe { scores.data.part_mut(line + start, rows) };
                for (row, score) in line.iter_mut().enumerate() {
                    *score = *self.logit(slotted, row, head);
                }
            }
        }
    }

    /// Replaces the logits by their gradients. Those of absent nets and heads are zero already.
    ///
    /// # Safety
    /// No other thread touches these models' totals, or writes the knobs or the side data.
    #[inline(always)]
    unsafe fn loss(&mut self, isa: Isa, pack: &Pack<'a, S>, jobs: &[Job], samples: &[Sample]) {
        let mut buffers = std::mem::take(&mut self.for_loss);
        for slotted @ (model, _) in pack.slotted(self.op) {
            let objective = &jobs[model.sweep].objective;
            let heads = objective.loss.heads();
            let places = itertools::iproduct!(0..samples.len(), 0..heads);
            let at = |row: usize, head: usize| (row / TILE * heads + head) * TILE + row % TILE;
            places.clone().for_each(|(row, head)| {
                buffers.logits[at(row, head)] = *self.logit(slotted, row, head)
            });
            isa.dispatch(BatchLoss(&mut buffers, objective, model.index, samples));
            places.for_each(|(row, head)| {
                *self.logit(slotted, row, head) = buffers.grads[at(row, head)]
            });
        }
        self.for_loss = buffers;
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
            for ((space, state), grads) in
                self.spaces.iter_mut().zip(&pack.states).zip(&self.logits)
            {
                if (chunk + 1) * CHUNK < samples.len() {
                    space.forward(&state[0], &self.images);
                }
                let grads = &grads[chunk * CHUNK * MOST_HEADS..][..rows.len() * MOST_HEADS];
                space.backward(&state[0], &self.images, grads);
            }
        }
    }

    /// Steps the optimiser, and leaves the gradients zero.
    #[inline(always)]
    fn update(&mut self, pack: &mut Pack<'a, S>, decay: f32, rate: Rate) {
        let simd = self.simd;
        for (space, state) in self.spaces.iter_mut().zip(&mut pack.states) {
            outlined!(simd, {
                for (at, grad) in space.gradient.iter_mut().enumerate() {
                    let gradient = Floats::new(simd, std::mem::replace(grad, simd.splat_f32s(0.0)));
                    if let [w, m, v] = &mut state[..] {
                        adam([&mut w[at], &mut m[at], &mut v[at]], gradient, decay, rate);
                    } else {
                        state[0][at] = sgd(gradient.with(state[0][at]), gradient, decay, rate).1;
                    }
                }
            });
        }
    }
}
