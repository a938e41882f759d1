//! From logits to offers.

use super::offers::Offers;
use crate::ops::batch::{Samples, Scores};
use crate::runtime::prelude::*;

pub static READOUT: OpInfo =
    OpInfo::new("readout", &[&CudaVariant::new("plain", "readout", GRID)], cases);
const GRID: GridOf<Readout> = |op, _| Some(Grid::covering(op.offers.wrong.len()));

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
    scores: Scores,
    listed: Samples,
    readings: Vec<Reading>,
    codes: Buffer<u32>,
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
        let models = readings.len();
        let rows = listed.total;
        let gated = readings.iter().any(|r| matches!(r, Reading::GateHigh | Reading::GateLow));
        assert_eq!([scores.models, scores.rows], [models, rows]);
        assert!(scores.heads > usize::from(gated) && models.is_multiple_of(listed.groups));
        let codes = device.upload(&Vec::from_iter(readings.iter().map(|&one| one as u32)))?;
        let confidence = device.zeros(models * rows)?;
        let offers = Offers { confidence, wrong: device.zeros(models * rows)?, models, rows };
        let readings = readings.to_vec();
        Ok(Self { scores: scores.clone(), listed: listed.clone(), readings, codes, offers })
    }
}

impl Kernel for Readout {
    /// A task is one model.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        let Scores { models, heads, rows, .. } = self.scores;
        let mut answers = Vec::new();
        let mut of_list = None;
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
                answers = samples.iter().map(|sample| sample.answer).collect();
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

impl Op for Readout {
    fn info(&self) -> &'static OpInfo {
        &READOUT
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.scores.models, self.scores.rows * 8);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args! {
            scores: self.scores.data,
            listed: self.listed.buffer,
            readings: self.codes,
            confidence: self.offers.confidence,
            wrong: self.offers.wrong,
            models: self.scores.models,
            per_group: self.scores.models / self.listed.groups,
            heads: self.scores.heads,
            rows: self.scores.rows,
        };
        // SAFETY: `new` matched the sizes, and checked that a gate has a second head to read.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let logits = device.read(&self.scores.data)?;
        let listed = self.listed.read(device)?;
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

fn cases(_: &Shapes) -> Vec<Case> {
    use Reading::{FromAbove, FromBelow, GateHigh, GateLow, Margin};
    let case = |groups, readings: &'static [Reading], heads: usize, rows: usize| {
        let models = readings.len();
        Case::new(format!("{models}x{heads}x{rows}"), move |f| {
            let logits = f.picks(models * heads * rows, &[-2.5, -0.0, 0.0, 0.75, 3.0]);
            let scores = Scores { data: f.device.upload(&logits)?, models, heads, rows };
            Readout::new(f.device, &scores, &f.samples(groups, rows, 2)?, readings)
        })
    };
    vec![
        case(1, &[Margin], 1, 1),
        case(2, &[FromBelow, FromAbove, Margin, GateHigh, GateLow, Margin], 3, 101),
    ]
}
