//! A model, the rule that turns its logits into an answer and a confidence, and its threshold.

use super::arithmetic::{ln, sum_of_exps, top_and_second};
use super::check::{Checked, all_finite, require};
use super::model::Model;
use crate::ops::select::ScoreRule;

impl ScoreRule {
    /// The confidence and the answer. The confidence is finite, or else NaN: so it is where any
    /// head is not finite.
    #[inline(always)]
    pub fn of(self, heads: &[f32]) -> (f32, u16) {
        if !all_finite(heads) {
            return (f32::NAN, 0);
        }
        if let Some(score) = self.read(|head| heads[head]) {
            return score;
        }
        // Measured from the runner-up, the sum is at least 1 however far the top leads.
        let (top, second) = top_and_second(heads);
        let rivals = if self == Self::Gap { 0.0 } else { ln(sum_of_exps(heads, top, second)) };
        let confidence = (heads[top] - second) - rivals;
        (if confidence.is_finite() { confidence } else { f32::NAN }, top as u16)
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
