//! From a method's trained models to a shortlist of candidates, in the paper's way or in `fit`'s.

use super::binomial::{Promise, in_order};
use super::candidate::{Candidate, Pick, ScoreTable, Scored};
use super::choice::{Choice, Models, Scheme, Select, front, targets_of_a_front};
use super::paper::best;
use super::priced::best_by_price;
use crate::error::Result;
use crate::policy::{Certificate, Model, ScoreRule, TargetOf};
use crate::report::bracketing::{Curve, Figures};
use crate::report::hull::{Point, lower_hull};
use crate::runtime::Context;

/// What the policies should achieve.
#[derive(Clone, Debug)]
pub struct Goal {
    /// There is a policy for each of these agreements.
    pub targets: Vec<f64>,
    pub target_of: TargetOf,
    pub select: Select,
    pub delta: f64,
    /// Whether a certificate is for each class too.
    pub per_class: bool,
}

impl Goal {
    pub fn is_certified(&self) -> bool {
        self.select == Select::Certified
    }

    pub fn boldest(&self) -> f64 {
        self.targets.iter().copied().fold(1.0, f64::min)
    }

    /// What the certificate for a target would say, if there is to be one.
    pub fn promise(&self, target: f64) -> Option<Promise> {
        self.is_certified().then_some(Promise { target, delta: self.delta })
    }

    /// The boldest of the list that keeps this promise. There are so many classes.
    pub fn certify(
        &self,
        promise: Promise,
        list: &[Choice],
        calibration: &ScoreTable,
        classes: usize,
    ) -> Option<(Choice, Certificate)> {
        if self.target_of == TargetOf::All {
            return promise.certify(list, calibration, if self.per_class { classes } else { 0 });
        }
        let judged = |choice: &Choice| {
            (1.0 - choice.validation.usage(), calibration.tally(&choice.candidate))
        };
        let judged = Vec::from_iter(list.iter().map(judged));
        let last = promise.last_among_answered(&judged)?;
        let certificate = Certificate::new(
            promise.target,
            promise.delta,
            calibration.rows(),
            judged[last].1.wrong,
        );
        Some((list[last].clone(), Certificate { target_of: self.target_of, ..certificate }))
    }

    /// The agreement that a policy must show to pass at the first target, which is more than that.
    pub fn needed(&self, calibration_rows: usize) -> f64 {
        let allowed = self.promise(self.targets[0]).and_then(|test| test.allowed(calibration_rows));
        allowed.map_or(self.targets[0], |wrong| 1.0 - wrong as f64 / calibration_rows as f64)
    }
}

/// One group's models of one method, on the host. Each list has an entry for each model.
#[derive(Clone)]
pub struct TrainedModels {
    pub method: &'static str,
    pub scheme: Scheme,
    pub models: Vec<Model>,
    pub rules: Vec<ScoreRule>,
    /// The knobs, as a person would name them.
    pub labels: Vec<String>,
    /// It is false for those that diverged.
    pub usable: Vec<bool>,
}

impl TrainedModels {
    fn for_selection(&self) -> Models<'_> {
        Models { scheme: self.scheme, rules: &self.rules, usable: &self.usable }
    }

    /// How choices that were made elsewhere fare on these rows: the corners of their hull.
    pub fn curve<'a>(
        &self,
        choices: impl IntoIterator<Item = &'a Choice>,
        scores: &ScoreTable,
    ) -> Curve {
        let tallies = choices.into_iter().map(|choice| scores.tally(&choice.candidate));
        let points =
            tallies.map(|tally| Point { budget: tally.usage(), error: 1.0 - tally.agreement() });
        let hull = lower_hull(points.chain([Point { budget: 1.0, error: 0.0 }]).collect());
        let corners = hull.iter().map(|at| Figures { usage: at.budget, agreement: 1.0 - at.error });
        Curve { method: self.method.into(), pair: None, seed: 0, corners: corners.collect() }
    }
}

/// What selection makes of the validation rows.
pub struct Shortlist {
    /// The best choices from cautious to bold, which trace the method's curve.
    pub front: Vec<Choice>,
    /// If the goal is certified, the choices in their order of testing. If not, one for each target.
    pub choices: Vec<Choice>,
    /// Whether the policies that ship count towards the curve too.
    pub curve_has_policies: bool,
    pub validation_rows: usize,
}

