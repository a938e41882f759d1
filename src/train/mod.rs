//! Trains sweeps an epoch at a time, through a fused kernel or the autograd, and scores them.

mod config;
mod host_loss;
mod pass;
mod resume;
#[cfg(test)]
mod tests;
mod trainer;

pub use config::TrainConfig;
pub use pass::{Pass, Rows, Scorer, UNSCALED};
pub use resume::{Checkpoints, Resume};
pub use trainer::{OwnSettings, Sweep, Trainer};
