//! Sensor cascades (Wang, Trapeznikov and Saligrama, 2014). Sensors are read in a fixed order.
//! After each, a frozen classifier is ready to answer, and a gate says whether to buy the next.

mod alternating;
mod classifier;
mod curvature;
mod fitter;
pub mod hull;
mod logistic;
pub mod lp;
mod myopic;
mod policy;
mod program;
#[cfg(test)]
mod tests;
mod training;

pub use fitter::{Fitter, Solved};
pub use policy::{Cascade, Sensor};
pub use training::Training;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    /// Cascades: the paper's linear program
    Lp,
    /// Cascades: the program with each example's least saving at 0
    LpShifted,
    /// Cascades: lp-shifted, with the classifier's confidence as one more feature
    LpConfidence,
    /// Cascades: lp-confidence for one gate at a time, from the last back
    LpStagewise,
    /// Cascades: go on where the classifier is unsure
    Myopic,
    /// Cascades: fit one gate at a time, by logistic regression
    Alternating,
}

impl Method {
    pub const ALL: [Self; 6] = [
        Self::Lp,
        Self::LpShifted,
        Self::LpConfidence,
        Self::Myopic,
        Self::Alternating,
        Self::LpStagewise,
    ];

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

    pub fn is_program(self) -> bool {
        !matches!(self, Self::Myopic | Self::Alternating)
    }

    pub fn knob(self) -> &'static str {
        if self == Self::Myopic { "share" } else { "alpha" }
    }

    /// `count` values of the knob, rising: shares evenly within (0, 1), or alphas in geometric
    /// steps from 0.002 to 0.5, over the mean cost of the sensors that a gate can decline.
    pub fn grid(self, count: usize, sensors: &[Sensor]) -> Vec<f64> {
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
