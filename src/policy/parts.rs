//! The policy itself: its parts, and their checks.

use std::ops::Not;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cascade::{Cascade, Stage};
use super::check::{Checked, quoted, require};
use super::fingerprint::Fingerprint;
use super::preprocessing::{Input, Preprocessing};
use super::scaling::Scaling;
use super::thresholded::ThresholdedModel;
use crate::error::{Error, Result};
use crate::tables::{ClassType, Layout, MOST_CLASSES};

const MOST_MODELS: usize = 1024;

/// A local model with the rule that says when it answers and when it defers, or a sensor cascade.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) columns: Vec<String>,
    pub(crate) classes: Vec<String>,
    pub(crate) preprocessing: Preprocessing,
    /// This and the rule take the features that `preprocessing` makes of the columns.
    pub(crate) scaling: Scaling,
    pub(crate) rule: Rule,
    pub(crate) about: About,
    /// The format and the SHA-256 of the file that it was loaded from.
    pub(crate) file: Option<(u64, String)>,
}

/// With probability `1 - delta`, the policy's true agreement is at least `target`, on inputs that
/// are drawn as its calibration rows were. A deferred input agrees.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Certificate {
    /// The agreement that is promised.
    pub target: f64,
    /// The rows among which it is.
    #[serde(default, skip_serializing_if = "TargetOf::is_all")]
    pub target_of: TargetOf,
    /// The chance that the promise is false.
    pub delta: f64,
    /// How many calibration rows there were.
    pub rows: usize,
    /// On how many of them the policy gave another answer than the big model.
    pub disagreements: usize,
    /// Whether the promise also holds within each class that the big model answers.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub per_class: bool,
    /// Whether each calibration row came from a group of its own. The promise is then about a
    /// random row of a new group.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub by_group: bool,
    /// For a cascade: the promise also says that the true mean cost is at most this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

/// The rows among which a target holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum TargetOf {
    /// All rows, of which a deferred one agrees
    #[default]
    All,
    /// The rows that the local model answers
    Answered,
}

impl TargetOf {
    fn is_all(&self) -> bool {
        *self == Self::All
    }
}

impl Certificate {
    pub(crate) fn new(target: f64, delta: f64, rows: usize, disagreements: usize) -> Self {
        Self {
            target,
            target_of: TargetOf::All,
            delta,
            rows,
            disagreements,
            per_class: false,
            by_group: false,
            cost: None,
        }
    }
}

/// The share of so many held-out rows that a policy deferred when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub share: f64,
    pub rows: usize,
}

/// Where a policy came from. None of it changes a decision.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct About {
    pub method: String,
    /// The experiment or the table.
    pub source: String,
    pub target: Option<f64>,
    pub certificate: Option<Certificate>,
    pub usage: Option<Usage>,
    pub settings: serde_json::Value,
    pub class_type: Option<ClassType>,
    /// The column whose groups the certificate is about.
    pub group: Option<String>,
    /// The tables that it was fitted to and recalibrated on.
    pub fingerprints: Vec<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rule {
    /// It answers where exactly one model fires and no confidence is NaN. With none it always defers.
    Models(Vec<ThresholdedModel>),
    Cascade(Cascade),
}

impl Rule {
    /// A cascade has none.
    pub fn models(&self) -> &[ThresholdedModel] {
        if let Self::Models(models) = self { models } else { &[] }
    }

    /// Only a cascade has any.
    pub fn stages(&self) -> &[Stage] {
        if let Self::Cascade(cascade) = self { &cascade.stages } else { &[] }
    }
}

impl Policy {
    /// Names for so many columns or classes that have none.
    pub(crate) fn numbered(count: usize) -> Vec<String> {
        (0..count).map(|number| number.to_string()).collect()
    }

