//! The fused linear sweep on the CPU.
//!
//! The heads of several models, a pack, lie side by side in the vector lanes, and only the inputs
//! that are not zero are visited: a fifth of MNIST. A thread takes a pack through a whole epoch,
//! and waits for no other. A step goes through the columns in blocks whose weights fit in L1.
//! Lanes never mix, so a model's bits do not depend on its pack.

use std::ops::Range;

use bytemuck::Zeroable;

use super::{LinearSweep, Model};
use crate::device::simd::{Aligned, Cpu, Floats, Kernel, Simd, prefetch};
use crate::ops::TILE;
use crate::ops::batch::{Draw, Row};
use crate::ops::update::{Rate, adam};

/// The widest pack: a row's sums then take half of AVX2's registers.
const MAX_VECTORS: usize = 8;
/// The most heads in a pack. For MNIST its weights then take 200 KB, which any L2 cache holds.
const MAX_HEADS: usize = 64;

/// Rows are cut every so many columns, and a block is as many of these spans as fit in `L1_BYTES`.
const SPAN: usize = 32;
/// Half of the smallest L1 cache in use. The batch's logits and inputs need the rest.
const L1_BYTES: usize = 20 << 10;

#[derive(Clone, Copy)]
struct Entry {
    column: u32,
    value: f32,
}

/// The scaled inputs that are not zero, for the rows in use. Each row ends with a 1 for the bias.
pub(super) struct SparseRows {
    spans: usize,
    /// `[row][span]`, and one more for the end.
    starts: Vec<usize>,
    entries: Vec<Entry>,
}

impl SparseRows {
    fn new(op: &LinearSweep) -> Self {
        // SAFETY: no other op is running.
        let (draws, words) = unsafe { (op.draws.buffer.all(), op.inputs.words.all()) };
        let mut used = vec![false; op.inputs.rows];
        draws.iter().for_each(|draw| used[draw.row as usize] = true);
        let (spans, mut starts, mut entries) =
            ((op.inputs.width + 1).div_ceil(SPAN), Vec::new(), Vec::new());
        let mut values = Vec::new();
        for (row, used) in used.into_iter().enumerate() {
            values.clear();
            if used {
                match op.inputs.row(words, row) {
                    Row::Bytes(row) => values.extend(row.iter().map(|&x| f32::from(x) * op.scale)),
                    Row::Floats(row) => values.extend(row.iter().map(|&x| x * op.scale)),
                }
                values.push(1.0);
            }
            let mut all = (0..).zip(&values).map(|(column, &value)| Entry { column, value });
            for _ in 0..spans {
                starts.push(entries.len());
                entries.extend(all.by_ref().take(SPAN).filter(|entry| entry.value != 0.0));
            }
        }
        starts.push(entries.len());
        Self { spans, starts, entries }
    }

    /// The spans that go together, for weights of this many bytes to a column.
    #[inline(always)]
    fn blocks(&self, column_bytes: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (spans, together) = (self.spans, (L1_BYTES / (SPAN * column_bytes)).max(1));
        (0..spans).step_by(together).map(move |first| first..spans.min(first + together))
    }

    #[inline(always)]
    fn prefetch_starts(&self, draw: &Draw) {
        for line in self.starts[draw.row as usize * self.spans..][..=self.spans].chunks(8) {
            prefetch(line.as_ptr());
        }
    }

    #[inline(always)]
    fn of(&self, draw: &Draw, spans: &Range<usize>) -> &[Entry] {
        let row = draw.row as usize * self.spans;
        &self.entries[self.starts[row + spans.start]..self.starts[row + spans.end]]
    }
}

pub(super) fn run(op: &LinearSweep, cpu: Cpu<'_>) {
    let rows = op.sparse.get_or_init(|| SparseRows::new(op));
    let packs = cut_packs(&op.models, cpu.isa.lanes(), cpu.pool.threads());
    cpu.launch(&Epoch { op, rows, packs: &packs }, packs.len(), usize::MAX);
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
            let mut taken = 0;
            let count =
                rest.iter().take_while(|model| (taken += model.heads, taken <= room).1).count();
            let pack;
            (pack, rest) = rest.split_at(count);
            heads -= pack.iter().map(|model| model.heads).sum::<usize>();
            wanted = (wanted - 1).max(1);
            packs.push(pack);
        }
    }
    packs
}

struct Epoch<'a> {
    op: &'a LinearSweep,
    rows: &'a SparseRows,
    packs: &'a [&'a [Model]],
}

impl Kernel for Epoch<'_> {
    /// A task is one pack.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        for &models in &self.packs[tasks] {
            let mut pack = Pack::new(simd, self.op, self.rows, models);
            // SAFETY: these models' parameters, moments and totals belong to this task.
            unsafe { pack.train() };
        }
    }
}

