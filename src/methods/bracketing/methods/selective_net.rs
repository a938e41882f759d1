//! SelectiveNet (Geifman and El-Yaniv, 2019) defers where its selection head is low. The knob is
//! the coverage that training aims for.
//!
//! Its heads are meant to share a body. A linear model has none, so its selection head can only
//! pick a half-space. The second method gives it the least body that there is: two ReLU units.

use crate::error::Result;
use crate::methods::bracketing::method::{Method, Offered, Role, Rounds, Start};
use crate::methods::bracketing::plan::{Plan, linspace};
use crate::methods::bracketing::sweep::{MethodSweep, Phase, Setup};
use crate::methods::families::mlp;
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

const SELECTIVE_NET: Method = Method {
    name: "selective-net",
    help: "Prediction and selection heads, with a target coverage",
    role: Role::Rival,
    offered: Offered::ByDefault,
    many_classes: false,
    stream: 5,
    plan: |grids, _| {
        let coverages = linspace([0.0, 1.0], grids.knob_values);
        let plan = Plan::of_gates(Loss::Selective, ScoreRule::GateHigh, "c", coverages);
        Plan { auxiliary_head: true, ..plan }
    },
    body: Clone::clone,
    start: Start::Random,
    train: None,
};

pub(super) const METHODS: &[Method] = &[
    SELECTIVE_NET,
    Method {
        name: "selective-net-shared",
        help: "SelectiveNet whose heads share a body, even beside linear models",
        offered: Offered::IfAsked,
        stream: 8,
        body: |others| {
            if others.layers.is_empty() { mlp::body(others, &[2]) } else { others.clone() }
        },
        train: Some(Rounds { name: "shared-body", run: train_alone }),
        ..SELECTIVE_NET
    },
];

/// It takes the paper's rate, which linear models would double.
fn train_alone(setup: &Setup<'_>, sweeps: &mut [MethodSweep]) -> Result<()> {
    let phase = Phase { stage: "sweep", checkpoint: "shared-body", title_end: " with a body" };
    setup.train(setup.config.train, sweeps, phase)
}
