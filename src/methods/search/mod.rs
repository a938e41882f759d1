//! The search for the best local model under a budget. It is ours, and docs/search.md describes it.
//!
//! It tries each way to see a row, lists nets that fit, halves them round by round on validation rows, trains the last one on
//! with those rows too, and quantises it. Only then does it look at a calibration row.

mod candidate;
mod halving;
mod rows;
mod schedule;
mod settings;
mod shapes;
mod task;
mod view;

pub use candidate::Problem;
pub use shapes::check;
pub use task::{Effort, Lesson, Search, Teacher};
pub use view::View;

use itertools::Itertools;

use self::candidate::Kind;
use self::halving::{Contest, Entrant};
use self::rows::Prepared;
use super::{Features, Outcome, Pipeline, Training};
use crate::certify::{HeldOutSearch, Scheme, TrainedModels};
use crate::error::Result;
use crate::report::bracketing::{self, BracketingSettings, Diverged, Tradeoff};

pub const METHOD: &str = "search";

/// More validation rows than this would only slow the ranking.
const MOST_RANKING_ROWS: usize = 10_000;
/// With no budget, a smaller net wins unless a larger defers this much less.
const WORTH_A_LARGER_NET: f64 = 0.002;

impl Search<'_> {
    /// The best of the groups' leaders, which were ranked on so many rows.
    fn winner<'a>(&self, leaders: &'a [Entrant], rows: usize) -> &'a Entrant {
        let best = leaders.iter().map(|entrant| entrant.usage).fold(1.0, f64::min);
        // A smaller net is seldom better, and one of the many often looks so by chance.
        let chance = (best / rows as f64).sqrt() / 2.0 + 1.0 / rows as f64;
        let usage =
            |entrant: &Entrant| entrant.usage + chance * entrant.candidate.halvings.min(2) as f64;
        let is_bounded = self.budget.parameters.or(self.budget.bytes).is_some();
        let slack = if is_bounded { 0.0 } else { WORTH_A_LARGER_NET };
        let enough = leaders.iter().map(usage).fold(f64::INFINITY, f64::min) + slack;
        let bytes = |entrant: &&Entrant| self.problem.footprint(&entrant.candidate.shape).bytes;
        let smallest = leaders.iter().filter(|entrant| usage(entrant) <= enough).min_by_key(bytes);
        smallest.expect("the budget allows a candidate")
    }
}

/// The outcome's `sizes` have the best net of each size and kind, in an order that no seed changes.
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

        check(self.budget, *problem, self.layers)?;
        let kinds = problem.views.iter().map(|view| view.kind).dedup().collect_vec();
        let largest = self.sizes(&kinds).remove(0);
        let schedule = self.schedule(&largest);
        let mut rows = [(); 2].map(|()| Prepared::new(self, [&seen, &ranking]));
        if problem.views.iter().any(|view| view.is_taught) {
            rows[1].take_lesson(&[]);
        }
        let mut contest = Contest { pipeline, search: self, schedule, rows };
        let sizes = self.sizes(&contest.try_views(&largest)?);
        contest.rows[0].copy_for(
            sizes[0]
                .iter()
                .filter(|shape| sizes.len() == 1 || shape.kind() != Kind::Linear)
                .chain(sizes[0].first()),
        );
        let candidates =
            self.candidates(&sizes, schedule, contest.rows[0].copies > 1, groups[0].seed);
        let (leaders, nets) = contest.halve(candidates)?;
        let winner = self.winner(&leaders, ranking.rows.len());
        let (last, config) = contest.train_on(winner, &seen.rows)?;
        let front_target = goal.targets.iter().copied().find(|&target| target == 0.99);
        let front_target = front_target.unwrap_or(goal.targets[0]);
        let tradeoff = |entrant: &Entrant| {
            let usage = contest.scorer(entrant, &[entrant.rule])().usage_at(0, front_target);
            Tradeoff::new(problem.footprint(&entrant.candidate.shape), usage)
        };

        let trained = TrainedModels {
            method: METHOD,
            scheme: Scheme::Gates,
            models: vec![problem.shipped(&last.candidate.shape.body, &last.parameters)],
            rules: vec![winner.rule],
            labels: vec![last.candidate.describe(*problem)],
            usable: vec![last.is_sound()],
        };
        let bar = progress.stage("selection", "Making the policy", 1);
        let View { preprocessing, scaling, .. } = problem.views[last.candidate.shape.view].clone();
        let features = &Features { preprocessing, scaling, ..pipeline.features.clone() };
        let of_training = Features { raw: self.raw, ..features.clone() };
        let scores = |rows| of_training.exact_scores(host, &trained, rows, 0..1);
        let shortlist = if goal.is_certified() && last.is_sound() {
            let search = HeldOutSearch {
                trained: trained.clone(),
                validation: contest.scorer(winner, &trained.rules)(),
            };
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
