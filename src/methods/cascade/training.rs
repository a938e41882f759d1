//! The training rows with the stage classifiers fitted to them: what every method starts from.

use std::ops::Range;

use super::classifier::{self, Convergence};
use super::feature::{Feature, Sensor, standardising};
use super::lp::{Features, dot};
use super::resume::Resume;
use crate::error::Result;
use crate::ops::host::Host;
use crate::policy::{Cascade, Gate, Linear, Policy, Rule, Scaling, Stage};
use crate::progress::Progress;
use crate::tables::Table;

pub struct Training<'a> {
    table: &'a Table,
    /// Every sensor's features, in the order of reading.
    pub(super) features: Vec<Feature>,
    /// They have no gates yet.
    pub(super) stages: Vec<Stage>,
    pub convergence: Vec<Convergence>,
    /// `[row][stage]`
    pub(super) answers: Vec<Vec<Answer>>,
}

#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub wrong: bool,
    /// The top probability.
    pub confidence: f64,
}

/// The likeliest class and its probability. Each class has weights for the first of the features.
/// A policy must keep one order of sums, where this is free to be vectorised.
fn classify(classifier: &[Linear], features: &[f64]) -> (usize, f64) {
    let features = &features[..classifier[0].weights.len()];
    let logits =
        Vec::from_iter(classifier.iter().map(|class| dot(&class.weights, features) + class.bias));
    let top = (0..logits.len()).fold(0, |top, c| if logits[c] > logits[top] { c } else { top });
    (top, logits.iter().map(|logit| (logit - logits[top]).exp()).sum::<f64>().recip())
}

impl<'a> Training<'a> {
    /// There are at least two sensors, each with a column, and one row.
    pub fn new(
        host: &Host<'_>,
        progress: &Progress,
        table: &'a Table,
        sensors: &[Sensor],
        resume: Resume<'_>,
    ) -> Result<Self> {
        let mut bar = progress.stage("classifiers", "Training the classifiers", sensors.len());
        let mut features = Vec::new();
        let mut stages = Vec::new();
        let mut convergence = Vec::new();
        for Sensor { name, columns, cost } in sensors.iter().cloned() {
            features.extend(standardising(table, &columns));
            let step = format!("classifier {}", stages.len());
            let (classifier, outcome) =
                resume.or(&step, || classifier::fit(host, table, &features))?;
            stages.push(Stage { sensor: name, columns, cost, classifier, gate: None });
            convergence.push(outcome);
            bar.advance(1);
        }
        let answers = host.map(0..table.rows(), 20 * features.len(), |row| {
            let read = Vec::from_iter(features.iter().map(|feature| feature.of(table.row(row))));
            let answer = |stage: &Stage| {
                let (class, confidence) = classify(&stage.classifier, &read);
                Answer { wrong: class != usize::from(table.labels[row]), confidence }
            };
            stages.iter().map(answer).collect()
        });
        bar.finish();
        Ok(Self { table, features, stages, convergence, answers })
    }

    pub fn error(&self, stage: usize) -> f64 {
        self.answers.iter().filter(|row| row[stage].wrong).count() as f64
            / self.answers.len() as f64
    }

    /// The policy with these gates. Its columns and classes are named by their numbers.
    pub fn policy(&self, gates: &[Gate]) -> Result<Policy> {
        let width = self.table.width;
        let mut scaling = Scaling::new(vec![0.0; width], vec![0.0; width]);
        for &Feature { column, mean, scale } in &self.features {
            scaling.centre[column] = mean as f32;
            scaling.scale[column] = (scale as f32).min(f32::MAX);
        }
        let mut stages = self.stages.clone();
        stages.iter_mut().zip(gates).for_each(|(stage, gate)| stage.gate = Some(gate.clone()));
        let [columns, classes] = [width, stages[0].classifier.len().max(2)].map(Policy::numbered);
        let rule = Rule::Cascade(Cascade { stages });
        let (preprocessing, about) = Default::default();
        Policy { columns, classes, preprocessing, scaling, rule, about, file: None }.validated()
    }

    /// The gates that stop every row at this stage.
    pub fn fixed(&self, stage: usize) -> Vec<Gate> {
        let gate = |k| Gate::blind(if k < stage { 1.0 } else { -1.0 }, 0.0);
        (0..self.stages.len() - 1).map(gate).collect()
    }

    /// `[row][stage]`: what stopping there costs, which is any error and alpha times the sensors.
    pub(super) fn risks(&self, alpha: f64) -> Vec<f64> {
        let mut risks = Vec::with_capacity(self.answers.len() * self.stages.len());
        for row in &self.answers {
            let mut paid = 0.0;
            risks.extend(row.iter().zip(&self.stages).map(|(answer, stage)| {
                paid += stage.cost;
                f64::from(answer.wrong) + alpha * paid
            }));
        }
        risks
    }

    /// For each of these gates: a constant, the sensors read so far and, if wanted, the top probability.
    pub(super) fn gate_features(
        &self,
        host: &Host<'_>,
        gates: Range<usize>,
        confidence: bool,
    ) -> Features {
        let first = gates.start;
        let widths = Vec::from_iter(
            self.stages[gates].iter().map(|stage| stage.classifier[0].weights.len()),
        );
        let read = &self.features[..widths[widths.len() - 1]];
        let list =
            |(k, &width)| (0..=width).chain(confidence.then_some(read.len() + 1 + k)).collect();
        let gates = widths.iter().enumerate().map(list).collect();
        Features::new(host, self.table.rows(), gates, |row, column| match column {
            0 => 1.0,
            _ if column <= read.len() => read[column - 1].of(self.table.row(row)),
            _ => self.answers[row][first + column - read.len() - 1].confidence,
        })
    }

    /// The gates with these weights on [`Self::gate_features`].
    pub(super) fn weighted(&self, weights: &[Vec<f64>]) -> Vec<Gate> {
        let gate = |(weights, stage): (&Vec<f64>, &Stage)| {
            let (sensors, extra) = weights[1..].split_at(stage.classifier[0].weights.len());
            let linear = Linear { weights: sensors.to_vec(), bias: weights[0] };
            Gate { linear, confidence: extra.first().copied().unwrap_or(0.0) }
        };
        weights.iter().zip(&self.stages).map(gate).collect()
    }
}
