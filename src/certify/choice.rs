//! What is chosen from, what a choice is, and the front of choices from cautious to bold.

use super::candidate::{Candidate, Tally, allowance};
use crate::error::{Error, Result};
use crate::policy::ScoreRule;

/// The usual chance that a certificate is false.
pub const DELTA: f64 = 0.05;

/// How a policy is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Select {
    /// The least usage that meets the target on validation rows; it often misses on fresh ones
    Paper,
    /// Meets the target with probability 1 - delta, by a test on calibration rows
    Certified,
}

impl Select {
    /// `--delta`, or its default. Only a certificate has one.
    pub(crate) fn delta(self, given: Option<f64>) -> Result<f64> {
        if given.is_some() && self != Self::Certified {
            return Err(Error::Usage("--delta needs --select certified.".into()));
        }
        Ok(given.unwrap_or(DELTA))
    }

    pub(crate) fn name(self) -> &'static str {
        if self == Self::Paper { "paper" } else { "certified" }
    }
}

/// How a sweep's models become candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Each model alone, at each threshold.
    Gates,
    /// One model for each class, each with a threshold.
    Brackets,
}

/// One group's models of a sweep.
#[derive(Clone, Copy)]
pub struct Models<'a> {
    pub scheme: Scheme,
    pub rules: &'a [ScoreRule],
    /// False for those that diverged.
    pub usable: &'a [bool],
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub candidate: Candidate,
    pub validation: Tally,
    /// How many it was chosen from.
    pub candidates: usize,
}

impl Choice {
    pub fn always_defer(rows: usize, candidates: usize) -> Self {
        let validation = Tally { rows, local: 0, wrong: 0 };
        Self { candidate: Candidate::default(), validation, candidates }
    }
}

/// Every count up to 100, and from there steps of 1%: finer ones are lost in the noise.
pub(super) fn counts_up_to(most: usize) -> impl Iterator<Item = usize> {
    let all = std::iter::successors(Some(0), |count| Some(count + 1 + count / 100));
    all.take_while(move |&count| count <= most)
}

/// The targets at which to trace a front: from 1 down to well past `boldest`.
pub fn targets_of_a_front(boldest: f64, rows: usize) -> Vec<f64> {
    let most = allowance(boldest - (1.0 - boldest).min(0.05), rows).min(rows);
    counts_up_to(most).map(|wrong| 1.0 - wrong as f64 / rows as f64).collect()
}

/// The choices for [`targets_of_a_front`], less those that answer no more than the one before.
pub fn front(mut choices: Vec<Choice>) -> Vec<Choice> {
    choices.retain(|choice| choice.validation.local > 0);
    choices.dedup_by(|later, kept| later.validation.local <= kept.validation.local);
    choices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allowances_are_exact_at_round_targets_and_along_a_front() {
        assert_eq!(
            [0.995, 0.99, 0.98, 0.9, 1.0].map(|target| allowance(target, 3000)),
            [15, 30, 60, 300, 0]
        );
        let front = targets_of_a_front(0.99, 3000).into_iter();
        assert!(front.map(|target| allowance(target, 3000)).eq(0..=60));
    }
}
