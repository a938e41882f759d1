//! The models of one method's sweep: their loss, their knobs, and how their logits are read.

use crate::certify::Scheme;
use crate::ops::loss::{Knob, Loss};
use crate::policy::ScoreRule;

/// How finely the knobs are swept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grids {
    /// The number of values of bracketing's xi.
    pub xi_values: usize,
    pub largest_xi: f64,
    /// The number of values of each other method's knob.
    pub knob_values: usize,
    /// The ends of alternating minimisation's lambda.
    pub lambda: [f64; 2],
    /// The largest cost of deferring in sum relaxation.
    pub cost: f64,
}

impl Grids {
    /// The other knobs run over their whole ranges.
    pub const fn new(xi_values: usize, largest_xi: f64, knob_values: usize) -> Self {
        Self { xi_values, largest_xi, knob_values, lambda: [0.0, 1.0], cost: 0.495 }
    }
}

/// One model of a method's sweep.
pub(super) struct Member {
    pub knob: Knob,
    pub rule: ScoreRule,
    /// The knob as a person would name it.
    pub label: String,
}

pub(super) struct Plan {
    pub loss: Loss,
    pub scheme: Scheme,
    pub members: Vec<Member>,
    /// Whether the last head only trains, and is cut off before a model ships.
    pub auxiliary_head: bool,
}

impl Plan {
    pub fn new(loss: Loss, scheme: Scheme, members: impl IntoIterator<Item = Member>) -> Self {
        Self { loss, scheme, members: members.into_iter().collect(), auxiliary_head: false }
    }

    /// One gated model for each value of a knob.
    pub fn of_gates(loss: Loss, rule: ScoreRule, knob: &str, values: Vec<f32>) -> Self {
        let member = |value| Member { knob: [value, 0.0], rule, label: label(knob, value) };
        Self::new(loss, Scheme::Gates, values.into_iter().map(member))
    }
}

/// `count` shares from 0 to 1. A single one is the middle, since both ends are degenerate.
pub(super) fn shares(count: usize) -> impl Iterator<Item = f64> {
    (0..count).map(move |i| if count == 1 { 0.5 } else { i as f64 / (count - 1) as f64 })
}

pub(super) fn linspace([low, high]: [f64; 2], count: usize) -> Vec<f32> {
    shares(count).map(|share| (low + (high - low) * share) as f32).collect()
}

pub(super) fn label(knob: &str, value: f32) -> String {
    format!("{knob} = {}", (f64::from(value) * 1e4).round() / 1e4)
}