/// Runs `$body` with the constant `$N` set to `$vectors`, so that a row's sums stay in registers.
macro_rules! with_vectors {
    ($vectors:expr, $N:ident => $body:expr) => {
        with_vectors!($vectors, $N, $body, 1 2 3 4 5 6 7)
    };
    ($vectors:expr, $N:ident, $body:expr, $($n:literal)*) => {
        match $vectors {
            $($n => { const $N: usize = $n; $body })*
            _ => { const $N: usize = MAX_VECTORS; $body }
        }
    };
}

struct Pack<'a, S: Simd> {
    simd: S,
    op: &'a LinearSweep,
    rows: &'a SparseRows,
    models: &'a [Model],
    vectors: usize,
    /// The weights and then, for Adam, both moments. Each is `[column][vector]`.
    state: Vec<Aligned<S>>,
    /// For Adam.
    gradients: Aligned<S>,
    /// SGD's decay, kept aside so that a step need not touch every weight: the true weights are
    /// the stored ones times this.
    shrink: f64,
    /// `[row][vector]`: the logits, then the slopes.
    outputs: Aligned<S>,
    /// One model's logits and slopes as the loss wants them, and the loss's scratch.
    for_loss: [Vec<f32>; 3],
}

impl<'a, S: Simd> Pack<'a, S> {
    #[inline(always)]
    fn new(simd: S, op: &'a LinearSweep, rows: &'a SparseRows, models: &'a [Model]) -> Self {
        let vectors = models.iter().map(|model| model.heads).sum::<usize>().div_ceil(S::F32_LANES);
        assert!(vectors <= MAX_VECTORS);
        let zeros = |lines: usize| Aligned::zeros(lines * vectors);
        let (adam, columns) = (op.jobs[0].optimiser.moments.is_some(), op.inputs.width + 1);
        Self {
            simd,
            op,
            rows,
            models,
            vectors,
            state: vec![zeros(columns); if adam { 3 } else { 1 }],
            gradients: zeros(if adam { columns } else { 0 }),
            shrink: 1.0,
            outputs: zeros(op.batch),
            for_loss: [3, 3, 2].map(|lines| vec![0.0; lines * op.batch.next_multiple_of(TILE)]),
        }
    }

    /// Copies the state between the jobs' buffers and the lanes.
    ///
    /// # Safety
    /// No other thread touches these models' parameters and moments.
    unsafe fn exchange(&mut self, inward: bool) {
        let (width, stride, mut lane) = (self.op.inputs.width, self.vectors * S::F32_LANES, 0);
        for model in self.models {
            let optimiser = &self.op.jobs[model.job].optimiser;
            let buffers =
                std::iter::once(&optimiser.parameters).chain(optimiser.moments.iter().flatten());
            for (buffer, packed) in buffers.zip(&mut self.state) {
                let packed: &mut [f32] = bytemuck::cast_slice_mut(packed);
                for (head, column) in
                    (0..model.heads).flat_map(|h| (0..=width).map(move |c| (h, c)))
                {
                    // SAFETY: passed on to the caller.
                    let far =
                        unsafe { &mut buffer.part_mut(model.parameter(head, column, width), 1)[0] };
                    let near = &mut packed[column * stride + lane + head];
                    if inward { *near = *far } else { *far = *near }
                }
            }
            lane += model.heads;
        }
    }

    /// # Safety
    /// No other thread touches these models' parameters, moments and totals, or writes any other
    /// buffer of the op.
    #[inline(always)]
    unsafe fn train(&mut self) {
        let (op, total) = (self.op, self.op.draws.total);
        // SAFETY: passed on to the caller.
        unsafe {
            let order = op.draws.buffer.part(self.models[0].group * total, total);
            self.exchange(true);
            for (step, &rate) in op.rates.all().iter().enumerate() {
                let rest = &order[step * op.batch..];
                let (draws, next) = rest.split_at(op.batch.min(rest.len()));
                for draw in next.iter().take(op.batch) {
                    self.rows.prefetch_starts(draw);
                }
                with_vectors!(self.vectors, N => self.forward::<N>(draws));
                self.loss(draws);
                self.update([draws, next], rate);
            }
            self.settle();
            self.exchange(false);
        }
    }

    #[inline(always)]
    fn forward<const N: usize>(&mut self, draws: &[Draw]) {
        let (simd, weights) = (self.simd, self.state[0].as_chunks::<N>().0);
        assert_eq!(weights.len(), self.op.inputs.width + 1);
        self.outputs.fill(S::f32s::zeroed());
        for block in self.rows.blocks(N * size_of::<S::f32s>()) {
            for (draw, logits) in draws.iter().zip(self.outputs.as_chunks_mut::<N>().0) {
                let mut sum = *logits;
                for &Entry { column, value } in self.rows.of(draw, &block) {
                    // SAFETY: a column is at most the width.
                    let weights = unsafe { weights.get_unchecked(column as usize) };
                    for (sum, &w) in sum.iter_mut().zip(weights) {
                        *sum = Floats::splat(simd, value)
                            .mul_add(Floats::new(simd, w), Floats::new(simd, *sum))
                            .1;
                    }
                }
                *logits = sum;
            }
        }
        for logit in self.outputs.iter_mut() {
            *logit = (Floats::new(simd, *logit) * self.shrink as f32).1;
        }
    }

