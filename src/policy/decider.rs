//! Deciding rows, and what a decision was made from.

use std::ops::Range;

use super::cascade::Stop;
use super::parts::{Policy, Rule};
use super::scorer::RowScorer;
use super::thresholded::ThresholdedModel;
use crate::error::{Error, Result};
use crate::ops::select::ScoreRule;
use crate::tables::{Row, SparseRows};

/// What a policy does with one row.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// An index into [`Policy::classes`], or `None` to defer.
    pub answer: Option<usize>,
    /// For a cascade: how many sensors it read, from 1.
    pub stage: Option<usize>,
    /// For a cascade: what those sensors cost together.
    pub cost: Option<f64>,
}

/// What a decision was made from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The local model's best class, whether or not the policy gives it.
    pub class: usize,
    /// How far its confidence is over the threshold. The policy answers where this is above 0.
    /// For a cascade: how far the gate that stopped it was under 0, and infinite at the last stage.
    pub margin: f32,
}

impl Policy {
    /// Decides one row of raw values, in the order of [`Self::columns`].
    ///
    /// A category is given by its [`Self::code`], and a missing value as NaN. It defers where a
    /// value is missing and it has not learnt to fill it, and where a value or a score is infinite.
    /// It looks only at the columns that the search kept, and a cascade only at those of the sensors that it reads.
    ///
    /// # Errors
    /// If the row does not have one value for each column.
    pub fn decide(&self, row: &[f32]) -> Result<Decision> {
        self.decider().decide(row)
    }

    /// Decides rows that lie one after another, as [`Self::decide`] would, and gives `each` the
    /// decisions in turn, with what they were made from. A row that no model could score has no score.
    ///
    /// # Errors
    /// If the values are not whole rows.
    pub fn decide_rows(
        &self,
        rows: &[f32],
        each: impl FnMut(Decision, Option<Score>),
    ) -> Result<()> {
        self.decide_each(Rows::Dense(rows), each)
    }

    /// The same for rows that may be sparse. A row gets the same decision and score in either form.
    ///
    /// # Errors
    /// If the rows have another width than the policy, or a matrix lacks one that is asked for.
    pub fn decide_each(
        &self,
        rows: Rows<'_>,
        mut each: impl FnMut(Decision, Option<Score>),
    ) -> Result<()> {
        self.visit(rows, |decision, decider| each(decision, decider.score()))
    }

    fn visit(&self, rows: Rows<'_>, mut each: impl FnMut(Decision, &Decider<'_>)) -> Result<()> {
        let mut decider = self.decider();
        match rows {
            Rows::Dense(values) => {
                let short = values.len() % self.columns.len();
                decider.decide_all(Row::Dense(&values[..values.len() - short]), each);
                if short == 0 { Ok(()) } else { self.check_width(short) }
            }
            Rows::Sparse(matrix, rows) => {
                let [count, width] = matrix.shape();
                if rows.end > count {
                    return Err(Error::Usage(format!(
                        "the matrix has {count} rows, and {rows:?} were asked for."
                    )));
                }
                self.check_width(width)?;
                rows.for_each(|row| {
                    each(decider.decide_row(Row::Sparse(matrix.row(row))), &decider)
                });
                Ok(())
            }
        }
    }

    /// The local model's probability of each class, for each of these rows, or NaN where it cannot score one. They
    /// are the softmax of its logits, and no certificate covers them. Where each class has a model of its own, that
    /// model's margin over its threshold is the class's logit.
    ///
    /// # Errors
    /// If the rows have another width than the policy.
    pub fn probabilities(&self, rows: Rows<'_>) -> Result<Vec<f32>> {
        let mut all = Vec::new();
        self.visit(rows, |_, decider| decider.probabilities(&mut all)).map(|()| all)
    }

    fn check_width(&self, width: usize) -> Result<()> {
        if width == self.columns.len() {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "the row has {width} values, and the policy takes {}. Give one for each of its columns, in their order.",
            self.columns.len()
        )))
    }

    pub(crate) fn decider(&self) -> Decider<'_> {
        let scorer = RowScorer::new(&self.preprocessing, &self.scaling, self.columns.len());
        let (dense, features, scores, of_block, read, logits) = Default::default();
        Decider {
            policy: self,
            scorer,
            dense,
            features,
            scores,
            of_block,
            row: 0,
            read,
            logits,
            stop: None,
        }
    }
}

/// Rows of raw values, in the order of [`Policy::columns`].
#[derive(Clone, Debug)]
pub enum Rows<'a> {
    /// They lie one after another.
    Dense(&'a [f32]),
    /// They are these of a matrix's.
    Sparse(&'a SparseRows, Range<usize>),
}

/// Decides row after row in the same memory.
pub(crate) struct Decider<'a> {
    policy: &'a Policy,
    scorer: RowScorer<'a>,
    dense: Vec<f32>,
    features: Vec<f32>,
    /// Each model's confidence and answer on the last row.
    pub scores: Vec<(f32, u16)>,
    /// The same as `[model][row]`, for the rows that were scored with it; and its place among them.
    of_block: Vec<(f32, u16)>,
    row: usize,
    read: Vec<f64>,
    logits: Vec<f64>,
    /// A cascade's score on the last row.
    stop: Option<Score>,
}

