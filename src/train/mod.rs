//! Trains sweeps an epoch at a time, through a fused kernel or the autograd, and scores them.

mod config;
pub mod fused;
mod pass;
mod resume;
mod rows;
mod sweep;
#[cfg(test)]
mod tests;
mod trainer;

pub use config::TrainConfig;
pub use pass::{Pass, Scorer};
pub use resume::{Checkpoints, Resume};
pub use rows::{Rows, UNSCALED};
pub use sweep::{Overrides, Sweep};
pub use trainer::Trainer;
