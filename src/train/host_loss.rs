//! A pass whose loss the host computes. The net and the optimizer run on the device as ever, and
//! between forward and backward each step's logits come down and their gradients go up.

use super::fused::Job;
use super::pass::batches;
use crate::device::{Buffer, Device};
use crate::error::{Result, to_u32};
use crate::nn::autograd::Tape;
use crate::ops::batch::{Sample, Samples};
use crate::ops::optimizer::OptimizerStep;
use crate::runtime::{Context, Program, Tensor};

/// Given a model, a sample and its logits, it fills in their gradients and returns the loss.
pub type HostLoss<'a> = &'a dyn Fn(usize, &Sample, &[f32], &mut [f32]) -> f64;

/// The two halves of a step, for batches of one size.
struct Step<'a> {
    forward: Program<'a>,
    logits: Tensor,
    dlogits: Tensor,
    backward: Program<'a>,
}

pub(super) struct HostPass<'a> {
    device: &'a Device,
    samples: Samples,
    size: usize,
    step: Buffer<u32>,
    /// For the full batches, if there are any, and then for a short last batch.
    steps: Vec<Step<'a>>,
    loss: HostLoss<'a>,
    /// Each model's summed loss.
    totals: Buffer<f32>,
}

impl<'a> HostPass<'a> {
    pub fn new(context: &'a Context, job: &Job, size: usize, loss: HostLoss<'a>) -> Result<Self> {
        let Job { net, objective, optimizer, rows, rates, .. } = job;
        let device = &context.device;
        let step = device.zeros(1)?;
        let gradients = device.zeros(net.parameters.len())?;
        let mut steps = Vec::new();
        for (batch, _) in batches(&rows.listed, &step, size) {
            let mut tape = Tape::new(device);
            let output = rows.logits(&mut tape, &batch, net, Some(&gradients))?;
            let dlogits = output.tensor.zeros_like(device)?;
            let forward = context.compile(std::mem::take(&mut tape.ops))?;
            tape.backpropagate(&output, dlogits.clone().into())?;
            tape.push(OptimizerStep::new(optimizer, &gradients, rates, &step));
            let backward = context.compile(tape.ops)?;
            steps.push(Step { forward, logits: output.tensor.clone(), dlogits, backward });
        }
        Ok(Self {
            device,
            samples: rows.listed.clone(),
            size,
            step,
            steps,
            loss,
            totals: objective.totals.clone(),
        })
    }

    pub fn run(&self) -> Result<()> {
        let mut totals = vec![0.0; self.steps[0].logits.models];
        for (number, batch) in self.samples.read(self.device)?.chunks(self.size).enumerate() {
            let Step { forward, logits, dlogits, backward } =
                &self.steps[if batch.len() < self.size { self.steps.len() - 1 } else { 0 }];
            self.device.write(&self.step, &[to_u32(number)?])?;
            forward.run()?;
            let values = self.device.read(&logits.data)?;
            let mut grads = vec![0.0; values.len()];
            let mut z = Vec::new();
            let mut dz = Vec::new();
            for (model, total) in totals.iter_mut().enumerate() {
                for (row, sample) in batch.iter().enumerate() {
                    z.splice(.., logits.row(model, row).map(|at| values[at]));

                    dz.resize(z.len(), 0.0);
                    *total += (self.loss)(model, sample, &z, &mut dz);
                    for (at, dz) in logits.row(model, row).zip(&dz) {
                        grads[at] = dz / batch.len() as f32;
                    }
                }
            }
            self.device.write(&dlogits.data, &grads)?;
            backward.run()?;
        }
        self.device.write(&self.totals, &Vec::from_iter(totals.iter().map(|&total| total as f32)))
    }
}
