//! The methods of the bracketing paper. A method is its loss, its grid of knobs, and how its
//! models' logits become candidate policies. Training and selection are common to all.

mod adapt_lin;
mod bracketing;
pub mod cascade;
mod fit;
mod local_threshold;
mod selective_net;
mod sum_relaxation;

pub use fit::{Fitted, Local, Setup, fit};

use crate::ops::loss::{Knob, Loss};
use crate::ops::select::Reading;
use crate::select::Family;

/// The numbers are streams of the seed, which draw each method's initial weights: never reuse one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Method {
    /// Two one-sided models; defer where they differ
    Bracketing = 1,
    /// One plain model; defer where it is unsure
    LocalThreshold = 2,
    /// A predictor and a gate, by alternating minimisation
    AdaptLin = 3,
    /// A predictor and a rejector, on one hinge loss
    SumRelaxation = 4,
    /// Prediction and selection heads, with a target coverage
    SelectiveNet = 5,
    /// adapt-lin, with its assignment as a linear program
    AdaptLinLp = 6,
}

impl Method {
    pub const ALL: [Self; 6] = [
        Self::Bracketing,
        Self::LocalThreshold,
        Self::AdaptLin,
        Self::AdaptLinLp,
        Self::SumRelaxation,
        Self::SelectiveNet,
    ];
    /// Those in the paper's tables. Bracketing's gain is over the rest of these.
    pub const PAPER: [Self; 5] = [
        Self::Bracketing,
        Self::LocalThreshold,
        Self::AdaptLin,
        Self::SumRelaxation,
        Self::SelectiveNet,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bracketing => "bracketing",
            Self::LocalThreshold => "local-threshold",
            Self::AdaptLin => "adapt-lin",
            Self::AdaptLinLp => "adapt-lin-lp",
            Self::SumRelaxation => "sum-relaxation",
            Self::SelectiveNet => "selective-net",
        }
    }

    fn alternates(self) -> bool {
        matches!(self, Self::AdaptLin | Self::AdaptLinLp)
    }

    fn plan(self, grids: Grids) -> Plan {
        match self {
            Self::Bracketing => bracketing::plan(grids),
            Self::LocalThreshold => local_threshold::plan(),
            Self::AdaptLin | Self::AdaptLinLp => adapt_lin::plan(grids),
            Self::SumRelaxation => sum_relaxation::plan(grids),
            Self::SelectiveNet => selective_net::plan(grids),
        }
    }
}

/// How finely the knobs are swept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grids {
    /// The number of values of bracketing's xi, and the largest.
    pub xi: (usize, f64),
    /// The number of values of each other method's knob.
    pub others: usize,
}

/// One model of a method's sweep.
pub struct Member {
    pub knob: Knob,
    pub reading: Reading,
    /// The knob as a person would name it.
    pub label: String,
}

pub struct Plan {
    pub loss: Loss,
    pub family: Family,
    pub members: Vec<Member>,
}

impl Plan {
    /// One gated model for each value of a knob from 0 to `top`.
    fn of_gates(loss: Loss, reading: Reading, knob: &str, count: usize, top: f64) -> Self {
        let member = |value| Member { knob: [value, 0.0], reading, label: label(knob, value) };
        Self { loss, family: Family::Gates, members: evenly(count, top).map(member).collect() }
    }
}

/// `count` values from 0 to `top`. A single one is the middle, since both ends are degenerate.
fn evenly(count: usize, top: f64) -> impl Iterator<Item = f32> {
    (0..count)
        .map(move |i| (top * if count == 1 { 0.5 } else { i as f64 / (count - 1) as f64 }) as f32)
}

fn label(knob: &str, value: f32) -> String {
    format!("{knob} = {}", (f64::from(value) * 1e4).round() / 1e4)
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn names_are_those_of_the_command_line() {
        for method in Method::ALL {
            assert_eq!(Method::from_str(method.name(), false), Ok(method));
        }
    }

    #[test]
    fn grids_run_from_end_to_end() {
        let ends = |method: Method| {
            let members = method.plan(Grids { xi: (21, 24.0), others: 25 }).members;
            (members.len(), members[0].knob, members[members.len() - 1].knob)
        };
        assert_eq!(ends(Method::Bracketing), (42, [1.0, 0.0], [24.0, 1.0]));
        assert_eq!(ends(Method::LocalThreshold), (1, [1.0, 1.0], [1.0, 1.0]));
        assert_eq!(ends(Method::AdaptLin), (25, [0.0, 0.0], [1.0, 0.0]));
        assert_eq!(ends(Method::SumRelaxation), (25, [0.0, 0.0], [0.495, 0.0]));
        assert_eq!(ends(Method::SelectiveNet), (25, [0.0, 0.0], [1.0, 0.0]));
    }
}
