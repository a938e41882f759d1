//! A certified threshold on the confidence of any model, and its audit.

use std::collections::HashMap;

use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use serde::Serialize;

use super::claims::{Claim, Costs, Seen, Test};
use crate::certify::DELTA;
use crate::certify::binomial::Promise;
use crate::certify::threshold::{Judged, tally};
use crate::error::{Error, Result};
use crate::fit::FitOptions;
use crate::policy::{Certificate, TargetOf};
use crate::report::audit::Verdict;
use crate::report::bracketing::ratio;
use crate::report::inspection::promise_in_words;

/// A model's confidence on rows that it has not trained on, and where it was wrong.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    /// Higher is surer. NaN is never answered.
    pub confidence: &'a [f64],
    /// Whether it disagreed with the big model, or missed a tolerance.
    pub wrong: &'a [bool],
    /// Rows with the same number are not independent, and count once.
    pub groups: Option<&'a [u64]>,
}

impl Evidence<'_> {
    fn rows(&self) -> Result<impl ExactSizeIterator<Item = Judged> + Clone> {
        let [rows, wrong] = [self.confidence.len(), self.wrong.len()];
        match self.groups.map_or(rows, <[u64]>::len) {
            groups if rows > 0 && [wrong, groups] == [rows; 2] => {
                Ok(self.confidence.iter().copied().zip(self.wrong.iter().copied()))
            }
            groups => {
                let groups =
                    self.groups.map_or(String::new(), |_| format!(", and {groups} in `groups`"));
                Err(Error::Usage(format!(
                    "there are {rows} values in `confidence` and {wrong} in `wrong`{groups}. Give one for each row, and at least one row."
                )))
            }
        }
    }

    fn unit_of(&self, row: usize) -> u64 {
        self.groups.map_or(row as u64, |groups| groups[row])
    }
}

/// How to certify a gate. Start from the default, and set what differs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GateOptions {
    /// The share of rows that must not be wrong. The default is 0.99.
    pub target: f64,
    /// The rows among which it holds. By default they are all, and a deferred row is not wrong.
    pub target_of: TargetOf,
    /// The chance that the certificate is false. The default is 0.05.
    pub delta: f64,
    /// Draws the row of each group, and those that suggest thresholds. The default is 0.
    pub seed: u64,
}

impl Default for GateOptions {
    fn default() -> Self {
        Self { target: 0.99, target_of: TargetOf::All, delta: DELTA, seed: 0 }
    }
}

impl GateOptions {
    fn promise(&self) -> Result<Promise> {
        let Self { target, delta, .. } = *self;
        FitOptions { target, delta, ..FitOptions::default() }
            .goal()
            .map(|_| Promise { target, delta })
    }
}

/// Says when a model may answer. Its figures are on the rows that made it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gate {
    /// The model answers where its confidence is above this.
    #[serde(skip)]
    pub threshold: f64,
    /// With none, nothing could be certified, and the gate always defers.
    pub certificate: Option<Certificate>,
    /// The share deferred.
    pub usage: f64,
    /// The share that was deferred, or not wrong.
    pub agreement: f64,
    /// The share of the answered rows that was not wrong.
    pub local_agreement: Option<f64>,
    /// All of that in a sentence.
    pub summary: String,
}

/// What new rows say of a gate.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GateAudit {
    /// Whether its promise is kept.
    pub verdict: Verdict,
    /// The row, from 1, at which it was first broken.
    pub broken_at: Option<u64>,
    /// The share deferred.
    pub usage: f64,
    /// The share that was deferred, or not wrong.
    pub agreement: f64,
    /// The share of the answered rows that was not wrong.
    pub local_agreement: Option<f64>,
    /// The agreement that the target is about is at least this.
    pub lower: f64,
    /// And it is at most this.
    pub upper: f64,
    /// The verdict in a sentence.
    pub summary: String,
}

/// The usage, the agreement and the local agreement.
fn figures(rows: impl ExactSizeIterator<Item = Judged>, threshold: f64) -> (f64, f64, Option<f64>) {
    let tally = tally(rows, threshold);
    (
        tally.usage(),
        tally.agreement(),
        ratio((tally.local - tally.wrong) as f64, tally.local as f64),
    )
}

