//! Selection, from logits to the best candidate for each target. All of it is exact.
//!
//! On each row a model *offers* an answer with a *confidence*, and *fires* where that passes a
//! threshold. A candidate is one model or a pair, and an index into each one's falling list of
//! thresholds. It answers locally where exactly one of its models fires.

mod cpu;
mod readout;
mod sweep;
mod thresholds;

pub use readout::{READOUT, Reading, Readout};
pub use sweep::{Limit, Pair, THRESHOLD_SWEEP, ThresholdSweep};
pub use thresholds::{FIRST_FIRE, FirstFire, TOP_SCORES, TopScores};

use super::case::Fixture;
use crate::device::Buffer;
use crate::error::Result;

/// What each model offers on each row of a list.
#[derive(Clone)]
pub struct Offers {
    /// `[model][rows]`
    confidence: Buffer<f32>,
    /// `[model][rows]`: 1 where the offer is not the cloud's answer.
    wrong: Buffer<u8>,
    models: usize,
    rows: usize,
}

/// `[model][count]`, falling.
#[derive(Clone)]
pub struct Thresholds {
    pub values: Buffer<f32>,
    pub count: usize,
}

/// Whether a confidence passes a threshold.
#[inline(always)]
pub fn fires(confidence: f32, threshold: f32, inclusive: bool) -> bool {
    if inclusive { confidence >= threshold } else { confidence > threshold }
}

impl Offers {
    /// Confidences on `levels` values, so that few levels give many ties. The surer, the less often wrong.
    fn sample(f: &mut Fixture<'_>, models: usize, rows: usize, levels: f32) -> Result<Self> {
        let (sure, luck) = (f.values(models * rows, 0.0, 1.0), f.values(models * rows, 0.0, 1.0));
        let confidence: Vec<_> =
            sure.iter().map(|s| ((s - 0.5) * levels).round() / levels).collect();
        let wrong: Vec<_> =
            sure.iter().zip(luck).map(|(s, l)| u8::from(l < (1.0 - s).powi(2))).collect();
        Ok(Self {
            confidence: f.device.upload(&confidence)?,
            wrong: f.device.upload(&wrong)?,
            models,
            rows,
        })
    }
}

impl Thresholds {
    /// On the same levels as [`Offers::sample`].
    fn sample(f: &mut Fixture<'_>, models: usize, count: usize, levels: f32) -> Result<Self> {
        let mut values = f.values(models * count, -0.6, 0.6);
        values.iter_mut().for_each(|value| *value = (*value * levels).round() / levels);
        values.chunks_mut(count).for_each(|list| list.sort_by(|a, b| b.total_cmp(a)));
        Ok(Self { values: f.device.upload(&values)?, count })
    }
}
