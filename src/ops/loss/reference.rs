//! The losses as the papers write them, in f64. There is no gradient formula here: gradients come
//! from finite differences, so a slip in a kernel's algebra cannot be repeated.

use super::{Knob, Loss, LossOp, Objective};
use crate::device::Device;
use crate::error::Result;
use crate::ops::batch::Sample;
use crate::ops::case::{Expected, differences, widen};

pub fn softplus(z: f64) -> f64 {
    z.max(0.0) + (-z.abs()).exp().ln_1p()
}

pub fn sigmoid(z: f64) -> f64 {
    1.0 / (1.0 + (-z).exp())
}

/// An [`Objective`] on the host.
pub struct Reference {
    loss: Loss,
    knobs: Vec<Knob>,
    side: Vec<f64>,
}

impl Reference {
    pub fn read(device: &Device, of: &Objective) -> Result<Self> {
        let side = of.side.as_ref().map_or(Ok(Vec::new()), |side| widen(device, side))?;
        Ok(Self { loss: of.loss, knobs: device.read(&of.knobs)?, side })
    }

    /// One model's mean loss on a batch. `logits` is `[row][head]`.
    pub fn mean(&self, model: usize, samples: &[Sample], logits: &[f64]) -> f64 {
        let [a, b] = self.knobs[model].map(f64::from);
        let mean = |of: &dyn Fn(&[f64], &Sample) -> f64| {
            let rows = logits.chunks(self.loss.heads()).zip(samples);
            rows.map(|(z, draw)| of(z, draw)).sum::<f64>() / samples.len() as f64
        };
        let sign = |draw: &Sample| 2.0 * f64::from(draw.answer) - 1.0;
        let entropy = |z: f64, draw: &Sample| softplus(-sign(draw) * z);
        match self.loss {
            Loss::CrossEntropy(_) => mean(&|z, draw| {
                z.iter().map(|other| (other - z[draw.answer as usize]).exp()).sum::<f64>().ln()
            }),
            Loss::OneSided => mean(&|z, draw| {
                let g = f64::from(draw.answer);
                a * g * softplus(-z[0]) + b * (1.0 - g) * softplus(z[0])
            }),
            Loss::OneClass | Loss::Bounded => mean(&|z, draw| {
                let (g, t) =
                    (f64::from(f64::from(draw.answer) == b), if b == 0.0 { -z[0] } else { z[0] });
                let miss = if self.loss == Loss::Bounded { sigmoid(-t) } else { softplus(-t) };
                g * miss + a * (1.0 - g) * softplus(t)
            }),
            Loss::Gated => mean(&|z, draw| {
                let q = self.side
                    [model * (self.side.len() / self.knobs.len()) + draw.position as usize];
                (1.0 - q) * (entropy(z[0], draw) + softplus(z[1])) + q * softplus(-z[1])
            }),
            Loss::SumRelaxation => mean(&|z, draw| {
                let (h, r, c) = (z[0], z[1], a);
                (1.0 + (r - sign(draw) * h) / 2.0).max(c * (1.0 - r / (1.0 - 2.0 * c))).max(0.0)
            }),
            Loss::Selective => {
                let coverage = mean(&|z, _| sigmoid(z[1]));
                let risk = mean(&|z, draw| sigmoid(z[1]) * entropy(z[0], draw)) / coverage;
                let auxiliary = mean(&|z, draw| entropy(z[2], draw));
                0.5 * (risk + 32.0 * (a - coverage).max(0.0).powi(2)) + 0.5 * auxiliary
            }
        }
    }

    /// The derivatives of [`Self::mean`] by the logits.
    pub fn slopes(&self, model: usize, samples: &[Sample], logits: &[f64]) -> Vec<f64> {
        differences(logits, |logits| self.mean(model, samples, logits))
    }
}

pub(super) fn expected(op: &LossOp, device: &Device) -> Result<Vec<Expected>> {
    let (reference, logits) =
        (Reference::read(device, &op.objective)?, widen(device, &op.logits.data)?);
    let (mut totals, mut slopes) = (widen(device, &op.objective.totals)?, vec![0.0; logits.len()]);
    for (model, samples) in op.batch.read(device, totals.len())?.iter().enumerate() {
        let places: Vec<_> = (0..samples.len()).flat_map(|row| op.logits.row(model, row)).collect();
        let z: Vec<_> = places.iter().map(|&at| logits[at]).collect();
        totals[model] += reference.mean(model, samples, &z) * samples.len() as f64;
        places
            .iter()
            .zip(reference.slopes(model, samples, &z))
            .for_each(|(&at, slope)| slopes[at] = slope);
    }
    Ok(vec![
        Expected::new("slopes", &op.slopes.data, slopes, 1e-5),
        Expected::new("totals", &op.objective.totals, totals, 1e-5).in_place(),
    ])
}
