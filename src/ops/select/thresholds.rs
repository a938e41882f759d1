//! Each model's list of thresholds, and the place in it where each row starts to fire.

use std::hint::select_unpredictable;

use super::predictions::{Predictions, Thresholds, fires};
use crate::device::simd::{Places, pack_flags};
use crate::ops::abi;
use crate::runtime::prelude::*;

pub static TOP_SCORES: OpInfo = OpInfo::new("top-scores", TOP_VARIANTS, top_cases);
const TOP_VARIANTS: Variants = &[
    &CudaVariant::new("radix", "top_scores_radix", |op: &TopScores, _| {
        let kept = op.thresholds.count.min(op.predictions.rows).next_power_of_two();
        Some(Grid {
            shared_bytes: abi::select::RadixShared::new(kept).bytes,
            ..Grid::blocks(op.predictions.models, 1024)
        })
    }),
    &CudaVariant::new("bitonic", "top_scores", |op: &TopScores, _| {
        Some(Grid::blocks(op.predictions.models, 1024))
    }),
];

/// Each model's largest confidences, falling; minus infinity where they run out. NaN is left out.
pub struct TopScores {
    pub(super) predictions: Predictions,
    pub(super) only_wrong: bool,
    /// `[model][rows, up to a power of two]`
    pub(super) scratch: Buffer<f32>,
    pub thresholds: Thresholds,
}

impl TopScores {
    /// With `only_wrong`, exactly the `i` rows before threshold `i` leak, or fewer if some are
    /// tied.
    pub fn new(
        device: &Device,
        predictions: &Predictions,
        count: usize,
        only_wrong: bool,
    ) -> Result<Self> {
        to_u32(predictions.rows)?;
        let scratch = device.zeros(predictions.models * predictions.rows.next_power_of_two())?;
        let thresholds = Thresholds { values: device.zeros(predictions.models * count)?, count };
        Ok(Self { predictions: predictions.clone(), only_wrong, scratch, thresholds })
    }
}

/// An integer that falls as the float rises, and is quicker to sort. It is its own inverse on bits.
#[inline(always)]
fn falling(bits: u32) -> u32 {
    bits ^ if bits >> 31 == 0 { 0x7fff_ffff } else { 0 }
}

