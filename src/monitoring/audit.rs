//! `engine audit`: tests a policy's promise on labelled rows, in their order and in constant memory.

use std::collections::VecDeque;

use super::labels::Log;
use super::timeline::Timeline;
use crate::betting::{Monitor, lower_bound, upper_bound};
use crate::bracketing::select::certify::DELTA;
use crate::data::table::quoted;
use crate::error::{Error, Result};
use crate::policy::{Policy, Rule};
use crate::progress::Progress;
use crate::report::audit::{Audit, Mean, Verdict};
use crate::report::bracketing::ratio;
use crate::report::classes::ClassFigures;
use crate::report::inspection::percent;
use crate::report::{Header, Report, five_figures};

/// How to audit. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AuditOptions {
    /// The agreement to test for. By default it is the policy's own.
    pub target: Option<f64>,
    /// The chance of a false alarm. By default it is the certificate's, or 0.05.
    pub delta: Option<f64>,
    /// Test only so many of the last rows.
    pub window: Option<usize>,
}

#[derive(Clone, Copy)]
struct Seen {
    class: u8,
    deferred: bool,
    wrong: bool,
    /// From 0. It is 0 unless the policy is a cascade.
    stage: u16,
}

/// One part of a promise: that a mean is at most a bound.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Disagreement,
    InClass(u8),
    Budget,
}

/// A cascade's costs.
#[derive(Default)]
struct Costs {
    first: f64,
    rest: f64,
    /// For each stage, the share of the rest that has been spent by then.
    budgets: Vec<f64>,
}

impl Costs {
    fn of(policy: &Policy) -> Self {
        let Rule::Cascade(cascade) = &policy.rule else {
            return Self { budgets: vec![0.0], ..Self::default() };
        };
        let later = || cascade.stages[1..].iter().map(|stage| stage.cost);
        let rest: f64 = later().sum();
        let spent = later().scan(0.0, |sum, cost| {
            *sum += cost;
            Some(if rest > 0.0 { *sum / rest } else { 0.0 })
        });
        Self {
            first: cascade.stages[0].cost,
            rest,
            budgets: std::iter::once(0.0).chain(spent).collect(),
        }
    }

    fn cost(&self, budget: f64) -> f64 {
        self.first + budget * self.rest
    }

    /// The budget that the policy was certified for, or else was asked to keep.
    fn promised(&self, policy: &Policy) -> Option<f64> {
        let certified =
            policy.certificate().and_then(|own| ratio(own.cost? - self.first, self.rest));
        let asked = policy.about.settings["budget"].as_f64().filter(|_| policy.is_cascade());
        // The slack is for rounding, where every row costs just what is allowed.
        certified.or(asked).map(|budget| (budget + 1e-9).clamp(0.0, 1.0))
    }
}

struct Test<'a> {
    costs: &'a Costs,
    claims: Vec<(Claim, f64, Monitor)>,
    /// The claims share delta, and each has this much.
    level: f64,
    /// The rows, deferrals and disagreements of each class.
    classes: [[usize; 3]; 256],
    stages: Vec<u64>,
    /// The number of the last row, from 1.
    row: u64,
    broken: Option<(u64, Claim)>,
}

