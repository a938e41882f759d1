//! The threshold sweep: every index of every pair, scored in one pass over the rows for each pair.
//!
//! A row on which two models first fire at indices `i` and `j` is local on `min(i, j)..max(i, j)`,
//! with the earlier model's offer. So both ends are marked in a difference array, whose prefix sums
//! are the counts. An entry has the local count in its low half and the wrong count in its high
//! half; borrows between the halves cancel in the sums.

use std::cmp::Reverse;

use super::{FirstFire, Offers, Thresholds, cpu, fires};
use crate::device::simd::Cpu;
use crate::device::{Backend, Buffer, Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::ops::case::{Case, Expected, Fixture};
use crate::runtime::{Op, OpInfo, kernel_struct};

pub static THRESHOLD_SWEEP: OpInfo =
    OpInfo { name: "threshold-sweep", cuda: &["shared", "global", "plain"], cases };

const NONE: u32 = u32::MAX;
/// Each block of the kernel goes through its share of the pairs, with a difference array of its own.
const MOST_BLOCKS: usize = 512;

kernel_struct! {
    /// One or two models.
    pub struct Pair { one: u32, other: u32 }
}

impl Pair {
    pub fn new(one: usize, other: Option<usize>) -> Result<Self> {
        Ok(Self { one: to_u32(one)?, other: other.map_or(Ok(NONE), to_u32)? })
    }

    pub fn models(self) -> impl Iterator<Item = usize> + Clone {
        [self.one, self.other]
            .into_iter()
            .filter(|&model| model != NONE)
            .map(|model| model as usize)
    }
}

kernel_struct! {
    /// What a target allows.
    pub struct Limit {
        /// Only indices below this.
        pub indices: u32,
        /// At most this many wrong answers.
        pub wrong: u32,
    }
}

kernel_struct! {
    /// A candidate, with its counts. If `local` is 0, none was within the limit.
    pub struct Best { pub local: u32, pub wrong: u32, pub pair: u32, pub index: u32 }
}

impl Best {
    pub(super) const NONE: Self = Self { local: 0, wrong: 0, pair: NONE, index: NONE };

    /// More local answers, then fewer wrong ones, then the earlier pair and index.
    pub(super) fn better(self, other: Self) -> Self {
        std::cmp::min_by_key(self, other, |b| (Reverse(b.local), b.wrong, b.pair, b.index))
    }

    fn within(&self, limit: Limit) -> bool {
        self.local > 0 && self.wrong <= limit.wrong && self.index < limit.indices
    }
}

pub struct ThresholdSweep {
    pub(super) fired: FirstFire,
    pub(super) pairs: Buffer<Pair>,
    pub(super) limits: Buffer<Limit>,
    /// The difference arrays of the `global` and `plain` variants; on the CPU, see `cpu.rs`.
    pub(super) scratch: Buffer<u64>,
    /// `[target][pair]`
    pub(super) pair_bests: Buffer<Best>,
    /// `[target]`
    pub bests: Buffer<Best>,
}

impl ThresholdSweep {
    /// `fired` must run first. There is at least one pair and one limit.
    pub fn new(
        device: &Device,
        fired: FirstFire,
        pairs: &[Pair],
        limits: &[Limit],
    ) -> Result<Self> {
        assert!(
            pairs.iter().flat_map(|pair| pair.models()).all(|model| model < fired.offers.models)
        );
        assert!(!pairs.is_empty() && !limits.is_empty());
        to_u32(pairs.len())?;
        let scratch = match device.backend() {
            Backend::Cpu(_) => fired.offers.models * cpu::scratch_for_a_model(&fired),
            Backend::Cuda(_) => pairs.len().min(MOST_BLOCKS) * fired.thresholds.count,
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

    fn shared_bytes(&self) -> usize {
        self.fired.thresholds.count * size_of::<u64>()
    }
}

impl Op for ThresholdSweep {
    fn info(&self) -> &'static OpInfo {
        &THRESHOLD_SWEEP
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::sweep(self, cpu);
    }

    fn fits(&self, gpu: &Gpu, variant: &str) -> bool {
        variant != "shared" || self.shared_bytes() <= gpu.card().shared_limit
    }

    fn cuda(&self, gpu: &Gpu, variant: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                first: u64, wrong: u64, pairs: u64, limits: u64, scratch: u64, pair_bests: u64, bests: u64,
                rows: u32, count: u32, pair_count: u32, targets: u32,
            }
        }
        let args = Args {
            first: self.fired.first.address(),
            wrong: self.fired.offers.wrong.address(),
            pairs: self.pairs.address(),
            limits: self.limits.address(),
            scratch: self.scratch.address(),
            pair_bests: self.pair_bests.address(),
            bests: self.bests.address(),
            rows: to_u32(self.fired.offers.rows)?,
            count: to_u32(self.fired.thresholds.count)?,
            pair_count: to_u32(self.pairs.len())?,
            targets: to_u32(self.limits.len())?,
        };
        let shared_bytes = if variant == "shared" { self.shared_bytes() } else { 0 };
        let grid = Grid { blocks: self.pairs.len().min(MOST_BLOCKS), threads: 256, shared_bytes };
        // SAFETY: `new` held the pairs to the models and sized the outputs, each block has a
        // difference array, and a first index is at most the count.
        unsafe {
            gpu.launch(&format!("threshold_sweep_{variant}"), grid, args)?;
            gpu.launch("best_pair", Grid::blocks(self.limits.len(), 256), args)
        }
    }

    /// Brute force: applies every candidate to every row, from the confidences themselves.
    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let FirstFire { offers, thresholds, inclusive, .. } = &self.fired;
        let (confidence, wrong) = (device.read(&offers.confidence)?, device.read(&offers.wrong)?);
        let (values, pairs, limits) = (
            device.read(&thresholds.values)?,
            device.read(&self.pairs)?,
            device.read(&self.limits)?,
        );
        let mut pair_bests = vec![Best::NONE; self.pair_bests.len()];
        let mut bests = vec![Best::NONE; limits.len()];
        for (number, pair) in pairs.iter().enumerate() {
            for index in 0..thresholds.count {
                let mut here =
                    Best { local: 0, wrong: 0, pair: to_u32(number)?, index: to_u32(index)? };
                for row in 0..offers.rows {
                    let threshold = |model| values[model * thresholds.count + index];
                    let fire = |&model: &usize| {
                        fires(confidence[model * offers.rows + row], threshold(model), *inclusive)
                    };
                    let mut firing = pair.models().filter(fire);
                    if let (Some(model), None) = (firing.next(), firing.next()) {
                        here.local += 1;
                        here.wrong += u32::from(wrong[model * offers.rows + row]);
                    }
                }
                for (target, _) in
                    limits.iter().enumerate().filter(|&(_, &limit)| here.within(limit))
                {
                    for best in [&mut pair_bests[target * pairs.len() + number], &mut bests[target]]
                    {
                        // Candidates come in order, so only a strictly better one takes over.
                        if here.local > best.local
                            || (here.local == best.local && here.wrong < best.wrong)
                        {
                            *best = here;
                        }
                    }
                }
            }
        }
        let expect = |name, buffer: &Buffer<Best>, values: &[Best]| {
            let words = bytemuck::cast_slice::<_, u32>(values).iter().map(|&word| word.into());
            Expected::new(name, &buffer.words(), words.collect(), 0.0)
        };
        Ok(vec![
            expect("pair bests", &self.pair_bests, &pair_bests),
            expect("bests", &self.bests, &bests),
        ])
    }
}

