//! Rows with every stage's answer, on which any gates are measured in the arithmetic that ships.

use super::training::{Answer, Training};
use crate::error::Result;
use crate::ops::host::Host;
use crate::policy::{Gate, Stage};
use crate::report::hull::Point;
use crate::tables::Table;

/// The rows that a thread takes at a time.
const CHUNK: usize = 256;

pub struct Classified<'a> {
    stages: &'a [Stage],
    /// The features of a row.
    width: usize,
    chunks: Vec<Chunk>,
}

#[derive(Default)]
struct Chunk {
    /// `[row][feature]`, scaled, in the order of reading.
    features: Vec<f32>,
    /// `[row][stage]`. Where a stage cannot score a row, it is wrong, and its confidence is NaN.
    answers: Vec<Answer>,
}

impl<'a> Classified<'a> {
    pub fn new(host: &Host<'_>, training: &'a Training<'_>, table: &Table) -> Result<Self> {
        let scaling = training.policy(&training.fixed(0))?.scaling;
        let (stages, width) = (&training.stages[..], training.features.len());
        let parts = table.values.chunks(CHUNK * table.width).zip(table.labels.chunks(CHUNK));
        let chunks = host.map(parts, 20 * CHUNK * width, |(values, labels)| {
            let (mut chunk, logits) = (Chunk::default(), &mut Vec::new());
            for (row, &label) in values.chunks(table.width).zip(labels) {
                let row = Vec::from_iter(row.iter().map(|&value| value as f32));
                let scaled =
                    training.features.iter().map(|feature| scaling.one(&row, feature.column));
                let read = Vec::from_iter(scaled.map(f64::from));
                chunk.features.extend(read.iter().map(|&value| value as f32));
                chunk.answers.extend(stages.iter().map(|stage| {
                    let (class, confidence) = stage.classify(&read, logits).unzip();
                    Answer {
                        wrong: class != Some(label.into()),
                        confidence: confidence.unwrap_or(f64::NAN),
                    }
                }));
            }
            chunk
        });
        Ok(Self { stages, width, chunks })
    }

    /// The budget and the error of the policy with these gates.
    pub fn measure(&self, host: &Host<'_>, gates: &[Gate]) -> Point {
        let &Self { stages, width, .. } = self;
        let counts =
            host.map(&self.chunks, CHUNK * width * gates.len(), |Chunk { features, answers }| {
                let (mut stopped, mut wrong, mut read) =
                    (vec![0_usize; stages.len()], 0, vec![0.0; width]);
                for (features, answers) in features.chunks(width).zip(answers.chunks(stages.len()))
                {
                    read.iter_mut().zip(features).for_each(|(wide, &value)| *wide = value.into());
                    let scores = gates
                        .iter()
                        .zip(answers)
                        .map(|(gate, answer)| gate.score(&read, answer.confidence));
                    let stop =
                        scores.enumerate().find(|(_, score)| !score.is_finite() || *score <= 0.0);
                    let (stage, score) = stop.unwrap_or((gates.len(), 0.0));
                    stopped[stage] += 1;
                    wrong += usize::from(answers[stage].wrong || !score.is_finite());
                }
                (stopped, wrong)
            });
        let reaching = |stage: usize| {
            counts.iter().flat_map(|(stopped, _)| &stopped[stage..]).sum::<usize>() as f64
        };
        let spent: f64 = (1..stages.len())
            .map(|stage| stages[stage].cost * (reaching(stage) / reaching(0)))
            .sum();
        let most: f64 = stages[1..].iter().map(|stage| stage.cost).sum();
        let wrong: usize = counts.iter().map(|count| count.1).sum();
        Point {
            budget: if most > 0.0 { spent / most } else { 0.0 },
            error: wrong as f64 / reaching(0),
        }
    }
}
