//! The fused linear sweep on the CPU.
//!
//! The heads of several models, a pack, lie side by side in the vector lanes. A thread takes a pack
//! through a whole epoch, and waits for no other. Lanes never mix, so a model's bits do not depend
//! on its pack. The two products have a sparse and a dense form, and the inputs decide which runs.

mod dense;
mod sparse;
mod state;

use self::dense::Dense;
use self::sparse::{Sparse, row_masks};
use self::state::{Raw, Rows, Update};
use super::layout::{Job, LinearSweep, Model};
use crate::device::simd::has_32_registers;
use crate::ops::batch::Sample;
use crate::ops::fused::{LossBuffers, split_off};
use crate::ops::loss::Sides;
use crate::runtime::prelude::*;

/// The widest pack: the sums of two columns then take 12 of AVX2's 16 registers.
const MAX_VECTORS: usize = 6;
/// The most heads in a pack. For MNIST its weights then take 200 KB, which any L2 cache holds.
const MAX_HEADS: usize = 64;

pub(super) fn run(op: &LinearSweep, cpu: Cpu<'_>) {
    let masks_of = if op.inputs.floats { row_masks::<f32> } else { row_masks::<u8> };
    let masks = op.masks.get_or_init(|| masks_of(&op.inputs)).as_deref();
    let packs = cut_packs(&op.models, cpu.isa.lanes(), cpu.pool.threads());
    cpu.launch(&Epoch { op, masks, packs: &packs }, packs.len(), usize::MAX);
}

/// Cuts each group's models into packs of about equal width, and enough of them for the threads.
fn cut_packs(models: &[Model], lanes: usize, threads: usize) -> Vec<&[Model]> {
    let groups: Vec<_> = models.chunk_by(|a, b| a.group == b.group).collect();
    let most = (MAX_VECTORS * lanes).min(MAX_HEADS);
    let mut packs = Vec::new();
    for mut rest in groups.iter().copied() {
        let mut heads: usize = rest.iter().map(|model| model.heads).sum();
        let mut wanted = heads.div_ceil(most).next_multiple_of(threads.div_ceil(groups.len()));
        while !rest.is_empty() {
            let room = heads.div_ceil(wanted).next_multiple_of(lanes).min(most).max(rest[0].heads);
            let pack = split_off(&mut rest, room, |model| model.heads);
            heads -= pack.iter().map(|model| model.heads).sum::<usize>();
            wanted = (wanted - 1).max(1);
            packs.push(pack);
        }
    }
    packs
}

struct Epoch<'a> {
    op: &'a LinearSweep,
    masks: Option<&'a [u64]>,
    packs: &'a [&'a [Model]],
}

impl TaskKernel for Epoch<'_> {
    /// A task is one pack.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, task: usize) {
        let mut pack = Pack::new(simd, self.op, self.packs[task]);
        // SAFETY: these models' parameters, moments and totals belong to this task.
        unsafe {
            match self.op.inputs.floats {
                true => pack.train::<f32>(self.masks),
                false => pack.train::<u8>(self.masks),
            }
        }
    }
}

/// Runs `$body` with the constant `$N` set to `$vectors`, so that a row's sums stay in registers.
macro_rules! with_vectors {
    ($pack:ident, $N:ident => $body:expr) => {
        with_vectors!($pack, $N, $body, 1 2 3 4 5 MAX_VECTORS)
    };
    ($pack:ident, $N:ident, $body:expr, $($n:tt)*) => {
        match $pack.vectors {
            // No code is made for widths that this instruction set never has.
            $($n if const { $n * S::F32_LANES <= MAX_HEADS } => { const $N: usize = $n; outlined!($pack.simd, $body) })*
            _ => unreachable!("`Pack::new` checked the width"),
        }
    };
}

/// Whether the sums of four rows of a pack fit in the registers, and not just those of two.
const fn is_narrow<S: Simd>(vectors: usize) -> bool {
    vectors <= 2 || has_32_registers::<S>()
}

enum Products<'a, T> {
    Sparse(Sparse<'a, T>),
    Dense(Dense),
}

struct Pack<'a, S: Simd> {
    simd: S,
    op: &'a LinearSweep,
    models: &'a [Model],
    vectors: usize,
    /// The inputs of a row, with its padding, whose weights stay zero.
    columns: usize,
    /// The weights and then, for Adam, both moments. Each is `[column][vector]`, the bias last.
    state: Vec<Aligned<S>>,
    /// `[row][vector]`: the logits, then the gradients.
    outputs: Aligned<S>,
    /// For the one-sided models, each `[vector]`: the fields of [`Sides`], of which the sign is 0
    /// in other models' lanes; and the summed loss.
    one_sided: [Aligned<S>; 6],
    /// `[row]`: one vector of logits' `exp(-|z|)`.
    decays: Aligned<S>,
    for_loss: LossBuffers,
}

