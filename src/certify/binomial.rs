//! Certified selection, by fixed-sequence testing.
//!
//! Policies are put in order without a look at the calibration rows. Each in turn passes if as few
//! disagreements as it has would be unlikely, at `delta`, were its true agreement only the target.
//! The first that fails ends the list. A policy under the target is returned only if the first such
//! policy in the list passed, which has a chance of at most `delta` however long the list is.

use super::candidate::ScoreTable;
use super::choice::Choice;
use crate::policy::Certificate;

#[derive(Clone, Copy, Debug)]
pub struct Promise {
    pub target: f64,
    pub delta: f64,
}

impl Promise {
    /// The most disagreements `k` with P(Binomial(rows, 1 - target) <= k) <= delta, if any.
    pub fn allowed(self, rows: usize) -> Option<usize> {
        // The terms are kept as logarithms, since the first ones underflow.
        let odds = ((1.0 - self.target) / self.target).ln();
        let mut term = rows as f64 * self.target.ln();
        let mut sum = 0.0;
        let passing = (0..rows).take_while(|&k| {
            sum += term.exp();
            term += odds + ((rows - k) as f64 / (k + 1) as f64).ln();
            sum <= self.delta
        });
        passing.last()
    }

    /// The fewest calibration rows with which anything passes. No number can certify a target of 1.
    pub fn fewest_rows(self) -> Option<usize> {
        (self.target < 1.0).then(|| (self.delta.ln() / self.target.ln()).ceil().max(1.0) as usize)
    }

    /// If these are too few calibration rows, a clause that says how many it takes.
    pub fn shortfall(self, rows: usize) -> Option<String> {
        self.shortfall_of(rows, "rows")
    }

    /// The same for groups, or whatever else counts once.
    pub fn shortfall_of(self, rows: usize, unit: &str) -> Option<String> {
        let Self { target, delta } = self;
        self.allowed(rows).is_none().then(|| match self.fewest_rows() {
            Some(fewest) => format!(
                "certifying {target} at delta {delta} needs at least {fewest} calibration {unit}, and there are {rows}"
            ),
            None => "no number of calibration rows can certify a target of 1".into(),
        })
    }

    /// The highest target, to four places, that so many disagreements in so many rows can certify.
    pub fn best_target(disagreements: usize, rows: usize, delta: f64) -> f64 {
        let targets = Vec::from_iter((1..10_000).map(|step| f64::from(step) / 1e4));
        let passes = |&target: &f64| Self { target, delta }.allowed(rows) >= Some(disagreements);
        targets[..targets.partition_point(passes)].last().copied().unwrap_or(0.0)
    }

    /// The last of the list to pass, if the first does. It must also pass on the rows of each of the
    /// first so many classes. That costs no `delta`: a policy that is under the target in any class
    /// would have to pass that class's own test.
    pub fn certify(
        self,
        list: &[Choice],
        calibration: &ScoreTable,
        classes: usize,
    ) -> Option<(Choice, Certificate)> {
        let rows = calibration.rows();
        let allowed = self.allowed(rows)?;
        let of_class = |class| self.allowed(calibration.rows_of(class));
        let allowed_in = (0..classes).map(of_class).collect::<Option<Vec<_>>>()?;
        let passing = list.iter().map_while(|choice| {
            let mut wrong = vec![0; classes];
            let decisions = (classes > 0).then(|| calibration.decide(&choice.candidate));
            for (decision, &cloud) in decisions.into_iter().flatten().zip(&calibration.cloud) {
                if let Some(count) = wrong.get_mut(usize::from(cloud)) {
                    *count += usize::from(decision.is_some_and(|ours| ours != cloud));
                }
            }
            let all = calibration.tally(&choice.candidate).wrong;
            let each_passes = wrong.iter().zip(&allowed_in).all(|(wrong, most)| wrong <= most);
            (all <= allowed && each_passes).then_some((choice, all))
        });
        let (choice, disagreements) = passing.last()?;
        let certificate = Certificate::new(self.target, self.delta, rows, disagreements);
        Some((choice.clone(), Certificate { per_class: classes > 0, ..certificate }))
    }
}