impl Decider<'_> {
    pub fn decide(&mut self, row: &[f32]) -> Result<Decision> {
        self.policy.check_width(row.len())?;
        Ok(self.decide_row(Row::Dense(row)))
    }

    /// Gives `each` the decision on one sparse row, or on each of some whole dense ones.
    pub fn decide_all(&mut self, rows: Row<'_>, mut each: impl FnMut(Decision, &Self)) {
        let Row::Dense(rows) = rows else { return each(self.decide_row(rows), self) };
        let width = self.policy.columns.len();
        let Rule::Models(models) = &self.policy.rule else {
            return rows.chunks(width).for_each(|row| each(self.decide_row(Row::Dense(row)), self));
        };
        for block in rows.chunks(self.scorer.block() * width) {
            self.score_block(models, Row::Dense(block));
            (0..block.len() / width).for_each(|row| each(self.vote(models, row), self));
        }
    }

    fn score_block(&mut self, models: &[ThresholdedModel], rows: Row<'_>) {
        self.scorer.load(rows);
        self.of_block.clear();
        models
            .iter()
            .for_each(|scored| self.scorer.score(&scored.model, scored.rule, &mut self.of_block));
    }

    /// The row has the policy's width.
    pub fn decide_row(&mut self, row: Row<'_>) -> Decision {
        let Policy { columns, preprocessing, scaling, rule, .. } = self.policy;
        match rule {
            Rule::Models(models) => {
                self.score_block(models, row);
                self.vote(models, 0)
            }
            Rule::Cascade(cascade) => {
                let features = preprocessing
                    .encode(row.dense(columns.len(), &mut self.dense), &mut self.features);
                let scaled = |feature| scaling.one(features, feature);
                let Stop { answer, margin, stages, cost } =
                    cascade.decide(scaled, &mut self.read, &mut self.logits);
                self.stop = answer.map(|class| Score { class, margin: margin as f32 });
                Decision { answer, stage: Some(stages), cost: Some(cost) }
            }
        }
    }

    /// Adds the last row's probabilities.
    fn probabilities(&self, all: &mut Vec<f32>) {
        let start = all.len();
        all.resize(start + self.policy.classes.len(), f32::NEG_INFINITY);
        let logits = &mut all[start..];
        let Some(score) = self.score() else { return logits.fill(f32::NAN) };
        match self.policy.rule.models() {
            [] => logits.iter_mut().zip(&self.logits).for_each(|(z, &logit)| *z = logit as f32),
            [ThresholdedModel { rule: ScoreRule::Softmax | ScoreRule::Gap, .. }] => {
                let heads = self.scorer.heads(self.row);
                logits[..heads.len()].copy_from_slice(heads)
            }
            [
                ThresholdedModel {
                    rule: ScoreRule::Margin | ScoreRule::GateHigh | ScoreRule::GateLow,
                    ..
                },
            ] => logits[..2].copy_from_slice(&[0.0, self.scorer.heads(self.row)[0]]),
            models => {
                for (&(confidence, class), model) in self.scores.iter().zip(models) {
                    let z = &mut logits[usize::from(class)];
                    *z = z.max((confidence - model.threshold).clamp(f32::MIN, f32::MAX));
                }
            }
        }
        let top = logits[score.class];
        logits.iter_mut().for_each(|z| *z = (*z - top).exp());
        let sum: f32 = logits.iter().sum();
        logits.iter_mut().for_each(|z| *z /= sum);
    }

    /// The last model's outputs on the last row, if it was scored.
    pub fn heads(&self) -> Option<&[f32]> {
        self.scores.last().filter(|score| !score.0.is_nan()).map(|_| self.scorer.heads(self.row))
    }

    /// Makes this row of the block the last.
    fn vote(&mut self, models: &[ThresholdedModel], row: usize) -> Decision {
        let rows = self.of_block.len() / models.len().max(1);
        self.row = row;
        self.scores.clear();
        self.scores.extend((0..models.len()).map(|model| self.of_block[model * rows + row]));
        let (mut answer, mut votes) = (0, 0);
        for (&(confidence, class), model) in self.scores.iter().zip(models) {
            let fires = confidence > model.threshold;
            answer = if fires { class } else { answer };
            votes += usize::from(fires) + 2 * usize::from(confidence.is_nan());
        }
        Decision { answer: (votes == 1).then_some(answer.into()), stage: None, cost: None }
    }

    /// What the last row was decided from. Of several models, the one furthest over its threshold
    /// gives the class, and the next limits the margin, since it must stay under its own.
    pub fn score(&self) -> Option<Score> {
        let Rule::Models(models) = &self.policy.rule else { return self.stop };
        let mut best = None::<((f32, f32), u16)>;
        let mut next = f32::NEG_INFINITY;
        for (&(confidence, answer), model) in self.scores.iter().zip(models) {
            let rank = (confidence - model.threshold, confidence);
            if confidence.is_nan() {
                return None;
            }
            let leads = best.is_none_or(|(other, _)| rank > other);
            let behind =
                if leads { best.replace((rank, answer)).map(|old| old.0) } else { Some(rank) };
            next = behind.map_or(next, |(margin, _)| next.max(margin));
        }
        best.map(|((margin, _), class)| Score { class: class.into(), margin: margin.min(-next) })
    }
}
