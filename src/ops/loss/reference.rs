//! A sweep's loss in f64, with its gradients by finite differences.

pub use super::table::{sigmoid, softplus};

use super::objective::Objective;
use super::table::{ExactRow, Knob, Loss};
use super::traced;
use crate::device::Device;
use crate::error::Result;
use crate::ops::batch::Sample;
use crate::runtime::{differences, widen};

/// An [`Objective`] on the host.
pub struct Reference {
    loss: Loss,
    knobs: Vec<Knob>,
    side: Vec<f64>,
    probabilities: Vec<f64>,
    traced: Option<traced::Reference>,
    pub totals: Vec<f64>,
}

impl Reference {
    pub fn read(device: &Device, of: &Objective) -> Result<Self> {
        let [side, probabilities] = [&of.side, &of.probabilities]
            .map(|all| all.as_ref().map_or(Ok(Vec::new()), |all| widen(device, all)));
        let totals = widen(device, &of.totals)?;
        Ok(Self {
            loss: of.loss,
            knobs: device.read(&of.knobs)?,
            side: side?,
            probabilities: probabilities?,
            traced: of
                .traced
                .as_ref()
                .map(|traced| traced::Reference::read(device, traced))
                .transpose()?,
            totals,
        })
    }

    /// One model's mean loss on a batch. `logits` is `[row][head]`.
    pub fn mean(&self, model: usize, samples: &[Sample], logits: &[f64]) -> f64 {
        if let Some(traced) = &self.traced {
            let rows = samples.iter().zip(logits.chunks(self.loss.heads()));
            return rows.map(|(sample, z)| traced.loss(model, sample, z)).sum::<f64>()
                / samples.len() as f64;
        }
        let side = &self.side[model * (self.side.len() / self.knobs.len())..];
        let rows = logits.chunks(self.loss.heads()).zip(samples).map(|(z, sample)| {
            let side = side.get(sample.position as usize).copied().unwrap_or(0.0);
            ExactRow { z, answer: sample.answer.into(), side }
        });
        // Each class's log-probability is the answer's, less the gap between their logits.
        let gaps = logits.chunks(self.loss.heads()).zip(samples).flat_map(|(z, sample)| {
            let wanted = self.probabilities.iter().skip(sample.position as usize * z.len());
            wanted.zip(z).map(|(q, other)| q * (z[sample.answer as usize] - other))
        });
        self.loss.reference(self.knobs[model].map(f64::from), &Vec::from_iter(rows))
            + gaps.sum::<f64>() / samples.len() as f64
    }

    /// Adds a batch to a model's total, and gives the derivatives of its mean loss by the logits.
    pub fn add_batch(&mut self, model: usize, samples: &[Sample], logits: &[f64]) -> Vec<f64> {
        self.totals[model] += self.mean(model, samples, logits) * samples.len() as f64;
        // Unless a loss has batch means, each row's derivatives are its own.
        let together = if self.loss.spec().batch_means { samples.len() } else { 1 };
        let parts = samples.chunks(together).zip(logits.chunks(together * self.loss.heads()));
        let share = together as f64 / samples.len() as f64;
        let of_part =
            |(part, logits)| differences(logits, |logits| share * self.mean(model, part, logits));
        parts.flat_map(of_part).collect()
    }
}
