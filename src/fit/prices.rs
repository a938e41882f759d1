//! Choosing the target by what it costs.

use crate::error::{Error, Result};
use crate::report::bracketing::{Figures, Savings};
use crate::report::hull::{Point, lower_hull};

/// The targets to choose from, the strictest first.
pub(super) const TARGETS: [f64; 25] = [
    0.9999, 0.9995, 0.999, 0.998, 0.997, 0.995, 0.993, 0.99, 0.985, 0.98, 0.975, 0.97, 0.96, 0.95,
    0.94, 0.92, 0.9, 0.875, 0.85, 0.825, 0.8, 0.75, 0.7, 0.6, 0.5,
];

/// What things cost, in any one unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prices {
    /// One call to the big model.
    pub call: f64,
    /// One answer that differs from the big model's.
    pub error: f64,
}

impl Prices {
    pub(super) fn check(self) -> Result<()> {
        let Self { call, error } = self;
        if [call, error].iter().all(|price| (1e-100..1e100).contains(price)) {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "a call costs {call}, and an error {error}. Both must be above 0."
        )))
    }

    fn cost(self, usage: f64, agreement: f64) -> f64 {
        self.call * usage + self.error * (1.0 - agreement)
    }

    /// Where the best target usually lies. A row is worth answering if its chance of being wrong is
    /// under `call / error`, and most such rows are far under it.
    pub(super) fn guess(self) -> f64 {
        1.0 - (self.call / self.error / 8.0).clamp(0.001, 0.2)
    }

    /// Of these targets, the one whose policy would cost least on this curve. `needed` gives the
    /// agreement that a policy must show to pass a target.
    pub(super) fn best_target(
        self,
        curve: &[Figures],
        needed: impl Fn(f64) -> Option<f64>,
    ) -> Option<f64> {
        let points = curve.iter().map(|at| Point { budget: 1.0 - at.agreement, error: at.usage });
        let hull = lower_hull(points.collect());
        let cost = |agreement: f64| {
            let wrong = 1.0 - agreement;
            let next = hull.partition_point(|corner| corner.budget <= wrong);
            let Some(a) = hull[..next].last() else { return self.call };
            match hull.get(next).filter(|b| b.error < a.error) {
                Some(b) => {
                    let along = (wrong - a.budget) / (b.budget - a.budget);
                    self.cost(a.error + along * (b.error - a.error), agreement)
                }
                None => self.cost(a.error, 1.0 - a.budget),
            }
        };
        let costs = TARGETS.into_iter().filter_map(|target| Some((target, cost(needed(target)?))));
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).map(|best| best.0)
    }

    pub(super) fn savings(self, usage: f64, agreement: f64) -> Savings {
        let cost = 1000.0 * self.cost(usage, agreement);
        Savings {
            call_cost: self.call,
            error_cost: self.error,
            cost_per_thousand: cost,
            saving_per_thousand: 1000.0 * self.call - cost,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With usage u, the disagreement is (1 - u)^2 / 5, so the best has 1 - u = 2.5 call / error.
    #[test]
    fn the_target_is_where_a_further_answer_costs_as_much_as_a_call() {
        let point = |step| {
            let usage = f64::from(step) / 200.0;
            Figures { usage, agreement: 1.0 - (1.0 - usage).powi(2) / 5.0 }
        };
        let curve = Vec::from_iter((0..=200).map(point));
        let best = |error| Prices { call: 1.0, error }.best_target(&curve, Some).unwrap();
        assert_eq!([best(25.0), best(5.0), best(1e6)], [0.998, 0.95, 0.9999]);
        assert!(best(0.5) <= 0.8);
    }
}
