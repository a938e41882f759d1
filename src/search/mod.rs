//! The search for the best local model under a budget. It is ours, and docs/search.md describes it.
//!
//! It lists nets that fit, halves them round by round on validation rows, trains the last one on
//! with those rows too, and quantises it. Only then does it look at a calibration row.

mod candidate;
mod effort;
mod halving;
mod rows;
mod space;
#[cfg(test)]
mod tests;
mod view;

pub use effort::Effort;
pub use view::View;

use self::halving::{Contest, Entrant};
use self::rows::Prepared;
use crate::bracketing::select::Family;
use crate::bracketing::{
    Budget, Features, Goal, Group, HeldOut, HeldOutSearch, Outcome, RawRows, Shipper, TrainedModels,
};
use crate::error::{Caller, Result};
use crate::ops::host::Host;
use crate::progress::Progress;
use crate::report::bracketing::{self, Diverged, Settings, Tradeoff};
use crate::train::Checkpoints;

pub const METHOD: &str = "search";

/// More validation rows than this would only slow the ranking.
const MOST_RANKING_ROWS: usize = 10_000;

pub struct Search<'a> {
    pub host: &'a Host<'a>,
    pub progress: &'a Progress,
    pub goal: &'a Goal,
    pub budget: Budget,
    pub effort: Effort,
    /// Whether the fused kernel is used.
    pub fuse: bool,
    pub caller: Caller,
    pub checkpoints: Option<&'a Checkpoints>,
}

pub struct Task<'a> {
    /// The rows that `train` and `validation` number.
    pub raw: RawRows<'a>,
    /// They are in a random order, as are the validation rows.
    pub train: HeldOut,
    pub validation: HeldOut,
    /// The ways in which a net may see a row.
    pub views: &'a [View],
    /// It has the calibration and test rows. The chosen view's scaling replaces its own.
    pub features: Features<'a>,
    pub group: &'a Group,
}

impl Search<'_> {
    /// Refuses a budget that no net fits, before any work is done.
    pub fn check(budget: Budget, views: &[View], classes: usize, caller: Caller) -> Result<()> {
        space::check(budget, views, classes, caller)
    }

    /// The outcome has one part, and its `sizes` have the best net of each size from the largest down.
    pub fn run(&self, task: &Task<'_>) -> Result<(Outcome, bracketing::Search)> {
        let Self { host, goal, .. } = *self;
        let Task { group, validation, .. } = task;
        // A certificate sets the threshold. Without one, half of the validation rows are kept for it.
        let count = validation.rows.len();
        let used = if goal.is_certified() { count } else { count.div_ceil(2) };
        let part = |places: std::ops::Range<usize>| validation.subset(&Vec::from_iter(places));
        let (seen, kept) = (part(0..used), part(used..count));
        let ranking = part(0..used.min(MOST_RANKING_ROWS));

        let candidates = space::candidates(self, task)?;
        let rows = Prepared::new(self, task, &candidates, [&seen, &ranking])?;
        let contest = Contest { search: self, task, rows, ranking: &ranking };
        let (leaders, nets) = contest.halve(candidates)?;
        let front_target = goal.targets.iter().copied().find(|&target| target == 0.99);
        let front_target = front_target.unwrap_or(goal.targets[0]);
        let tradeoff = |own: &Entrant| {
            let usage = contest.scores(own).usage_at(0, front_target);
            Tradeoff::new(own.candidate.footprint(task), usage)
        };
        let winner = leaders.iter().rev().min_by(|a, b| a.usage.total_cmp(&b.usage));
        let winner = winner.expect("the budget allows a candidate");
        let (last, config) = contest.train_on(winner)?;

        let view = &task.views[winner.candidate.shape.view];
        let trained = TrainedModels {
            method: METHOD,
            family: Family::Gates,
            models: vec![last.candidate.shipped(task, &last.parameters)],
            rules: vec![last.candidate.rule(task)],
            labels: vec![last.candidate.describe(task)],
            usable: vec![last.is_sound()],
        };
        let bar = self.progress.stage("selection", "Making the policy", 1);
        let (scaling, channels_last) = (view.scaling.clone(), view.channels_last());
        let features = &Features { scaling, channels_last, ..task.features.clone() };
        let shipper = Shipper { host, features, goal, group, trained: &trained };
        let of_training = &Features { raw: task.raw, ..features.clone() };
        let scores = |rows| Shipper { features: of_training, ..shipper }.exact_scores(rows, 0..1);
        let shortlist = if goal.is_certified() && last.is_sound() {
            let search =
                HeldOutSearch { trained: trained.clone(), validation: contest.scores(winner) };
            search.falling_thresholds(goal, 0, &scores(&ranking).confidence[0])
        } else {
            let validation = scores(if kept.rows.is_empty() { &ranking } else { &kept });
            let search = HeldOutSearch { trained: trained.clone(), validation };
            search.shortlist(goal, group.calibration.rows.len())
        };
        let diverged = (!last.is_sound()).then(|| Diverged {
            method: METHOD.into(),
            knob: trained.labels[0].clone(),
            epoch: config.epochs,
        });
        let mut outcome = Outcome {
            settings: Settings {
                methods: vec![METHOD.into()],
                fused: self.fuse,
                epochs: config.epochs,
                batch: config.batch,
                rate: config.rate,
                train_rows: task.train.rows.len(),
                validation_rows: count,
                refit_rows: Some(task.train.rows.len() + used),
                ..group.settings_for(goal, host.context)
            },
            parts: vec![group.part(diverged.into_iter().collect())],
            shipped: vec![Vec::new()],
            contest: vec![bracketing::Entrant {
                method: METHOD.into(),
                usage: tradeoff(winner).usage,
            }],
            sizes: leaders.iter().map(tradeoff).collect(),
            ..Outcome::default()
        };
        outcome.add(0, shipper.ship(&shortlist, None)?);
        bar.finish();
        let report = bracketing::Search {
            max_parameters: self.budget.parameters,
            max_bytes: self.budget.bytes,
            nets,
            front_target,
            ..bracketing::Search::default()
        };
        Ok((outcome, report))
    }
}
