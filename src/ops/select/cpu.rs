//! Selection on the CPU. In each kernel but the last, a task is one model.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::sweep::Best;
use super::{FirstFire, Reading, Readout, ThresholdSweep, TopScores, fires};
use crate::device::simd::{Cpu, Kernel, Simd, ones, pack_flags};

impl Kernel for Readout {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        let (models, heads, rows) = (self.scores.models, self.scores.heads, self.scores.rows);
        let (mut answers, mut of_list) = (Vec::new(), None);
        for model in tasks {
            let list = self.listed.start_for(model, models);
            // SAFETY: this model's offers belong to this task, and no task writes the rest.
            let (logits, samples, confidence, wrong) = unsafe {
                (
                    self.scores.data.part(model * heads * rows, heads * rows),
                    self.listed.buffer.part(list, rows),
                    self.offers.confidence.part_mut(model * rows, rows),
                    self.offers.wrong.part_mut(model * rows, rows),
                )
            };
            if of_list.replace(list) != Some(list) {
                answers = samples.iter().map(|draw| draw.answer).collect();
            }
            let inputs = (&logits[..rows], &logits[heads.min(2) * rows - rows..], &answers[..]);
            // With the reading a constant, each loop becomes vector code.
            match self.readings[model] {
                Reading::FromBelow => read(Reading::FromBelow, inputs, confidence, wrong),
                Reading::FromAbove => read(Reading::FromAbove, inputs, confidence, wrong),
                Reading::Margin => read(Reading::Margin, inputs, confidence, wrong),
                Reading::GateHigh => read(Reading::GateHigh, inputs, confidence, wrong),
                Reading::GateLow => read(Reading::GateLow, inputs, confidence, wrong),
            }
        }
    }
}

#[inline(always)]
fn read(
    reading: Reading,
    (first, second, answers): (&[f32], &[f32], &[u32]),
    confidence: &mut [f32],
    wrong: &mut [u8],
) {
    let rows = first.iter().zip(second).zip(answers);
    for ((confidence, wrong), ((&z, &t), &cloud)) in confidence.iter_mut().zip(wrong).zip(rows) {
        let (sure, answer) = reading.offer(|head| if head == 0 { z } else { t });
        (*confidence, *wrong) = (sure, u8::from(u32::from(answer) != cloud));
    }
}

/// An integer that falls as the float rises, and is quicker to sort. It is its own inverse on bits.
#[inline(always)]
fn falling(bits: u32) -> u32 {
    bits ^ if bits >> 31 == 0 { 0x7fff_ffff } else { 0 }
}

impl Kernel for TopScores {
    /// A sample of the rows gives a cut that few more than the wanted ones pass, and only those are
    /// sorted. If too few pass, the cut is dropped; so the sample decides the time, not the result.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        const STRIDE: usize = 32;
        let (rows, count, any) =
            (self.offers.rows, self.thresholds.count, u8::from(!self.only_wrong));
        for model in tasks {
            // SAFETY: this model's scratch and thresholds belong to this task, and no task
            // writes the offers.
            let (confidence, wrong, keys, out) = unsafe {
                (
                    self.offers.confidence.part(model * rows, rows),
                    self.offers.wrong.part(model * rows, rows),
                    bytemuck::cast_slice_mut::<f32, u32>(self.scratch.part_mut(model * rows, rows)),
                    self.thresholds.values.part_mut(model * count, count),
                )
            };
            let mut len = 0;
            for row in (0..rows).step_by(STRIDE) {
                keys[len] = falling(confidence[row].to_bits());
                len += usize::from((wrong[row] | any != 0) & !confidence[row].is_nan());
            }
            let rank = count / STRIDE + 3 * (count / STRIDE + 1).isqrt();
            let sampled = (rank < len)
                .then(|| f32::from_bits(falling(*keys[..len].select_nth_unstable(rank).1)));

            for cut in sampled.into_iter().chain([f32::NEG_INFINITY]) {
                len = 0;
                for (confidence, wrong) in confidence.chunks(64).zip(wrong.chunks(64)) {
                    let mut flags = [0; 64];
                    for ((flag, &sure), &wrong) in flags.iter_mut().zip(confidence).zip(wrong) {
                        *flag = u8::from(sure >= cut) & (wrong | any);
                    }
                    for row in ones(pack_flags(&flags)) {
                        keys[len] = falling(confidence[row].to_bits());
                        len += 1;
                    }
                }
                if len >= count {
                    keys[..len].select_nth_unstable(count - 1);
                    break;
                }
            }
            let keys = &mut keys[..len.min(count)];
            keys.sort_unstable();
            out[keys.len()..].fill(f32::NEG_INFINITY);
            out.iter_mut().zip(keys).for_each(|(out, key)| *out = f32::from_bits(falling(*key)));
        }
    }
}

