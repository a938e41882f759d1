//! The training rows with the stage classifiers fitted to them: what every method starts from.

use std::ops::Range;
use std::sync::Arc;

use super::classifier::{self, Convergence};
use super::lp::Features;
use super::policy::{Cascade, Feature, Gate, Linear, Sensor, Stage};
use crate::data::table::Table;
use crate::error::Result;
use crate::ops::host::Host;
use crate::progress::Bar;

pub struct Training<'a> {
    table: &'a Table,
    pub stages: Arc<[Stage]>,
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

/// To a mean of 0 and a standard deviation of 1. A constant column becomes 0.
fn standardising(table: &Table, columns: &[usize]) -> Vec<Feature> {
    let means = |term: &dyn Fn(usize, f64) -> f64| {
        let mut sums = vec![0.0; columns.len()];
        for row in table.values.chunks(table.width) {
            sums.iter_mut().enumerate().for_each(|(i, sum)| *sum += term(i, row[columns[i]]));
        }
        Vec::from_iter(sums.iter().map(|sum| sum / table.rows() as f64))
    };
    // Measured from the first row, a constant column's mean is exact.
    let first = |i: usize| table.row(0)[columns[i]];
    let offsets = means(&|i, value| value - first(i));
    let variances = means(&|i, value| (value - first(i) - offsets[i]).powi(2));
    let feature = |(i, variance): (usize, f64)| Feature {
        column: columns[i],
        mean: first(i) + offsets[i],
        scale: if variance > 0.0 { variance.sqrt().recip() } else { 0.0 },
    };
    variances.into_iter().enumerate().map(feature).collect()
}

impl<'a> Training<'a> {
    /// There are at least two sensors, each with a column, and one row. The bar counts the stages.
    pub fn new(
        host: &Host<'_>,
        table: &'a Table,
        sensors: &[Sensor],
        bar: &mut Bar,
    ) -> Result<Self> {
        let (mut read, mut stages, mut convergence) = (Vec::new(), Vec::new(), Vec::new());
        for &Sensor { ref columns, cost } in sensors {
            let features = standardising(table, columns);
            read.extend(&features);
            let (classifier, outcome) = classifier::fit(host, table, &read)?;
            stages.push(Stage { features, cost, classifier });
            convergence.push(outcome);
            bar.advance();
        }
        let answers = host.map(0..table.rows(), 20 * read.len(), |row| {
            let mut read = Vec::new();
            let answer = |stage: &Stage| {
                let (class, confidence) = stage.read(table.row(row), &mut read);
                Answer { wrong: class != usize::from(table.labels[row]), confidence }
            };
            stages.iter().map(answer).collect()
        });
        Ok(Self { table, stages: stages.into(), convergence, answers })
    }

    pub fn error(&self, stage: usize) -> f64 {
        self.answers.iter().filter(|row| row[stage].wrong).count() as f64
            / self.answers.len() as f64
    }

    pub(super) fn cascade(&self, gates: Vec<Gate>) -> Cascade {
        Cascade { stages: self.stages.clone(), gates }
    }

    /// The cascade that stops every row at this stage.
    pub fn fixed(&self, stage: usize) -> Cascade {
        let gate = |k| Gate::blind(if k < stage { 1.0 } else { -1.0 }, 0.0);
        self.cascade((0..self.stages.len() - 1).map(gate).collect())
    }

    /// `[row][stage]`: what stopping there costs, which is any error and alpha times the sensors.
    pub(super) fn risks(&self, alpha: f64) -> Vec<f64> {
        let of_row = |row: &'_ Vec<Answer>| {
            Vec::from_iter(row.iter().zip(&*self.stages).scan(0.0, |paid, (answer, stage)| {
                *paid += stage.cost;
                Some(f64::from(answer.wrong) + alpha * *paid)
            }))
        };
        self.answers.iter().flat_map(of_row).collect()
    }

    /// For each of these gates: a constant, the sensors read so far and, if wanted, the top probability.
    pub(super) fn gate_features(
        &self,
        host: &Host<'_>,
        gates: Range<usize>,
        confidence: bool,
    ) -> Features {
        let (mut read, mut widths, first) = (Vec::<Feature>::new(), Vec::new(), gates.start);
        for stage in &self.stages[..gates.end] {
            read.extend(&stage.features);
            widths.push(read.len());
        }
        let list =
            |(k, &width)| (0..=width).chain(confidence.then_some(read.len() + 1 + k)).collect();
        let gates = widths[gates].iter().enumerate().map(list).collect();
        Features::new(host, self.table.rows(), gates, |row, column| match column {
            0 => 1.0,
            _ if column <= read.len() => read[column - 1].of(self.table.row(row)),
            _ => self.answers[row][first + column - read.len() - 1].confidence,
        })
    }

    /// The cascade with these weights on [`Self::gate_features`].
    pub(super) fn weighted(&self, weights: &[Vec<f64>]) -> Cascade {
        let gate = |(weights, stage): (&Vec<f64>, &Stage)| {
            let (own, extra) = weights[1..].split_at(stage.classifier[0].weights.len());
            let linear = Linear { weights: own.to_vec(), bias: weights[0] };
            Gate { linear, confidence: extra.first().copied().unwrap_or(0.0) }
        };
        self.cascade(weights.iter().zip(&*self.stages).map(gate).collect())
    }
}
