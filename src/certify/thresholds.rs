//! Other thresholds for the weights of a finished policy: to trace its curve, or to certify it anew.

use itertools::{Itertools, chain};

use super::candidate::{Candidate, Pick, ScoreTable, Tally};
use super::choice::{Scheme, front, targets_of_a_front};
use super::shortlist::{Goal, HeldOutSearch, TrainedModels};
use crate::policy::{Certificate, Policy, Rule, ScoreRule, ThresholdedModel};
use crate::report::bracketing::Figures;

/// A curve goes on to this agreement, unless nothing is deferred before that.
const BOLDEST: f64 = 0.5;

pub struct Thresholds<'a> {
    policy: &'a Policy,
    models: &'a [ThresholdedModel],
    scheme: Scheme,
}

impl<'a> Thresholds<'a> {
    /// `None` unless the policy has one model, or one for each of some classes.
    pub fn of(policy: &'a Policy) -> Option<Self> {
        let models = policy.rule.models();
        let class = |model: &ThresholdedModel| match model.rule {
            ScoreRule::Class { class, .. } => Some(class),
            _ => None,
        };
        let scheme = match models.iter().map(class).collect::<Option<Vec<_>>>() {
            Some(classes) if !classes.is_empty() && classes.iter().all_unique() => Scheme::Brackets,
            None if models.len() == 1 => Scheme::Gates,
            _ => return None,
        };
        Some(Self { policy, models, scheme })
    }

    /// A table of its models' scores, with no rows yet.
    pub fn empty_table(&self) -> ScoreTable {
        ScoreTable::new(Vec::new(), self.models.iter().map(|_| Default::default()))
    }

    /// The thresholds that it has.
    pub fn current(&self) -> Candidate {
        let thresholds = self.models.iter().map(|model| model.threshold).enumerate();
        Candidate {
            picks: thresholds.map(|(model, threshold)| Pick { model, threshold }).collect(),
        }
    }

    /// The policy with these thresholds. A model that is not picked stays in it, and never fires.
    pub fn policy(&self, candidate: &Candidate) -> Policy {
        let mut models = self.models.to_vec();
        models.iter_mut().for_each(|model| model.threshold = f32::INFINITY);
        candidate.picks.iter().for_each(|pick| models[pick.model].threshold = pick.threshold);
        Policy { rule: Rule::Models(models), ..self.policy.clone() }
    }

    fn search(&self, validation: ScoreTable) -> HeldOutSearch {
        let trained = TrainedModels {
            method: "",
            scheme: self.scheme,
            models: self.models.iter().map(|scored| scored.model.clone()).collect(),
            rules: self.models.iter().map(|scored| scored.rule).collect(),
            labels: vec![String::new(); self.models.len()],
            usable: vec![true; self.models.len()],
        };
        HeldOutSearch { trained, validation }
    }

    /// The boldest thresholds that pass on the calibration rows, of those that the others suggest.
    pub fn certify(
        &self,
        goal: &Goal,
        [others, calibration]: [ScoreTable; 2],
    ) -> Option<(Candidate, Certificate)> {
        let search = self.search(others);
        let shortlist = match self.scheme {
            Scheme::Gates => search.falling_thresholds(goal, 0, &[]),
            Scheme::Brackets => search.shortlist(goal, calibration.rows()),
        };
        let classes = self.policy.classes().len();
        let passed =
            goal.certify(goal.promise(goal.targets[0])?, &shortlist.choices, &calibration, classes);
        passed.map(|(choice, certificate)| (choice.candidate, certificate))
    }

    /// How thresholds from the validation rows fare on the test rows, by rising usage. A lone model has only
    /// one curve, which the test rows trace themselves: it may have memorised the others.
    pub fn curve(&self, validation: ScoreTable, test: &ScoreTable) -> Vec<Figures> {
        let validation = if self.scheme == Scheme::Gates {
            test.subset(&Vec::from_iter(0..test.rows()))
        } else {
            validation
        };
        let search = self.search(validation);
        let scores = &search.validation;
        let front = front(search.best(scores, &targets_of_a_front(BOLDEST, scores.rows())));
        let front = front.into_iter().map(|choice| choice.candidate).collect_vec();
        // The front has a point for each disagreement. These fill the stretches between.
        let ends = if self.scheme == Scheme::Gates { front.last() } else { front.first() };
        let between = ends.map(|end| scores.tightened_to(end, &Vec::from_iter(0..100)));
        let all =
            chain!(front, between.into_iter().flatten(), [self.current(), Candidate::default()]);
        let tallies = all.map(|candidate| test.tally(&candidate));
        let tallies = tallies.sorted_by_key(|tally| (tally.rows - tally.local, tally.wrong));
        tallies.dedup().map(Tally::figures).collect()
    }
}
