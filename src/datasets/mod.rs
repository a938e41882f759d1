//! Data sets and checkpoints, and the files that they come in.

pub mod checkpoint;
pub mod cifar;
mod download;
mod idx;
pub mod mnist;
mod pickle;
pub mod sensors;
#[cfg(all(test, feature = "downloads"))]
mod testing;

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::store::sha256;

/// Labelled images.
#[derive(Default, PartialEq)]
pub struct Images {
    /// `[image][PIXELS]`, with its data set's `PIXELS`.
    pub pixels: Vec<u8>,
    pub labels: Vec<u8>,
}

/// Returns a SHA-256 of a data set's contents, whatever its files' names and compression.
fn fingerprint(train: &Images, test: &Images) -> String {
    let count = (train.labels.len() as u64).to_le_bytes();
    sha256(&[&count, &train.pixels, &train.labels, &test.pixels, &test.labels])
}

/// Lists the folder that `--data-dir` names, sorted. `expected` says what it should hold.
fn list(folder: &Path, expected: &str) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|entries| {
        entries.process_results(|entries| entries.map(|entry| entry.path()).sorted().collect())
    });
    let fix = format!("Give --data-dir the folder that holds {expected}.");
    paths.map_err(|error| Error::file(folder, format!("cannot be listed: {error}"), fix))
}