    /// Replaces the logits by the slopes.
    ///
    /// # Safety
    /// As for [`Self::train`].
    #[inline(always)]
    unsafe fn loss(&mut self, draws: &[Draw]) {
        let outputs: &mut [f32] = bytemuck::cast_slice_mut(&mut self.outputs);
        let (stride, [logits, slopes, scratch]) = (self.vectors * S::F32_LANES, &mut self.for_loss);
        let (outputs, mut lane) = (&mut outputs[..draws.len() * stride], 0);
        for model in self.models {
            for (tile, rows) in outputs.chunks(TILE * stride).enumerate() {
                for head in 0..model.heads {
                    let line = &mut logits[(tile * model.heads + head) * TILE..][..TILE];
                    line.iter_mut()
                        .zip(rows.chunks_exact(stride))
                        .for_each(|(z, row)| *z = row[lane + head]);
                }
            }
            let objective = &self.op.jobs[model.job].objective;
            // SAFETY: passed on to the caller.
            unsafe { objective.add_batch(self.simd, model.index, draws, logits, slopes, scratch) };
            for (tile, rows) in outputs.chunks_mut(TILE * stride).enumerate() {
                for head in 0..model.heads {
                    let line = &slopes[(tile * model.heads + head) * TILE..][..TILE];
                    rows.chunks_exact_mut(stride)
                        .zip(line)
                        .for_each(|(row, &dz)| row[lane + head] = dz);
                }
            }
            lane += model.heads;
        }
    }

    /// Adds `factor` times the gradient to Adam's gradients, or for SGD straight to the weights.
    #[inline(always)]
    fn backward<const N: usize>(&mut self, [draws, next]: [&[Draw]; 2], factor: f32) {
        let into = if self.gradients.is_empty() { &mut self.state[0] } else { &mut self.gradients };
        let (simd, into) = (self.simd, into.as_chunks_mut::<N>().0);
        assert_eq!(into.len(), self.op.inputs.width + 1);
        for slope in self.outputs.iter_mut() {
            *slope = (Floats::new(simd, *slope) * factor).1;
        }
        for block in self.rows.blocks(N * size_of::<S::f32s>()) {
            for (r, (draw, &slopes)) in
                draws.iter().zip(self.outputs.as_chunks::<N>().0).enumerate()
            {
                // Rows come in random order, from far more memory than the caches hold.
                for line in next.get(r).map_or(&[][..], |next| self.rows.of(next, &block)).chunks(8)
                {
                    prefetch(line.as_ptr());
                }
                for &Entry { column, value } in self.rows.of(draw, &block) {
                    // SAFETY: a column is at most the width.
                    let sums = unsafe { into.get_unchecked_mut(column as usize) };
                    for (sum, slope) in sums.iter_mut().zip(slopes) {
                        *sum = Floats::new(simd, slope)
                            .mul_add(Floats::splat(simd, value), Floats::new(simd, *sum))
                            .1;
                    }
                }
            }
        }
    }

    /// Folds `shrink` into the weights.
    #[inline(always)]
    fn settle(&mut self) {
        for w in self.state[0].iter_mut() {
            *w = (Floats::new(self.simd, *w) * self.shrink as f32).1;
        }
        self.shrink = 1.0;
    }

    #[inline(always)]
    fn update(&mut self, batches: [&[Draw]; 2], rate: Rate) {
        let (simd, decay, mut factor) = (self.simd, self.op.jobs[0].optimiser.decay, 1.0);
        if self.gradients.is_empty() {
            self.shrink *= 1.0 - f64::from(rate.step) * f64::from(decay);
            if self.shrink < 0.99 {
                self.settle();
            }
            factor = (-f64::from(rate.step) / self.shrink) as f32;
        }
        with_vectors!(self.vectors, N => self.backward::<N>(batches, factor));
        if let [w, m, v] = &mut self.state[..] {
            for (((w, m), v), gradient) in
                w.iter_mut().zip(&mut **m).zip(&mut **v).zip(&mut *self.gradients)
            {
                let old = [Floats::new(simd, *w), Floats::new(simd, *m), Floats::new(simd, *v)];
                let new = adam(old, Floats::new(simd, *gradient), decay, rate);
                (*w, *m, *v, *gradient) = (new[0].1, new[1].1, new[2].1, S::f32s::zeroed());
            }
        }
    }
}
