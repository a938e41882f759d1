//! The contract that every op meets.

use super::Precision;
use crate::device::simd::Cpu;
use crate::device::{Device, Gpu};
use crate::error::Result;
use crate::ops::case::{Case, Expected};

/// One operation on buffers.
pub trait Op {
    fn info(&self) -> &'static OpInfo;

    /// Runs on the CPU, where the variant is the instruction set.
    fn cpu(&self, cpu: Cpu<'_>);

    /// Queues one of `info().cuda`. It may be inside a graph's capture.
    fn cuda(&self, gpu: &Gpu, variant: &str) -> Result<()>;

    /// Whether a CUDA variant can take these shapes on this card.
    fn fits(&self, _gpu: &Gpu, _variant: &str) -> bool {
        true
    }

    /// What the outputs should be after a run, worked out in f64 from the buffers as they are now.
    fn reference(&self, device: &Device) -> Result<Vec<Expected>>;

    /// The same for a variant of reduced precision, which rounds its products' operands.
    fn reference_at(&self, device: &Device, _precision: Precision) -> Result<Vec<Expected>> {
        self.reference(device)
    }

    /// The floating-point operations of the plain dense algorithm, where they dominate.
    fn flops(&self) -> Option<u64> {
        None
    }
}

/// What is known of an op apart from any shape.
pub struct OpInfo {
    pub name: &'static str,
    /// The CUDA variants, the preferred first. The last is f32, and takes any shape.
    pub cuda: &'static [&'static str],
    /// Serves the tests, `engine check` and the benchmarks.
    pub cases: fn() -> Vec<Case>,
}

/// Declares the Rust twin of a kernel's struct. Deriving `Pod` refuses any hidden padding.
macro_rules! kernel_struct {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        $vis struct $name { $($fields)* }
    };
}
pub(crate) use kernel_struct;
