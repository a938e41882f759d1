//! The threshold sweep: every index of every pair, scored in one pass over the rows for each pair.
//!
//! A row on which two models first fire at indices `i` and `j` is local on `min(i, j)..max(i, j)`,
//! with the earlier model's answer. So both ends are marked in a difference array, whose prefix sums
//! are the counts. An entry has the local count in its low half and the wrong count in its high
//! half; borrows between the halves cancel in the sums.

use std::cmp::Reverse;

use super::predictions::{Predictions, Thresholds, fires};
use super::thresholds::FirstFire;
use crate::device::simd::{Places, ones, pack_flags};
use crate::ops::abi;
use crate::runtime::prelude::*;

pub static THRESHOLD_SWEEP: OpInfo = OpInfo::new("threshold-sweep", VARIANTS, cases);
const VARIANTS: Variants = &[
    &CudaVariant::new("halves", "threshold_sweep_halves", grid::<8>),
    &CudaVariant::new("shared", "threshold_sweep_shared", grid::<8>),
    &CudaVariant::new("global", "threshold_sweep_global", grid::<0>),
    &CudaVariant::new("plain", "threshold_sweep_plain", grid::<0>),
];

/// The variant takes this many bytes of shared memory for each threshold.
fn grid<const BYTES: usize>(op: &ThresholdSweep, _: &GpuInfo) -> Option<Grid> {
    let shared_bytes = BYTES * op.fired.thresholds.count;
    Some(Grid { shared_bytes, ..Grid::blocks(op.pairs.len().min(MOST_BLOCKS), 256) })
}

const NONE: u32 = u32::MAX;
/// Each thread block of the kernel goes through its share of the pairs, with a difference array of
/// its own.
const MOST_BLOCKS: usize = 512;

pub use abi::select::{Best, Limit, Pair};

impl Pair {
    pub fn new(one: usize, other: Option<usize>) -> Result<Self> {
        Ok(Self { one: to_u32(one)?, other: other.map_or(Ok(NONE), to_u32)? })
    }

    pub fn models(self) -> impl Iterator<Item = usize> + Clone {
        let both = [self.one, self.other].into_iter();
        both.filter(|&model| model != NONE).map(|model| model as usize)
    }
}

impl Best {
    const NONE: Self = Self { local: 0, wrong: 0, pair: NONE, index: NONE };

    /// Prefers more local answers, then fewer wrong ones, then the earlier pair and index.
    fn better(self, other: Self) -> Self {
        std::cmp::min_by_key(self, other, |b| (Reverse(b.local), b.wrong, b.pair, b.index))
    }

    fn within(&self, limit: Limit) -> bool {
        self.local > 0 && self.wrong <= limit.wrong && self.index < limit.indices
    }
}

pub struct ThresholdSweep {
    fired: FirstFire,
    pairs: Buffer<Pair>,
    limits: Buffer<Limit>,
    /// The difference arrays of the `global` and `plain` variants; on the CPU, see [`Op::cpu`]
    /// below.
    scratch: Buffer<u64>,
    /// `[target][pair]`
    pair_bests: Buffer<Best>,
    /// `[target]`
    pub bests: Buffer<Best>,
}

impl ThresholdSweep {
    /// `fired` must run first. There is at least one pair, one limit and one threshold.
    pub fn new(
        device: &Device,
        fired: FirstFire,
        pairs: &[Pair],
        limits: &[Limit],
    ) -> Result<Self> {
        let mut models = pairs.iter().flat_map(|pair| pair.models());
        assert!(models.all(|model| model < fired.predictions.models));
        assert!(!pairs.is_empty() && !limits.is_empty() && fired.thresholds.count > 0);
        to_u32(pairs.len())?;
        let scratch = match device.gpu() {
            None => fired.predictions.models * scratch_for_a_model(&fired),
            Some(_) => pairs.len().min(MOST_BLOCKS) * fired.thresholds.count,
        };
        Ok(Self {
            pairs: device.upload(pairs)?,
            limits: device.upload(limits)?,
            scratch: device.zeros(scratch)?,
            pair_bests: device.zeros(limits.len() * pairs.len())?,
            bests: device.zeros(limits.len())?,
            fired,
        })
    }
}

fn scratch_for_a_model(fired: &FirstFire) -> usize {
    fired.thresholds.count + fired.predictions.rows.div_ceil(64)
}

#[inline(always)]
fn mark(wrong: u8) -> u64 {
    1 + (u64::from(wrong) << 32)
}

struct CountModels<'a>(&'a ThresholdSweep);

