//! SelectiveNet (Geifman and El-Yaniv, 2019): it defers where its selection head is low. The knob
//! is the coverage that training aims for.

use super::{Grids, Plan};
use crate::ops::loss::Loss;
use crate::ops::select::Reading;

pub(super) fn plan(grids: Grids) -> Plan {
    Plan::of_gates(Loss::Selective, Reading::GateHigh, "c", grids.others, 1.0)
}
