//! What researchers run on the kernels themselves.

pub mod check;
mod training_checks;
pub mod workloads;
