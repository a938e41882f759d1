//! The cascades' methods, and the grids of their knobs.

use clap::ValueEnum;
use itertools::Itertools;

use super::feature::Sensor;

/// A way to fit a cascade's gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Method {
    /// Cascades: the paper's linear program
    Lp,
    /// Cascades: the program with each example's least saving at 0
    LpShifted,
    /// Cascades: lp-shifted, with the classifier's confidence as one more feature
    LpConfidence,
    /// Cascades: go on where the classifier is unsure
    Myopic,
    /// Cascades: fit one gate at a time, by logistic regression
    Alternating,
    /// Cascades: lp-confidence for one gate at a time, from the last back
    LpStagewise,
}

impl Method {
    /// The methods that were asked for, or else all of them.
    pub(crate) fn chosen(asked: &[Self]) -> Vec<Self> {
        let methods = if asked.is_empty() { Self::value_variants() } else { asked };
        methods.iter().copied().unique().collect()
    }

    /// What `--method` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lp => "lp",
            Self::LpShifted => "lp-shifted",
            Self::LpConfidence => "lp-confidence",
            Self::LpStagewise => "lp-stagewise",
            Self::Myopic => "myopic",
            Self::Alternating => "alternating",
        }
    }

    pub(crate) fn is_program(self) -> bool {
        !matches!(self, Self::Myopic | Self::Alternating)
    }

    pub(crate) fn knob(self) -> &'static str {
        if self == Self::Myopic { "share" } else { "alpha" }
    }

    /// `count` values of the knob, rising: shares evenly within (0, 1), or alphas in geometric
    /// steps from 0.002 to 0.5, over the mean cost of the sensors that a gate can decline.
    pub(crate) fn grid(self, count: usize, sensors: &[Sensor]) -> Vec<f64> {
        let cost = sensors[1..].iter().map(|s| s.cost).sum::<f64>() / (sensors.len() - 1) as f64;
        let value = |i: usize| match self {
            Self::Myopic => (i + 1) as f64 / (count + 1) as f64,
            _ => {
                let along = if count == 1 { 0.5 } else { i as f64 / (count - 1) as f64 };
                0.002 * 250_f64.powf(along) / if cost > 0.0 { cost } else { 1.0 }
            }
        };
        (0..count).map(value).collect()
    }
}
