//! Training sweeps, an epoch at a time, through a fused kernel or the autograd; and scoring them.

mod config;
mod custom;
mod pass;
mod resume;
#[cfg(test)]
mod tests;

pub use config::TrainConfig;
pub use custom::train_on;
pub use pass::{Rows, Scorer};
pub use resume::{Checkpoints, Resume};

use crate::device::Buffer;
use crate::error::{Result, to_u32};
use crate::nn::Net;
use crate::nn::autograd::Tape;
use crate::ops::batch::Samples;
use crate::ops::linear_sweep::{self, LinearSweep};
use crate::ops::loss::Objective;
use crate::ops::narrow_sweep::{self, NarrowSweep};
use crate::ops::optimizer::{Optimizer, OptimizerKind, OptimizerStep, Rate};
use crate::ops::shuffle::Shuffle;
use crate::runtime::{Context, Op};
use pass::Pass;

/// Models that differ only in their start and their loss's knob.
#[derive(Clone)]
pub struct Sweep {
    pub net: Net,
    pub objective: Objective,
}

enum Path<'a> {
    /// All sweeps in one launch.
    Fused(Box<dyn Op>),
    /// One pass for each sweep.
    Autograd(Vec<Pass<'a>>),
}

/// Trains several sweeps on the same batches.
pub struct Trainer<'a> {
    context: &'a Context,
    config: TrainConfig,
    sweeps: Vec<Sweep>,
    optimizers: Vec<Optimizer>,
    shuffle: Shuffle,
    rates: Buffer<Rate>,
    path: Path<'a>,
    epochs_done: usize,
}

impl<'a> Trainer<'a> {
    /// `seeds` draw each group's order. With `fuse`, a fused kernel is used if one can be.
    pub fn new(
        context: &'a Context,
        rows: &Rows,
        seeds: &[u64],
        config: TrainConfig,
        sweeps: &[Sweep],
        fuse: bool,
    ) -> Result<Self> {
        let device = &context.device;
        let mut shuffle = Shuffle::new(device, &rows.listed, seeds)?;
        shuffle.augment = config.augment;
        let (order, steps) = (&shuffle.shuffled, rows.listed.total.div_ceil(config.batch));
        let rates = device.zeros(steps)?;
        let optimizer = |sweep: &Sweep| {
            Optimizer::new(device, &sweep.net.parameters, config.rule, config.decay)
        };
        let optimizers = sweeps.iter().map(optimizer).collect::<Result<Vec<_>>>()?;

        let fusable = fuse
            && config.rule != OptimizerKind::Momentum
            && sweeps.iter().all(|sweep| sweep.objective.loss.code().is_some());
        let parts = || {
            sweeps.iter().zip(&optimizers).map(|(s, o)| (&s.net, s.objective.clone(), o.clone()))
        };
        let narrow = parts().map(|(net, objective, optimizer)| {
            Some(narrow_sweep::Job {
                nets: net.as_narrow().filter(|_| fusable)?,
                objective,
                optimizer,
            })
        });
        // The linear sweep skips zeros, which a shift would turn into something else.
        let as_stored = fusable && !config.augment && rows.scaling.shift == 0.0;
        let linear = parts().map(|(net, objective, optimizer)| {
            let bias_start = net.linear_bias_start().filter(|_| as_stored)?;
            Some(linear_sweep::Job { objective, optimizer, bias_start })
        });
        let path = if let Some(jobs) = linear.collect() {
            let inputs = (&rows.inputs, rows.scaling.scale);
            Path::Fused(Box::new(LinearSweep::new(
                device,
                inputs,
                order,
                config.batch,
                &rates,
                jobs,
            )?))
        } else if let Some(jobs) = narrow.collect() {
            let images = (&rows.inputs, rows.scaling, order);
            Path::Fused(Box::new(NarrowSweep::train(device, images, config.batch, &rates, jobs)?))
        } else {
            let pass = |(sweep, optimizer): (&Sweep, &Optimizer)| {
                let gradients = device.zeros(sweep.net.parameters.len())?;
                Pass::new(context, order, config.batch, |tape: &mut Tape<'_>, batch| {
                    let logits = rows.logits(tape, batch, &sweep.net, Some(&gradients))?;
                    tape.minimise(logits, &sweep.objective, batch)?;
                    tape.push(OptimizerStep::new(optimizer, &gradients, &rates, &batch.step));
                    Ok(())
                })
            };
            Path::Autograd(sweeps.iter().zip(&optimizers).map(pass).collect::<Result<_>>()?)
        };
        if let Path::Fused(op) = &path {
            // So the variant is on record even if a checkpoint leaves no epoch to run.
            context.choose(&**op)?;
        }
        Ok(Self {
            context,
            config,
            sweeps: sweeps.to_vec(),
            optimizers,
            shuffle,
            rates,
            path,
            epochs_done: 0,
        })
    }

    /// Each group's rows, in the order of the last epoch.
    pub fn order(&self) -> &Samples {
        &self.shuffle.shuffled
    }

    pub fn is_fused(&self) -> bool {
        matches!(self.path, Path::Fused(_))
    }

    pub fn epochs_done(&self) -> usize {
        self.epochs_done
    }

    /// All that one epoch hands on to the next.
    fn state(&self) -> impl Iterator<Item = &Buffer<f32>> {
        let sides = self.sweeps.iter().filter_map(|sweep| sweep.objective.side.as_ref());
        let statistics = self.sweeps.iter().filter_map(|sweep| sweep.net.statistics.as_ref());
        self.optimizers.iter().flat_map(Optimizer::state).chain(sides).chain(statistics)
    }

    /// The number of epochs done, which an `f32` holds exactly, and then the state.
    fn snapshot(&self) -> Result<Vec<Vec<f32>>> {
        let state = self.state().map(|buffer| self.context.device.read(buffer));
        std::iter::once(Ok(vec![self.epochs_done as f32])).chain(state).collect()
    }

    fn restore(&mut self, snapshot: &[Vec<f32>]) -> Result<()> {
        self.epochs_done = snapshot[0][0] as usize;
        let mut parts = self.state().zip(&snapshot[1..]);
        parts.try_for_each(|(buffer, values)| self.context.device.write(buffer, values))
    }

    /// Runs the next epoch. Returns each sweep's mean loss for each model.
    pub fn epoch(&mut self) -> Result<Vec<Vec<f32>>> {
        let device = &self.context.device;
        self.shuffle.epoch = to_u32(self.epochs_done)?;
        self.context.run(&self.shuffle)?;
        device.write(&self.rates, &self.config.rates(self.epochs_done, self.rates.len()))?;
        for sweep in &self.sweeps {
            device.write(&sweep.objective.totals, &vec![0.0; sweep.objective.models()])?;
        }
        match &self.path {
            Path::Fused(op) => self.context.run(&**op)?,
            Path::Autograd(passes) => passes.iter().try_for_each(Pass::run)?,
        }
        self.epochs_done += 1;
        let rows = self.shuffle.shuffled.total as f32;
        let means = |sweep: &Sweep| {
            Ok(device.read(&sweep.objective.totals)?.iter().map(|total| total / rows).collect())
        };
        self.sweeps.iter().map(means).collect()
    }
}