impl Kernel for TopScores {
    /// A task is one model. A sample of the rows gives a cut that few more than the wanted ones
    /// pass, and only those are sorted. If too few pass, the cut is dropped; so the sample decides
    /// the time, not the result.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        const STRIDE: usize = 32;
        let rows = self.predictions.rows;
        let count = self.thresholds.count;
        let any = u8::from(!self.only_wrong);
        let mut passed = Places::new(rows);
        for model in tasks {
            // SAFETY: this model's scratch and thresholds belong to this task, and no task
            // writes the predictions.
            let (confidence, wrong, keys, out) = unsafe {
                (
                    self.predictions.confidence.part(model * rows, rows),
                    self.predictions.wrong.part(model * rows, rows),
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
                for (word, (confidence, wrong)) in
                    confidence.chunks(64).zip(wrong.chunks(64)).enumerate()
                {
                    let mut flags = [0; 64];
                    for ((flag, &sure), &wrong) in flags.iter_mut().zip(confidence).zip(wrong) {
                        *flag = u8::from(sure >= cut) & (wrong | any);
                    }
                    // The next model's sample would otherwise wait for memory at every row.
                    (0..64)
                        .step_by(16)
                        .for_each(|at| prefetch(confidence.as_ptr().wrapping_add(rows + at)));
                    prefetch(wrong.as_ptr().wrapping_add(rows));
                    passed.push(64 * word, pack_flags(&flags));
                }
                let rows = passed.take();
                len = rows.len();
                for (key, &row) in keys.iter_mut().zip(rows) {
                    *key = falling(confidence[row as usize].to_bits());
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

impl Op for TopScores {
    fn info(&self) -> &'static OpInfo {
        &TOP_SCORES
    }

    fn work(&self) -> Work {
        Work::new(&[self.predictions.models, self.predictions.rows], 0)
    }

    fn replica(&self) -> Option<Replica> {
        let (rows, count, only_wrong) =
            (self.predictions.rows, self.thresholds.count, self.only_wrong);
        let case = |models: usize| {
            Case::new(format!("{models}x{rows}-top-{count}"), move |f| {
                let predictions = Predictions::sample(f, models, rows, 1e6)?;
                TopScores::new(f.device, &predictions, count, only_wrong)
            })
        };
        Some(Replica { checked: case(2), timed: case(self.predictions.models) })
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.predictions.models, self.predictions.rows * 16);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::select::TopArgs {
            confidence: self.predictions.confidence,
            only: self.only_wrong.then_some(&self.predictions.wrong),
            scratch: self.scratch,
            thresholds: self.thresholds.values,
            rows: self.predictions.rows,
            padded: self.predictions.rows.next_power_of_two(),
            count: self.thresholds.count,
        });
        // SAFETY: `new` sized the scratch and the thresholds for these predictions.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let confidence = device.read(&self.predictions.confidence)?;
        let wrong = device.read(&self.predictions.wrong)?;
        let mut thresholds = Vec::new();
        for model in 0..self.predictions.models {
            let mut list: Vec<_> = (model * self.predictions.rows
                ..(model + 1) * self.predictions.rows)
                .filter(|&at| (wrong[at] == 1 || !self.only_wrong) && !confidence[at].is_nan())
                .map(|at| f64::from(confidence[at]))
                .collect();
            list.sort_by(|a, b| b.total_cmp(a));
            list.resize(self.thresholds.count, f64::NEG_INFINITY);
            thresholds.extend(list);
        }
        Ok(vec![Expected::new("thresholds", &self.thresholds.values, thresholds, 0.0)])
    }
}

fn top_cases(_: &Shapes) -> Vec<Case> {
    let shapes = [
        ("one", 1, 1, 1, false, 4.0),
        ("all-rows", 2, 2311, 2311, false, 1e6),
        ("ties-and-nan", 3, 257, 31, true, 8.0),
        ("sampled-cut", 9, 4099, 67, true, 1e6),
        ("misleading-sample", 2, 2311, 101, false, 1e6),
        ("too-few-wrong", 2, 16, 23, true, 1e6),
        ("too-few-wrong-in-many", 2, 1031, 769, true, 1e6),
        ("extremes", 2, 199, 131, false, 1e6),
    ];
    let case = |(name, models, rows, count, only_wrong, levels): (&'static str, _, _, _, _, _)| {
        Case::new(name, move |f| {
            let predictions = Predictions::sample(f, models, rows, levels)?;
            if name.ends_with("nan") {
                f.device.write(&predictions.confidence.view(0, 40), &[f32::NAN; 40])?;
            }
            if name == "misleading-sample" {
                // The CPU's sample sees only the largest values, so too few pass its cut.
                let mut values = f.device.read(&predictions.confidence)?;
                values.iter_mut().step_by(32).for_each(|value| *value += 2.0);
                f.device.write(&predictions.confidence, &values)?;
            }
            if name == "extremes" {
                let sizes =
                    [0.0, 1e-40, 1e-20, 1.0, 1.0_f32.next_up(), 1e20, f32::INFINITY, f32::NAN];
                let values = f.picks(models * rows, &[sizes, sizes.map(|size| -size)].concat());
                f.device.write(&predictions.confidence, &values)?;
            }
            TopScores::new(f.device, &predictions, count, only_wrong)
        })
        .tuned(name == "sampled-cut")
    };
    shapes.map(case).into()
}

pub static FIRST_FIRE: OpInfo = OpInfo::new("first-fire", FIRST_VARIANTS, first_cases);
const FIRST_VARIANTS: Variants =
    &[&CudaVariant::new("plain", "first_fire", |op: &FirstFire, _| {
        Some(Grid::covering(op.first.len()))
    })];

/// For each model and row, the first index at which it fires, or the count if it never does.
#[derive(Clone)]
pub struct FirstFire {
    pub(super) predictions: Predictions,
    pub(super) thresholds: Thresholds,
    pub(super) inclusive: bool,
    /// `[model][rows]`
    pub(super) first: Buffer<u32>,
}

impl FirstFire {
    pub fn new(
        device: &Device,
        predictions: &Predictions,
        thresholds: &Thresholds,
        inclusive: bool,
    ) -> Result<Self> {
        assert_eq!(thresholds.values.len(), predictions.models * thresholds.count);
        to_u32(thresholds.count.max(predictions.rows))?;
        let first = device.zeros(predictions.confidence.len())?;
        Ok(Self {
            predictions: predictions.clone(),
            thresholds: thresholds.clone(),
            inclusive,
            first,
        })
    }

    /// The result, by looking at each threshold in turn.
    pub(super) fn by_scanning(&self, device: &Device) -> Result<Vec<u32>> {
        let confidence = device.read(&self.predictions.confidence)?;
        let thresholds = device.read(&self.thresholds.values)?;
        let scan = |(at, &sure): (usize, &f32)| {
            let count = self.thresholds.count;
            let list = &thresholds[at / self.predictions.rows * count..][..count];
            to_u32(list.iter().take_while(|&&t| !fires(sure, t, self.inclusive)).count())
        };
        confidence.iter().enumerate().map(scan).collect()
    }
}

impl TaskKernel for FirstFire {
    /// A task is one model.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, _: S, model: usize) {
        let (rows, count) = (self.predictions.rows, self.thresholds.count);
        // SAFETY: this model's indices belong to this task, and no task writes the rest.
        let (confidence, list, first) = unsafe {
            (
                self.predictions.confidence.part(model * rows, rows),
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

/// Most rows fire at the first threshold or never, which vector code settles. The rest are bisected
/// several at a time and without branches, so that their loads overlap.
#[inline(always)]
fn bisect(confidence: &[f32], list: &[f32], first: &mut [u32], inclusive: bool) {
    const TOGETHER: usize = 8;
    let (Some(&highest), Some(&lowest)) = (list.first(), list.last()) else { return first.fill(0) };
    let mut between = Places::new(confidence.len());
    for (word, (confidence, first)) in confidence.chunks(64).zip(first.chunks_mut(64)).enumerate() {
        let mut flags = [0; 64];
        for ((flag, first), &sure) in flags.iter_mut().zip(first).zip(confidence) {
            let [always, ever] = [fires(sure, highest, inclusive), fires(sure, lowest, inclusive)];
            // `FirstFire::new` checked that the count fits.
            (*flag, *first) =
                (u8::from(ever & !always), if always { 0 } else { list.len() as u32 });
        }
        between.push(64 * word, pack_flags(&flags));
    }
    for rows in between.take().chunks(TOGETHER) {
        let sure: [f32; TOGETHER] =
            std::array::from_fn(|i| confidence[rows[i.min(rows.len() - 1)] as usize]);
        // The answer is among the `left` indices from `low`.
        let mut low = [0; TOGETHER];
        let mut left = list.len();
        while left > 1 {
            let half = left / 2;
            for (low, sure) in low.iter_mut().zip(sure) {
                // SAFETY: `low + left` is at most the length, and `1 <= half < left`.
                let threshold = unsafe { *list.get_unchecked(*low + half - 1) };
                *low = select_unpredictable(fires(sure, threshold, inclusive), *low, *low + half);
            }
            left -= half;
        }
        rows.iter().zip(low).for_each(|(&row, low)| first[row as usize] = low as u32);
    }
}

impl Op for FirstFire {
    fn info(&self) -> &'static OpInfo {
        &FIRST_FIRE
    }

    fn work(&self) -> Work {
        Work::new(&[self.predictions.models, self.predictions.rows], 0)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.predictions.models, self.predictions.rows * 100);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::select::FirstFireArgs {
            confidence: self.predictions.confidence,
            thresholds: self.thresholds.values,
            first: self.first,
            models: self.predictions.models,
            rows: self.predictions.rows,
            count: self.thresholds.count,
            inclusive: self.inclusive,
        });
        // SAFETY: `new` matched the thresholds to the predictions, and sized the output.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let first = self.by_scanning(device)?.into_iter().map(f64::from).collect();
        Ok(vec![Expected::new("first", &self.first, first, 0.0)])
    }
}

fn first_cases(_: &Shapes) -> Vec<Case> {
    let shapes = [
        ("one", 1, 1, 1, false, 4.0),
        ("ties", 3, 131, 29, false, 8.0),
        ("ties-inclusive", 3, 131, 29, true, 8.0),
        ("distinct", 2, 307, 541, false, 1e6),
    ];
    let case = |(name, models, rows, count, inclusive, levels): (&'static str, _, _, _, _, _)| {
        Case::new(name, move |f| {
            let predictions = Predictions::sample(f, models, rows, levels)?;
            let thresholds = Thresholds::sample(f, models, count, levels)?;
            FirstFire::new(f.device, &predictions, &thresholds, inclusive)
        })
    };
    shapes.map(case).into()
}
