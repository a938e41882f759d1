//! Data sets and checkpoints, and the files that they come in.

pub mod checkpoint;
pub mod cifar;
mod download;
mod idx;
pub mod mnist;
pub mod npy;
pub mod table;
#[cfg(test)]
mod testing;

/// Labelled images.
#[derive(Default, PartialEq)]
pub struct Images {
    /// `[image][PIXELS]`, with its data set's `PIXELS`.
    pub pixels: Vec<u8>,
    pub labels: Vec<u8>,
}
