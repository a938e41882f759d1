//! One method's models on the device, and training several such sweeps side by side.

use itertools::Itertools;

use super::heads::{drop_last_head, shipped};
use super::plan::{Grids, Plan};
use crate::certify::TrainedModels;
use crate::device::Device;
use crate::error::Result;
use crate::ops::loss::Loss;
use crate::policy::Model;
use crate::progress::Progress;
use crate::report::bracketing::Diverged;
use crate::runtime::Context;
use crate::train::{Checkpoints, Resume, Rows, Sweep, TrainConfig, Trainer};

/// How the local models are trained.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SweepConfig {
    /// It is for the paper's models, which have two outputs for a head.
    pub train: TrainConfig,
    /// It is for the two stages of bounded bracketing together.
    pub bounded: TrainConfig,
    pub grids: Grids,
}

/// What all methods share.
pub(super) struct Setup<'a> {
    pub context: &'a Context,
    pub progress: &'a Progress,
    /// They have the cloud's answers. Each group gets a whole sweep of each method.
    pub rows: &'a Rows,
    /// For each group, what draws its initial weights and its batches.
    pub seeds: Vec<u64>,
    pub classes: usize,
    pub body: &'a Model,
    pub config: SweepConfig,
    pub fuse: bool,
    /// Any checkpoints, with what identifies the rows and their answers.
    pub checkpoints: Option<(&'a Checkpoints, &'a str)>,
}

/// What one run of epochs is called.
pub(super) struct Phase {
    /// Its time counts towards this stage.
    pub stage: &'static str,
    pub checkpoint: &'static str,
    pub title_end: &'static str,
}

impl Setup<'_> {
    pub fn config_for(&self, loss: Loss) -> TrainConfig {
        let difference = self.body.layers.is_empty() && loss.code().is_some();
        if difference { self.config.train.for_difference_of_outputs() } else { self.config.train }
    }

    pub fn trainer(&self, config: TrainConfig, sweeps: &[Sweep]) -> Result<Trainer<'_>> {
        Trainer::new(self.context, self.rows, &self.seeds, config, sweeps, self.fuse)
    }

    pub fn resume(&self, checkpoint: &str) -> Resume {
        let stage = self.checkpoints.map(|(all, rows)| all.stage(&format!("{checkpoint} {rows}")));
        stage.unwrap_or_default()
    }

    /// Trains sweeps side by side, in shared launches.
    pub fn train(&self, config: TrainConfig, all: &mut [MethodSweep], phase: Phase) -> Result<()> {
        let sweeps = all.iter().map(|method| method.sweep.clone()).collect_vec();
        let title = match sweeps.iter().map(|sweep| sweep.objective.models()).sum() {
            0_usize => return Ok(()),
            1 => format!("Sweeping 1 local model{}", phase.title_end),
            models => format!("Sweeping {models} local models{}", phase.title_end),
        };
        let mut bar = self.progress.stage(phase.stage, &title, config.epochs);
        let mut trainer = self.trainer(config, &sweeps)?;
        let mut diverged = all.iter().map(|method| method.diverged.clone()).collect_vec();
        let resume = self.resume(phase.checkpoint);
        resume.train(&mut trainer, &mut bar, &mut diverged, |trainer, diverged| {
            let first = trainer.epochs_done() + 1;
            for (epoch, all) in (first..).zip(trainer.epochs_before(config.epochs)?) {
                for (diverged, losses) in diverged.iter_mut().zip(all) {
                    watch(diverged, epoch, losses.into_iter().enumerate());
                }
            }
            Ok(true)
        })?;
        all.iter_mut().zip(diverged).for_each(|(method, diverged)| method.diverged = diverged);
        bar.finish();
        Ok(())
    }
}

/// Marks each model that has a value which is not finite with this epoch, unless it has a mark.
pub(super) fn watch(
    diverged: &mut [f32],
    epoch: usize,
    values: impl Iterator<Item = (usize, f32)>,
) {
    for (model, _) in values.filter(|(_, value)| !value.is_finite()) {
        if diverged[model] == 0.0 {
            diverged[model] = epoch as f32;
        }
    }
}

/// A method's plan, once for each group.
pub(super) struct MethodSweep {
    pub method: &'static str,
    pub plan: Plan,
    pub sweep: Sweep,
    pub body: Model,
    /// For each model, the epoch, from 1, in which its loss stopped being finite; or else 0.
    pub diverged: Vec<f32>,
}

impl MethodSweep {
    fn epochs_of(&self, group: usize) -> &[f32] {
        &self.diverged[group * self.plan.members.len()..][..self.plan.members.len()]
    }

    /// The models of a group whose loss stopped being finite.
    pub fn diverged(&self, group: usize) -> impl Iterator<Item = Diverged> {
        let members = self.plan.members.iter().zip(self.epochs_of(group));
        members.filter(|(_, epoch)| **epoch > 0.0).map(|(member, &epoch)| Diverged {
            method: self.method.into(),
            knob: member.label.clone(),
            epoch: epoch as usize,
        })
    }

    /// Each group's models, as a policy holds them.
    pub fn download(&self, device: &Device) -> Result<Vec<TrainedModels>> {
        let (architecture, plan @ Plan { scheme, members, .. }) =
            (&self.sweep.net.architecture, &self.plan);
        let nets = architecture.nets;
        let model = |weights: &[Vec<f32>]| {
            let mut model = Model { nets: weights.into(), ..shipped(&self.body, plan) };
            if plan.auxiliary_head {
                drop_last_head(architecture, &mut model.nets[0]);
            }
            model
        };
        let group = |(number, weights): (usize, &[Vec<f32>])| TrainedModels {
            method: self.method,
            scheme: *scheme,
            models: weights.chunks(nets).map(model).collect(),
            rules: members.iter().map(|member| member.rule).collect(),
            labels: members.iter().map(|member| member.label.clone()).collect(),
            usable: self.epochs_of(number).iter().map(|&epoch| epoch == 0.0).collect(),
        };
        let weights = self.sweep.net.read(device)?;
        Ok(weights.chunks(nets * members.len()).enumerate().map(group).collect())
    }
}
