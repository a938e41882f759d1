//! A certificate for a cascade: bounds on its true mean cost and on its true error.
//!
//! Half of delta tests the cost along a fixed sequence, from cheap to dear, as a policy's agreement
//! is tested. The other half bounds the error of all the listed cascades at once, since the
//! calibration rows have had a say in which of them is taken.

use super::pipeline::{Outcome, Swept};
use crate::certify::betting::upper_bound;
use crate::certify::binomial::Promise;
use crate::error::Result;
use crate::policy::Certificate;

/// Beside the first sensor alone, so many of the dearest cascades within the budget are listed.
const LISTED: usize = 8;

/// Each calibration row has its features and its label. `budget` runs from 0 for the first sensor
/// alone to 1 for all of them.
pub fn certify<'a>(
    outcome @ Outcome { training, cascades, .. }: &'a Outcome<'_>,
    calibration: &[(Vec<f32>, u16)],
    budget: f64,
    delta: f64,
) -> Result<(&'a Swept, Certificate)> {
    let mut front = outcome.front(budget);
    front.drain(..front.len().saturating_sub(LISTED));
    front.insert(0, &cascades[0]);

    let first = training.stages[0].cost;
    let rest: f64 = training.stages[1..].iter().map(|stage| stage.cost).sum();
    let mut passed = (front[0], calibration.len());
    for &swept in &front {
        let policy = training.policy(&swept.gates)?;
        let mut decider = policy.decider();
        let mut budgets = vec![(0.0, 0); training.stages.len()];
        let mut wrong = 0;
        for (row, label) in calibration {
            let decision = decider.decide(row)?;
            let (stage, cost) = decision.stage.zip(decision.cost).unwrap_or((1, first));
            let spent = if rest > 0.0 { ((cost - first) / rest).min(1.0) } else { 0.0 };
            budgets[stage - 1] = (spent, budgets[stage - 1].1 + 1);
            wrong += usize::from(decision.answer != Some((*label).into()));
        }
        // What stops every row at one stage costs what it did on the validation rows.
        let is_sure = swept.method.is_none() || rest == 0.0;
        if !is_sure && upper_bound(&budgets, delta / 2.0) > budget {
            break;
        }
        passed = (swept, wrong);
    }
    let ((swept, wrong), rows) = (passed, calibration.len());
    let target = Promise::best_target(wrong, rows, delta / 2.0 / front.len() as f64);
    let cost = Some(first + budget * rest);
    Ok((swept, Certificate { cost, ..Certificate::new(target, delta, rows, wrong) }))
}
