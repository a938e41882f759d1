//! The search for the best local model under a budget. It is ours, and docs/search.md describes it.
//!
//! It lists nets that fit, halves them round by round on validation rows, trains the last one on
//! with those rows too, and quantises it. Only then does it look at a calibration row.

mod candidate;
mod halving;
mod rows;
mod space;
mod task;
mod view;

pub use candidate::Problem;
pub use space::check;
pub use task::{Effort, Search};
pub use view::View;

use self::halving::{Contest, Entrant};
use self::rows::Prepared;
use super::{Features, Outcome, Pipeline, Training};
use crate::certify::{HeldOutSearch, Scheme, TrainedModels};
use crate::error::Result;
use crate::report::bracketing::{self, BracketingSettings, Diverged, Tradeoff};

pub const METHOD: &str = "search";

/// More validation rows than this would only slow the ranking.
const MOST_RANKING_ROWS: usize = 10_000;

/// The outcome's `sizes` have the best net of each size, from the largest down.
impl Training for Search<'_> {
    fn train(&self, pipeline: &Pipeline<'_>, outcome: &mut Outcome) -> Result<()> {
        let &Pipeline { host, progress, goal, groups, .. } = pipeline;
        let Self { problem, validation, .. } = self;
        // A certificate sets the threshold. Without one, half of the validation rows are kept for it.
        let count = validation.rows.len();
        let used = if goal.is_certified() { count } else { count.div_ceil(2) };
        let part = |places: std::ops::Range<usize>| validation.subset(&Vec::from_iter(places));
        let (seen, kept) = (part(0..used), part(used..count));
        let ranking = part(0..used.min(MOST_RANKING_ROWS));

        let candidates = space::candidates(self, groups[0].seed)?;
        let rows = Prepared::new(pipeline, self, &candidates, [&seen, &ranking])?;
        let contest = Contest { pipeline, search: self, rows, ranking: &ranking };
        let (leaders, nets) = contest.halve(candidates)?;
        let front_target = goal.targets.iter().copied().find(|&target| target == 0.99);
        let front_target = front_target.unwrap_or(goal.targets[0]);
        let tradeoff = |entrant: &Entrant| {
            let usage = contest.scorer(entrant)().usage_at(0, front_target);
            Tradeoff::new(problem.footprint(&entrant.candidate.body), usage)
        };
        let winner = leaders.iter().rev().min_by(|a, b| a.usage.total_cmp(&b.usage));
        let winner = winner.expect("the budget allows a candidate");
        let (last, config) = contest.train_on(winner)?;

        let trained = TrainedModels {
            method: METHOD,
            scheme: Scheme::Gates,
            models: vec![problem.shipped(&last.candidate.body, &last.parameters)],
            rules: vec![problem.rule()],
            labels: vec![last.candidate.describe(*problem)],
            usable: vec![last.is_sound()],
        };
        let bar = progress.stage("selection", "Making the policy", 1);
        let scaling = problem.views[problem.view_of(&last.candidate.body)].scaling.clone();
        let features = &Features { scaling, ..pipeline.features.clone() };
        let of_training = Features { raw: self.raw, ..features.clone() };
        let scores = |rows| of_training.exact_scores(host, &trained, rows, 0..1);
        let shortlist = if goal.is_certified() && last.is_sound() {
            let search =
                HeldOutSearch { trained: trained.clone(), validation: contest.scorer(winner)() };
            search.falling_thresholds(goal, 0, &scores(&ranking).confidence[0])
        } else {
            let validation = scores(if kept.rows.is_empty() { &ranking } else { &kept });
            let search = HeldOutSearch { trained: trained.clone(), validation };
            search.shortlist(goal, groups[0].calibration.rows.len())
        };
        Pipeline { features, ..*pipeline }.ship(outcome, 0, (&trained, &shortlist), None)?;
        bar.finish();

        outcome.parts[0].diverged.extend((!last.is_sound()).then(|| Diverged {
            method: METHOD.into(),
            knob: trained.labels[0].clone(),
            epoch: config.epochs,
        }));
        outcome.settings = BracketingSettings {
            methods: vec![METHOD.into()],
            epochs: config.epochs,
            batch: config.batch,
            rate: config.rate,
            train_rows: self.train.rows.len(),
            validation_rows: count,
            refit_rows: Some(self.train.rows.len() + used),
            ..outcome.settings.clone()
        };
        outcome.contest =
            vec![bracketing::Entrant { method: METHOD.into(), usage: tradeoff(winner).usage }];
        outcome.sizes = leaders.iter().map(tradeoff).collect();
        outcome.search = Some(bracketing::Search {
            max_parameters: self.budget.parameters,
            max_bytes: self.budget.bytes,
            nets,
            front_target,
            ..Default::default()
        });
        Ok(())
    }
}
