//! Named tensors, from safetensors or from `torch.save`. Nothing in a file is ever executed.

mod element;
mod pickle;
#[cfg(test)]
mod tests;
mod torch;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorView};

use self::element::Element;
use self::pickle::Cursor;
use super::download::Cache;
use super::download::sources::RESNET;
use crate::error::{Error, Result};
use crate::store::write_atomically;

const LARGEST_FILE: usize = 128 << 20;
const LARGEST_HEADER: usize = 4 << 20;

const CONVERT_ZIP: &str = "Convert it: python -c \"import sys, torch; \
    torch.save(torch.load(sys.argv[1], 'cpu', weights_only=True), sys.argv[2], \
    _use_new_zipfile_serialization=False)\" IN OUT";

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub shape: Vec<usize>,
    /// In row-major order.
    pub values: Vec<f32>,
}

pub type Tensors = BTreeMap<String, Stored>;

/// The published ResNet-32's file in the cache, into which it is downloaded if need be.
pub fn published() -> Result<PathBuf> {
    Cache::from_env()?.obtain(&RESNET)
}

/// A file's floating-point tensors, without any `module.` before their names.
pub fn read(path: &Path) -> Result<Tensors> {
    let mut file = Vec::new();
    File::open(path)
        .and_then(|source| source.take(LARGEST_FILE as u64 + 1).read_to_end(&mut file))
        .map_err(|error| {
            Error::file(path, format!("cannot be read: {error}"), "Check its path and permissions.")
        })?;
    parse(&file).map_err(|Refusal { problem, fix }| Error::file(path, problem, fix))
}

/// As safetensors, atomically.
pub fn write(path: &Path, tensors: &Tensors) -> Result<()> {
    let failed = |error| Error::Failed(format!("{} cannot be made: {error}", path.display()));
    let bytes: Vec<Vec<u8>> = (tensors.values())
        .map(|tensor| tensor.values.iter().flat_map(|value| value.to_le_bytes()).collect())
        .collect();
    let views = tensors.iter().zip(&bytes).map(|((name, tensor), bytes)| {
        Ok((name, TensorView::new(Dtype::F32, tensor.shape.clone(), bytes).map_err(failed)?))
    });
    let file = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None).map_err(failed)?;
    write_atomically(path, &file, "Choose a folder that can be written, on a disk with room.")
}

/// What is wrong with a file, and what to do about it.
struct Refusal {
    problem: String,
    fix: &'static str,
}

type Parsed<T> = std::result::Result<T, Refusal>;

impl Refusal {
    fn damaged(problem: String) -> Self {
        Self { problem, fix: "Download or copy the file again." }
    }

    fn truncated(file: &[u8], within: impl Display) -> Self {
        Self::damaged(format!("is truncated: it ends at byte {}, within {within}", file.len()))
    }

    fn unsupported(problem: String) -> Self {
        Self { problem, fix: "Use a file of the model's state_dict() alone, best as safetensors." }
    }
}

fn parse(file: &[u8]) -> Parsed<Tensors> {
    let tensors = match file {
        [] => Err(Refusal::damaged("is empty".into())),
        _ if file.len() > LARGEST_FILE => {
            Err(Refusal::unsupported(format!("is over the limit of {} MiB", LARGEST_FILE >> 20)))
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => parse_safetensors(file),
        [b'P', b'K', 3, 4, ..] => Err(Refusal {
            problem: "is a zip file, as torch.save writes by default, which is not read".into(),
            fix: CONVERT_ZIP,
        }),
        [0x80 | b'c' | b'(', ..] => torch::parse(file),
        _ => Err(Refusal::damaged(format!(
            "is neither safetensors nor from torch.save: it starts \"{}\"",
            quoted(&file[..file.len().min(24)])
        ))),
    }?;
    if tensors.is_empty() {
        let problem = "has no floating-point tensors, at its top or under state_dict";
        return Err(Refusal::unsupported(problem.into()));
    }
    Ok(tensors)
}

/// The length of a header, the header in JSON, then the tensors.
fn parse_safetensors(file: &[u8]) -> Parsed<Tensors> {
    let mut input = Cursor { file, at: 0 };
    let length = input.number(8)?;
    if length > LARGEST_HEADER {
        return Err(Refusal::damaged(format!("claims a header of {length} bytes")));
    }
    let header: Metadata = serde_json::from_slice(input.take(length)?)
        .map_err(|error| Refusal::damaged(format!("has a malformed header: {error}")))?;
    let (body, mut tensors) = (&file[input.at..], Tensors::new());
    if body.len() > header.data_len() {
        let end = input.at + header.data_len();
        return Err(Refusal::damaged(format!("is too long: its last tensor ends at byte {end}")));
    }
    let mut entries: Vec<_> = header.tensors().into_iter().collect();
    entries.sort_by_key(|(_, info)| info.data_offsets);
    for (name, info) in entries {
        let shown = quoted(name.as_bytes());
        let bytes = body.get(info.data_offsets.0..info.data_offsets.1);
        let bytes = bytes.ok_or_else(|| Refusal::truncated(file, format_args!("{shown}")))?;
        let element = Element::of_dtype(info.dtype).ok_or_else(|| Refusal {
            problem: format!("has a tensor {shown} of type {}", info.dtype),
            fix: "Convert it to F32, F16, BF16 or F64.",
        })?;
        if !matches!(element, Element::Integer(_)) {
            let values = (0..).map_while(|index| element.get(bytes, index)).collect();
            insert(&mut tensors, &name, Stored { shape: info.shape.clone(), values })?;
        }
    }
    Ok(tensors)
}

/// `DataParallel` puts `module.` before each name.
fn insert(tensors: &mut Tensors, name: &str, tensor: Stored) -> Parsed<()> {
    let name = name.strip_prefix("module.").unwrap_or(name);
    match tensors.insert(name.into(), tensor) {
        None => Ok(()),
        Some(_) => Err(Refusal::unsupported(format!("has {} twice", quoted(name.as_bytes())))),
    }
}

/// Text from a file, made short and safe for a terminal.
fn quoted(text: &[u8]) -> String {
    text[..text.len().min(100)].escape_ascii().to_string()
}
