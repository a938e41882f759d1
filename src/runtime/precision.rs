//! The precision of a product's operands. Master weights and sums are always f32.

use half::{bf16, f16};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Precision {
    #[default]
    F32,
    Tf32,
    Bf16,
    F16,
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Tf32 => "tf32",
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
        }
    }

    /// A variant on tensor cores ends its name with its precision, as `tensor-bf16` does.
    pub fn of_variant(variant: &str) -> Self {
        let last = variant.rsplit('-').next();
        [Self::Tf32, Self::Bf16, Self::F16]
            .into_iter()
            .find(|p| Some(p.name()) == last)
            .unwrap_or_default()
    }

    /// An operand as the tensor cores see it.
    pub fn round(self, value: f32) -> f32 {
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
