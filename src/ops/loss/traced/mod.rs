//! A user's own loss. It is traced into a graph once, differentiated, and turned into instructions,
//! which both back ends interpret inside their kernels. So it needs no compiler.

mod cpu;
mod gradient;
mod graph;
mod objective;
mod program;
mod samples;

pub(super) use cpu::TracedBatch;
pub use graph::{Graph, Id, Operation};
pub(super) use objective::Reference;
pub use objective::Traced;
pub use program::Program;
