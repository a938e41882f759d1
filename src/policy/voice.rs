//! A model, the answer that it offers, and how sure it must be.

use serde::{Deserialize, Serialize};

use super::arithmetic::{exp_f32, ln, top};
use super::{Checked, Model, all_finite, require};

/// How a model whose first head is `z` makes its offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(crate) enum ScoreRule {
    /// Offers this class, with confidence `z`, or `-z`.
    Class { class: u8, negated: bool },
    /// Offers `z > 0`, with confidence `|z|`.
    Margin,
    /// Offers `z > 0`, with the second head as its confidence.
    GateHigh,
    /// Offers `z > 0`, with minus the second head as its confidence.
    GateLow,
    /// Offers the first largest head, with the logit of its probability as its confidence.
    Softmax,
}

impl ScoreRule {
    /// The confidence and the answer. The confidence is finite, or else NaN: so it is where any
    /// head is not finite.
    pub fn of(self, heads: &[f32]) -> (f32, u8) {
        if !all_finite(heads) {
            return (f32::NAN, 0);
        }
        let z = heads[0];
        match self {
            Self::Class { class, negated } => (if negated { -z } else { z }, class),
            Self::Margin => (z.abs(), u8::from(z > 0.0)),
            Self::GateHigh => (heads[1], u8::from(z > 0.0)),
            Self::GateLow => (-heads[1], u8::from(z > 0.0)),
            Self::Softmax => {
                let top = top(heads);
                let others = || heads[..top].iter().chain(&heads[top + 1..]);
                // Measured from the runner-up, the sum is at least 1 however far the top leads.
                let second = others().fold(f32::MIN, |best, &z| if z > best { z } else { best });
                let sum = others().fold(0.0, |sum, z| sum + exp_f32(z - second));
                let confidence = (heads[top] - second) - ln(sum);
                (if confidence.is_finite() { confidence } else { f32::NAN }, top as u8)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ThresholdedModel {
    pub model: Model,
    pub offer: ScoreRule,
    /// It fires where the confidence is above this: always at -inf, and never at inf.
    pub threshold: f32,
}

impl ThresholdedModel {
    pub(super) fn head_count(&self) -> usize {
        self.model.nets.len() * self.model.heads_of_a_net()
    }

    pub(super) fn check(&self, columns: usize, classes: usize) -> Checked {
        self.model.check(columns)?;
        require(!self.threshold.is_nan(), || "has a threshold that is not a number".into())?;
        let heads = self.head_count();
        let fits = match self.offer {
            ScoreRule::Class { class, .. } => usize::from(class) < classes,
            ScoreRule::Margin => true,
            ScoreRule::GateHigh | ScoreRule::GateLow => heads >= 2,
            ScoreRule::Softmax => (2..=classes).contains(&heads),
        };
        require(fits, || {
            format!("cannot offer {:?} with {heads} heads and {classes} classes", self.offer)
        })
    }
}
