//! SelectiveNet (Geifman and El-Yaniv, 2019) defers where its selection head is low. The knob is
//! the coverage that training aims for.

use crate::bracketing::method::{Method, Role, Start};
use crate::bracketing::plan::{Plan, linspace};
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

pub(super) const METHODS: &[Method] = &[Method {
    name: "selective-net",
    help: "Prediction and selection heads, with a target coverage",
    role: Role::Rival,
    many_classes: false,
    stream: 5,
    plan: |grids, _| {
        let coverages = linspace([0.0, 1.0], grids.knob_values);
        Plan {
            auxiliary_head: true,
            ..Plan::of_gates(Loss::Selective, ScoreRule::GateHigh, "c", coverages)
        }
    },
    start: Start::Random,
    train: None,
}];