    /// Every policy that is made goes through this.
    pub(crate) fn validated(self) -> Result<Self> {
        let refusal = |problem| Error::Failed(format!("the policy cannot be made: {problem}."));
        Self { file: None, ..self }.checked().map_err(refusal)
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
        self.preprocessing.check(&self.columns)?;
        let columns = self.features();
        for (kind, values) in [("centre", &self.scaling.centre), ("scale", &self.scaling.scale)] {
            require(values.len() == columns, || {
                format!("it has {} {kind}s for {columns} columns", values.len())
            })?;
            if let Some(at) = values.iter().position(|value| !value.is_finite()) {
                let spans = self.preprocessing.spans(self.columns.len());
                let input = self.inputs().nth(spans.partition_point(|span| span.end <= at));
                let name = quoted(&self.columns[input.map_or(0, |input| input.column)]);
                return Err(format!("the {kind} of {name} is not finite"));
            }
        }
        require(self.scaling.has_sound_clips(), || "its clipping is unsound".into())?;
        require(self.class_type().fits(&self.classes), || {
            "its classes are not of their type".into()
        })?;
        let share = |value: f64| (0.0..=1.0).contains(&value);
        require(self.about.target.is_none_or(share), || "its target is not within 0 to 1".into())?;
        require(self.about.usage.is_none_or(|usage| share(usage.share)), || {
            "its usage is not within 0 to 1".into()
        })?;
        let sound = |c: Certificate| {
            share(c.target)
                && share(c.delta)
                && c.disagreements <= c.rows
                && c.cost.is_none_or(|cost| cost >= 0.0)
        };
        require(self.about.certificate.is_none_or(sound), || {
            "its certificate's figures are out of range".into()
        })?;
        match &mut self.rule {
            Rule::Models(models) => {
                require(models.len() <= MOST_MODELS, || {
                    format!("it has over {MOST_MODELS} models")
                })?;
                for (at, model) in models.iter().enumerate() {
                    let checked = model.check(columns, classes);
                    checked.map_err(|problem| format!("model {at} {problem}"))?;
                }
            }
            Rule::Cascade(cascade) => {
                cascade.complete(columns, classes)?;
                let (preprocessing, count) = (&self.preprocessing, self.columns.len());
                let is_whole =
                    |stage: &Stage| preprocessing.columns_of(&stage.columns, count).is_some();
                require(preprocessing.selection.is_empty(), || {
                    "it is a cascade with a selection".into()
                })?;
                require(cascade.stages.iter().all(is_whole), || {
                    "a stage reads a part of a column".into()
                })?;
                require(preprocessing.guard.is_empty(), || "it is a cascade with a guard".into())?;
            }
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

    /// The type of the labels that it learnt. If its file does not tell, it is the type that
    /// [`Self::classes`] spell.
    pub fn class_type(&self) -> ClassType {
        self.about.class_type.unwrap_or_else(|| ClassType::of(&self.classes))
    }

    /// The classes in their own type.
    pub(crate) fn labels(&self) -> Vec<serde_json::Value> {
        let kind = self.class_type();
        self.classes.iter().map(|name| kind.value(name).unwrap_or_default()).collect()
    }

    /// The promise about agreement, if the policy was certified.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.about.certificate.as_ref()
    }

    /// A column's categories. A column of numbers, or one that is out of range, has none.
    pub fn categories(&self, column: usize) -> &[String] {
        self.preprocessing.encoding.get(column).map_or(&[], |column| column.categories.names())
    }

    /// What stands in a row for a category's text: a number stands for itself and, where no category
    /// is a number, text by its place in [`Self::categories`]. A missing value gives NaN, and other
    /// text gives infinity, at which the policy defers.
    pub fn code(&self, column: usize, text: &str) -> f32 {
        let encoding = self.preprocessing.encoding.get(column);
        encoding.map_or(f32::INFINITY, |column| column.categories.code(text))
    }

    /// The codes of a column's categories, widened so that a reader of doubles gets the same numbers.
    pub(crate) fn codes(&self, column: usize) -> Vec<f64> {
        let codes = self.preprocessing.encoding.get(column).map(|column| column.categories.codes());
        codes.into_iter().flatten().map(|&code| code.into()).collect()
    }

    /// The columns that it reads.
    pub(crate) fn inputs(&self) -> impl ExactSizeIterator<Item = Input<'_>> + Clone {
        self.preprocessing.inputs(self.columns.len())
    }

    pub(crate) fn features(&self) -> usize {
        self.preprocessing.features(self.columns.len())
    }

    /// How to read its rows from a table, with these columns of labels beside them.
    pub(crate) fn layout<'a>(&'a self, labels: &'a [String]) -> Layout<'a> {
        let encoding = self.preprocessing.encoding.iter();
        let encoding = encoding.map(|column| (&column.categories, column.fill.is_some()));
        let read = self.preprocessing.selection.iter().map(|selected| selected.column).collect();
        Layout {
            columns: &self.columns,
            encoding: encoding.collect(),
            read,
            labels,
            ..Layout::default()
        }
    }

    /// The columns that a stage's sensor gives.
    pub(crate) fn columns_of(&self, stage: &Stage) -> Vec<usize> {
        self.preprocessing.columns_of(&stage.columns, self.columns.len()).unwrap_or_default()
    }

    pub(crate) fn was_fitted_to_sparse_rows(&self) -> bool {
        self.about.fingerprints.first().is_some_and(|first| first.sparse)
    }

    pub(crate) fn is_cascade(&self) -> bool {
        matches!(self.rule, Rule::Cascade(_))
    }
}
