//! What a policy costs a device.

use super::buffers::Buffers;
use super::model::{Model, size};
use super::parts::{Policy, Rule};
use super::preprocessing::Preprocessing;
use super::scaling::Scaling;
use super::tables::{EncodingTables, ScalingTables};
use crate::nn::Layer;
use crate::ops::select::ScoreRule;

/// The constants in the header's own code: the limits of f32 and a mask; and those of exp and ln.
const FIXED_BYTES: usize = 24;
const SOFTMAX_BYTES: usize = 48;

/// The size of a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The trained values. An int8 layer's scales are not trained.
    pub parameters: usize,
    /// For one row. Each pixel that goes into a mean counts as one.
    pub multiply_adds: usize,
    /// All constant data that the C header needs to decide, but for names.
    pub bytes: usize,
    /// The C header's buffers for one row. The caller's row and the call frames are not counted.
    pub ram_bytes: usize,
}

impl Footprint {
    /// That of what comes before a policy's models.
    pub(crate) fn of_inputs(preprocessing: &Preprocessing, scaling: &Scaling) -> Self {
        let tables =
            EncodingTables::new(preprocessing).bytes() + ScalingTables::new(scaling).bytes();
        let ram_bytes = if preprocessing.is_plain() { 0 } else { 4 * scaling.centre.len() };
        Self { bytes: tables + 12 * scaling.clips.len(), ram_bytes, ..Self::default() }
    }

    /// That of a policy of these inputs and these models. It looks at how many nets each has, and not at their weights.
    pub(crate) fn with<'a>(self, models: impl IntoIterator<Item = (&'a Model, ScoreRule)>) -> Self {
        let mut all = Self::default();
        let mut has_softmax = false;
        let mut buffers = Buffers::default();
        for (model, rule) in models {
            has_softmax |= rule == ScoreRule::Softmax;
            buffers.reserve(model);
            // Each model has a threshold, and pooling has a factor.
            all.bytes += 4;
            if let Some(pool) = model.pool {
                all.multiply_adds += model.nets.len() * model.width() * pool.window * pool.window;
                all.bytes += 4;
            }
            for step in model.nets.iter().flat_map(|_| model.steps()) {
                all.parameters += step.weights + step.biases;
                all.multiply_adds += step.weights * step.output[1] * step.output[2];
                all.multiply_adds += if step.layer == Layer::Mean { size(step.input) } else { 0 };
                all.bytes += 4 * step.len() - if step.scales > 0 { 3 * step.weights } else { 0 };
            }
        }
        if all.bytes > 0 {
            let softmax = if has_softmax { SOFTMAX_BYTES } else { 0 };
            all.bytes += self.bytes + FIXED_BYTES + softmax;
            all.ram_bytes = self.ram_bytes + buffers.bytes();
        }
        all
    }
}

impl Policy {
    /// Its size. A cascade's multiply-adds are those of a row that reads every sensor.
    pub fn footprint(&self) -> Footprint {
        let inputs @ Footprint { bytes, .. } =
            Footprint::of_inputs(&self.preprocessing, &self.scaling);
        if let Rule::Models(models) = &self.rule {
            return inputs.with(models.iter().map(|scored| (&scored.model, scored.rule)));
        }
        // It keeps a logit for each class, and all that it has read.
        let mut all =
            Footprint { bytes, ram_bytes: 8 * self.classes.len(), ..Footprint::default() };
        for stage in self.rule.stages() {
            let numbers = stage.numbers().count();
            let biases = stage.classifier.len() + usize::from(stage.gate.is_some());
            all.parameters += numbers;
            all.ram_bytes += 4 * stage.columns.len();
            all.multiply_adds += numbers - biases;
            // A sensor also has a cost, and the header's indices are of 8 bytes at most.
            all.bytes += 8 * (numbers + stage.columns.len() + 5);
        }
        // The constants of exp, and the limits, are doubles here.
        Footprint { bytes: all.bytes + 2 * SOFTMAX_BYTES, ..all }
    }
}
