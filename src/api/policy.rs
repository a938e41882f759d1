//! What a Rust caller can do with a policy in use, beyond deciding a row.

use std::path::Path;

use crate::error::Result;
use crate::fit::Fitted;
use crate::monitoring::{self, AuditOptions, Log, RecalibrateOptions};
use crate::note::Note;
use crate::policy::{Decider, Decision, Policy, Score};
use crate::report::audit::Verdict;
use crate::report::inspection::Inspection;
use crate::report::{Results, to_json};
use crate::tables::{self, Categories, Dialect, Origin};

/// What labelled rows say of a policy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Audit {
    /// Whether its promise is kept.
    pub verdict: Verdict,
    /// The share of the rows that it deferred, or answered as the big model did.
    pub agreement: f64,
    /// All the results, as `engine audit --json` prints them.
    pub json: String,
    /// The page that draws them over time.
    pub html: String,
    /// The same in every form.
    pub results: Results,
}

impl Policy {
    /// Does what `engine predict` does: calls `each` for each row of a file as it is read, and returns
    /// the notes. A row that is dropped or blank has no decision. With `scores`, a decision has its score.
    ///
    /// # Errors
    /// If the file cannot be read, lacks a column or has a bad cell, or if `each` fails.
    pub fn decide_file(
        &self,
        path: &Path,
        dialect: &Dialect,
        scores: bool,
        mut each: impl FnMut(Option<Decision>, Option<Score>) -> Result<()>,
    ) -> Result<Vec<Note>> {
        let (mut decider, mut decided, mut deferred) = (self.decider(), 0, 0);
        let mut outcome = Ok(());
        let notes = tables::blocks(Origin::Path(path), dialect, &self.layout(&[]), |block| {
            (0..block.skipped).try_for_each(|_| each(None, None))?;
            let give = |decision: Decision, decider: &Decider<'_>| {
                decided += 1;
                deferred += u64::from(decision.answer.is_none());
                if outcome.is_ok() {
                    outcome = each(Some(decision), scores.then(|| decider.score()).flatten());
                }
            };
            if let Some(rows) = block.rows() {
                decider.decide_all(rows, give);
            }
            std::mem::replace(&mut outcome, Ok(()))
        })?;
        Ok(notes.into_iter().chain(monitoring::drift_note(self, decided, deferred)).collect())
    }

    /// What `engine inspect` prints.
    pub fn describe(&self) -> String {
        Inspection::new(self).document().text()
    }

    /// The place in [`Self::classes`] of the class that this label spells.
    pub fn class_of(&self, label: &str) -> Option<usize> {
        Categories::new(self.classes.clone()).find_class(label)
    }

    /// What `engine inspect --json` prints.
    ///
    /// # Errors
    /// If that cannot be written as JSON.
    pub fn inspect(&self) -> Result<String> {
        to_json(&Inspection::new(self))
    }

    /// A note, if deferring so many of so many rows is far from what the policy did when it was made.
    pub fn drift_note(&self, rows: u64, deferred: u64) -> Option<String> {
        monitoring::drift_note(self, rows, deferred).map(|note| note.text)
    }

    /// Does what `engine audit` does, for a file that is never held whole. The path `-` is standard input.
    ///
    /// # Errors
    /// As for [`Self::audit`], or if the file cannot be read.
    pub fn audit_file(
        &self,
        path: &Path,
        dialect: &Dialect,
        label: &str,
        options: &AuditOptions,
    ) -> Result<Audit> {
        self.audit_log(Log { origin: Origin::Path(path), dialect, label }, options)
    }

    pub(super) fn audit_log(&self, log: Log<'_>, options: &AuditOptions) -> Result<Audit> {
        let report = monitoring::audit(self, log, options)?;
        let (verdict, agreement, results) =
            (report.body.verdict, report.body.agreement, Results::from(report));
        Ok(Audit { verdict, agreement, json: results.json()?, html: results.html(), results })
    }

    /// Does what `engine recalibrate` does, for a file.
    ///
    /// # Errors
    /// As for [`Self::recalibrate`], or if the file cannot be read.
    pub fn recalibrate_file(
        &self,
        path: &Path,
        dialect: &Dialect,
        label: &str,
        options: &RecalibrateOptions,
    ) -> Result<Fitted> {
        monitoring::recalibrate(self, Log { origin: Origin::Path(path), dialect, label }, options)
    }
}