impl TaskKernel for CountModels<'_> {
    /// A task is one model.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, _: S, model: usize) {
        let fired = &self.0.fired;
        let len = scratch_for_a_model(&self.0.fired);
        let (rows, count) = (fired.predictions.rows, fired.thresholds.count);
        // SAFETY: this model's scratch belongs to this task, and no task writes the rest.
        let (first, wrong, scratch) = unsafe {
            (
                fired.first.part(model * rows, rows),
                fired.predictions.wrong.part(model * rows, rows),
                self.0.scratch.part_mut(model * len, len),
            )
        };
        let (counts, ever) = scratch.split_at_mut(count);
        counts.fill(0);
        for ((ever, first), wrong) in ever.iter_mut().zip(first.chunks(64)).zip(wrong.chunks(64)) {
            let [mut fires, mut at_once, mut is_wrong] = [[0; 64]; 3];
            for ((fires, at_once), &index) in fires.iter_mut().zip(&mut at_once).zip(first) {
                (*fires, *at_once) = (u8::from(index < count as u32), u8::from(index == 0));
            }
            is_wrong.iter_mut().zip(wrong).for_each(|(flag, &wrong)| *flag = wrong);
            *ever = pack_flags(&fires);
            // Most rows that fire do so at once, and adding them one by one would be a chain.
            let at_once = *ever & pack_flags(&at_once);
            let wrongly = (at_once & pack_flags(&is_wrong)).count_ones();
            counts[0] += u64::from(at_once.count_ones()) + (u64::from(wrongly) << 32);
            ones(*ever & !at_once).for_each(|row| counts[first[row] as usize] += mark(wrong[row]));
        }
        let mut sum = 0;
        for step in counts {
            sum += *step;
            *step = sum;
        }
    }
}

struct SweepPairs<'a>(&'a ThresholdSweep);