/// A validation front, from cautious to bold, with thresholds midway between scores. Its most
/// cautious policy comes first at tighter thresholds, so that bad luck there does not end the list.
pub fn in_order(front: &[Choice], validation: &ScoreTable) -> Vec<Choice> {
    let Some(first) = front.first() else { return Vec::new() };
    let tighter = validation.tightened(&first.candidate).into_iter().map(|candidate| Choice {
        validation: validation.tally(&candidate),
        candidate,
        candidates: first.candidates,
    });
    let centred =
        |choice: Choice| Choice { candidate: validation.centred(&choice.candidate), ..choice };
    let tighter = tighter.filter(|choice| choice.validation.local > 0);
    tighter.chain(front.iter().cloned()).map(centred).collect()
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::certify::choice::{Models, Scheme, front, targets_of_a_front};
    use crate::certify::priced::best_by_price;
    use crate::policy::ScoreRule;

    #[test]
    fn the_allowed_disagreements_are_the_binomials() {
        let promises = [0.995, 0.99, 0.98].map(|target| Promise { target, delta: 0.05 });
        for (rows, allowed) in [(1_000, [1, 4, 12]), (3_000, [8, 20, 47]), (10_000, [38, 83, 176])]
        {
            assert_eq!(promises.map(|promise| promise.allowed(rows)), allowed.map(Some));
        }
        for (promise, fewest) in promises.into_iter().zip([598, 299, 149]) {
            assert_eq!([fewest - 1, fewest].map(|rows| promise.allowed(rows)), [None, Some(0)]);
            assert!(
                promise.shortfall(fewest - 1).unwrap().contains(&format!("at least {fewest} "))
            );
        }
        // 1.645 standard deviations under the mean of 50,000.
        assert_eq!(Promise { target: 0.95, delta: 0.05 }.allowed(1_000_000), Some(49_641));
        assert!(Promise { target: 1.0, delta: 0.05 }.shortfall(1_000_000).is_some());
    }

    /// A gate whose confidence c is uniform on 0 to 1, and which is wrong with a chance of
    /// (1 - c) / 10. So at a threshold t its true disagreement is (1 - t)^2 / 20, and its usage t.
    #[test]
    fn in_1000_trials_the_certificate_holds_and_the_papers_rule_misses_half_the_time() {
        const TRIALS: u32 = 1_000;
        const ROWS: usize = 1_000;
        let promise = Promise { target: 0.99, delta: 0.05 };
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut table = || {
            let confidence = Vec::from_iter((0..ROWS).map(|_| random.random::<f32>()));
            let is_wrong = |c: &f32| u16::from(random.random::<f32>() < (1.0 - c) / 10.0);
            let answers = confidence.iter().map(is_wrong).collect();
            ScoreTable::new(vec![0; ROWS], [(confidence, answers)])
        };
        let models = Models { scheme: Scheme::Gates, rules: &[ScoreRule::Margin], usable: &[true] };
        let [mut misses, mut usage] = [[0.0; 2]; 2];
        for _ in 0..TRIALS {
            let [validation, calibration] = &[table(), table()];
            let best = |targets: &[f64]| best_by_price(models, [validation; 2], targets);
            let list =
                in_order(&front(best(&targets_of_a_front(promise.target, ROWS))), validation);
            let certified = promise.certify(&list, calibration, 0).map(|(choice, _)| choice);
            for (rule, choice) in [certified, best(&[promise.target]).pop()].into_iter().enumerate()
            {
                let pick = choice.and_then(|choice| choice.candidate.picks.first().copied());
                let threshold = pick.map_or(1.0, |pick| f64::from(pick.threshold).max(0.0));
                let missed = (1.0 - threshold).powi(2) / 20.0 > 1.0 - promise.target;
                misses[rule] += f64::from(missed) / f64::from(TRIALS);
                usage[rule] += threshold / f64::from(TRIALS);
            }
        }
        println!("certified: misses {:.3}, usage {:.3}", misses[0], usage[0]);
        println!("paper:     misses {:.3}, usage {:.3}", misses[1], usage[1]);
        let sampling_error = (promise.delta * (1.0 - promise.delta) / f64::from(TRIALS)).sqrt();
        assert!(misses[0] <= promise.delta + 2.0 * sampling_error && misses[1] > 0.4);
        assert!(usage[0] < usage[1] + 0.2, "it does not keep its promise by deferring");
    }
}
