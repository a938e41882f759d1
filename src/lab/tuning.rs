//! What `engine tune` and tuning on first use share.

use std::path::{Path, PathBuf};

use crate::device::ptx;
use crate::error::Result;
use crate::report::{VERSION, to_json};
use crate::runtime::Context;
use crate::store::{cache_dir, sha256, write_atomically};

/// An earlier variant keeps its place unless another beats it by this factor. Noise alone would
/// otherwise choose between equals, and the choice decides a run's bits.
const MARGIN: f64 = 1.03;

/// The place of the first time that is within [`MARGIN`] of the least.
pub(super) fn fastest(seconds: &[f64]) -> usize {
    let least = seconds.iter().copied().fold(f64::INFINITY, f64::min);
    seconds.iter().position(|&time| time <= least * MARGIN).unwrap_or(0)
}

pub(super) fn save(path: &Path, tuning: &impl serde::Serialize) -> Result<()> {
    let fix = "Set ENGINE_CACHE_DIR to a folder that can be written.";
    write_atomically(path, to_json(tuning)?.as_bytes(), fix)
}

pub(super) fn cache_file(context: &Context) -> Option<PathBuf> {
    let device = &context.device;
    let driver = device.gpu().map(|gpu| gpu.info().driver);
    let machine = format!("{VERSION} {} {driver:?}", device.description());
    let kernels = ptx::modules().iter().map(|m| m.ptx.as_bytes());
    let key = sha256(&Vec::from_iter(kernels.chain([machine.as_bytes()])));
    Some(cache_dir()?.join("tuning").join(format!("{}.json", &key[..32])))
}
