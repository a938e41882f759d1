//! The fused MLP sweep: a whole epoch of forward, loss, backward and update, for nets of any widths
//! with up to two hidden layers of ReLUs.
//!
//! Each job has its own shape, loss, inputs, rates and decay. The jobs share only the order of the
//! rows. A model is one net, or two that meet in its loss.

pub mod cases;
mod cpu;
mod cuda;
mod layout;
mod planes;
mod reference;
mod workspace;

pub use layout::{Job, Layer, MOST_LAYERS, MlpSweep, Nets};

use self::layout::{Model, Tables};
use super::batch::Samples;
use super::fused::assert_independent;
use crate::runtime::prelude::*;

pub static INFO: OpInfo = OpInfo::new("mlp-sweep", cuda::VARIANTS, cases::all);

impl MlpSweep {
    /// The jobs write to no buffer in common, and their inputs are floats.
    pub fn new(device: &Device, samples: &Samples, batch: usize, jobs: Vec<Job>) -> Result<Self> {
        assert_independent(jobs.iter().map(|job| (&job.objective, &job.optimizer)), samples);
        let mut models = Vec::new();
        for (job, Job { nets, inputs, rates, objective, optimizer }) in jobs.iter().enumerate() {
            assert!((1..=MOST_LAYERS).contains(&nets.layers.len()) && nets.nets <= 2);
            assert!(nets.layers.windows(2).all(|pair| pair[0].outputs == pair[1].inputs));
            assert!(inputs.floats && inputs.width == nets.layers[0].inputs);
            assert!(samples.row_bound <= inputs.rows);
            assert_eq!(rates.len(), samples.total.div_ceil(batch));
            assert_eq!(objective.loss.heads(), nets.nets * nets.heads());
            assert!(objective.loss.code().is_some() || nets.nets == 1 && !nets.differences);
            let last_net = objective.models() * nets.nets - 1;
            assert!(nets.places(last_net).all(|at| at < optimizer.parameters.len()));
            let each = objective.models() / samples.groups;
            let model = |index| Model { job, index, group: index / each };
            models.extend((0..objective.models()).map(model));
        }
        let batch = batch.min(samples.total);
        let class = device.gpu().map_or("", |gpu| cuda::class(&jobs, models.len(), gpu.info()));
        Ok(Self { samples: samples.clone(), batch, jobs, models, class, on_gpu: Tables::default() })
    }
}

impl Op for MlpSweep {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn class(&self) -> &'static str {
        self.class
    }

    fn work(&self) -> Work {
        let each = self.jobs.iter().map(|job| job.objective.models() * job.nets.multiply_adds());
        let sizes = [self.models.len(), self.samples.total, self.batch];
        Work::new(&sizes, 2 * self.samples.total * each.sum::<usize>())
    }

    fn meets_a_tie(&self, device: &Device) -> Result<bool> {
        Ok(self.rows_near_a_tie(device)?.iter().any(|rows| !rows.is_empty()))
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        cuda::run(self, launch)
    }

    fn reference(&self, device: &Device, precision: Precision) -> Result<Vec<Expected>> {
        reference::expected(self, device, precision)
    }
}
