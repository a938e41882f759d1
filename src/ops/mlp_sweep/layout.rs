//! The op, and the tables of its kernels.

use std::sync::OnceLock;

use crate::ops::abi::mlp_sweep as abi;
use crate::ops::net_sweep::NetSweep;
use crate::runtime::prelude::*;

/// Two hidden layers and the last.
pub const MOST_LAYERS: usize = 3;

pub type MlpSweep = NetSweep<Tables>;

/// What the kernels read to tell the models apart. A variant makes its table on first use.
#[derive(Default)]
pub struct Tables {
    pub(super) class: &'static str,
    pub(super) workspaces: OnceLock<Workspaces>,
    /// For one, two and three planes.
    pub(super) planes: [OnceLock<Planes>; 3],
}

/// The table of the kernels on tensor cores.
pub(super) struct Planes {
    /// Those that fit in shared memory.
    pub models: Option<Buffer<abi::TensorModel>>,
    /// The most shared memory that any of them takes.
    pub bytes: usize,
    pub too_large: Option<Workspaces>,
    /// The models point into this.
    pub _gradients: Option<Buffer<f32>>,
}

/// The table of the other kernels.
pub(super) struct Workspaces {
    /// They go from the smallest workspace to the largest.
    pub models: Buffer<abi::Model>,
    /// The bytes of each one's workspace.
    pub bytes: Vec<usize>,
    /// The models point into these.
    pub _layers: Buffer<abi::Layer>,
    pub _workspaces: Buffer<f32>,
}