impl Kernel for FirstFire {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        let (rows, count) = (self.offers.rows, self.thresholds.count);
        for model in tasks {
            // SAFETY: this model's indices belong to this task, and no task writes the rest.
            let (confidence, list, first) = unsafe {
                (
                    self.offers.confidence.part(model * rows, rows),
                    self.thresholds.values.part(model * count, count),
                    self.first.part_mut(model * rows, rows),
                )
            };
            match self.inclusive {
                true => bisect(confidence, list, first, true),
                false => bisect(confidence, list, first, false),
            }
        }
    }
}

/// Most rows fire at the first threshold or never, which vector code settles. The rest are bisected
/// several at a time and without branches, so that their loads overlap.
#[inline(always)]
fn bisect(confidence: &[f32], list: &[f32], first: &mut [u32], inclusive: bool) {
    const TOGETHER: usize = 8;
    let (Some(&highest), Some(&lowest)) = (list.first(), list.last()) else { return first.fill(0) };
    let mut between = Vec::with_capacity(confidence.len());
    for (word, (confidence, first)) in confidence.chunks(64).zip(first.chunks_mut(64)).enumerate() {
        let mut flags = [0; 64];
        for ((flag, first), &sure) in flags.iter_mut().zip(first).zip(confidence) {
            let [always, ever] = [fires(sure, highest, inclusive), fires(sure, lowest, inclusive)];
            // `FirstFire::new` checked that the count fits.
            (*flag, *first) =
                (u8::from(ever & !always), if always { 0 } else { list.len() as u32 });
        }
        ones(pack_flags(&flags)).for_each(|bit| between.push(word * 64 + bit));
    }
    for rows in between.chunks(TOGETHER) {
        let sure: [f32; TOGETHER] =
            std::array::from_fn(|i| confidence[rows[i.min(rows.len() - 1)]]);
        // The answer is among the `left` indices from `low`.
        let (mut low, mut left) = ([0; TOGETHER], list.len());
        while left > 1 {
            let half = left / 2;
            for (low, sure) in low.iter_mut().zip(sure) {
                // SAFETY: `low + left` is at most the length, and `1 <= half < left`.
                let threshold = unsafe { *list.get_unchecked(*low + half - 1) };
                *low = select_unpredictable(fires(sure, threshold, inclusive), *low, *low + half);
            }
            left -= half;
        }
        rows.iter().zip(low).for_each(|(&row, low)| first[row] = low as u32);
    }
}

/// A pair answers where either model fires, less twice where both do. The first is known for each
/// model alone, and both fire on few rows, which bitsets find. So a pair never reads most rows.
///
/// For each model the scratch has its counts at each index, and then the rows on which it ever fires.
pub(super) fn sweep(op: &ThresholdSweep, cpu: Cpu<'_>) {
    let (offers, count) = (&op.fired.offers, op.fired.thresholds.count);
    cpu.launch(&CountModels(op), offers.models, (offers.rows + count) * 32);
    cpu.launch(&SweepPairs(op), op.pairs.len(), offers.rows + count * 32);
    // SAFETY: the threads are done.
    let (bests, pair_bests) = unsafe { (op.bests.all_mut(), op.pair_bests.all()) };
    for (best, of_pairs) in bests.iter_mut().zip(pair_bests.chunks(op.pairs.len())) {
        *best = of_pairs.iter().copied().fold(Best::NONE, Best::better);
    }
}

