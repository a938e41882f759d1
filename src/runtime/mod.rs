//! What runs ops: their contract, the choice of a variant, CUDA graphs and the profiler.

mod context;
mod custom;
mod op;
mod precision;
mod tensor;

pub use context::{Context, Pin, Program, Ranking};
pub(crate) use op::kernel_struct;
pub use op::{Op, OpInfo};
pub use precision::Precision;
pub use tensor::{Shape, TILE, Tensor};
