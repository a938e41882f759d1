//! From a raw row to a model's score, in the arithmetic that ships. Deciding and certifying both go through it.

use super::check::all_finite;
use super::model::{Model, Scratch};
use super::preprocessing::Preprocessing;
use super::scaling::Scaling;
use crate::ops::select::ScoreRule;
use crate::tables::{Entry, Row};

/// Scores row after row in the same memory. A sparse row gets the very bits that it would if it were dense.
pub(crate) struct RowScorer<'a> {
    preprocessing: &'a Preprocessing,
    scaling: &'a Scaling,
    columns: usize,
    /// Whether a 0 in a row is a 0 to the models. It is worked out at the first sparse row.
    keeps_zeros: Option<bool>,
    /// The loaded row is in `entries` if this is set, and else in `scaled`.
    is_sparse: bool,
    /// Whether the loaded row is within its limits, and its features are finite.
    is_sound: bool,
    entries: Vec<Entry>,
    dense: Vec<f32>,
    features: Vec<f32>,
    scaled: Vec<f32>,
    pub heads: Vec<f32>,
    scratch: Scratch,
}

impl<'a> RowScorer<'a> {
    pub fn new(preprocessing: &'a Preprocessing, scaling: &'a Scaling, columns: usize) -> Self {
        let (entries, dense, features, scaled, heads, scratch) = Default::default();
        let (keeps_zeros, is_sparse, is_sound) = Default::default();
        Self {
            preprocessing,
            scaling,
            columns,
            keeps_zeros,
            is_sparse,
            is_sound,
            entries,
            dense,
            features,
            scaled,
            heads,
            scratch,
        }
    }

    pub fn load(&mut self, row: Row<'_>) {
        let Self { preprocessing, scaling, .. } = *self;
        self.is_sparse = matches!(row, Row::Sparse(_))
            && *self
                .keeps_zeros
                .get_or_insert_with(|| preprocessing.keeps_zeros() && scaling.keeps_zeros());
        if self.is_sparse {
            self.entries.clear();
            self.entries.extend(preprocessing.entries(row));
            self.is_sound = self.entries.iter_mut().all(|(feature, x)| {
                let limits = preprocessing.guard.get(*feature as usize);
                let is_near = limits.is_none_or(|&[low, high]| (low..=high).contains(x));
                *x *= scaling.scale[*feature as usize];
                is_near && x.is_finite()
            });
            return;
        }
        let row = row.dense(self.columns, &mut self.dense);
        let features = preprocessing.encode(row, &mut self.features);
        self.scaled.resize(features.len(), 0.0);
        scaling.apply(features, &mut self.scaled);
        self.is_sound = !preprocessing.is_far(row) && all_finite(&self.scaled);
    }

    /// A model's confidence and answer on the loaded row.
    pub fn score(&mut self, model: &Model, rule: ScoreRule) -> (f32, u16) {
        // A ReLU could hide an infinity, and pooling drops an odd edge.
        if !self.is_sound {
            return (f32::NAN, 0);
        }
        let row =
            if self.is_sparse { Row::Sparse(&self.entries) } else { Row::Dense(&self.scaled) };
        model.heads(row, &mut self.scratch, &mut self.heads);
        rule.of(&self.heads)
    }
}
