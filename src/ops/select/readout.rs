//! From logits to offers.

use super::Offers;
use crate::device::simd::Cpu;
use crate::device::{Buffer, Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::ops::batch::{Samples, Scores};
use crate::ops::case::{Case, Expected};
use crate::runtime::{Op, OpInfo, kernel_struct};

pub static READOUT: OpInfo = OpInfo { name: "readout", cuda: &["plain"], cases };

/// How a model whose first logit is `z` makes its offer. In the order of `Reading` in `select.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Offers 1, with confidence `z`.
    FromBelow,
    /// Offers 0, with confidence `-z`.
    FromAbove,
    /// Offers `z > 0`, with confidence `|z|`.
    Margin,
    /// Offers `z > 0`, with the second logit as its confidence.
    GateHigh,
    /// Offers `z > 0`, with minus the second logit as its confidence.
    GateLow,
}

impl Reading {
    /// The confidence and the answer, given each head's logit.
    #[inline(always)]
    pub fn offer(self, logit: impl Fn(usize) -> f32) -> (f32, u8) {
        let z = logit(0);
        match self {
            Self::FromBelow => (z, 1),
            Self::FromAbove => (-z, 0),
            Self::Margin => (z.abs(), u8::from(z > 0.0)),
            Self::GateHigh => (logit(1), u8::from(z > 0.0)),
            Self::GateLow => (-logit(1), u8::from(z > 0.0)),
        }
    }
}

pub struct Readout {
    pub(super) scores: Scores,
    pub(super) listed: Samples,
    pub(super) readings: Vec<Reading>,
    pub(super) codes: Buffer<u32>,
    pub offers: Offers,
}

impl Readout {
    /// `scores` are those of `listed`, and there is a reading for each model.
    pub fn new(
        device: &Device,
        scores: &Scores,
        listed: &Samples,
        readings: &[Reading],
    ) -> Result<Self> {
        let (models, rows) = (readings.len(), listed.total);
        let gated = readings.iter().any(|r| matches!(r, Reading::GateHigh | Reading::GateLow));
        assert!(
            (scores.models, scores.rows) == (models, rows) && scores.heads > usize::from(gated)
        );
        assert!(models.is_multiple_of(listed.groups));
        let codes =
            device.upload(&Vec::from_iter(readings.iter().map(|&reading| reading as u32)))?;
        let (confidence, wrong) = (device.zeros(models * rows)?, device.zeros(models * rows)?);
        let offers = Offers { confidence, wrong, models, rows };
        Ok(Self {
            scores: scores.clone(),
            listed: listed.clone(),
            readings: readings.to_vec(),
            codes,
            offers,
        })
    }
}

impl Op for Readout {
    fn info(&self) -> &'static OpInfo {
        &READOUT
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.scores.models, self.scores.rows * 8);
    }

    fn cuda(&self, gpu: &Gpu, _: &str) -> Result<()> {
        kernel_struct! {
            struct Args {
                scores: u64, listed: u64, readings: u64, confidence: u64, wrong: u64,
                models: u32, per_group: u32, heads: u32, rows: u32,
            }
        }
        let args = Args {
            scores: self.scores.data.address(),
            listed: self.listed.buffer.address(),
            readings: self.codes.address(),
            confidence: self.offers.confidence.address(),
            wrong: self.offers.wrong.address(),
            models: to_u32(self.scores.models)?,
            per_group: to_u32(self.scores.models / self.listed.groups)?,
            heads: to_u32(self.scores.heads)?,
            rows: to_u32(self.scores.rows)?,
        };
        // SAFETY: `new` matched the sizes, and checked that a gate has a second head to read.
        unsafe { gpu.launch("readout", Grid::covering(self.offers.wrong.len()), args) }
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let (logits, listed) = (device.read(&self.scores.data)?, self.listed.read(device)?);
        let Scores { models, heads, rows, .. } = self.scores;
        let offer = |at: usize| {
            let (model, row) = (at / rows, at % rows);
            let (sure, answer) =
                self.readings[model].offer(|h| logits[(model * heads + h) * rows + row]);
            let cloud = listed[self.listed.start_for(model, models) + row].answer;
            (f64::from(sure), f64::from(u32::from(answer) != cloud))
        };
        let (confidence, wrong) = (0..models * rows).map(offer).unzip();
        Ok(vec![
            Expected::new("confidence", &self.offers.confidence, confidence, 0.0),
            Expected::new("wrong", &self.offers.wrong, wrong, 0.0),
        ])
    }
}

fn cases() -> Vec<Case> {
    use Reading::{FromAbove, FromBelow, GateHigh, GateLow, Margin};
    let case = |groups, readings: &'static [Reading], heads: usize, rows: usize| {
        let models = readings.len();
        Case::new(format!("{models}x{heads}x{rows}"), move |f| {
            let data =
                f.device.upload(&f.picks(models * heads * rows, &[-2.5, -0.0, 0.0, 0.75, 3.0]))?;
            Readout::new(
                f.device,
                &Scores { data, models, heads, rows },
                &f.samples(groups, rows, 2)?,
                readings,
            )
        })
    };
    vec![
        case(1, &[Margin], 1, 1),
        case(2, &[FromBelow, FromAbove, Margin, GateHigh, GateLow, Margin], 3, 101),
    ]
}
