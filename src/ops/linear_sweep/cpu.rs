//! The fused linear sweep on the CPU.
//!
//! The heads of several models, a pack, lie side by side in the vector lanes, and only the inputs
//! that are not zero are visited: a fifth of MNIST. Bit masks say which those are. The forward pass
//! goes along each row's mask and the backward pass down each column's, so that in both the sums
//! stay in registers. A thread takes a pack through a whole epoch, and waits for no other. Lanes
//! never mix, so a model's bits do not depend on its pack.

use bytemuck::Pod;

use super::layout::{Job, LinearSweep, Model};
use crate::device::simd::{ones, pack_flags};
use crate::ops::batch::{Row, Sample};
use crate::ops::fused::{LossBuffers, split_off};
use crate::ops::loss::Sides;
use crate::ops::optimizer::{Rate, adam, sgd};
use crate::runtime::prelude::*;

/// The widest pack: a row's sums then take half of AVX2's registers.
const MAX_VECTORS: usize = 8;
/// The most heads in a pack. For MNIST its weights then take 200 KB, which any L2 cache holds.
const MAX_HEADS: usize = 64;

/// The bits of a mask.
const WORD: usize = 64;

/// An input, as it is stored.
trait Raw: Pod {
    fn value(self) -> f32;
}

impl Raw for f32 {
    #[inline(always)]
    fn value(self) -> f32 {
        self
    }
}

impl Raw for u8 {
    /// A vector can be filled straight from a table, which is quicker than a conversion.
    #[inline(always)]
    fn value(self) -> f32 {
        static VALUES: [f32; 256] = {
            let mut values = [0.0; 256];
            let mut byte = 0;
            while byte < 256 {
                values[byte] = byte as f32;
                byte += 1;
            }
            values
        };
        VALUES[usize::from(self)]
    }
}

/// `[row][word]`: a bit for each input that is not zero. No bit is set past the width.
fn row_masks(op: &LinearSweep) -> Vec<u64> {
    fn of<T: Raw>(row: &[T]) -> impl Iterator<Item = u64> {
        row.chunks(WORD).map(|values| {
            let mut flags = [0; WORD];
            flags.iter_mut().zip(values).for_each(|(flag, x)| *flag = u8::from(x.value() != 0.0));
            pack_flags(&flags)
        })
    }
    // SAFETY: no other op is running.
    let words = unsafe { op.inputs.words.all() };
    let mut masks = Vec::new();
    for row in 0..op.inputs.rows {
        match op.inputs.row(words, row) {
            Row::Bytes(row) => masks.extend(of(row)),
            Row::Floats(row) => masks.extend(of(row)),
        }
    }
    masks
}

/// Swaps the rows and columns of a square of bits, by swapping ever smaller off-diagonal blocks.
#[inline(always)]
fn transpose(square: &mut [u64; WORD]) {
    #[inline(always)]
    fn swap<const SIZE: usize>(square: &mut [u64; WORD]) {
        let low_halves = u64::MAX / ((1 << SIZE) + 1);
        for block in square.chunks_exact_mut(2 * SIZE) {
            for i in 0..SIZE {
                let differ = ((block[i] >> SIZE) ^ block[i + SIZE]) & low_halves;
                block[i] ^= differ << SIZE;
                block[i + SIZE] ^= differ;
            }
        }
    }
    swap::<32>(square);
    swap::<16>(square);
    swap::<8>(square);
    swap::<4>(square);
    swap::<2>(square);
    swap::<1>(square);
}

pub(super) fn run(op: &LinearSweep, cpu: Cpu<'_>) {
    let masks = op.masks.get_or_init(|| row_masks(op));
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
    masks: &'a [u64],
    packs: &'a [&'a [Model]],
}

impl Kernel for Epoch<'_> {
    /// A task is one pack.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        for &models in &self.packs[tasks] {
            let mut pack = Pack::new(simd, self.op, self.masks, models);
            // SAFETY: these models' parameters, moments and totals belong to this task.
            unsafe { if self.op.inputs.floats { pack.train::<f32>() } else { pack.train::<u8>() } }
        }
    }
}

/// Runs `$body` with the constant `$N` set to `$vectors`, so that a row's sums stay in registers.
macro_rules! with_vectors {
    ($pack:ident, $N:ident => $body:expr) => {
        with_vectors!($pack, $N, $body, 1 2 3 4 5 6 7 MAX_VECTORS)
    };
    ($pack:ident, $N:ident, $body:expr, $($n:tt)*) => {
        match $pack.vectors {
            $($n => { const $N: usize = $n; outlined!($pack.simd, $body) })*
            _ => unreachable!("`Pack::new` checked the width"),
        }
    };
}

