//! Safetensors with a format version and a checksum. It is written here, since the crate's writer
//! puts the metadata in another order each time.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::ops::Range;

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::check::quoted;
use super::element::{Element, little_endian};
use crate::error::{Error, Parsed, Refusal, Result};
use crate::store::sha256;

const KIND: &str = "bracket-engine policy";
pub(super) const NEWEST_FORMAT: u64 = 6;
pub(super) const LARGEST_FILE: usize = 256 << 20;
const LARGEST_HEADER: usize = 64 << 20;
/// No name can hold this as it stands, since JSON escapes a name's quotes.
const BEFORE_CHECKSUM: &[u8] = b"\"sha256\":\"";
const BLANK_CHECKSUM: &str = "0000000000000000000000000000000000000000000000000000000000000000";

pub(super) fn damaged(cause: impl Display) -> Refusal {
    // A parser's message may repeat any amount of the file.
    let cause = cause.to_string();
    let shown = String::from_iter(cause.chars().filter(|c| !c.is_control()).take(300));
    Refusal::new(format!("is damaged: {shown}"), "Copy the file again, or fit the policy again")
}

fn foreign(cause: impl Display) -> Refusal {
    let fix = "Give a policy file that engine fit, fit-cascade or run wrote";
    Refusal::new(format!("is not a policy: {cause}"), fix)
}

fn truncated(file: &[u8], within: &str) -> Refusal {
    damaged(format!("it is truncated, and ends at byte {} within {within}", file.len()))
}

#[derive(Default)]
pub(super) struct Writer {
    metadata: BTreeMap<&'static str, String>,
    /// Each has its name, its type and shape, and its bytes.
    tensors: Vec<(String, Dtype, Vec<usize>, Vec<u8>)>,
}

impl Writer {
    pub fn text(&mut self, key: &'static str, text: impl ToString) {
        self.metadata.insert(key, text.to_string());
    }

    pub fn tensor<T: Element>(&mut self, name: String, shape: &[usize], values: &[T]) {
        self.tensors.push((name, T::DTYPE, shape.into(), little_endian::<T>(cast_slice(values))));
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.text("kind", KIND);
        self.text("format", NEWEST_FORMAT);
        self.text("sha256", BLANK_CHECKSUM);
        let mut header = BTreeMap::from([("__metadata__".into(), json!(self.metadata))]);
        let mut body = Vec::new();
        // With the bytes last, every tensor is aligned.
        self.tensors.sort_by_key(|(_, dtype, ..)| *dtype == Dtype::I8);
        for (name, dtype, shape, bytes) in self.tensors {
            let offsets = [body.len(), body.len() + bytes.len()];
            header.insert(name, json!({"data_offsets": offsets, "dtype": dtype, "shape": shape}));
            body.extend(bytes);
        }
        let mut header = json!(header).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        if header.len() > LARGEST_HEADER || 8 + header.len() + body.len() > LARGEST_FILE {
            return Err(Error::Failed(format!(
                "the policy is too large for its file, which holds {} MiB, and {} MiB of names and \
                 scaling. Use fewer columns or a smaller model.",
                LARGEST_FILE >> 20,
                LARGEST_HEADER >> 20
            )));
        }
        let mut file = [&(header.len() as u64).to_le_bytes()[..], &header, &body].concat();
        seal(&mut file);
        Ok(file)
    }
}

/// Where the checksum lies, and what it should be: that of the whole file, with zeros there.
fn checksum(file: &[u8]) -> Option<(Range<usize>, String)> {
    let key = file.windows(BEFORE_CHECKSUM.len()).position(|bytes| bytes == BEFORE_CHECKSUM)?;
    let start = key + BEFORE_CHECKSUM.len();
    let end = start + BLANK_CHECKSUM.len();
    Some((start..end, sha256(&[&file[..start], BLANK_CHECKSUM.as_bytes(), file.get(end..)?])))
}

pub(super) fn seal(file: &mut [u8]) {
    if let Some((place, digits)) = checksum(file) {
        file[place].copy_from_slice(digits.as_bytes());
    }
}

