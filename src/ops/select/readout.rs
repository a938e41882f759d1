//! Turns logits into confidences, and marks the wrong answers.

use super::predictions::Predictions;
use super::score_rule::ScoreRule::{self, GateHigh, GateLow, Margin};
use crate::ops::abi;
use crate::ops::batch::{Samples, Scores};
use crate::runtime::prelude::*;

pub static READOUT: OpInfo = OpInfo::new("readout", VARIANTS, cases);
const VARIANTS: Variants = &[
    &CudaVariant::new("strided", "readout_strided", |op: &Readout, _| {
        Some(Grid::blocks(op.scores.models * op.scores.rows.div_ceil(2048), 256))
    }),
    &CudaVariant::new("plain", "readout", |op: &Readout, _| {
        Some(Grid::covering(op.predictions.wrong.len()))
    }),
];

pub struct Readout {
    scores: Scores,
    listed: Samples,
    rules: Vec<ScoreRule>,
    codes: Buffer<u32>,
    pub predictions: Predictions,
}

impl Readout {
    /// `scores` are those of `listed`, and there is a score rule that the ops have for each model.
    pub fn new(
        device: &Device,
        scores: &Scores,
        listed: &Samples,
        rules: &[ScoreRule],
    ) -> Result<Self> {
        let models = rules.len();
        let rows = listed.total;
        let gated = rules.iter().any(|r| matches!(r, GateHigh | GateLow));
        assert_eq!([scores.models, scores.rows], [models, rows]);
        assert!(scores.heads > usize::from(gated) && models.is_multiple_of(listed.groups));
        let code = |rule: &ScoreRule| rule.code().expect("the ops have this rule");
        let codes = device.upload(&Vec::from_iter(rules.iter().map(code)))?;
        let confidence = device.zeros(models * rows)?;
        let predictions =
            Predictions { confidence, wrong: device.zeros(models * rows)?, models, rows };
        let rules = rules.to_vec();
        Ok(Self { scores: scores.clone(), listed: listed.clone(), rules, codes, predictions })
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
            // SAFETY: this model's predictions belong to this task, and no task writes the rest.
            let (logits, samples, confidence, wrong) = unsafe {
                (
                    self.scores.data.part(model * heads * rows, heads * rows),
                    self.listed.buffer.part(list, rows),
                    self.predictions.confidence.part_mut(model * rows, rows),
                    self.predictions.wrong.part_mut(model * rows, rows),
                )
            };
            // These rules answer 0 or 1, so any other class is as good as 2.
            if of_list.replace(list) != Some(list) {
                answers = samples.iter().map(|sample| sample.answer.min(2) as u8).collect();
            }
            let inputs = (&logits[..rows], &logits[heads.min(2) * rows - rows..], &answers[..]);
            // With the rule a constant, each loop becomes vector code.
            match self.rules[model] {
                Margin => read(Margin, inputs, confidence, wrong),
                GateHigh => read(GateHigh, inputs, confidence, wrong),
                GateLow => read(GateLow, inputs, confidence, wrong),
                ScoreRule::FROM_BELOW => read(ScoreRule::FROM_BELOW, inputs, confidence, wrong),
                _ => read(ScoreRule::FROM_ABOVE, inputs, confidence, wrong),
            }
        }
    }
}

#[inline(always)]
fn read(
    rule: ScoreRule,
    (first, second, answers): (&[f32], &[f32], &[u8]),
    confidence: &mut [f32],
    wrong: &mut [u8],
) {
    let rows = first.iter().zip(second).zip(answers);
    for ((confidence, wrong), ((&z, &t), &cloud)) in confidence.iter_mut().zip(wrong).zip(rows) {
        let (sure, answer) = rule.read(|head| if head == 0 { z } else { t }).unwrap_or_default();
        *confidence = sure;
        *wrong = u8::from(answer != u16::from(cloud));
    }
}

impl Op for Readout {
    fn info(&self) -> &'static OpInfo {
        &READOUT
    }

    fn work(&self) -> Work {
        Work::new(&[self.scores.models, self.scores.rows], 0)
    }

    fn replica(&self) -> Option<Replica> {
        let replica =
            || case(self.listed.groups, self.rules.clone(), self.scores.heads, self.scores.rows);
        Some(Replica { checked: replica(), timed: replica() })
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu.launch(self, self.scores.models, self.scores.rows * 8);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::select::ReadoutArgs {
            scores: self.scores.data,
            listed: self.listed.buffer,
            rules: self.codes,
            confidence: self.predictions.confidence,
            wrong: self.predictions.wrong,
            models: self.scores.models,
            per_group: self.scores.models / self.listed.groups,
            heads: self.scores.heads,
            rows: self.scores.rows,
        });
        // SAFETY: `new` matched the sizes, and checked that a gate has a second head to read.
        unsafe { launch.queue(&args) }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let logits = device.read(&self.scores.data)?;
        let listed = self.listed.read(device)?;
        let Scores { models, heads, rows, .. } = self.scores;
        let prediction = |at: usize| {
            let (model, row) = (at / rows, at % rows);
            let (sure, answer) = self.rules[model]
                .read(|h| logits[(model * heads + h) * rows + row])
                .unwrap_or_default();
            let cloud = listed[self.listed.start_for(model, models) + row].answer;
            (f64::from(sure), f64::from(u32::from(answer) != cloud))
        };
        let (confidence, wrong) = (0..models * rows).map(prediction).unzip();
        Ok(vec![
            Expected::new("confidence", &self.predictions.confidence, confidence, 0.0),
            Expected::new("wrong", &self.predictions.wrong, wrong, 0.0),
        ])
    }
}

fn case(groups: usize, rules: Vec<ScoreRule>, heads: usize, rows: usize) -> Case {
    let models = rules.len();
    Case::new(format!("{models}x{heads}x{rows}"), move |f| {
        let logits = f.picks(models * heads * rows, &[-2.5, -0.0, 0.0, 0.75, 3.0]);
        let scores = Scores { data: f.device.upload(&logits)?, models, heads, rows };
        Readout::new(f.device, &scores, &f.samples(groups, rows, 2)?, &rules)
    })
}

fn cases(_: &Shapes) -> Vec<Case> {
    let (below, above) = (ScoreRule::FROM_BELOW, ScoreRule::FROM_ABOVE);
    vec![
        case(1, vec![Margin], 1, 1),
        case(2, vec![GateLow, above], 2, 4099),
        case(2, vec![below, above, Margin, GateHigh, GateLow, Margin], 3, 101),
    ]
}