impl<'a, S: Simd> Pack<'a, S> {
    #[inline(always)]
    fn new(simd: S, op: &'a LinearSweep, models: &'a [Model]) -> Self {
        let vectors = models.iter().map(|model| model.heads).sum::<usize>().div_ceil(S::F32_LANES);
        assert!(vectors <= MAX_VECTORS);
        let columns = op.inputs.pitch * if op.inputs.floats { 1 } else { 4 };
        Self {
            simd,
            op,
            models,
            vectors,
            columns,
            state: vec![
                Aligned::zeros((columns + 1) * vectors);
                op.jobs[0].optimizer.state().count()
            ],
            outputs: Aligned::zeros(op.batch.next_multiple_of(TILE) * vectors),
            one_sided: std::array::from_fn(|_| Aligned::zeros(vectors)),
            decays: Aligned::zeros(op.batch),
            for_loss: LossBuffers::new(op.batch),
        }
    }

    /// Copies the state between the jobs' buffers and the lanes.
    ///
    /// # Safety
    /// No other thread touches these models' parameters, moments and totals.
    unsafe fn exchange(&mut self, inward: bool) {
        let width = self.op.inputs.width;
        let stride = self.vectors * S::F32_LANES;
        let mut lane = 0;
        for model in self.models {
            let Job { optimizer, objective, .. } = &self.op.jobs[model.job];
            // SAFETY: passed on to the caller.
            let (knob, total) = unsafe {
                (objective.knobs.all()[model.index], objective.totals.part_mut(model.index, 1))
            };
            if let Some(sides) = objective.loss.sides(knob) {
                let lines =
                    self.one_sided.each_mut().map(|line| bytemuck::cast_slice_mut::<_, f32>(line));
                let [class, sign, miss, leak, bounded, sum] = lines.map(|line| &mut line[lane]);
                Sides { class: *class, sign: *sign, weights: [*miss, *leak], bounded: *bounded } =
                    sides;
                total[0] += std::mem::take(sum);
            }
            for (buffer, packed) in optimizer.state().zip(&mut self.state) {
                let packed: &mut [f32] = bytemuck::cast_slice_mut(packed);
                for head in 0..model.heads {
                    // SAFETY: passed on to the caller.
                    let (weights, bias) = unsafe {
                        let weights = buffer.part_mut(model.weights + head * width, width);
                        (weights, buffer.part_mut(model.bias + head, 1))
                    };
                    let (lines, last) = packed.split_at_mut(self.columns * stride);
                    let lines = weights.iter_mut().zip(lines.chunks_exact_mut(stride));
                    for (far, line) in lines.chain([(&mut bias[0], last)]) {
                        if inward { line[lane + head] = *far } else { *far = line[lane + head] }
                    }
                }
            }
            lane += model.heads;
        }
    }

    /// # Safety
    /// No other thread touches these models' parameters, moments and totals, or writes any other
    /// buffer of the op.
    #[inline(always)]
    unsafe fn train<T: Raw>(&mut self, masks: Option<&[u64]>) {
        let &mut Self { simd, op, vectors, columns, .. } = self;
        let total = op.samples.total;
        // SAFETY: passed on to the caller.
        let (order, inputs, rates) = unsafe {
            self.exchange(true);
            let order = op.samples.buffer.part(self.models[0].group * total, total);
            (order, bytemuck::cast_slice::<u32, T>(op.inputs.words.all()), op.rates.all())
        };
        let row = |sample: &Sample| &inputs[sample.row as usize * columns..][..columns];
        let mut products = match masks {
            Some(masks) => Products::Sparse(Sparse::<T>::new(masks, op.batch, columns)),
            None => Products::Dense(Dense::new(op.batch, columns)),
        };
        let mut now = Vec::new();
        let mut next = Vec::from_iter(order[..op.batch].iter().map(row));
        let mut later = order.chunks(op.batch).skip(1);
        for (samples, &rate) in order.chunks(op.batch).zip(rates) {
            let next_samples = later.next().unwrap_or_default();
            std::mem::swap(&mut now, &mut next);
            next.clear();
            next.extend(next_samples.iter().map(row));
            let rows = Rows { now: &now, next: &next };
            let (weights, bias) = self.state[0].split_at(columns * vectors);
            let logits = &mut *self.outputs;
            logits.fill(Floats::zero(simd).1);
            match &mut products {
                Products::Dense(dense) => with_vectors!(self, N => if const { is_narrow::<S>(N) } {
                    dense.forward::<S, T, 4, N>(simd, rows, weights, logits);
                } else {
                    dense.forward::<S, T, 2, N>(simd, rows, weights, logits);
                }),
                Products::Sparse(sparse) => {
                    sparse.gather_masks(samples, next_samples);
                    with_vectors!(self, N => sparse.forward::<S, N>(simd, rows, weights, logits));
                }
            }
            let scale = Floats::splat(simd, op.scale);
            for row in logits.chunks_exact_mut(vectors) {
                for (z, &bias) in row.iter_mut().zip(bias) {
                    *z = scale.with(*z).mul_add(scale, scale.with(bias)).1;
                }
            }

            // SAFETY: passed on to the caller.
            outlined!(simd, unsafe { self.loss(samples) });
            outlined!(simd, self.one_sided_loss(samples));

            let grads = &self.outputs[..samples.len() * vectors];
            let (weights, moments) = self.state.split_at_mut(1);
            let moments = moments.as_mut_array().map(|both| both.each_mut().map(|one| &mut **one));
            let decay = op.jobs[0].optimizer.decay;
            let mut update = Update { weights: &mut weights[0], moments, decay, rate, scale: 1.0 };
            for vector in 0..vectors {
                let mut sum = Floats::zero(simd);
                for row in grads.chunks_exact(vectors) {
                    sum = sum + sum.with(row[vector]);
                }
                update.apply(columns * vectors + vector, [sum]);
            }
            let update = &mut Update { scale: op.scale, ..update };
            match &mut products {
                Products::Dense(dense) => with_vectors!(self, N => if const { is_narrow::<S>(N) } {
                    dense.backward::<S, 4, N>(simd, grads, columns, update);
                } else {
                    dense.backward::<S, 2, N>(simd, grads, columns, update);
                }),
                Products::Sparse(sparse) => {
                    with_vectors!(self, N => sparse.backward::<S, N>(simd, grads, columns, update));
                }
            }
        }
        // SAFETY: passed on to the caller.
        unsafe { self.exchange(false) };
    }