pub(super) struct Reader<'a> {
    metadata: HashMap<String, String>,
    /// Those not yet taken.
    tensors: BTreeMap<String, TensorInfo>,
    body: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a [u8]) -> Parsed<Self> {
        let (length, rest) = match file.split_first_chunk() {
            _ if file.is_empty() => return Err(damaged("it is empty")),
            _ if file.len() > LARGEST_FILE => {
                return Err(foreign(format!("it is over {} MiB", LARGEST_FILE >> 20)));
            }
            Some((&length, rest @ [b'{', ..])) => (u64::from_le_bytes(length), rest),
            _ => return Err(foreign("it does not start as safetensors does")),
        };
        if length > LARGEST_HEADER as u64 {
            return Err(damaged(format!("it claims a header of {length} bytes")));
        }
        let (header, body) = (rest.split_at_checked(length as usize))
            .ok_or_else(|| truncated(file, "its header"))?;
        let header: Metadata = serde_json::from_slice(header)
            .map_err(|error| damaged(format!("its header is malformed: {error}")))?;
        let tensors =
            header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
        let reader =
            Self { metadata: header.metadata().clone().unwrap_or_default(), tensors, body };
        if reader.text("kind").ok() != Some(KIND) {
            return Err(foreign("it is safetensors, but without a policy's metadata"));
        }
        // Before the checksum, which a newer format may take in another way.
        match reader.json("format")? {
            1..=NEWEST_FORMAT => {}
            0 => return Err(damaged("it claims format 0")),
            newer => {
                return Err(Refusal::new(
                    format!(
                        "is of the newer policy format {newer}, and this engine reads up to \
                         format {NEWEST_FORMAT}"
                    ),
                    "Upgrade bracket-engine, or fit the policy again with this version",
                ));
            }
        }
        if body.len() < header.data_len() {
            return Err(truncated(file, "its tensors"));
        } else if body.len() > header.data_len() {
            return Err(damaged("it goes on after its last tensor"));
        }
        match checksum(file) {
            Some((place, digits)) if file[place.clone()] == *digits.as_bytes() => Ok(reader),
            _ => Err(damaged("it does not match its checksum")),
        }
    }

    pub fn text(&self, key: &str) -> Parsed<&str> {
        let text = self.metadata.get(key).map(String::as_str);
        text.ok_or_else(|| damaged(format!("its metadata has no \"{key}\"")))
    }

    pub fn json<T: DeserializeOwned>(&self, key: &str) -> Parsed<T> {
        serde_json::from_str(self.text(key)?)
            .map_err(|error| damaged(format!("its \"{key}\" is malformed: {error}")))
    }

    /// The same for a key that a file may lack.
    pub fn optional<T: DeserializeOwned + Default>(&self, key: &str) -> Parsed<T> {
        if self.metadata.contains_key(key) { self.json(key) } else { Ok(T::default()) }
    }

    /// Each can be taken once, so that together they need no more memory than the file.
    pub fn tensor<T: Element + Pod>(&mut self, name: &str, shape: &[usize]) -> Parsed<Vec<T>> {
        let info = (self.tensors.remove(name))
            .ok_or_else(|| damaged(format!("it has no tensor {name}")))?;
        let fits = info.dtype == T::DTYPE && info.shape == shape;
        let bytes = self.body.get(info.data_offsets.0..info.data_offsets.1).filter(|_| fits);
        bytes.map(|bytes| pod_collect_to_vec(&little_endian::<T>(bytes))).ok_or_else(|| {
            let (dtype, found) = (T::DTYPE, info.dtype);
            damaged(format!("{name} should be {dtype} {shape:?}, and is {found} {:?}", info.shape))
        })
    }

    pub fn finish(self) -> Parsed<()> {
        self.tensors.keys().next().map_or(Ok(()), |name| {
            Err(damaged(format!("its tensor {} belongs to no layer", quoted(name))))
        })
    }
}
