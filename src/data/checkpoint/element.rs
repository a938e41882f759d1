//! The types of number that checkpoints store, all in little-endian.

use half::{bf16, f16};
use safetensors::Dtype;

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
    /// An integer or Boolean of so many bytes: a counter, and no weight.
    Integer(usize),
}

impl Element {
    /// By the name of its class in `torch`.
    pub fn of_storage(name: &[u8]) -> Option<Self> {
        Some(match name.strip_suffix(b"Storage")? {
            b"Half" => Self::F16,
            b"BFloat16" => Self::Bf16,
            b"Float" => Self::F32,
            b"Double" => Self::F64,
            b"Bool" | b"Byte" | b"Char" => Self::Integer(1),
            b"Short" => Self::Integer(2),
            b"Int" => Self::Integer(4),
            b"Long" => Self::Integer(8),
            _ => return None,
        })
    }

    pub fn of_dtype(dtype: Dtype) -> Option<Self> {
        use Dtype::*;
        Some(match dtype {
            F16 => Self::F16,
            BF16 => Self::Bf16,
            F32 => Self::F32,
            F64 => Self::F64,
            BOOL | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 => {
                Self::Integer(dtype.bitsize() / 8)
            }
            _ => return None,
        })
    }

    pub fn width(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Integer(width) => width,
        }
    }

    /// Element `index` of `bytes`, if it is there and is a float.
    pub fn get(self, bytes: &[u8], index: usize) -> Option<f32> {
        Some(match self {
            Self::F16 => f16::from_le_bytes(*bytes.as_chunks().0.get(index)?).to_f32(),
            Self::Bf16 => bf16::from_le_bytes(*bytes.as_chunks().0.get(index)?).to_f32(),
            Self::F32 => f32::from_le_bytes(*bytes.as_chunks().0.get(index)?),
            Self::F64 => f64::from_le_bytes(*bytes.as_chunks().0.get(index)?) as f32,
            Self::Integer(_) => return None,
        })
    }
}
