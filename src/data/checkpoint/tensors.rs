//! The tensors of a checkpoint, and what the readers of both formats share.

use std::collections::BTreeMap;
use std::fmt::Display;

use half::{bf16, f16};
use safetensors::Dtype;

use crate::error::{Parsed, Refusal};

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub shape: Vec<usize>,
    /// The values are in row-major order.
    pub values: Vec<f32>,
}

pub type Tensors = BTreeMap<String, Stored>;

/// The types that weights have. Integers and Booleans are counters, and are dropped.
pub const FLOATS: [Dtype; 4] = [Dtype::F16, Dtype::BF16, Dtype::F32, Dtype::F64];

/// Returns element `index` of the little-endian `bytes`, if it is there and is a float.
pub fn float_at(dtype: Dtype, bytes: &[u8], index: usize) -> Option<f32> {
    Some(match dtype {
        Dtype::F16 => f16::from_le_bytes(*bytes.as_chunks().0.get(index)?).to_f32(),
        Dtype::BF16 => bf16::from_le_bytes(*bytes.as_chunks().0.get(index)?).to_f32(),
        Dtype::F32 => f32::from_le_bytes(*bytes.as_chunks().0.get(index)?),
        Dtype::F64 => f64::from_le_bytes(*bytes.as_chunks().0.get(index)?) as f32,
        _ => return None,
    })
}

/// Adds a tensor, without the `module.` that `DataParallel` puts before each name.
pub fn insert(tensors: &mut Tensors, name: &str, tensor: Stored) -> Parsed<()> {
    let name = name.strip_prefix("module.").unwrap_or(name);
    match tensors.insert(name.into(), tensor) {
        None => Ok(()),
        Some(_) => Err(unsupported(format!("has {} twice", quoted(name.as_bytes())))),
    }
}

pub fn truncated(file: &[u8], within: impl Display) -> Refusal {
    Refusal::damaged(format!("is truncated: it ends at byte {}, within {within}", file.len()))
}

pub fn unsupported(problem: impl ToString) -> Refusal {
    Refusal::new(problem, "Use a file of the model's state_dict() alone, best as safetensors")
}

/// Makes text from a file short and safe for a terminal.
pub fn quoted(text: &[u8]) -> String {
    text[..text.len().min(100)].escape_ascii().to_string()
}