impl Gate {
    /// The lowest threshold that keeps the target on new rows like these, with probability `1 - delta`.
    /// With groups, the promise is about a random row of a new group.
    ///
    /// # Errors
    /// If an option is out of range, the lengths differ, or the rows are too few to certify anything.
    pub fn certify(evidence: Evidence<'_>, options: &GateOptions) -> Result<Self> {
        let (promise, all) = (options.promise()?, evidence.rows()?);
        let by_group = evidence.groups.is_some();
        let mut drawn = None;
        if by_group || options.target_of == TargetOf::Answered {
            let mut order = Vec::from_iter(0..all.len());
            order.shuffle(&mut ChaCha8Rng::seed_from_u64(options.seed));
            if by_group {
                order = order.into_iter().unique_by(|&row| evidence.unit_of(row)).collect();
                // Large groups have come first.
                order.shuffle(&mut ChaCha8Rng::seed_from_u64(!options.seed));
            }
            drawn = Some(Vec::from_iter(
                order.into_iter().map(|row| (evidence.confidence[row], evidence.wrong[row])),
            ));
        }
        let count = drawn.as_ref().map_or(all.len(), Vec::len);
        if let Some(why) = promise.shortfall_of(count, if by_group { "groups" } else { "rows" }) {
            return Err(Error::Usage(format!(
                "{why}. Give more, lower the target, or raise delta."
            )));
        }
        let (threshold, tested) = match (drawn, options.target_of) {
            (None, _) => promise.threshold_for_all(all.clone()),
            (Some(rows), TargetOf::All) => promise.threshold_for_all(rows.iter().copied()),
            (Some(rows), TargetOf::Answered) => promise.threshold_for_answered(&rows),
        }
        .unzip();
        let certificate = tested.map(|tally| Certificate {
            target_of: options.target_of,
            by_group,
            ..Certificate::new(promise.target, promise.delta, tally.rows, tally.wrong)
        });
        let threshold = threshold.unwrap_or(f64::INFINITY);
        let (usage, agreement, local_agreement) = figures(all, threshold);
        let summary = match local_agreement {
            Some(local) => {
                let [answered, all, local] = [1.0 - usage, agreement, local].map(|share| 100.0 * share);
                format!(
                    "The gate answers {answered:.1}% of these rows, with {all:.2}% agreement ({local:.2}% on those that it answers); {}.",
                    promise_in_words(certificate.as_ref())
                )
            }
            None => "The gate always defers: no threshold could be shown to keep the target. Give more rows, a lower target, or a confidence that is higher where the model is right.".into(),
        };
        Ok(Self { threshold, certificate, usage, agreement, local_agreement, summary })
    }

    /// Whether the model may answer a row of this confidence.
    pub fn answers(&self, confidence: f64) -> bool {
        confidence > self.threshold
    }

    /// Tests a threshold's promise on a random sample of new rows, from old to new, as `engine audit`
    /// does. It may be repeated as the rows grow.
    ///
    /// # Errors
    /// If an option is out of range, or the lengths differ.
    pub fn audit(
        threshold: f64,
        evidence: Evidence<'_>,
        options: &GateOptions,
    ) -> Result<GateAudit> {
        let (Promise { target, delta }, rows) = (options.promise()?, evidence.rows()?);
        let (costs, claim) = (Costs::none(), Claim::of(options.target_of));
        let mut test = Test::new(&costs, &[(claim, 1.0 - target)], delta, 0);
        let seen = |at: usize| {
            let answers = evidence.confidence[at] > threshold;
            Seen {
                row: at as u64 + 1,
                class: 0,
                deferred: !answers,
                wrong: answers && evidence.wrong[at],
                stage: 0,
            }
        };
        let ends = evidence.groups.map(|groups| HashMap::<_, _>::from_iter(groups.iter().zip(0..)));
        let end_of = |&at: &usize| ends.as_ref().map_or(at, |ends| ends[&evidence.unit_of(at)]);
        for unit in (0..rows.len())
            .sorted_by_cached_key(end_of)
            .collect_vec()
            .chunk_by(|a, b| end_of(a) == end_of(b))
        {
            test.add(&unit.iter().copied().map(seen).collect_vec());
        }
        let (usage, agreement, local_agreement) = figures(rows, threshold);
        let [_, upper, lower] = test.mean(claim).map(|wrong| 1.0 - wrong);
        let summary = test
            .summary(&[], false)
            .replace("the policy", "the gate")
            .replace("Recalibrate it", "Certify it again");
        Ok(GateAudit {
            verdict: test.verdict(),
            broken_at: test.broken.map(|(row, _)| row),
            usage,
            agreement,
            local_agreement,
            lower,
            upper,
            summary,
        })
    }
}