impl Test<'_> {
    fn add(&mut self, Seen { class, deferred, wrong, stage }: Seen) {
        self.row += 1;
        let counts = &mut self.classes[usize::from(class)];
        *counts =
            [counts[0] + 1, counts[1] + usize::from(deferred), counts[2] + usize::from(wrong)];
        self.stages[usize::from(stage)] += 1;
        for (claim, _, monitor) in &mut self.claims {
            let value = match *claim {
                Claim::InClass(own) if own != class => continue,
                Claim::Disagreement | Claim::InClass(_) => wrong.into(),
                Claim::Budget => self.costs.budgets[usize::from(stage)],
            };
            if monitor.add(value) {
                self.broken.get_or_insert((self.row, *claim));
            }
        }
    }

    fn totals(&self) -> [usize; 3] {
        [0, 1, 2].map(|at| self.classes.iter().map(|counts| counts[at]).sum())
    }

    /// The mean that a claim is about, and its confidence sequence as it stands.
    fn mean(&self, claim: Claim) -> [f64; 3] {
        let of_errors =
            |[rows, _, wrong]: [usize; 3]| vec![(0.0, (rows - wrong) as u64), (1.0, wrong as u64)];
        let counts = match claim {
            Claim::Disagreement => of_errors(self.totals()),
            Claim::InClass(class) => of_errors(self.classes[usize::from(class)]),
            Claim::Budget => {
                self.costs.budgets.iter().copied().zip(self.stages.iter().copied()).collect()
            }
        };
        let sum: f64 = counts.iter().map(|&(value, count)| value * count as f64).sum();
        let rows: u64 = counts.iter().map(|own| own.1).sum();
        [
            sum / rows as f64,
            lower_bound(&counts, self.level / 2.0),
            upper_bound(&counts, self.level / 2.0),
        ]
    }

    fn verdict(&self) -> Verdict {
        let is_shown = |&(claim, bound, _): &(Claim, f64, Monitor)| self.mean(claim)[2] <= bound;
        match self.broken {
            Some(_) => Verdict::Broken,
            None if self.claims.iter().all(is_shown) => Verdict::Holds,
            None => Verdict::Undecided,
        }
    }

    fn summary(&self, policy: &Policy) -> String {
        let in_words = |&(claim, bound, _): &(Claim, f64, Monitor)| match claim {
            Claim::Disagreement if policy.is_cascade() => {
                format!("an error of at most {}", percent(bound))
            }
            Claim::Disagreement => format!("an agreement of {}", percent(1.0 - bound)),
            Claim::InClass(class) => {
                format!(
                    "an agreement of {} in the class {}",
                    percent(1.0 - bound),
                    quoted(&policy.classes()[usize::from(class)])
                )
            }
            Claim::Budget => {
                format!("a mean cost of at most {}", five_figures(self.costs.cost(bound)))
            }
        };
        let those = |wanted: &dyn Fn(Claim, f64) -> bool| {
            let own = self.claims.iter().filter(|own| wanted(own.0, own.1));
            Vec::from_iter(own.take(3).map(in_words)).join(", and ")
        };
        match (self.broken, self.verdict()) {
            (Some((row, failed)), _) => {
                let cure = if policy.is_cascade() { "Fit it again" } else { "Recalibrate it" };
                let promise = those(&|claim, _| claim == failed);
                format!(
                    "Broken: by row {row}, the policy had been shown not to keep {promise}. {cure} on fresh rows."
                )
            }
            (None, Verdict::Holds) => {
                format!(
                    "Holds: these rows show {}.",
                    those(&|claim, _| !matches!(claim, Claim::InClass(_)))
                )
            }
            (None, _) => {
                let open = those(&|claim, bound| self.mean(claim)[2] > bound);
                format!(
                    "Undecided: nothing speaks against the policy, and it takes more rows to show {open}."
                )
            }
        }
    }
}

fn claims(policy: &Policy, target: Option<f64>, costs: &Costs) -> Vec<(Claim, f64)> {
    let classes =
        policy.certificate().filter(|own| own.per_class).map_or(0, |_| policy.classes().len());
    let about_agreement =
        std::iter::once(Claim::Disagreement).chain((0..).take(classes).map(Claim::InClass));
    let about_agreement = about_agreement.filter_map(|claim| Some((claim, 1.0 - target?)));
    about_agreement.chain(costs.promised(policy).map(|bound| (Claim::Budget, bound))).collect()
}

