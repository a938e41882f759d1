//! SelectiveNet (Geifman and El-Yaniv, 2019): it defers where its selection head is low. The knob
//! is the coverage that training aims for.

use super::{Grids, Plan};
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

pub(super) fn plan(grids: Grids) -> Plan {
    Plan::of_gates(Loss::Selective, ScoreRule::GateHigh, "c", grids.others, [0.0, 1.0])
}