impl Kernel for SweepPairs<'_> {
    /// A task is one pair.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        const RUN: usize = 64;
        let op = self.0;
        let len = scratch_for_a_model(&self.0.fired);
        let (rows, count) = (op.fired.predictions.rows, op.fired.thresholds.count);
        // SAFETY: no task writes these.
        let (pairs, limits, scratch) =
            unsafe { (op.pairs.all(), op.limits.all(), op.scratch.all()) };
        // SAFETY: nor these.
        let (first, wrong) = unsafe { (op.fired.first.all(), op.fired.predictions.wrong.all()) };
        let of = |model: usize| scratch[model * len..][..len].split_at(count);
        let mut counts = vec![0; count];
        let mut both_fire = Places::new(rows);
        for number in tasks {
            let mut models = pairs[number].models();
            match (models.next(), models.next()) {
                (Some(one), Some(other)) => {
                    counts.fill(0);
                    for (word, (a, b)) in of(one).1.iter().zip(of(other).1).enumerate() {
                        both_fire.push(64 * word, a & b);
                    }
                    for &row in both_fire.take() {
                        let [a, b] = [one, other].map(|model| model * rows + row as usize);
                        counts[first[a].max(first[b]) as usize] += mark(wrong[a]) + mark(wrong[b]);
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
                // Vector code finds the best run of indices, and only that one is searched.
                let (mut highest, mut start) = (0, 0);
                for (run, counts) in counts.chunks(RUN).enumerate() {
                    let here = counts.iter().fold(0, |here, &counts| rank(counts).max(here));
                    if here > highest {
                        (highest, start) = (here, run * RUN);
                    }
                }
                let found = (start..counts.len()).find(|&at| rank(counts[at]) == highest);
                let found = found.filter(|_| highest >> 32 > 0);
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

impl Op for ThresholdSweep {
    fn info(&self) -> &'static OpInfo {
        &THRESHOLD_SWEEP
    }

    fn work(&self) -> Work {
        Work::new(&[self.pairs.len(), self.fired.predictions.rows], 0)
    }

    /// The reference, and the making of a case, try every threshold on every row. So the rows are cut.
    fn replica(&self) -> Option<Replica> {
        const MOST_TRIES: usize = 30_000_000;
        let (models, count) = (self.fired.predictions.models, self.fired.thresholds.count);
        let case = |sides: [usize; 2]| {
            let most_rows = MOST_TRIES / (count.max(1) * (sides[0] + sides[1]).max(32));
            let rows = self.fired.predictions.rows.min(most_rows.max(16));
            let name = format!("{}x{}-pairs-{rows}-rows-{count}", sides[0], sides[1]);
            Case::new(name, move |f| build_case(f, ("", sides, rows, count, 1e6)))
        };
        let side = self.pairs.len().isqrt();
        let (few, all) =
            if self.pairs.len() > models { ([2, 1], [side; 2]) } else { ([2, 0], [models, 0]) };
        Some(Replica { checked: case(few), timed: case(all) })
    }

    /// A pair answers where either model fires, less twice where both do. The first is known for
    /// each model alone, and both fire on few rows, which bitsets find. So a pair never reads most
    /// rows.
    ///
    /// For each model the scratch has its counts at each index, and then the rows on which it ever
    /// fires.
    fn cpu(&self, cpu: Cpu<'_>) {
        let predictions = &self.fired.predictions;
        let count = self.fired.thresholds.count;
        cpu.launch(&CountModels(self), predictions.models, (predictions.rows + count) * 32);
        cpu.launch(&SweepPairs(self), self.pairs.len(), predictions.rows + count * 32);
        // SAFETY: the threads are done.
        let (bests, pair_bests) = unsafe { (self.bests.all_mut(), self.pair_bests.all()) };
        for (best, of_pairs) in bests.iter_mut().zip(pair_bests.chunks(self.pairs.len())) {
            *best = of_pairs.iter().copied().fold(Best::NONE, Best::better);
        }
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::select::SweepArgs {
            first: self.fired.first,
            wrong: self.fired.predictions.wrong,
            pairs: self.pairs,
            limits: self.limits,
            scratch: self.scratch,
            pair_bests: self.pair_bests,
            bests: self.bests,
            rows: self.fired.predictions.rows,
            count: self.fired.thresholds.count,
            pair_count: self.pairs.len(),
            targets: self.limits.len(),
        });
        // SAFETY: `new` held the pairs to the models and sized the outputs, each block has a
        // difference array, and a first index is at most the count.
        unsafe {
            launch.queue(&args)?;
            launch.gpu.launch("best_pair", Grid::blocks(self.limits.len(), 256), &args)
        }
    }

    /// Brute force: applies every candidate to every row, from the confidences themselves.
    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let FirstFire { predictions, thresholds, inclusive, .. } = &self.fired;
        let confidence = device.read(&predictions.confidence)?;
        let wrong = device.read(&predictions.wrong)?;
        let values = device.read(&thresholds.values)?;
        let pairs = device.read(&self.pairs)?;
        let limits = device.read(&self.limits)?;
        let mut pair_bests = vec![Best::NONE; self.pair_bests.len()];
        let mut bests = vec![Best::NONE; limits.len()];
        for (number, pair) in pairs.iter().enumerate() {
            for index in 0..thresholds.count {
                let mut here =
                    Best { local: 0, wrong: 0, pair: to_u32(number)?, index: to_u32(index)? };
                for row in 0..predictions.rows {
                    let fire = |&model: &usize| {
                        let threshold = values[model * thresholds.count + index];
                        fires(confidence[model * predictions.rows + row], threshold, *inclusive)
                    };
                    let mut firing = pair.models().filter(fire);
                    if let (Some(model), None) = (firing.next(), firing.next()) {
                        here.local += 1;
                        here.wrong += u32::from(wrong[model * predictions.rows + row]);
                    }
                }
                // Candidates come in order, so only a strictly better one takes over.
                let beats = |best: &Best| {
                    here.local > best.local || (here.local == best.local && here.wrong < best.wrong)
                };
                for target in (0..limits.len()).filter(|&target| here.within(limits[target])) {
                    let kept = [&mut pair_bests[target * pairs.len() + number], &mut bests[target]];
                    kept.into_iter().filter(|best| beats(best)).for_each(|best| *best = here);
                }
            }
        }

        Ok(vec![
            Expected::words("pair bests", &self.pair_bests, &pair_bests),
            Expected::words("bests", &self.bests, &bests),
        ])
    }
}

/// A name, the models on each side (none on the second: no pairs), rows, thresholds and levels.
type CaseShape = (&'static str, [usize; 2], usize, usize, f32);

fn cases(_: &Shapes) -> Vec<Case> {
    let shapes: [CaseShape; 8] = [
        ("one", [1, 0], 1, 1, 4.0),
        ("pairs-with-ties", [3, 5], 307, 41, 8.0),
        ("pairs", [2, 2], 1009, 541, 1e6),
        ("single-with-ties", [4, 0], 211, 263, 16.0),
        ("more-pairs-than-blocks", [23, 23], 13, 5, 4.0),
        ("large-shared", [2, 0], 97, 13_001, 1e6),
        ("beyond-shared", [1, 1], 53, 30_011, 1e6),
        // Few pairs, but enough rows and thresholds that the one-pass variants show their gain.
        ("bracketing", [3, 3], 2000, 1000, 1e6),
    ];
    let case = |shape: CaseShape| Case::new(shape.0, move |f| build_case(f, shape));
    shapes.map(|shape| case(shape).tuned(shape.0 == "bracketing")).into()
}

fn build_case(
    f: &mut Fixture<'_>,
    (_, [ones, others], rows, count, levels): CaseShape,
) -> Result<ThresholdSweep> {
    let predictions = Predictions::sample(f, ones + others, rows, levels)?;
    let thresholds = Thresholds::sample(f, ones + others, count, levels)?;
    let fired = FirstFire::new(f.device, &predictions, &thresholds, others == 0)?;
    f.device.write(&fired.first, &fired.by_scanning(f.device)?)?;
    let pair = |at| Pair::new(at % ones, (others > 0).then_some(ones + at / ones));
    let pairs = (0..ones * others.max(1)).map(pair).collect::<Result<Vec<_>>>()?;
    let (rows, count) = (to_u32(rows)?, to_u32(count)?);
    let limits =
        [(count, 0), (count / 3, rows / 50), (count, rows / 20), (count + 7, rows), (0, rows)];
    let limits = limits.map(|(indices, wrong)| Limit { indices, wrong });
    ThresholdSweep::new(f.device, fired, &pairs, &limits)
}
