//! What the MLP sweep and the convolutional sweep share. Each runs a whole epoch of forward, loss,
//! backward and update, on nets whose shapes it reads at run time.
//!
//! Each job has its own shape, loss, inputs, rates and decay. The jobs share only the order of the
//! rows. A model is one net, or two that meet in its loss.

pub(super) mod cases;
pub(super) mod launch;
mod layout;
mod reference;
pub(super) mod threads;

pub(super) use layout::Model;
pub use layout::{Job, Layer, NetSweep, Nets, Pooling};

use super::batch::{Samples, Scaling};
use super::fused::assert_independent;
use crate::runtime::prelude::*;

impl<T> NetSweep<T> {
    /// The jobs write to no buffer in common.
    pub(super) fn of(
        samples: &Samples,
        scaling: Scaling,
        batch: usize,
        jobs: Vec<Job>,
        on_gpu: T,
    ) -> Self {
        assert_independent(jobs.iter().map(|job| (&job.objective, &job.optimizer)), samples);
        let mut models = Vec::new();
        for (job, Job { nets, inputs, rates, objective, optimizer }) in jobs.iter().enumerate() {
            let follows = |[before, layer]: &[Layer; 2]| match layer.geometry {
                linear if linear.is_linear() => linear.taps() == before.pooled().features(),
                conv => conv.input == before.pooled(),
            };
            let last = nets.layers[nets.layers.len() - 1];
            assert!(nets.layers.array_windows().all(follows) && nets.nets <= 2);
            assert!(
                nets.layers.iter().all(|layer| layer.geometry.padding == 0 && layer.geometry.bias)
            );
            assert!(last.geometry.is_linear() && last.pooling == Pooling::None);
            assert!(inputs.width == nets.input().features() && samples.row_bound <= inputs.rows);
            assert_eq!(rates.len(), samples.total.div_ceil(batch));
            assert_eq!(objective.loss.heads(), nets.nets * nets.heads());
            assert!(objective.loss.code().is_some() || nets.nets == 1 && !nets.differences);
            let last_net = objective.models() * nets.nets - 1;
            assert!(nets.places(last_net).all(|at| at < optimizer.parameters.len()));
            let each = objective.models() / samples.groups;
            let model = |index| Model { job, index, group: index / each };
            models.extend((0..objective.models()).map(model));
        }
        Self {
            samples: samples.clone(),
            scaling,
            batch: batch.min(samples.total),
            jobs,
            models,
            on_gpu,
        }
    }

    pub(super) fn epoch_work(&self) -> Work {
        let each = self.jobs.iter().map(|job| job.objective.models() * job.nets.multiply_adds());
        let sizes = [self.models.len(), self.samples.total, self.batch];
        Work::new(&sizes, 2 * self.samples.total * each.sum::<usize>())
    }
}