pub(super) fn scratch_for_a_model(fired: &FirstFire) -> usize {
    fired.thresholds.count + fired.offers.rows.div_ceil(64)
}

#[inline(always)]
fn mark(wrong: u8) -> u64 {
    1 + (u64::from(wrong) << 32)
}

struct CountModels<'a>(&'a ThresholdSweep);

impl Kernel for CountModels<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        let (fired, len) = (&self.0.fired, scratch_for_a_model(&self.0.fired));
        let (rows, count) = (fired.offers.rows, fired.thresholds.count);
        for model in tasks {
            // SAFETY: this model's scratch belongs to this task, and no task writes the rest.
            let (first, wrong, scratch) = unsafe {
                (
                    fired.first.part(model * rows, rows),
                    fired.offers.wrong.part(model * rows, rows),
                    self.0.scratch.part_mut(model * len, len),
                )
            };
            let (counts, ever) = scratch.split_at_mut(count);
            counts.fill(0);
            for ((ever, first), wrong) in
                ever.iter_mut().zip(first.chunks(64)).zip(wrong.chunks(64))
            {
                let mut flags = [0; 64];
                flags
                    .iter_mut()
                    .zip(first)
                    .for_each(|(flag, &index)| *flag = u8::from((index as usize) < count));
                *ever = pack_flags(&flags);
                ones(*ever).for_each(|row| counts[first[row] as usize] += mark(wrong[row]));
            }
            let mut sum = 0;
            for step in counts {
                sum += *step;
                *step = sum;
            }
        }
    }
}

struct SweepPairs<'a>(&'a ThresholdSweep);

impl Kernel for SweepPairs<'_> {
    /// A task is one pair.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        let (op, len) = (self.0, scratch_for_a_model(&self.0.fired));
        let (rows, count) = (op.fired.offers.rows, op.fired.thresholds.count);
        // SAFETY: no task writes these.
        let (pairs, limits, scratch, first, wrong) = unsafe {
            (
                op.pairs.all(),
                op.limits.all(),
                op.scratch.all(),
                op.fired.first.all(),
                op.fired.offers.wrong.all(),
            )
        };
        let (of, mut counts) =
            (|model: usize| scratch[model * len..][..len].split_at(count), vec![0; count]);
        for number in tasks {
            let mut models = pairs[number].models();
            match (models.next(), models.next()) {
                (Some(one), Some(other)) => {
                    counts.fill(0);
                    for (word, (a, b)) in of(one).1.iter().zip(of(other).1).enumerate() {
                        for row in ones(a & b) {
                            let [a, b] = [one, other].map(|model| model * rows + word * 64 + row);
                            counts[first[a].max(first[b]) as usize] +=
                                mark(wrong[a]) + mark(wrong[b]);
                        }
                    }
                    let mut both = 0;
                    for ((here, a), b) in counts.iter_mut().zip(of(one).0).zip(of(other).0) {
                        both += *here;
                        *here = a + b - both;
                    }
                }
                (one, _) => one.into_iter().for_each(|one| counts.copy_from_slice(of(one).0)),
            }
            for (target, limit) in limits.iter().enumerate() {
                // The more local answers, and then the fewer wrong ones, the higher the rank.
                let rank = |counts: u64| {
                    let allowed = (counts >> 32) as u32 <= limit.wrong;
                    if allowed { (counts.rotate_left(32) ^ 0xffff_ffff).cast_signed() } else { 0 }
                };
                let counts = &counts[..count.min(limit.indices as usize)];
                let highest = counts.iter().fold(0, |highest, &counts| rank(counts).max(highest));
                let found = counts
                    .iter()
                    .position(|&counts| rank(counts) == highest)
                    .filter(|_| highest >> 32 > 0);
                // `ThresholdSweep::new` and `FirstFire::new` checked that the numbers fit.
                let best = found.map_or(Best::NONE, |index| Best {
                    local: counts[index] as u32,
                    wrong: (counts[index] >> 32) as u32,
                    pair: number as u32,
                    index: index as u32,
                });
                // SAFETY: this pair's bests belong to this task.
                unsafe { op.pair_bests.part_mut(target * pairs.len() + number, 1)[0] = best };
            }
        }
    }
}
