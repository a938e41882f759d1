//! How a model's logits give an answer and a confidence, on the device and in a policy alike.

use serde::{Deserialize, Serialize};

/// How a model whose first logit is `z` gives an answer and a confidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum ScoreRule {
    /// It answers this class, with confidence `z`, or `-z`.
    Class { class: u16, negated: bool },
    /// It answers `z > 0`, with confidence `|z|`.
    Margin,
    /// It answers `z > 0`, with the second logit as its confidence.
    GateHigh,
    /// It answers `z > 0`, with minus the second logit as its confidence.
    GateLow,
    /// It answers the first largest logit, with the logit of its probability as its confidence.
    Softmax,
    /// It answers the first largest logit, with its lead over the next as its confidence.
    Gap,
}

impl ScoreRule {
    /// The two sides of a bracket of two classes.
    pub const FROM_BELOW: Self = Self::Class { class: 1, negated: false };
    pub const FROM_ABOVE: Self = Self::Class { class: 0, negated: true };

    /// Its number in `select.cu`, if the ops have it.
    pub fn code(self) -> Option<u32> {
        let all = [Self::FROM_BELOW, Self::FROM_ABOVE, Self::Margin, Self::GateHigh, Self::GateLow];
        (0..).zip(all).find_map(|(code, rule)| (rule == self).then_some(code))
    }

    /// The confidence and the answer, from each head's logit. The rules that need more than two
    /// logits give `None`.
    #[inline(always)]
    pub fn read(self, logit: impl Fn(usize) -> f32) -> Option<(f32, u16)> {
        let z = logit(0);
        match self {
            Self::Class { class, negated } => Some((if negated { -z } else { z }, class)),
            Self::Margin => Some((z.abs(), u16::from(z > 0.0))),
            Self::GateHigh => Some((logit(1), u16::from(z > 0.0))),
            Self::GateLow => Some((-logit(1), u16::from(z > 0.0))),
            Self::Softmax | Self::Gap => None,
        }
    }
}
