//! The fused LeNet step: forward, cross entropy, backward and update of MNIST's cloud model, for
//! every batch of an epoch.
//!
//! ```text
//! image 28x28 -> 5x5 conv, ReLU, 2x2 pool: 6x12x12 -> the same again: 16x4x4
//!             -> linear, ReLU: 120 -> linear, ReLU: 84 -> linear: classes
//! ```
//!
//! On both back ends a step has two phases. The first takes images through both passes, and the
//! second adds up their gradients in a fixed order and steps the optimiser.

pub mod cases;
mod cpu;
mod cuda;
mod layout;
mod reference;

pub use layout::{IMAGE, LenetStep, MOST_CLASSES};

use super::batch::{Inputs, Samples, Scaling};
use super::fused::assert_independent;
use super::loss::{Loss, Objective};
use super::optimizer::{Optimizer, Rate};
use crate::runtime::prelude::*;

pub static INFO: OpInfo = OpInfo::new("lenet-step", cuda::VARIANTS, cases::all);

impl LenetStep {
    /// The images are bytes, which are seen as they are stored. The optimiser has one LeNet.
    pub fn new(
        device: &Device,
        (inputs, scaling, samples): (&Inputs, Scaling, &Samples),
        batch: usize,
        rates: &Buffer<Rate>,
        (objective, optimizer): (&Objective, &Optimizer),
    ) -> Result<Self> {
        let classes = objective.loss.heads();
        let layers = layout::layers(classes);
        assert!(objective.loss == Loss::CrossEntropy(classes) && classes <= MOST_CLASSES);
        assert!(device.read(&objective.knobs)? == [[0.0; 2]], "it has plain cross entropy");
        assert!(objective.models() == 1);
        assert_independent([(objective, optimizer)].into_iter(), samples);
        assert_eq!(optimizer.parameters.len(), layers[4].end);
        assert!(inputs.width == IMAGE.features() && !inputs.floats);
        assert!(samples.row_bound <= inputs.rows && rates.len() == samples.total.div_ceil(batch));
        let batch = batch.min(samples.total);
        let buffers = if device.gpu().is_some() { cuda::buffers } else { cpu::buffers };
        let (records, scratch) = buffers(device, &layers, batch)?;
        Ok(Self {
            inputs: inputs.clone(),
            scaling,
            samples: samples.clone(),
            batch,
            rates: rates.clone(),
            objective: objective.clone(),
            optimizer: optimizer.clone(),
            layers,
            records,
            scratch,
        })
    }
}

impl Op for LenetStep {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        Work::new(&[self.samples.total, self.batch], self.samples.total * cases::FLOPS)
    }

    fn replica(&self) -> Option<Replica> {
        Some(cases::replica(self))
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
