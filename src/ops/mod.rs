//! The ops. Each has a formula, an f64 reference, a CPU form, a CUDA form and its cases.
//!
//! An op is a struct that holds its buffers, so running it again allocates nothing. Constructors
//! assert that the shapes fit, and allocate the outputs or assert that they overlap no input.
//! The unsafe code in the kernels and launches rests on those two facts.

pub mod affine;
pub mod assign;
pub mod batch;
pub mod case;
pub mod collect;
mod context;
pub mod contrast;
mod custom;
pub mod gather;
pub mod gram;
pub mod host;
pub mod linear_sweep;
pub mod loss;
pub mod mean_pool;
pub mod narrow_sweep;
pub mod norm;
pub mod peak;
mod precision;
pub mod rectify;
pub mod select;
pub mod shortcut;
pub mod shuffle;
mod tensor;
pub mod update;

pub use context::{Context, Pin, Program, Ranking};
pub use precision::Precision;
pub use tensor::{Shape, TILE, Tensor};

use crate::device::simd::Cpu;
use crate::device::{Device, Gpu};
use crate::error::Result;
use case::{Case, Expected};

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

/// The ops that train a net through the autograd.
pub static AUTOGRAD_OPS: &[&OpInfo] = &[
    &shuffle::INFO,
    &gather::INFO,
    &affine::CONV[0],
    &affine::CONV[1],
    &affine::CONV[2],
    &affine::LINEAR[0],
    &affine::LINEAR[1],
    &affine::LINEAR[2],
    &rectify::RELU[0],
    &rectify::RELU[1],
    &rectify::RELU_POOL[0],
    &rectify::RELU_POOL[1],
    &contrast::INFO,
    &loss::CROSS_ENTROPY,
    &loss::METHOD_LOSS,
    &update::SGD,
    &update::ADAM,
    &batch::ADVANCE,
];

/// The further ops that a residual net needs.
pub static RESIDUAL_OPS: &[&OpInfo] = &[
    &affine::PADDED_CONV[0],
    &affine::PADDED_CONV[1],
    &affine::PADDED_CONV[2],
    &norm::FORWARD,
    &norm::INFERENCE,
    &norm::BACKWARD,
    &shortcut::BACKWARD,
    &mean_pool::MEAN_POOL[0],
    &mean_pool::MEAN_POOL[1],
    &update::MOMENTUM,
];

/// Every op.
pub fn all() -> impl Iterator<Item = &'static OpInfo> {
    let others = [
        &linear_sweep::INFO,
        &narrow_sweep::TRAIN,
        &narrow_sweep::SCORE,
        &collect::INFO,
        &assign::INFO,
        &assign::LP,
        &gram::INFO,
        &select::READOUT,
        &select::TOP_SCORES,
        &select::FIRST_FIRE,
        &select::THRESHOLD_SWEEP,
        &peak::ARITHMETIC,
        &peak::BANDWIDTH,
    ];
    AUTOGRAD_OPS.iter().chain(RESIDUAL_OPS).copied().chain(others)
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
use kernel_struct;
