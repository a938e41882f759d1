//! A model, the rule that turns its logits into an answer and a confidence, and its threshold.

use super::arithmetic::{add_exps, ln, top};
use super::check::{Checked, all_finite, require};
use super::model::Model;
use crate::ops::select::ScoreRule;

impl ScoreRule {
    /// The confidence and the answer. The confidence is finite, or else NaN: so it is where any
    /// head is not finite.
    pub fn of(self, heads: &[f32]) -> (f32, u16) {
        if !all_finite(heads) {
            return (f32::NAN, 0);
        }
        self.read(|head| heads[head]).unwrap_or_else(|| {
            let top = top(heads);
            let others = || heads[..top].iter().chain(&heads[top + 1..]);
            // Measured from the runner-up, the sum is at least 1 however far the top leads.
            let second = others().fold(f32::MIN, |best, &z| if z > best { z } else { best });
            let sum = || {
                [&heads[..top], &heads[top + 1..]]
                    .into_iter()
                    .fold(0.0, |sum, heads| add_exps(sum, heads, second))
            };
            let confidence =
                (heads[top] - second) - if self == Self::Gap { 0.0 } else { ln(sum()) };
            (if confidence.is_finite() { confidence } else { f32::NAN }, top as u16)
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ThresholdedModel {
    pub model: Model,
    pub rule: ScoreRule,
    /// It fires where the confidence is above this: always at -inf, and never at inf.
    pub threshold: f32,
}

impl Model {
    pub(super) fn head_count(&self) -> usize {
        self.nets.len() * self.heads_of_a_net()
    }

    pub fn check_rule(&self, rule: ScoreRule, classes: usize) -> Checked {
        let heads = self.head_count();
        let fits = match rule {
            ScoreRule::Class { class, .. } => usize::from(class) < classes,
            ScoreRule::Margin => true,
            ScoreRule::GateHigh | ScoreRule::GateLow => heads >= 2,
            ScoreRule::Softmax | ScoreRule::Gap => (2..=classes).contains(&heads),
        };
        require(fits, || {
            format!("cannot be scored by {rule:?} with {heads} heads and {classes} classes")
        })
    }
}

impl ThresholdedModel {
    pub(super) fn check(&self, columns: usize, classes: usize) -> Checked {
        self.model.check(columns)?;
        require(!self.threshold.is_nan(), || "has a threshold that is not a number".into())?;
        self.model.check_rule(self.rule, classes)
    }
}
