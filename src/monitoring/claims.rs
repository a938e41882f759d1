//! The parts of a policy's promise, and the test of each on a log.

use std::collections::BTreeMap;

use crate::certify::betting::{Monitor, lower_bound, upper_bound};
use crate::policy::Policy;
use crate::policy::TargetOf;
use crate::report::audit::{Mean, Verdict};
use crate::report::bracketing::ratio;
use crate::report::five_figures;
use crate::report::inspection::percent;
use crate::tables::{MOST_CLASSES, quoted};

#[derive(Clone, Copy)]
pub(super) struct Seen {
    /// Its number among the rows that count, from 1.
    pub row: u64,
    pub class: u16,
    pub deferred: bool,
    pub wrong: bool,
    /// From 0. It is 0 unless the policy is a cascade.
    pub stage: u16,
}

/// One part of a promise: that a mean is at most a bound.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Disagreement,
    /// The same, among the answered rows.
    Answered,
    InClass(u16),
    Budget,
}

/// A cascade's costs.
pub(super) struct Costs {
    first: f64,
    rest: f64,
    /// For each stage, the share of the rest that has been spent by then.
    budgets: Vec<f64>,
}

impl Costs {
    pub fn of(policy: &Policy) -> Self {
        let costs = || policy.rule.stages().iter().map(|stage| stage.cost);
        let (first, rest) = (costs().next().unwrap_or(0.0), costs().skip(1).sum::<f64>());
        let spent = costs().skip(1).scan(0.0, |sum, cost| {
            *sum += cost;
            Some(if rest > 0.0 { *sum / rest } else { 0.0 })
        });
        Self { first, rest, budgets: std::iter::once(0.0).chain(spent).collect() }
    }

    /// For a model that reads no sensors.
    pub fn none() -> Self {
        Self { first: 0.0, rest: 0.0, budgets: vec![0.0] }
    }

    pub fn cost(&self, budget: f64) -> f64 {
        self.first + budget * self.rest
    }

    /// The budget that the policy was certified for, or else was asked to keep.
    pub fn promised(&self, policy: &Policy) -> Option<f64> {
        let certified =
            policy.certificate().and_then(|promise| ratio(promise.cost? - self.first, self.rest));
        let asked = policy.about.settings["budget"].as_f64().filter(|_| policy.is_cascade());
        // The slack is for rounding, where every row costs just what is allowed.
        certified.or(asked).map(|budget| (budget + 1e-9).clamp(0.0, 1.0))
    }
}

/// How often each value came.
#[derive(Default)]
struct Values {
    /// Nearly all are 0 or 1.
    ends: [u64; 2],
    /// By their bits.
    others: BTreeMap<u64, u64>,
}

impl Values {
    fn add(&mut self, value: f64) {
        match value {
            0.0 => self.ends[0] += 1,
            1.0 => self.ends[1] += 1,
            _ => *self.others.entry(value.to_bits()).or_default() += 1,
        }
    }

    fn counts(&self) -> Vec<(f64, u64)> {
        let others = self.others.iter().map(|(&bits, &count)| (f64::from_bits(bits), count));
        [0.0, 1.0].into_iter().zip(self.ends).chain(others).collect()
    }
}

pub(super) struct Test<'a> {
    costs: &'a Costs,
    claims: Vec<(Claim, f64, Monitor)>,
    /// The claims share delta, and each has this much.
    level: f64,
    /// The rows, deferrals and disagreements of each class, and then of any unknown ones.
    pub classes: Vec<[usize; 3]>,
    /// What each unit gave for the disagreement, for the budget, and for the answered rows or else
    /// each class that has a claim.
    values: Vec<Values>,
    pub units: u64,
    /// The rows can then speak only against the policy.
    pub is_flattered: bool,
    pub broken: Option<(u64, Claim)>,
}

impl Claim {
    pub fn of(rows: TargetOf) -> Self {
        if rows == TargetOf::All { Self::Disagreement } else { Self::Answered }
    }

    fn place(self) -> usize {
        match self {
            Self::Disagreement => 0,
            Self::Budget => 1,
            Self::Answered => 2,
            Self::InClass(class) => 2 + usize::from(class),
        }
    }
}

impl<'a> Test<'a> {
    /// A test of the rows after the first so many.
    pub fn new(costs: &'a Costs, claims: &[(Claim, f64)], delta: f64, skipped: u64) -> Self {
        let level = delta / claims.len() as f64;
        let watched =
            |&(claim, bound): &(Claim, f64)| (claim, bound, Monitor::new(bound, level, skipped));
        let values = (0..claims.len() + 2).map(|_| Values::default()).collect();
        let claims = claims.iter().map(watched).collect();
        let classes = vec![[0; 3]; MOST_CLASSES + 1];
        Self { costs, claims, level, classes, values, units: 0, is_flattered: false, broken: None }
    }

