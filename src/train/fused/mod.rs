//! The table of fused ops. Each has a file, which says which nets it takes, builds the op for them,
//! and gives the examples on which `engine check` holds it to the autograd.

mod chain;
mod contract;
mod conv;
mod lenet;
pub mod linear;
mod mlp;
pub mod narrow;
mod resnet;

pub use contract::{Epoch, Example, FusedOp, Job, SMALL, Scoring};

/// The ops that train. A sweep that none takes goes through the autograd.
pub static TRAINING: &[&FusedOp] = &[&lenet::OP, &linear::OP, &narrow::OP, &mlp::OP, &conv::OP];

/// The ops that only work out logits.
pub(super) static SCORING: &[Scoring] = &[narrow::score, resnet::score];

/// Each job's op: the first that takes them all, so that they share launches, or else the first
/// that takes that job. None takes sparse rows.
pub(super) fn assign(epoch: &Epoch<'_>, jobs: &[Job]) -> Vec<Option<&'static FusedOp>> {
    let first = |jobs: &[Job]| {
        TRAINING.iter().copied().find(|op| {
            jobs.iter().all(|job| !job.rows.inputs.are_sparse() && (op.takes)(epoch, job))
        })
    };
    let shared = first(jobs);
    jobs.chunks(1).map(|job| shared.or_else(|| first(job))).collect()
}
