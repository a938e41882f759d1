//! Sum relaxation (Cortes, DeSalvo and Mohri, 2016): a predictor, and a rejector that defers where
//! it is low. The knob is the cost of deferring, which must stay below one half.

use super::{Grids, Plan};
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;

pub(super) fn plan(grids: Grids) -> Plan {
    Plan::of_gates(Loss::SumRelaxation, ScoreRule::GateHigh, "c", grids.others, [0.0, grids.cost])
}
