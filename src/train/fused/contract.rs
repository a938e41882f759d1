//! What a fused op tells the trainer, and what it gets.

use crate::device::Buffer;
use crate::error::Result;
use crate::nn::Net;
use crate::ops::batch::Scores;
use crate::ops::loss::Objective;
use crate::ops::optimizer::{Optimizer, OptimizerKind, Rate};
use crate::runtime::{Context, Fixture, Op, OpInfo};
use crate::train::{Rows, Sweep, TrainConfig};

/// An op that runs a whole epoch, under SGD or Adam.
pub struct FusedOp {
    pub info: &'static OpInfo,
    pub takes: fn(&Epoch<'_>, &Job) -> bool,
    pub build: Build,
    /// Whether its launches are so short that an epoch is best replayed as one CUDA graph.
    pub is_replayed: bool,
    pub examples: fn() -> Vec<Example>,
}

/// Makes the ops for jobs that [`FusedOp::takes`] has passed, of which there is at least one.
type Build = fn(&Epoch<'_>, &[&Job]) -> Result<Vec<Box<dyn Op>>>;

/// Makes an op that writes a net's scores on the rows, if it takes the net.
pub type Scoring = fn(&Context, &Rows, &Net, &Scores) -> Result<Option<Box<dyn Op>>>;

/// What all of a trainer's sweeps share.
pub struct Epoch<'a> {
    pub context: &'a Context,
    pub config: TrainConfig,
}

/// One sweep in training.
pub struct Job {
    pub net: Net,
    pub objective: Objective,
    pub optimizer: Optimizer,
    /// They are listed in the epoch's order.
    pub rows: Rows,
    /// One for each step of the epoch.
    pub rates: Buffer<Rate>,
    /// Whether its inputs, rates and decay may differ from those of the other jobs.
    pub has_overrides: bool,
}

/// What examples train with, but for the settings that each changes.
pub const SMALL: TrainConfig =
    TrainConfig { decay: 0.01, ..TrainConfig::new(OptimizerKind::Sgd, 0.02, 1, 1) };

type Draw = dyn Fn(&mut Fixture<'_>) -> Result<(Rows, Vec<Sweep>)>;

/// Random sweeps that an op takes. They make the check `fused/NAME`.
pub struct Example {
    pub name: String,
    pub config: TrainConfig,
    /// How many draws must agree with the autograd.
    pub draws: usize,
    pub draw: Box<Draw>,
}
