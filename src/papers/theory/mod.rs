//! The bracketing paper's theory: exact brackets of simple classes, and the two-stage learner.

pub mod exact;
pub mod two_stage;
