//! The results of `engine audit`.

use serde::{Deserialize, Serialize};

use super::classes::ClassFigures;
use super::document::{Block, Document, cells, five_figures, fixed, or_blank};
use super::header::{Body, Header};
use super::plot::{Mark, Plot, Series};

/// What labelled rows say of a policy's promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// They show that it is kept.
    Holds,
    /// They are too few, or too near the target, to show either.
    Undecided,
    /// They show that it was not kept, throughout or from some row on.
    Broken,
}

/// docs/results.md describes each field.
#[derive(Debug, Serialize, Deserialize)]
pub struct Audit {
    pub table: String,
    /// Of the policy's file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy_sha256: Option<String>,
    /// The rows that were tested: all, or those of the window.
    pub rows: u64,
    pub rows_read: u64,
    /// How many groups or runs those rows make, if they are not independent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<u64>,
    pub window: Option<usize>,
    pub usage: f64,
    pub agreement: f64,
    pub local_agreement: Option<f64>,
    pub lower: f64,
    pub upper: f64,
    pub target: Option<f64>,
    pub delta: f64,
    pub verdict: Verdict,
    /// The row, from 1, at which it was first broken.
    pub broken_at: Option<u64>,
    pub per_class: Vec<ClassFigures>,
    /// The local agreement, if the target is for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered: Option<Mean>,
    /// Only a cascade has these two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Mean>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Mean>,
    /// Stretches of equally many rows, over all that were read.
    pub timeline: Vec<Stretch>,
    pub summary: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mean {
    pub mean: f64,
    pub lower: f64,
    pub upper: f64,
    /// What was promised.
    pub bound: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stretch {
    /// Its last row, from 1.
    pub end: u64,
    pub usage: f64,
    pub agreement: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

impl Audit {
    fn plot(&self, name: &str, of: fn(&Stretch) -> Option<f64>, bound: Option<f64>) -> [Block; 2] {
        let marks = self.timeline.iter().filter_map(|stretch| {
            let (end, value) = (stretch.end, of(stretch)?);
            Some(Mark::new(end as f64, value, format!("up to row {end}: {value:.4}")))
        });
        let on_bound = |row: u64, label: &str| Some(Mark::new(row as f64, bound?, label));
        let level = [0, self.rows_read].into_iter().filter_map(|row| on_bound(row, ""));
        let alarm = self.broken_at.and_then(|row| on_bound(row, &format!("broken at row {row}")));
        let lines = [Series::line(name, marks), Series::line("promised", level)];
        let plot = Plot::new("row", name, lines.into_iter().chain([Series::dots("broken", alarm)]));
        [Block::heading(format!("The {name} over time")), Block::Plot(plot)]
    }
}

impl Body for Audit {
    fn document(&self, _: &Header) -> Document {
        let line = |name: &str, Mean { mean, lower, upper, bound }: Mean| {
            let bound = or_blank(bound.map(five_figures));
            cells![name, fixed(mean, 4), fixed(lower, 4), fixed(upper, 4), bound]
        };
        let Self { agreement: mean, lower, upper, target: bound, .. } = *self;
        let lines = match self.error.zip(self.cost) {
            Some((error, cost)) => vec![line("error", error), line("mean cost", cost)],
            None => vec![
                line(
                    "agreement",
                    Mean { mean, lower, upper, bound: bound.filter(|_| self.answered.is_none()) },
                ),
                match self.answered {
                    Some(answered) => line("local agreement", answered),
                    None => cells!["local agreement", fixed(self.local_agreement, 4)],
                },
                cells!["usage", fixed(self.usage, 4)],
            ],
        };
        let figures = Block::table(cells!["", "seen", "at least", "at most", "promised"], lines, 1);
        let mut details = Vec::from(self.plot("agreement", |at| Some(at.agreement), self.target));
        details.extend(match self.cost {
            Some(cost) => self.plot("mean cost", |at| at.cost, cost.bound),
            None => self.plot("usage", |at| Some(at.usage), None),
        });
        let [classes, every_class] = ClassFigures::tables(&self.per_class);
        details.extend(every_class);
        let hash = self.policy_sha256.as_ref();
        details.extend(hash.map(|hash| Block::line(format!("The policy's SHA-256 is {hash}."))));
        let which =
            or_blank((self.rows < self.rows_read).then(|| format!("the last {} of ", self.rows)));
        Document {
            title: format!("audit, {}, {which}{} rows", self.table, self.rows_read),
            body: std::iter::once(figures).chain(classes).collect(),
            details,
            summary: Some(self.summary.clone()),
        }
    }
}