pub fn audit(policy: &Policy, log: Log<'_>, options: &AuditOptions) -> Result<Report<Audit>> {
    let progress = &Progress::start();
    let certificate = policy.certificate();
    let target = options.target.or(certificate.map(|own| own.target)).or(policy.about.target);
    let delta = options.delta.or(certificate.map(|own| own.delta)).unwrap_or(DELTA);
    let costs = &Costs::of(policy);
    let claims = claims(policy, target, costs);
    if claims.is_empty() {
        let name = log.dialect.caller.choose("--target", "`target`");
        return Err(Error::Usage(format!(
            "the policy has no certificate and no target. Give {name}."
        )));
    } else if !(target.is_none_or(|own| (0.0..=1.0).contains(&own))
        && delta > 0.0
        && delta <= 0.5
        && options.window != Some(0))
    {
        return Err(Error::Usage("an audit needs a target from 0 to 1, a delta above 0 and at most 0.5, and a window above 0.".into()));
    }
    let level = delta / claims.len() as f64;
    let claims =
        claims.into_iter().map(|(claim, bound)| (claim, bound, Monitor::new(bound, level)));
    let stages = vec![0; costs.budgets.len()];
    let mut test = Test {
        costs,
        claims: claims.collect(),
        level,
        classes: [[0; 3]; _],
        stages,
        row: 0,
        broken: None,
    };

    let is_cascade = policy.is_cascade();
    let mut decider = policy.decider();
    let mut timeline = Timeline::new();
    let mut window = VecDeque::new();
    let mut notes = log.read(policy, None, |row, class, _| {
        let decision = decider.decide(row)?;
        let deferred = decision.answer.is_none();
        // A cascade has no big model to fall back on.
        let wrong = decision.answer.map_or(is_cascade, |own| own != usize::from(class));
        let seen =
            Seen { class, deferred, wrong, stage: decision.stage.map_or(0, |own| own as u16 - 1) };
        timeline.add(deferred, wrong, decision.cost.unwrap_or(0.0));
        match options.window {
            None => test.add(seen),
            Some(length) => {
                window.push_back(seen);
                test.row += u64::from(window.len() > length && window.pop_front().is_some());
            }
        }
        Ok(())
    })?;
    window.into_iter().for_each(|seen| test.add(seen));
    notes.extend(certificate.filter(|own| own.by_group).map(|_| {
        "the certificate is for a random row of a new group, so the test is valid only on one row of each group.".into()
    }));

    let [rows, deferred, wrong] = test.totals();
    let [_, least, most] = test.mean(Claim::Disagreement);
    let [agreement, usage] = [rows - wrong, deferred].map(|count| count as f64 / rows as f64);
    let right = rows - wrong - if is_cascade { 0 } else { deferred };
    let [mean, lower, upper] = test.mean(Claim::Budget).map(|budget| costs.cost(budget));
    let bound = certificate
        .and_then(|own| own.cost)
        .or(costs.promised(policy).map(|own| five_figures(costs.cost(own))));
    let classes = policy.classes().iter().zip(test.classes);
    let body = Audit {
        table: log.name(),
        rows: rows as u64,
        rows_read: test.row,
        window: options.window,
        usage,
        agreement,
        local_agreement: ratio(right as f64, (rows - deferred) as f64),
        lower: 1.0 - most,
        upper: 1.0 - least,
        target,
        delta,
        verdict: test.verdict(),
        broken_at: test.broken.map(|own| own.0),
        per_class: classes.map(|(class, counts)| ClassFigures::new(class, counts)).collect(),
        error: is_cascade.then(|| Mean {
            mean: wrong as f64 / rows as f64,
            lower: least,
            upper: most,
            bound: target.map(|own| five_figures(1.0 - own)),
        }),
        cost: is_cascade.then_some(Mean { mean, lower, upper, bound }),
        timeline: timeline.finish(is_cascade),
        summary: test.summary(policy),
    };
    Ok(Report { header: Header { notes, ..Header::on_host("audit", 1, 0, progress) }, body })
}