    /// Replaces the logits by the gradients, for models whose loss has no [`Sides`]. Such a loss
    /// takes the rows in the lanes, so each model's logits are turned around for it.
    ///
    /// # Safety
    /// As for [`Self::train`].
    #[inline(always)]
    unsafe fn loss(&mut self, samples: &[Sample]) {
        let outputs: &mut [f32] = bytemuck::cast_slice_mut(&mut self.outputs);
        let stride = self.vectors * S::F32_LANES;
        let outputs = &mut outputs[..samples.len() * stride];
        let mut lane = 0;
        for model in self.models {
            let objective = &self.op.jobs[model.job].objective;
            if objective.loss.sides([0.0; 2]).is_some() {
                lane += 1;
                continue;
            }
            for (tile, rows) in outputs.chunks(TILE * stride).enumerate() {
                for head in 0..model.heads {
                    let line =
                        &mut self.for_loss.logits[(tile * model.heads + head) * TILE..][..TILE];
                    let pairs = line.iter_mut().zip(rows.chunks_exact(stride));
                    pairs.for_each(|(z, row)| *z = row[lane + head]);
                }
            }
            // SAFETY: passed on to the caller.
            unsafe { self.for_loss.run(self.simd, objective, model.index, samples) };
            for (tile, rows) in outputs.chunks_mut(TILE * stride).enumerate() {
                for head in 0..model.heads {
                    let line = &self.for_loss.grads[(tile * model.heads + head) * TILE..][..TILE];
                    let pairs = rows.chunks_exact_mut(stride).zip(line);
                    pairs.for_each(|(row, &dz)| row[lane + head] = dz);
                }
            }
            lane += model.heads;
        }
    }

    /// The same for the one-sided models, whose logits can stay where they are.
    #[inline(always)]
    fn one_sided_loss(&mut self, samples: &[Sample]) {
        let simd = self.simd;
        let per_row = 1.0 / samples.len() as f32;
        let [class, sign, miss, leak, bounded, sums] = &mut self.one_sided;
        for vector in 0..self.vectors {
            let sides = Sides {
                class: Floats::new(simd, class[vector]),
                sign: Floats::new(simd, sign[vector]),
                weights: [Floats::new(simd, miss[vector]), Floats::new(simd, leak[vector])],
                bounded: Floats::new(simd, bounded[vector]),
            };
            let flag = sides.sign * sides.sign;
            let mut sum = Floats::zero(simd);
            if flag.sum() == 0.0 {
                continue;
            }
            let ours = flag.above(sum);
            // In one loop, a row's chain would be too long for the processor to overlap the next.
            for (e, row) in self.decays.iter_mut().zip(self.outputs.chunks_exact(self.vectors)) {
                *e = Floats::new(simd, row[vector]).decay().1;
            }
            let rows = self.outputs.chunks_exact_mut(self.vectors).zip(self.decays.iter());
            for (sample, (row, &e)) in samples.iter().zip(rows) {
                let z = Floats::new(simd, row[vector]);
                let (loss, grad) = sides.loss(z.like(sample.answer as f32), z, z.with(e));
                sum = sum + loss;
                row[vector] = ours.select(grad * per_row, z).1;
            }
            sums[vector] = (Floats::new(simd, sums[vector]) + sum).1;
        }
    }
}
