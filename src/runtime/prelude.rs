//! What the code of every op needs.

pub use std::ops::Range;

pub use super::expected::{Element, Expected, widen};
pub use super::fixture::{Fixture, Shapes};
pub use super::op::{Case, Cost, CudaVariant, Launch, Op, OpInfo, PlanOf, Replica, Variants, Work};
pub use super::precision::Precision;
pub use super::tensor::{Shape, TILE, Tensor};
pub(crate) use crate::device::args;
pub(crate) use crate::device::simd::outlined;
pub use crate::device::simd::{Aligned, Cpu, Floats, Kernel, Simd, TaskKernel, prefetch};
pub use crate::device::{Args, Buffer, Device, GpuInfo, Grid, assert_disjoint};
pub use crate::error::{Result, to_u32};
