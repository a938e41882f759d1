//! What runs ops: their contract, their tables of variants, CUDA graphs and the profiler.

mod context;
mod expected;
mod fixture;
mod op;
mod precision;
mod tensor;

pub use context::{Context, Pin, Program, Ranking, Variant};
pub use expected::{Verdict, compare, differences, widen, worst};
pub use fixture::{Fixture, Shapes};
pub use op::{Cost, Op, OpInfo};
pub use precision::Precision;
pub use tensor::{Shape, TILE, Tensor};

/// What the code of every op needs.
pub mod prelude {
    pub use std::ops::Range;

    pub use super::expected::{Element, Expected, widen};
    pub use super::fixture::{Fixture, Shapes};
    pub(crate) use super::op::kernel_struct;
    pub use super::op::{Case, Cost, CudaVariant, GridOf, Launch, Op, OpInfo, Variants};
    pub use super::precision::Precision;
    pub use super::tensor::{Shape, TILE, Tensor};
    pub(crate) use crate::device::args;
    pub(crate) use crate::device::simd::outlined;
    pub use crate::device::simd::{Aligned, Cpu, Floats, Kernel, Simd, prefetch};
    pub use crate::device::{Args, Buffer, Device, GpuInfo, Grid, assert_disjoint};
    pub use crate::error::{Result, to_u32};
}
