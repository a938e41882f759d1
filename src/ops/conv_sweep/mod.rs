//! The fused convolutional sweep: see [`super::net_sweep`]. Its nets have 1-D or 2-D convolutions of any
//! window and stride, each with ReLU and perhaps max or mean pooling, and then linear layers.
//!
//! The rows may be bytes or floats. They are scaled, and taken in their samples' views.

pub mod cases;
mod cpu;
mod cuda;
mod layout;
mod planes;
mod windows;

pub use layout::ConvSweep;

use self::layout::Tables;
use super::batch::{Samples, Scaling};
use super::net_sweep::{Job, Nets, threads};
use crate::runtime::prelude::*;

pub static INFO: OpInfo = OpInfo::new("conv-sweep", cuda::VARIANTS, cases::all);

/// The limits of a net. A larger one fills the machine by itself, through the autograd.
const MOST_LAYERS: usize = 6;
const MOST_PARAMETERS: usize = 32_768;

impl ConvSweep {
    pub fn new(
        _: &Device,
        samples: &Samples,
        scaling: Scaling,
        batch: usize,
        jobs: Vec<Job>,
    ) -> Result<Self> {
        assert!(jobs.iter().all(|job| Self::takes(&job.nets)));
        Ok(Self::of(samples, scaling, batch, jobs, Tables::default()))
    }

    pub fn takes(nets: &Nets) -> bool {
        let is_small = nets.layers.len() <= MOST_LAYERS && nets.parameters() <= MOST_PARAMETERS;
        is_small && !nets.layers[0].geometry.is_linear()
    }
}

impl Op for ConvSweep {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        self.epoch_work()
    }

    fn meets_a_tie(&self, device: &Device) -> Result<bool> {
        Ok(self.rows_near_a_tie(device)?.iter().any(|rows| !rows.is_empty()))
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        threads::run(self, cpu);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        cuda::run(self, launch)
    }

    fn reference(&self, device: &Device, precision: Precision) -> Result<Vec<Expected>> {
        self.expected(device, precision)
    }
}
