//! The precision of a GEMM's operands. Master weights and sums are always f32.

use half::{bf16, f16};

use crate::device::ptx;

/// The precision of a GEMM's operands.
#[allow(missing_docs, reason = "the names are CUDA's, and --help would print the comments")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Precision {
    #[default]
    F32,
    Tf32,
    Bf16,
    F16,
}

impl Precision {
    pub(crate) const REDUCED: [Self; 3] = [Self::Tf32, Self::Bf16, Self::F16];

    /// What `--precision` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Tf32 => "tf32",
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
        }
    }

    /// The fewest planes that have as many bits as a precision.
    pub(crate) fn planes(self) -> usize {
        match self {
            Self::F32 => 3,
            Self::Tf32 | Self::F16 => 2,
            Self::Bf16 => 1,
        }
    }

    /// Whether this build has the kernels of this precision. `kernels/tensor.cuh` has the same
    /// limits.
    pub(crate) fn is_built(self) -> bool {
        let needs = match self {
            Self::F32 => 0,
            Self::F16 => 70,
            Self::Tf32 | Self::Bf16 => 80,
        };
        ptx::build().is_some_and(|build| build.arch >= needs)
    }

    /// A gradient as the tensor cores see it. For f16 it is scaled first, as in
    /// `kernels/tensor.cuh`.
    pub(crate) fn round_gradient(self, value: f32) -> f32 {
        let scale = if self == Self::F16 { 256.0 } else { 1.0 };
        self.round(value * scale) / scale
    }

    /// An operand as the tensor cores see it.
    pub(crate) fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            // Ten bits of mantissa, with ties away from zero, as `cvt.rna.tf32.f32` rounds.
            Self::Tf32 if value.is_finite() => f32::from_bits((value.to_bits() + 0x1000) & !0x1fff),
            Self::Tf32 => value,
            Self::Bf16 => bf16::from_f32(value).to_f32(),
            Self::F16 => f16::from_f32(value).to_f32(),
        }
    }
}
