//! The op, and the tables of its kernels.

use std::sync::OnceLock;

use crate::ops::abi::conv_sweep::ConvModel;
use crate::ops::net_sweep::NetSweep;
use crate::runtime::prelude::*;

pub type ConvSweep = NetSweep<Tables>;

/// What the kernels read to tell the models apart. A variant makes its table on first use.
#[derive(Default)]
pub struct Tables {
    /// For one, two and three planes.
    pub(super) planes: [OnceLock<Planes>; 3],
}

pub(super) struct Planes {
    pub models: Buffer<ConvModel>,
    /// The models point into these.
    pub _offsets: Buffer<u32>,
    pub _gradients: Buffer<f32>,
}
