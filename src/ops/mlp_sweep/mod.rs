//! The fused MLP sweep: see [`super::net_sweep`]. Its nets have any widths, and up to two hidden layers.

pub mod cases;
mod cpu;
mod cuda;
mod layout;
mod planes;
mod workspace;

pub use layout::{MOST_LAYERS, MlpSweep};

use self::layout::Tables;
use super::batch::{Samples, Scaling};
use super::net_sweep::{Job, Layer, Nets, Pooling, threads};
use crate::runtime::prelude::*;

pub static INFO: OpInfo = OpInfo::new("mlp-sweep", cuda::VARIANTS, cases::all);

impl MlpSweep {
    /// The inputs are floats, and are taken as they are stored.
    pub fn new(
        device: &Device,
        samples: &Samples,
        scaling: Scaling,
        batch: usize,
        jobs: Vec<Job>,
    ) -> Result<Self> {
        assert_eq!(scaling, Scaling { scale: 1.0, shift: 0.0 });
        assert!(jobs.iter().all(|job| job.inputs.floats && Self::takes(&job.nets)));
        let models = jobs.iter().map(|job| job.objective.models()).sum();
        let class = device.gpu().map_or("", |gpu| cuda::class(&jobs, models, gpu.info()));
        Ok(Self::of(samples, scaling, batch, jobs, Tables { class, ..Tables::default() }))
    }

    pub fn takes(Nets { layers, .. }: &Nets) -> bool {
        let is_linear =
            |layer: &Layer| layer.geometry.is_linear() && layer.pooling == Pooling::None;
        layers.len() <= MOST_LAYERS && layers.iter().all(is_linear)
    }
}

impl Op for MlpSweep {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn class(&self) -> &'static str {
        self.on_gpu.class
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
