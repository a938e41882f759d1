//! Each model's list of thresholds, and the place in it where each row starts to fire.

use super::{Offers, Thresholds, fires};
use crate::device::simd::Cpu;
use crate::device::{Buffer, Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::ops::case::{Case, Expected};
use crate::runtime::{Op, OpInfo, kernel_struct};

pub static TOP_SCORES: OpInfo = OpInfo { name: "top-scores", cuda: &["bitonic"], cases: top_cases };

/// Each model's largest confidences, falling; minus infinity where they run out. NaN is left out.
pub struct TopScores {
    pub(super) offers: Offers,
    pub(super) only_wrong: bool,
    /// `[model][rows, up to a power of two]`
    pub(super) scratch: Buffer<f32>,
    pub thresholds: Thresholds,
}

impl TopScores {
    /// With `only_wrong`, exactly the `i` rows before threshold `i` leak, or fewer if some are tied.
    pub fn new(device: &Device, offers: &Offers, count: usize, only_wrong: bool) -> Result<Self> {
        let scratch = device.zeros(offers.models * offers.rows.next_power_of_two())?;
        let thresholds = Thresholds { values: device.zeros(offers.models * count)?, count };
        Ok(Self { offers: offers.clone(), only_wrong, scratch, thresholds })
    }
}

impl Op for TopScores {
    fn info(&self) -> &'static OpInfo {
        &TOP_SCORES
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.offers.models, self.offers.rows * 16);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                confidence: u64, only: u64, scratch: u64, thresholds: u64,
                rows: u32, padded: u32, count: u32, unused: u32,
            }
        }
        let args = Args {
            confidence: self.offers.confidence.address(),
            only: if self.only_wrong { self.offers.wrong.address() } else { 0 },
            scratch: self.scratch.address(),
            thresholds: self.thresholds.values.address(),
            rows: to_u32(self.offers.rows)?,
            padded: to_u32(self.offers.rows.next_power_of_two())?,
            count: to_u32(self.thresholds.count)?,
            unused: 0,
        };
        // SAFETY: `new` sized the scratch and the thresholds for these offers.
        unsafe { gpu.launch("top_scores", Grid::blocks(self.offers.models, 1024), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let (confidence, wrong) =
            (device.read(&self.offers.confidence)?, device.read(&self.offers.wrong)?);
        let mut thresholds = Vec::new();
        for model in 0..self.offers.models {
            let mut list: Vec<_> = (model * self.offers.rows..(model + 1) * self.offers.rows)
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

fn top_cases() -> Vec<Case> {
    let shapes = [
        ("one", 1, 1, 1, false, 4.0),
        ("all-rows", 2, 2311, 2311, false, 1e6),
        ("ties-and-nan", 3, 257, 31, true, 8.0),
        ("sampled-cut", 9, 4099, 67, true, 1e6),
        ("misleading-sample", 2, 2311, 101, false, 1e6),
        ("too-few-wrong", 2, 16, 23, true, 1e6),
    ];
    let case = |(name, models, rows, count, only_wrong, levels): (&'static str, _, _, _, _, _)| {
        Case::new(name, move |f| {
            let offers = Offers::sample(f, models, rows, levels)?;
            if name.ends_with("nan") {
                f.device.write(&offers.confidence.view(0, 40), &[f32::NAN; 40])?;
            }
            if name == "misleading-sample" {
                // The CPU's sample sees only the largest values, so too few pass its cut.
                let mut values = f.device.read(&offers.confidence)?;
                values.iter_mut().step_by(32).for_each(|value| *value += 2.0);
                f.device.write(&offers.confidence, &values)?;
            }
            TopScores::new(f.device, &offers, count, only_wrong)
        })
    };
    shapes.map(case).into()
}

pub static FIRST_FIRE: OpInfo = OpInfo { name: "first-fire", cuda: &["plain"], cases: first_cases };

/// For each model and row, the first index at which it fires, or the count if it never does.
#[derive(Clone)]
pub struct FirstFire {
    pub(super) offers: Offers,
    pub(super) thresholds: Thresholds,
    pub(super) inclusive: bool,
    /// `[model][rows]`
    pub(super) first: Buffer<u32>,
}

impl FirstFire {
    pub fn new(
        device: &Device,
        offers: &Offers,
        thresholds: &Thresholds,
        inclusive: bool,
    ) -> Result<Self> {
        assert_eq!(thresholds.values.len(), offers.models * thresholds.count);
        to_u32(thresholds.count)?;
        let first = device.zeros(offers.confidence.len())?;
        Ok(Self { offers: offers.clone(), thresholds: thresholds.clone(), inclusive, first })
    }

    /// The result, by looking at each threshold in turn.
    pub(super) fn by_scanning(&self, device: &Device) -> Result<Vec<u32>> {
        let (confidence, thresholds) =
            (device.read(&self.offers.confidence)?, device.read(&self.thresholds.values)?);
        let mut first = Vec::new();
        for (rows, list) in
            confidence.chunks(self.offers.rows).zip(thresholds.chunks(self.thresholds.count))
        {
            for &sure in rows {
                first.push(to_u32(
                    list.iter().take_while(|&&t| !fires(sure, t, self.inclusive)).count(),
                )?);
            }
        }
        Ok(first)
    }
}

impl Op for FirstFire {
    fn info(&self) -> &'static OpInfo {
        &FIRST_FIRE
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.offers.models, self.offers.rows * 100);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                confidence: u64, thresholds: u64, first: u64,
                models: u32, rows: u32, count: u32, inclusive: u32,
            }
        }
        let args = Args {
            confidence: self.offers.confidence.address(),
            thresholds: self.thresholds.values.address(),
            first: self.first.address(),
            models: to_u32(self.offers.models)?,
            rows: to_u32(self.offers.rows)?,
            count: to_u32(self.thresholds.count)?,
            inclusive: self.inclusive.into(),
        };
        // SAFETY: `new` matched the thresholds to the offers, and sized the output.
        unsafe { gpu.launch("first_fire", Grid::covering(self.first.len()), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let first = self.by_scanning(device)?.into_iter().map(f64::from).collect();
        Ok(vec![Expected::new("first", &self.first, first, 0.0)])
    }
}

fn first_cases() -> Vec<Case> {
    let shapes = [
        ("one", 1, 1, 1, false, 4.0),
        ("ties", 3, 131, 29, false, 8.0),
        ("ties-inclusive", 3, 131, 29, true, 8.0),
        ("distinct", 2, 307, 541, false, 1e6),
    ];
    let case = |(name, models, rows, count, inclusive, levels): (&'static str, _, _, _, _, _)| {
        Case::new(name, move |f| {
            let offers = Offers::sample(f, models, rows, levels)?;
            FirstFire::new(
                f.device,
                &offers,
                &Thresholds::sample(f, models, count, levels)?,
                inclusive,
            )
        })
    };
    shapes.map(case).into()
}
