//! Arrays that the engine can work out again, kept in the cache folder.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::error::{Error, Result};
use crate::progress::note;
use crate::store::{cache_dir, sha256, write_atomically};

const FIX: &str = "Set ENGINE_CACHE_DIR to a folder that can be written, and has room.";

/// One safetensors file, with a checksum.
pub struct Entry {
    /// `None` if there is no cache folder.
    path: Option<PathBuf>,
    key: String,
}

impl Entry {
    /// `identity` says all that decides the arrays' bits.
    pub fn new(folder: &str, identity: &str) -> Self {
        let key = sha256(&[identity.as_bytes()]);
        let name = format!("{}.safetensors", &key[..32]);
        Self { path: cache_dir().map(|dir| dir.join(folder).join(name)), key }
    }

    /// Covers the key too, so that an entry under another's name is not taken for it.
    fn checksum(&self, arrays: &[&[u8]]) -> String {
        sha256(&[&[self.key.as_bytes()], arrays].concat())
    }

    pub fn save(&self, arrays: &[Vec<f32>]) -> Result<()> {
        let path = self.path.as_ref().ok_or(Error::Failed(format!("There is no cache. {FIX}")))?;
        let bytes = Vec::from_iter(arrays.iter().map(|array| bytemuck::cast_slice(array)));
        let metadata = HashMap::from([("sha256".into(), self.checksum(&bytes))]);
        let tensors = bytes.iter().enumerate().map(|(index, bytes)| {
            Ok((index.to_string(), TensorView::new(Dtype::F32, vec![bytes.len() / 4], bytes)?))
        });
        let file = tensors
            .collect::<std::result::Result<_, _>>()
            .and_then(|tensors: Vec<_>| safetensors::serialize(tensors, Some(metadata)))
            .map_err(|error| Error::Failed(error.to_string()))?;
        write_atomically(path, &file, FIX)
    }

    /// The arrays, which have these lengths. If they are damaged, a warning says so, and what is
    /// done `instead`.
    pub fn load(&self, lengths: &[usize], instead: &str) -> Option<Vec<Vec<f32>>> {
        let parse = |file: Vec<u8>| {
            let header = SafeTensors::read_metadata(&file).ok()?.1;
            let tensors = SafeTensors::deserialize(&file).ok()?;
            let array = |(index, &len): (usize, &usize)| {
                let bytes = tensors.tensor(&index.to_string()).ok()?.data();
                (bytes.len() == 4 * len).then_some(bytes)
            };
            let arrays = lengths.iter().enumerate().map(array).collect::<Option<Vec<_>>>()?;
            let sound = *header.metadata().as_ref()?.get("sha256")? == self.checksum(&arrays);
            sound.then(|| arrays.into_iter().map(bytemuck::pod_collect_to_vec).collect())
        };
        let path = self.path.as_ref()?;
        let arrays = match std::fs::read(path) {
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return None;
            }
            file => file.ok().and_then(parse),
        };
        if arrays.is_none() {
            note(format_args!("warning: {} is damaged; {instead}.", path.display()));
        }
        arrays
    }

    pub fn remove(&self) {
        // What cannot be removed only takes up room.
        let _ = self.path.as_ref().map(std::fs::remove_file);
    }
}
