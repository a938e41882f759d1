//! Named tensors, from safetensors or from `torch.save`. Nothing in a file is ever executed.

mod tensors;
#[cfg(test)]
mod tests;
mod torch;

use std::fs::File;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use safetensors::Dtype::{self, BOOL, I8, I16, I32, I64, U8, U16, U32, U64};
use safetensors::tensor::{Metadata, TensorView};

use self::tensors::{FLOATS, LARGEST_FILE, float_at, insert, unsupported};
pub use self::tensors::{Stored, Tensors};
use super::download::Cache;
use super::download::sources::RESNET;
use super::pickle::{Cursor, Holds, quoted, truncated};
use crate::error::{Error, Parsed, Refusal, Result};
use crate::store::read_limited;

const LARGEST_HEADER: usize = 4 << 20;

/// Returns the published ResNet-32's file in the cache, into which it is downloaded if need be.
pub fn published() -> Result<PathBuf> {
    Cache::from_env()?.obtain(&RESNET)
}

/// Returns a file's floating-point tensors, without the wrappers' `module.` and `_orig_mod.` in their names.
pub fn read(path: &Path) -> Result<Tensors> {
    let read = || parse(&read_limited(File::open(path)?, LARGEST_FILE as u64)?);
    read().map_err(|refusal| refusal.error(path))
}

/// Returns the tensors as a safetensors file.
pub fn to_bytes(tensors: &Tensors) -> Result<Vec<u8>> {
    let failed = |error| Error::Failed(format!("the weights cannot be saved: {error}"));
    let bytes: Vec<Vec<u8>> = (tensors.values())
        .map(|tensor| tensor.values.iter().flat_map(|value| value.to_le_bytes()).collect())
        .collect();
    let views = tensors.iter().zip(&bytes).map(|((name, tensor), bytes)| {
        Ok((name, TensorView::new(Dtype::F32, tensor.shape.clone(), bytes).map_err(failed)?))
    });
    safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None).map_err(failed)
}

fn parse(file: &[u8]) -> Parsed<Tensors> {
    let tensors = match file {
        [] => Err(Refusal::damaged("is empty")),
        _ if file.len() > LARGEST_FILE => {
            Err(unsupported(format!("is over the limit of {} MiB", LARGEST_FILE >> 20)))
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => parse_safetensors(file),
        [b'P', b'K', 3, 4, ..] => torch::parse_zip(file),
        [0x80 | b'c' | b'(', ..] => torch::parse(file),
        _ => Err(Refusal::damaged(format!(
            "is neither safetensors nor from torch.save: it starts \"{}\"",
            quoted(&file[..file.len().min(24)])
        ))),
    }?;
    if tensors.is_empty() {
        let problem = "has no floating-point tensors, at its top or in one dictionary below it";
        return Err(unsupported(problem));
    }
    Ok(tensors)
}

/// Parses safetensors: the length of a header, the header in JSON, and then the tensors.
fn parse_safetensors(file: &[u8]) -> Parsed<Tensors> {
    let mut input = Cursor::new(file, Holds::Tensors);
    let length = input.number(8)?;
    if length > LARGEST_HEADER {
        return Err(Refusal::damaged(format!("claims a header of {length} bytes")));
    }
    let header: Metadata = serde_json::from_slice(input.take(length)?)
        .map_err(|error| Refusal::damaged(format!("has a malformed header: {error}")))?;
    let body = &file[input.at..];
    let mut tensors = Tensors::new();
    if body.len() > header.data_len() {
        let end = input.at + header.data_len();
        return Err(Refusal::damaged(format!("is too long: its last tensor ends at byte {end}")));
    }
    for (name, info) in header.tensors().into_iter().sorted_by_key(|(_, info)| info.data_offsets) {
        let shown = quoted(name.as_bytes());
        let bytes = body.get(info.data_offsets.0..info.data_offsets.1);
        let bytes = bytes.ok_or_else(|| truncated(file, &shown))?;
        if FLOATS.contains(&info.dtype) {
            let values = (0..).map_while(|index| float_at(info.dtype, bytes, index)).collect();
            insert(&mut tensors, &name, Stored { shape: info.shape.clone(), values })?;
        } else if !matches!(info.dtype, BOOL | U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64) {
            let problem = format!("has a tensor {shown} of type {}", info.dtype);
            return Err(Refusal::new(problem, "Convert it to F32, F16, BF16 or F64"));
        }
    }
    Ok(tensors)
}
