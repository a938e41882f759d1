//! The methods of the bracketing paper. A method is its loss, its grid of knobs, and how its
//! models' logits become candidate policies. Training and selection are common to all.

mod adapt_lin;
mod bounded;
mod bracketing;
mod fit;
mod local;
mod local_threshold;
mod selective_net;
mod sum_relaxation;

pub use fit::{Fitted, Setup, fit};
pub use local::{Local, architecture_of};

use super::select::Family;
use crate::ops::loss::{Knob, Loss};
use crate::policy::ScoreRule;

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
    /// Ours: bracketing, with a bounded cost for a miss
    BracketingBounded = 7,
}

impl Method {
    pub const ALL: [Self; 7] = [
        Self::Bracketing,
        Self::BracketingBounded,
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

    /// Those that take more than two classes.
    pub const MANY_CLASSES: [Self; 3] =
        [Self::Bracketing, Self::BracketingBounded, Self::LocalThreshold];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bracketing => "bracketing",
            Self::BracketingBounded => "bracketing-bounded",
            Self::LocalThreshold => "local-threshold",
            Self::AdaptLin => "adapt-lin",
            Self::AdaptLinLp => "adapt-lin-lp",
            Self::SumRelaxation => "sum-relaxation",
            Self::SelectiveNet => "selective-net",
        }
    }

    /// Why it cannot take so many classes, and what can.
    pub fn needs_two_classes(self, classes: usize) -> String {
        let (name, others) = (self.name(), Self::MANY_CLASSES.map(Self::name).join(", "));
        format!("{name} is for two classes, and there are {classes}. Choose from: {others}")
    }

    fn alternates(self) -> bool {
        matches!(self, Self::AdaptLin | Self::AdaptLinLp)
    }

    fn plan(self, grids: Grids, classes: usize) -> Plan {
        match self {
            Self::Bracketing => bracketing::plan(grids, classes),
            Self::BracketingBounded => bounded::plan(grids, classes),
            Self::LocalThreshold => local_threshold::plan(classes),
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
    /// The ends of alternating minimisation's lambda.
    pub lambda: [f64; 2],
    /// The largest cost of deferring in sum relaxation.
    pub cost: f64,
}

impl Grids {
    /// With the other knobs over their whole ranges.
    pub const fn new(xi: (usize, f64), others: usize) -> Self {
        Self { xi, others, lambda: [0.0, 1.0], cost: 0.495 }
    }
}

/// One model of a method's sweep.
pub struct Member {
    pub knob: Knob,
    pub offer: ScoreRule,
    /// The knob as a person would name it.
    pub label: String,
}

pub struct Plan {
    pub loss: Loss,
    pub family: Family,
    pub members: Vec<Member>,
}

impl Plan {
    /// One gated model for each value of a knob.
    fn of_gates(loss: Loss, offer: ScoreRule, knob: &str, count: usize, ends: [f64; 2]) -> Self {
        let member = |value| Member { knob: [value, 0.0], offer, label: label(knob, value) };
        Self { loss, family: Family::Gates, members: evenly(count, ends).map(member).collect() }
    }
}

/// `count` shares from 0 to 1. A single one is the middle, since both ends are degenerate.
fn along(count: usize) -> impl Iterator<Item = f64> {
    (0..count).map(move |i| if count == 1 { 0.5 } else { i as f64 / (count - 1) as f64 })
}

fn evenly(count: usize, [low, high]: [f64; 2]) -> impl Iterator<Item = f32> {
    along(count).map(move |share| (low + (high - low) * share) as f32)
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
            let members = method.plan(Grids::new((21, 24.0), 25), 2).members;
            (members.len(), members[0].knob, members[members.len() - 1].knob)
        };
        assert_eq!(ends(Method::Bracketing), (42, [1.0, 0.0], [24.0, 1.0]));
        assert_eq!(ends(Method::BracketingBounded), (42, [1.5, 1.0], [64.0, 0.0]));
        assert_eq!(ends(Method::LocalThreshold), (1, [1.0, 1.0], [1.0, 1.0]));
        assert_eq!(ends(Method::AdaptLin), (25, [0.0, 0.0], [1.0, 0.0]));
        assert_eq!(ends(Method::SumRelaxation), (25, [0.0, 0.0], [0.495, 0.0]));
        assert_eq!(ends(Method::SelectiveNet), (25, [0.0, 0.0], [1.0, 0.0]));
    }
}