    /// Adds rows that count once, by their mean. There is at least one.
    pub fn add(&mut self, unit: &[Seen]) {
        self.units += 1;
        for &Seen { class, deferred, wrong, .. } in unit {
            let counts = &mut self.classes[usize::from(class).min(MOST_CLASSES)];
            *counts =
                [counts[0] + 1, counts[1] + usize::from(deferred), counts[2] + usize::from(wrong)];
        }
        let mean = |of: &dyn Fn(&Seen) -> f64| unit.iter().map(of).sum::<f64>() / unit.len() as f64;
        let mut record = |claim: Claim, value: f64| {
            self.values[claim.place()].add(value);
            value
        };
        let wrong = record(Claim::Disagreement, mean(&|seen| seen.wrong.into()));
        let budget =
            record(Claim::Budget, mean(&|seen| self.costs.budgets[usize::from(seen.stage)]));
        let row = unit[unit.len() - 1].row;
        for (claim, bound, monitor) in &mut self.claims {
            let value = match *claim {
                Claim::Disagreement => wrong,
                Claim::Budget => budget,
                Claim::Answered if unit.iter().all(|seen| seen.deferred) => continue,
                Claim::Answered => record(
                    *claim,
                    mean(&|seen| if seen.deferred { *bound } else { seen.wrong.into() }),
                ),
                Claim::InClass(class) if unit.iter().all(|seen| seen.class != class) => continue,
                // A row of another class speaks neither for the claim nor against it.
                Claim::InClass(class) => record(
                    *claim,
                    mean(&|seen| if seen.class == class { seen.wrong.into() } else { *bound }),
                ),
            };
            if monitor.add(row, value) {
                self.broken.get_or_insert((row, *claim));
            }
        }
    }

    pub fn totals(&self) -> [usize; 3] {
        [0, 1, 2].map(|at| self.classes.iter().map(|counts| counts[at]).sum())
    }

    /// The mean that a claim is about, and its confidence sequence as it stands.
    pub fn mean(&self, claim: Claim) -> [f64; 3] {
        let counts = self.values[claim.place()].counts();
        let sum: f64 = counts.iter().map(|&(value, count)| value * count as f64).sum();
        let rows: u64 = counts.iter().map(|&(_, count)| count).sum();
        let level = self.level / 2.0;
        [sum / rows as f64, lower_bound(&counts, level), upper_bound(&counts, level)]
    }

    /// The agreement on the answered rows, if that is what is promised and there are any.
    pub fn among_answered(&self) -> Option<Mean> {
        let &(_, bound, _) = self.claims.iter().find(|claim| claim.0 == Claim::Answered)?;
        let [mean, upper, lower] = self.mean(Claim::Answered).map(|wrong| 1.0 - wrong);
        mean.is_finite().then_some(Mean {
            mean,
            lower,
            upper,
            bound: Some(five_figures(1.0 - bound)),
        })
    }

    pub fn verdict(&self) -> Verdict {
        let is_shown = |&(claim, bound, _): &(Claim, f64, Monitor)| self.mean(claim)[2] <= bound;
        match self.broken {
            Some(_) => Verdict::Broken,
            None if !self.is_flattered && self.claims.iter().all(is_shown) => Verdict::Holds,
            None => Verdict::Undecided,
        }
    }

    pub fn summary(&self, classes: &[String], is_cascade: bool) -> String {
        let in_words = |&(claim, bound, _): &(Claim, f64, Monitor)| match claim {
            Claim::Disagreement if is_cascade => {
                format!("an error of at most {}", percent(bound))
            }
            Claim::Disagreement => format!("an agreement of {}", percent(1.0 - bound)),
            Claim::Answered => format!("an agreement of {} where it answers", percent(1.0 - bound)),
            Claim::InClass(class) => {
                let name = quoted(&classes[usize::from(class)]);
                format!("an agreement of {} in the class {name}", percent(1.0 - bound))
            }
            Claim::Budget => {
                format!("a mean cost of at most {}", five_figures(self.costs.cost(bound)))
            }
        };
        let those = |wanted: &dyn Fn(Claim, f64) -> bool| {
            let claims = self.claims.iter().filter(|&&(claim, bound, _)| wanted(claim, bound));
            Vec::from_iter(claims.take(3).map(in_words)).join(", and ")
        };
        match (self.broken, self.verdict()) {
            (Some((row, failed)), _) => {
                let cure = if is_cascade { "Fit it again" } else { "Recalibrate it" };
                let promise = those(&|claim, _| claim == failed);
                format!(
                    "Broken: by row {row}, the policy had been shown not to keep {promise}. {cure} on fresh rows."
                )
            }
            (None, Verdict::Holds) => {
                let shown = those(&|claim, _| !matches!(claim, Claim::InClass(_)));
                format!("Holds: these rows show {shown}.")
            }
            (None, _) => {
                let open = those(&|claim, bound| self.is_flattered || self.mean(claim)[2] > bound);
                format!(
                    "Undecided: nothing speaks against the policy, and it takes more new rows to show {open}."
                )
            }
        }
    }
}

pub(super) fn claims(policy: &Policy, target: Option<f64>, costs: &Costs) -> Vec<(Claim, f64)> {
    let per_class = policy.certificate().is_some_and(|certificate| certificate.per_class);
    let classes = if per_class { policy.classes().len() } else { 0 };
    let main = Claim::of(
        policy.certificate().map(|certificate| certificate.target_of).unwrap_or_default(),
    );
    let about_agreement = std::iter::once(main).chain((0..).take(classes).map(Claim::InClass));
    let about_agreement = about_agreement.filter_map(|claim| Some((claim, 1.0 - target?)));
    about_agreement.chain(costs.promised(policy).map(|bound| (Claim::Budget, bound))).collect()
}
