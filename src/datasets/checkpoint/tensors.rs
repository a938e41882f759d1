//! The tensors of a checkpoint, and what the readers of both formats share.

use std::collections::BTreeMap;

use half::{bf16, f16};
use itertools::Itertools;
use safetensors::Dtype;

use crate::datasets::pickle::{Holds, quoted};
use crate::error::{Parsed, Refusal};

pub const LARGEST_FILE: usize = 128 << 20;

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

/// Adds a tensor, without what `DataParallel` and `torch.compile` put into its name.
pub fn insert(tensors: &mut Tensors, name: &str, tensor: Stored) -> Parsed<()> {
    let name = name.split('.').filter(|part| !["module", "_orig_mod"].contains(part)).join(".");
    match tensors.insert(name.clone(), tensor) {
        None => Ok(()),
        Some(_) => Err(unsupported(format!("has {} twice", quoted(name.as_bytes())))),
    }
}

pub fn unsupported(problem: impl ToString) -> Refusal {
    Holds::Tensors.refusal(problem)
}
