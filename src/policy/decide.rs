//! The policy itself: its parts, their checks, and deciding a row.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cascade::{Cascade, Stop};
use super::check::{Checked, MOST_CLASSES, quoted, require};
use super::scaling::Scaling;
use super::thresholded::{RowScorer, ThresholdedModel};
use crate::error::{Error, Result};

const MOST_MODELS: usize = 1024;

/// A local model with the rule that says when it answers and when it defers, or a sensor cascade.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) columns: Vec<String>,
    pub(crate) classes: Vec<String>,
    pub(crate) scaling: Scaling,
    pub(crate) rule: Rule,
    pub(crate) about: About,
}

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

/// With probability `1 - delta`, the policy's true agreement is at least `target`, on inputs that
/// are drawn as its calibration rows were. A deferred input agrees.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Certificate {
    /// The agreement that is promised.
    pub target: f64,
    /// The chance that the promise is false.
    pub delta: f64,
    /// How many calibration rows there were.
    pub rows: usize,
    /// On how many of them the policy gave another answer than the big model.
    pub disagreements: usize,
}

/// Where a policy came from. None of it changes a decision.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct About {
    pub method: String,
    /// The experiment or the table.
    pub source: String,
    pub target: Option<f64>,
    pub certificate: Option<Certificate>,
    pub settings: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rule {
    /// It answers where exactly one model fires and no confidence is NaN. With none it always defers.
    Models(Vec<ThresholdedModel>),
    Cascade(Cascade),
}

impl Policy {
    /// Names for so many columns or classes that have none.
    pub(crate) fn numbered(count: usize) -> Vec<String> {
        (0..count).map(|number| number.to_string()).collect()
    }

    /// Every policy that is made goes through this.
    pub(crate) fn validated(self) -> Result<Self> {
        self.checked()
            .map_err(|problem| Error::Failed(format!("the policy cannot be made: {problem}.")))
    }

    /// Whatever passes can decide any row, and be exported, without a panic.
    pub(super) fn checked(mut self) -> Checked<Self> {
        let columns = self.columns.len();
        let classes = self.classes.len();
        require(columns > 0, || "it has no columns".into())?;
        require((2..=MOST_CLASSES).contains(&classes), || {
            format!("it needs 2 to {MOST_CLASSES} classes, and has {classes}")
        })?;
        for (kind, names) in [("column", &self.columns), ("class", &self.classes)] {
            if let Some(name) = names.iter().duplicates().next() {
                return Err(format!("it has the {kind} {} twice", quoted(name)));
            }
        }
        for (kind, values) in [("centre", &self.scaling.centre), ("scale", &self.scaling.scale)] {
            require(values.len() == columns, || {
                format!("it has {} {kind}s for {columns} columns", values.len())
            })?;
            if let Some(at) = values.iter().position(|value| !value.is_finite()) {
                return Err(format!("the {kind} of {} is not finite", quoted(&self.columns[at])));
            }
        }
        let share = |value: f64| (0.0..=1.0).contains(&value);
        require(self.about.target.is_none_or(share), || "its target is not within 0 to 1".into())?;
        let sound = |c: Certificate| share(c.target) && share(c.delta) && c.disagreements <= c.rows;
        require(self.about.certificate.is_none_or(sound), || {
            "its certificate's figures are out of range".into()
        })?;
        match &mut self.rule {
            Rule::Models(models) => {
                require(models.len() <= MOST_MODELS, || {
                    format!("it has over {MOST_MODELS} models")
                })?;
                for (at, model) in models.iter().enumerate() {
                    model
                        .check(columns, classes)
                        .map_err(|problem| format!("model {at} {problem}"))?;
                }
            }
            Rule::Cascade(cascade) => cascade.complete(columns, classes)?,
        }
        Ok(self)
    }

    /// The names of a row's values, in the order that [`Self::decide`] takes them.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The names of the answers.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The promise about agreement, if the policy was certified.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.about.certificate.as_ref()
    }

    pub(crate) fn is_cascade(&self) -> bool {
        matches!(self.rule, Rule::Cascade(_))
    }

    /// Decides one row of raw values, in the order of [`Self::columns`].
    ///
    /// It defers where a value or a score is NaN or infinite. A cascade looks only at the columns
    /// of the sensors that it reads.
    ///
    /// # Errors
    /// If the row does not have one value for each column.
    pub fn decide(&self, row: &[f32]) -> Result<Decision> {
        self.decider().decide(row)
    }

    pub(crate) fn decider(&self) -> Decider<'_> {
        Decider { policy: self, scorer: RowScorer::default(), read: Vec::new(), logits: Vec::new() }
    }
}

/// Decides row after row in the same memory.
pub(crate) struct Decider<'a> {
    policy: &'a Policy,
    scorer: RowScorer,
    read: Vec<f64>,
    logits: Vec<f64>,
}

impl Decider<'_> {
    pub fn decide(&mut self, row: &[f32]) -> Result<Decision> {
        let Policy { columns, scaling, rule, .. } = self.policy;
        if row.len() != columns.len() {
            return Err(Error::Failed(format!(
                "the row has {} values, and the policy takes {}. Give one for each of its columns, \
                 in their order.",
                row.len(),
                columns.len()
            )));
        }
        Ok(match rule {
            Rule::Models(models) => {
                self.scorer.load(scaling, row);
                Decision { answer: self.vote(models), stage: None, cost: None }
            }
            Rule::Cascade(cascade) => {
                let scaled = |column| scaling.one(row, column);
                let Stop { answer, stages, cost } =
                    cascade.decide(scaled, &mut self.read, &mut self.logits);
                Decision { answer, stage: Some(stages), cost: Some(cost) }
            }
        })
    }

    fn vote(&mut self, models: &[ThresholdedModel]) -> Option<usize> {
        let mut given = None;
        for ThresholdedModel { model, rule, threshold } in models {
            let (confidence, answer) = self.scorer.score(model, *rule);
            let fires = confidence > *threshold;
            if confidence.is_nan() || fires && given.replace(usize::from(answer)).is_some() {
                return None;
            }
        }
        given
    }
}
