//! Choosing among a sweep's models and thresholds, and certifying the choice.

mod candidate;
pub mod certify;
mod paper;
mod priced;

pub use candidate::{Candidate, Pick, ScoreTable, Tally, accuracy};
pub use paper::{Selector, pairs};

use crate::error::Result;
use crate::ops::batch::{Samples, Scores};
use crate::policy::ScoreRule;
use crate::runtime::Context;

/// How a policy is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Select {
    /// The least usage that meets the target on validation rows; it often misses on fresh ones
    Paper,
    /// Meets the target with probability 1 - delta, by a test on calibration rows
    Certified,
}

impl Select {
    pub fn name(self) -> &'static str {
        if self == Self::Paper { "paper" } else { "certified" }
    }
}

/// How a sweep's models become candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Each model alone, at each threshold.
    Gates,
    /// One model for each class, each with a threshold.
    Brackets,
}

/// One group's models of a sweep.
#[derive(Clone, Copy)]
pub struct Models<'a> {
    pub family: Family,
    pub offers: &'a [ScoreRule],
    /// False for those that diverged.
    pub usable: &'a [bool],
}

/// A sweep's scores on a list of rows.
pub type Scored<'a> = (&'a Scores, &'a Samples);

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

/// The most rows that may disagree. The slack keeps 1 - 0.9, which is under 0.1, from losing one.
pub fn allowance(target: f64, rows: usize) -> usize {
    ((1.0 - target) * rows as f64 + 1e-7) as usize
}

/// Every count up to 100, and from there steps of 1%: finer ones are lost in the noise.
fn counts_up_to(most: usize) -> impl Iterator<Item = usize> {
    let all = std::iter::successors(Some(0), |count| Some(count + 1 + count / 100));
    all.take_while(move |&count| count <= most)
}

/// The targets at which to trace a front: from 1 down to well past `boldest`.
pub fn targets_of_a_front(boldest: f64, rows: usize) -> Vec<f64> {
    let most = allowance(boldest - (1.0 - boldest).min(0.05), rows).min(rows);
    counts_up_to(most).map(|wrong| 1.0 - wrong as f64 / rows as f64).collect()
}

/// For each target, the candidate of least usage among those that meet it on the validation rows.
/// Thresholds come from the scores of `source`. With two classes the candidates are the paper's.
pub fn best(
    context: &Context,
    models: Models<'_>,
    [source, validation]: [Scored<'_>; 2],
    targets: &[f64],
) -> Result<Vec<Choice>> {
    if let Some(readings) = models.offers.iter().map(paper::reading).collect::<Option<Vec<_>>>() {
        let sets = [source, validation];
        return paper::choose(context, models.family, (&readings, models.usable), sets, targets);
    }
    let read = |scored| ScoreTable::read(&context.device, scored, models.offers);
    Ok(best_by_price(models, [&read(source)?, &read(validation)?], targets))
}

/// [`best`] among candidates that are indexed by one price, for any number of classes.
pub fn best_by_price(
    models: Models<'_>,
    [source, validation]: [&ScoreTable; 2],
    targets: &[f64],
) -> Vec<Choice> {
    let boldest = targets.iter().copied().fold(1.0, f64::min);
    let chain = priced::chain(models, source, 2 * allowance(boldest, source.rows()));
    let tallies = Vec::from_iter(chain.iter().map(|candidate| validation.tally(candidate)));
    let choose = |&target: &f64| {
        let allowed = allowance(target, validation.rows());
        let meeting = chain.iter().zip(&tallies).filter(|(_, t)| t.wrong <= allowed && t.local > 0);
        match meeting.min_by_key(|(_, tally)| (tally.rows - tally.local, tally.wrong)) {
            Some((candidate, &validation)) => {
                Choice { candidate: candidate.clone(), validation, candidates: chain.len() }
            }
            None => Choice::always_defer(validation.rows(), chain.len()),
        }
    };
    targets.iter().map(choose).collect()
}

/// The choices for [`targets_of_a_front`], less those that answer no more than the one before.
pub fn front(mut choices: Vec<Choice>) -> Vec<Choice> {
    let mut most = 0;
    choices.retain(|choice| {
        let local = choice.validation.local;
        let more = local > most;
        most = most.max(local);
        more
    });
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