struct Pack<'a, S: Simd> {
    simd: S,
    op: &'a LinearSweep,
    masks: &'a [u64],
    models: &'a [Model],
    vectors: usize,
    /// The weights and then, for Adam, both moments. Each is `[column][vector]`, the bias last.
    state: Vec<Aligned<S>>,
    /// `[row][vector]`: the logits, then the gradients.
    outputs: Aligned<S>,
    /// `[word][square of rows]`: the batch's masks, first by row and then by column.
    squares: Vec<[u64; WORD]>,
    /// `[word][row][WORD]`: the batch's inputs. The rows themselves lie on as many pages, and the
    /// backward pass would go from one to the next for every input.
    staged: Vec<f32>,
    /// For the one-sided models, each `[vector]`: the fields of [`Sides`], of which the sign is 0
    /// in other models' lanes; and the summed loss.
    one_sided: [Aligned<S>; 6],
    for_loss: LossBuffers,
}

impl<'a, S: Simd> Pack<'a, S> {
    #[inline(always)]
    fn new(simd: S, op: &'a LinearSweep, masks: &'a [u64], models: &'a [Model]) -> Self {
        let vectors = models.iter().map(|model| model.heads).sum::<usize>().div_ceil(S::F32_LANES);
        assert!(vectors <= MAX_VECTORS);
        let width = op.inputs.width;
        let staged_word = if op.inputs.floats { WORD } else { WORD / 4 };
        Self {
            simd,
            op,
            masks,
            models,
            vectors,
            state: vec![
                Aligned::zeros((width + 1) * vectors);
                op.jobs[0].optimizer.state().count()
            ],
            outputs: Aligned::zeros(op.batch * vectors),
            squares: vec![[0; WORD]; width.div_ceil(WORD) * op.batch.div_ceil(WORD)],
            staged: vec![0.0; width.div_ceil(WORD) * op.batch * staged_word],
            one_sided: std::array::from_fn(|_| Aligned::zeros(vectors)),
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
                    let lines = packed.chunks_exact_mut(stride);
                    for (far, line) in weights.iter_mut().chain(bias).zip(lines) {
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
    unsafe fn train<T: Raw>(&mut self) {
        let op = self.op;
        let total = self.op.samples.total;
        let words = self.op.inputs.width.div_ceil(WORD);
        // SAFETY: passed on to the caller.
        let (order, inputs, rates) = unsafe {
            self.exchange(true);
            let order = op.samples.buffer.part(self.models[0].group * total, total);
            (order, op.inputs.words.all(), op.rates.all())
        };
        let row = |sample: &Sample| {
            &bytemuck::cast_slice::<u32, T>(&inputs[sample.row as usize * op.inputs.pitch..])
                [..op.inputs.width]
        };
        let mut rows = Vec::new();
        let mut next = Vec::from_iter(order[..op.batch].iter().map(row));
        for (step, (samples, &rate)) in order.chunks(op.batch).zip(rates).enumerate() {
            std::mem::swap(&mut rows, &mut next);
            next.clear();
            for sample in order.iter().skip((step + 1) * op.batch).take(op.batch) {
                next.push(row(sample));
                for line in self.masks[sample.row as usize * words..][..words].iter().step_by(6) {
                    prefetch(line);
                }
            }
            self.gather_masks(samples);
            with_vectors!(self, N => self.forward::<T, N>([&rows, &next]));
            // SAFETY: passed on to the caller.
            unsafe { self.loss(samples) };
            self.one_sided_loss(samples);
            for square in &mut self.squares {
                transpose(square);
            }
            with_vectors!(self, N => self.backward::<T, N>(samples.len(), rate));
        }
        // SAFETY: passed on to the caller.
        unsafe { self.exchange(false) };
    }

    #[inline(always)]
    fn gather_masks(&mut self, samples: &[Sample]) {
        let words = self.op.inputs.width.div_ceil(WORD);
        let down = self.op.batch.div_ceil(WORD);
        self.squares.fill([0; WORD]);
        for (r, sample) in samples.iter().enumerate() {
            for (word, &mask) in
                self.masks[sample.row as usize * words..][..words].iter().enumerate()
            {
                self.squares[word * down + r / WORD][r % WORD] = mask;
            }
        }
    }

    #[inline(always)]
    fn forward<T: Raw, const N: usize>(&mut self, [rows, next]: [&[&[T]]; 2]) {
        let batch = self.op.batch;
        let staged = bytemuck::cast_slice_mut::<f32, T>(&mut self.staged).as_chunks_mut::<WORD>().0;
        let simd = self.simd;
        let down = self.op.batch.div_ceil(WORD);
        let (weights, bias) = self.state[0].as_chunks::<N>().0.split_at(self.op.inputs.width);
        for (r, (row, logits)) in rows.iter().zip(self.outputs.as_chunks_mut::<N>().0).enumerate() {
            let mut sum = [Floats::zero(simd); N];
            let ahead = next.get(r).unwrap_or(row);
            let words = self.squares.chunks_exact(down).zip(row.chunks(WORD));
            for (word, (squares, values)) in words.enumerate() {
                // Rows come in random order, from more memory than the nearer caches hold.
                for line in (0..WORD).step_by(64 / size_of::<T>()) {
                    prefetch(ahead.as_ptr().wrapping_add(word * WORD + line));
                }
                let staged = &mut staged[word * batch + r];
                match values.as_array() {
                    Some(whole) => *staged = *whole,
                    None => staged[..values.len()].copy_from_slice(values),
                }
                for bit in ones(squares[r / WORD][r % WORD]) {
                    let at = word * WORD + bit;
                    // SAFETY: no bit is set past the width.
                    let (x, weights) =
                        unsafe { (row.get_unchecked(at), weights.get_unchecked(at)) };
                    for (sum, &w) in sum.iter_mut().zip(weights) {
                        *sum = Floats::splat(simd, x.value()).mul_add(Floats::new(simd, w), *sum);
                    }
                }
            }
            for ((logit, sum), bias) in logits.iter_mut().zip(sum).zip(bias[0]) {
                *logit = sum.mul_add(sum.like(self.op.scale), Floats::new(simd, bias)).1;
            }
        }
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
            for (sample, row) in samples.iter().zip(self.outputs.chunks_exact_mut(self.vectors)) {
                let z = Floats::new(simd, row[vector]);
                let (loss, grad) = sides.loss(z.like(sample.answer as f32), z);
                sum = sum + loss;
                row[vector] = ours.select(grad * per_row, z).1;
            }
            sums[vector] = (Floats::new(simd, sums[vector]) + sum).1;
        }
    }

    /// Sums each column's gradient over the batch, and updates its weights at once.
    #[inline(always)]
    fn backward<T: Raw, const N: usize>(&mut self, rows: usize, rate: Rate) {
        let batch = self.op.batch;
        let staged = bytemuck::cast_slice::<f32, T>(&self.staged).as_chunks::<WORD>().0;
        let simd = self.simd;
        let width = self.op.inputs.width;
        let down = self.op.batch.div_ceil(WORD);
        let grads = &self.outputs.as_chunks::<N>().0[..rows];
        let decay = self.op.jobs[0].optimizer.decay;
        let (weights, moments) = self.state.split_at_mut(1);
        for (column, weights) in weights[0].as_chunks_mut::<N>().0.iter_mut().enumerate() {
            let mut sum = [Floats::zero(simd); N];
            let mut scale = self.op.scale;
            if column == width {
                scale = 1.0;
                for grads in grads {
                    for (sum, &grad) in sum.iter_mut().zip(grads) {
                        *sum = *sum + Floats::new(simd, grad);
                    }
                }
            } else {
                let squares = &self.squares[column / WORD * down..][..down];
                for (square, masks) in squares.iter().enumerate() {
                    let inputs =
                        staged.as_ptr().wrapping_add(column / WORD * batch + square * WORD);
                    let grads = grads.as_ptr().wrapping_add(square * WORD);
                    for bit in ones(masks[column % WORD]) {
                        // SAFETY: only the batch's rows have bits.
                        let (x, grads) =
                            unsafe { ((*inputs.add(bit))[column % WORD], &*grads.add(bit)) };
                        let x = Floats::splat(simd, x.value());
                        for (sum, &grad) in sum.iter_mut().zip(grads) {
                            *sum = x.mul_add(Floats::new(simd, grad), *sum);
                        }
                    }
                }
            }
            if let [first, second] = moments {
                for (at, (w, sum)) in (column * N..).zip(weights.iter_mut().zip(sum)) {
                    adam([w, &mut first[at], &mut second[at]], sum * scale, decay, rate);
                }
            } else {
                for (w, sum) in weights.iter_mut().zip(sum) {
                    *w = sgd(Floats::new(simd, *w), sum * scale, decay, rate).1;
                }
            }
        }
    }
}
