//! What the stages of selection hand on to each other.

use crate::runtime::prelude::*;

/// What each model predicts on each row of a list.
#[derive(Clone)]
pub struct Predictions {
    /// `[model][rows]`
    pub(super) confidence: Buffer<f32>,
    /// `[model][rows]`: 1 where the answer is not the cloud's answer.
    pub(super) wrong: Buffer<u8>,
    pub(super) models: usize,
    pub(super) rows: usize,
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

impl Predictions {
    /// Confidences on `levels` values, so that few levels give many ties. The surer, the less often
    /// wrong.
    pub(super) fn sample(
        f: &mut Fixture<'_>,
        models: usize,
        rows: usize,
        levels: f32,
    ) -> Result<Self> {
        let (sure, luck) = (f.values(models * rows, 0.0, 1.0), f.values(models * rows, 0.0, 1.0));
        let confidence: Vec<_> =
            sure.iter().map(|s| ((s - 0.5) * levels).round() / levels).collect();
        let wrong: Vec<_> =
            sure.iter().zip(luck).map(|(s, l)| u8::from(l < (1.0 - s).powi(2))).collect();
        let confidence = f.device.upload(&confidence)?;
        Ok(Self { confidence, wrong: f.device.upload(&wrong)?, models, rows })
    }
}

impl Thresholds {
    /// Makes thresholds on the same levels as [`Predictions::sample`].
    pub(super) fn sample(
        f: &mut Fixture<'_>,
        models: usize,
        count: usize,
        levels: f32,
    ) -> Result<Self> {
        let mut values = f.values(models * count, -0.6, 0.6);
        values.iter_mut().for_each(|value| *value = (*value * levels).round() / levels);
        values.chunks_mut(count).for_each(|list| list.sort_by(|a, b| b.total_cmp(a)));
        Ok(Self { values: f.device.upload(&values)?, count })
    }
}