/// The paper's search, which takes its thresholds from the scores of `source`.
pub fn paper_search(
    context: &Context,
    trained: &TrainedModels,
    goal: &Goal,
    source: Scored<'_>,
    validation: Scored<'_>,
) -> Result<Shortlist> {
    let validation_rows = validation.1.total;
    let of_a_front = targets_of_a_front(goal.boldest(), validation_rows);
    let targets = [goal.targets.clone(), of_a_front].concat();
    let mut choices = best(context, trained.for_selection(), [source, validation], &targets)?;
    let front = front(choices.split_off(goal.targets.len()));
    if goal.is_certified() {
        choices = in_order(&front, &ScoreTable::read(&context.device, validation, &trained.rules)?);
    }
    Ok(Shortlist { front, choices, curve_has_policies: false, validation_rows })
}

/// The search of `fit`. Its thresholds come from the validation rows, since those
/// of training would mislead if a model memorises them.
pub struct HeldOutSearch {
    pub trained: TrainedModels,
    pub validation: ScoreTable,
}

impl HeldOutSearch {
    pub fn best(&self, scores: &ScoreTable, targets: &[f64]) -> Vec<Choice> {
        best_by_price(self.trained.for_selection(), [scores; 2], targets)
    }

    fn front(&self, scores: &ScoreTable, target: f64) -> Vec<Choice> {
        front(self.best(scores, &targets_of_a_front(target, scores.rows())))
    }

    /// The usage at an agreement, by two-fold cross-validation. On the rows that set its thresholds,
    /// the method with the most to choose from would win.
    pub fn usage(&self, agreement: f64) -> f64 {
        let rows = |first| Vec::from_iter((first..self.validation.rows()).step_by(2));
        let halves = [0, 1].map(|first| self.validation.subset(&rows(first)));
        let judged = |one: usize| {
            let choices = in_order(&self.front(&halves[one], agreement), &halves[one]);
            self.trained.curve(&choices, &halves[1 - one]).usage_at(agreement).unwrap_or(1.0)
        };
        judged(0) / 2.0 + judged(1) / 2.0
    }

    pub fn shortlist(&self, goal: &Goal, calibration_rows: usize) -> Shortlist {
        let scores = &self.validation;
        let front = self.front(scores, goal.boldest());
        let choices = if goal.is_certified() {
            // On few rows the cautious end of a front is mere luck, and would end the list early.
            let safe = goal.needed(calibration_rows).midpoint(1.0);
            let start = front.iter().rposition(|choice| choice.validation.agreement() >= safe);
            in_order(&front[start.unwrap_or(0)..], scores)
        } else {
            let centred =
                |best: Choice| Choice { candidate: scores.centred(&best.candidate), ..best };
            self.best(scores, &goal.targets).into_iter().map(centred).collect()
        };
        Shortlist { front, choices, curve_has_policies: true, validation_rows: scores.rows() }
    }

    /// Of models that each decide alone, the one that the validation rows favour around an agreement.
    pub fn best_gate(&self, agreement: f64) -> Option<usize> {
        let usable = (0..self.trained.models.len()).filter(|&model| self.trained.usable[model]);
        let usages = usable.map(|model| (self.validation.usage_around(model, &[agreement]), model));
        usages.min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }

    /// A certified shortlist of one such model at falling thresholds. Its disagreements can only grow
    /// along the list, so no label is needed to order it, and the model may have trained again on
    /// every row. The thresholds lie among its validation confidences and these `others`.
    pub fn falling_thresholds(&self, goal: &Goal, model: usize, others: &[f32]) -> Shortlist {
        const QUANTILES: usize = 1_000;
        let scores = &self.validation;
        let mut thresholds = vec![f32::NEG_INFINITY];
        for confidences in [&scores.confidence[model][..], others] {
            let mut sorted = Vec::from_iter(confidences.iter().copied().filter(|c| c.is_finite()));
            sorted.sort_unstable_by(f32::total_cmp);
            sorted.dedup();
            let gaps = sorted.windows(2).step_by(sorted.len().div_ceil(QUANTILES).max(1));
            thresholds.extend(gaps.map(|pair| pair[0].midpoint(pair[1])));
        }
        thresholds.sort_unstable_by(|a, b| b.total_cmp(a));
        let choice = |&threshold: &f32| {
            let candidate = Candidate { picks: vec![Pick { model, threshold }] };
            Choice { validation: scores.tally(&candidate), candidate, candidates: thresholds.len() }
        };
        let front = self.front(scores, goal.boldest());
        let choices = thresholds.iter().map(choice).collect();
        Shortlist { front, choices, curve_has_policies: true, validation_rows: scores.rows() }
    }
}