/// A name, the models on each side (none on the second: no pairs), rows, thresholds and levels.
type CaseShape = (&'static str, [usize; 2], usize, usize, f32);

fn cases() -> Vec<Case> {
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
    shapes
        .map(|shape| {
            Case::new(shape.0, move |f| build_case(f, shape)).timed(shape.0 == "bracketing")
        })
        .into()
}

fn build_case(
    f: &mut Fixture<'_>,
    (_, [ones, others], rows, count, levels): CaseShape,
) -> Result<ThresholdSweep> {
    let offers = Offers::sample(f, ones + others, rows, levels)?;
    let thresholds = Thresholds::sample(f, ones + others, count, levels)?;
    let fired = FirstFire::new(f.device, &offers, &thresholds, others == 0)?;
    f.device.write(&fired.first, &fired.by_scanning(f.device)?)?;
    let pair = |at| Pair::new(at % ones, (others > 0).then_some(ones + at / ones));
    let pairs = (0..ones * others.max(1)).map(pair).collect::<Result<Vec<_>>>()?;
    let (rows, count) = (to_u32(rows)?, to_u32(count)?);
    let limits =
        [(count, 0), (count / 3, rows / 50), (count, rows / 20), (count + 7, rows), (0, rows)];
    ThresholdSweep::new(
        f.device,
        fired,
        &pairs,
        &limits.map(|(indices, wrong)| Limit { indices, wrong }),
    )
}
