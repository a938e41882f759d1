//! What `engine tune` and tuning on first use share.

use std::path::PathBuf;

use crate::device::ptx;
use crate::report::VERSION;
use crate::runtime::Context;
use crate::store::{cache_dir, sha256};

/// An earlier variant keeps its place unless another beats it by this factor. Noise alone would
/// otherwise choose between equals, and the choice decides a run's bits.
const MARGIN: f64 = 1.03;

/// The place of the first time that is within [`MARGIN`] of the least.
pub(super) fn fastest(seconds: &[f64]) -> usize {
    let least = seconds.iter().copied().fold(f64::INFINITY, f64::min);
    seconds.iter().position(|&own| own <= least * MARGIN).unwrap_or(0)
}

pub(super) fn cache_file(context: &Context) -> Option<PathBuf> {
    let device = &context.device;
    let driver = device.gpu().map(|gpu| gpu.info().driver);
    let machine = format!("{VERSION} {} {driver:?}", device.description());
    let kernels = ptx::modules().iter().map(|m| m.ptx.as_bytes());
    let key = sha256(&Vec::from_iter(kernels.chain([machine.as_bytes()])));
    Some(cache_dir()?.join("tuning").join(format!("{}.json", &key[..32])))
}
