//! The fused narrow-LeNet sweep: a whole epoch of forward, loss, backward and update, for the
//! models of several methods and groups at once. Or the forward pass alone, which scores rows.
//!
//! ```text
//! image 3x32x32 -> 5x5 conv, ReLU, 2x2 pool: 3x14x14 -> the same again: 3x5x5
//!               -> linear, ReLU: 15 -> linear: two outputs for each head, whose difference is its logit
//! ```
//!
//! A model is one net, or two that meet in its loss. The tensor variants round the pixels and the
//! weights as they enter the first convolution. Bytes lose nothing by that.

pub mod cases;
mod cpu;
mod cuda;
mod layout;
mod reference;

pub use layout::{IMAGE, Job, NarrowSweep, Nets};

use self::layout::{Model, Task};
use super::batch::{Inputs, Samples, Scaling, Scores};
use super::fused::assert_can_fuse;
use super::loss::MOST_HEADS;
use super::optimizer::Rate;
use crate::runtime::prelude::*;

pub static TRAIN: OpInfo = OpInfo::new("narrow-sweep", cuda::VARIANTS, cases::training);
pub static SCORE: OpInfo = OpInfo::new("narrow-score", cuda::VARIANTS, cases::scoring);

impl NarrowSweep {
    /// The jobs share an update rule and a decay, and no buffers.
    pub fn train(
        device: &Device,
        images: (&Inputs, Scaling, &Samples),
        batch: usize,
        rates: &Buffer<Rate>,
        jobs: Vec<Job>,
    ) -> Result<Self> {
        let samples = images.2;
        assert_eq!(rates.len(), samples.total.div_ceil(batch));
        assert_can_fuse(jobs.iter().map(|job| (&job.objective, &job.optimizer)), samples);
        for Job { nets, objective, optimizer } in &jobs {
            assert_eq!(objective.models(), nets.models);
            assert_eq!(objective.loss.heads(), nets.nets * nets.heads);
            assert_eq!(optimizer.parameters.len(), nets.parameters.len());
            assert!(optimizer.parameters.overlaps(&nets.parameters));
        }
        let sweeps = jobs.iter().map(|job| job.nets.clone()).collect();
        let batch = batch.min(samples.total);
        let rates = rates.clone();
        Self::new(device, images, sweeps, Task::Train { jobs, batch, rates })
    }

    pub fn score(
        device: &Device,
        images: (&Inputs, Scaling, &Samples),
        nets: Nets,
        scores: &Scores,
    ) -> Result<Self> {
        let shape = (nets.models, nets.nets * nets.heads, images.2.total);
        assert_eq!((scores.models, scores.heads, scores.rows), shape);
        assert_disjoint(&[&scores.data], &[&nets.parameters]);
        Self::new(device, images, vec![nets], Task::Score(scores.clone()))
    }

    fn new(
        device: &Device,
        (inputs, scaling, samples): (&Inputs, Scaling, &Samples),
        sweeps: Vec<Nets>,
        task: Task,
    ) -> Result<Self> {
        assert!(inputs.width == IMAGE.features() && samples.row_bound <= inputs.rows);
        let mut models = Vec::new();
        for (sweep, nets) in sweeps.iter().enumerate() {
            assert!(nets.nets <= 2 && nets.nets * nets.heads <= MOST_HEADS);
            assert!(nets.models.is_multiple_of(samples.groups));
            assert!(nets.places(nets.models * nets.nets - 1).all(|at| at < nets.parameters.len()));
            let each = nets.models / samples.groups;
            let model = |index| Model { sweep, index, group: index / each };
            models.extend((0..nets.models).map(model));
        }
        let kind = |nets: &Nets| (2 - nets.nets, nets.heads);
        models.sort_by_key(|model| (model.group, kind(&sweeps[model.sweep])));
        let inputs = inputs.clone();
        let samples = samples.clone();
        let mut op = Self { inputs, scaling, samples, sweeps, models, task, on_gpu: None };
        op.on_gpu = device.gpu().map(|_| cuda::tables(device, &op)).transpose()?;
        Ok(op)
    }
}

impl Op for NarrowSweep {
    fn info(&self) -> &'static OpInfo {
        if matches!(self.task, Task::Score(_)) { &SCORE } else { &TRAIN }
    }

    fn work(&self) -> Work {
        let nets = self.models.iter().map(|model| self.nets_of(model).len()).sum();
        let each = cases::flops(matches!(self.task, Task::Train { .. }));
        Work::new(&[nets, self.samples.total], nets * self.samples.total * each)
    }

    fn meets_a_tie(&self, device: &Device) -> Result<bool> {
        reference::meets_a_tie(self, device)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        cuda::run(self, launch)
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        reference::expected(self, device)
    }
}
