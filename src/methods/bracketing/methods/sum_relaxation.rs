//! Sum relaxation (Cortes, DeSalvo and Mohri, 2016): a predictor, and a rejector that defers where
//! it is low. The knob is the cost of deferring, which must stay below one half.

use crate::methods::bracketing::method::{Method, Offered, Role, Start};
use crate::methods::bracketing::plan::{Plan, linspace};
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

pub(super) const METHODS: &[Method] = &[Method {
    name: "sum-relaxation",
    help: "A predictor and a rejector, on one hinge loss",
    role: Role::Rival,
    offered: Offered::ByDefault,
    many_classes: false,
    stream: 4,
    plan: |grids, _| {
        let costs = linspace([0.0, grids.cost], grids.knob_values);
        Plan::of_gates(Loss::SumRelaxation, ScoreRule::GateHigh, "c", costs)
    },
    body: Clone::clone,
    start: Start::WarmIfDeep,
    train: None,
}];
