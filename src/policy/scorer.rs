//! From a raw row to a model's score, in the arithmetic that ships. Deciding and certifying both go through it.

use super::check::all_finite;
use super::model::{Model, Scratch};
use super::preprocessing::Preprocessing;
use super::scaling::Scaling;
use crate::ops::host::widely;
use crate::ops::select::ScoreRule;
use crate::tables::{Entry, Row};

/// Scores a few rows at a time in the same memory. A row gets the same bits beside any others, and whether it
/// is sparse or dense.
pub(crate) struct RowScorer<'a> {
    preprocessing: &'a Preprocessing,
    scaling: &'a Scaling,
    columns: usize,
    /// Whether a 0 in a row is a 0 to the models. It is worked out at the first sparse row.
    keeps_zeros: Option<bool>,
    /// One row is in `entries` if this is set, and else the rows are in `scaled`.
    is_sparse: bool,
    /// Whether each loaded row is within its limits, and its features are finite.
    is_sound: Vec<bool>,
    entries: Vec<Entry>,
    dense: Vec<f32>,
    features: Vec<f32>,
    scaled: Vec<f32>,
    /// `[row][head]`, of the last model.
    heads: Vec<f32>,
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

    /// How many dense rows to load at once: enough to share the loads of the weights, and few enough for the cache.
    pub fn block(&self) -> usize {
        (4_096 / self.columns).clamp(1, 16) * 2
    }

    /// Takes one sparse row, or any number of dense ones.
    pub fn load(&mut self, row: Row<'_>) {
        let Self { preprocessing, scaling, columns, .. } = *self;
        self.is_sound.clear();
        self.is_sparse = matches!(row, Row::Sparse(_))
            && *self
                .keeps_zeros
                .get_or_insert_with(|| preprocessing.keeps_zeros() && scaling.keeps_zeros());
        if self.is_sparse {
            self.entries.clear();
            self.entries.extend(preprocessing.entries(row));
            let is_sound = self.entries.iter_mut().all(|(feature, x)| {
                let limits = preprocessing.guard.get(*feature as usize);
                let is_near = limits.is_none_or(|&[low, high]| (low..=high).contains(x));
                *x *= scaling.scale[*feature as usize];
                is_near && x.is_finite()
            });
            return self.is_sound.push(is_sound);
        }
        let (rows, width) = (row.dense(columns, &mut self.dense), scaling.scale.len());
        self.scaled.resize(rows.len() / columns * width, 0.0);
        let features = preprocessing.encode_all(rows, columns, &mut self.features);
        widely(
            #[inline(always)]
            || {
                let all = rows.chunks_exact(columns).zip(features.chunks_exact(width));
                for ((row, features), scaled) in all.zip(self.scaled.chunks_exact_mut(width)) {
                    scaling.apply(features, scaled);
                    self.is_sound.push(!preprocessing.is_far(row) && all_finite(scaled));
                }
            },
        );
    }

    /// Adds a model's confidence and answer on each loaded row.
    pub fn score(&mut self, model: &Model, rule: ScoreRule, scores: &mut Vec<(f32, u16)>) {
        let rows =
            if self.is_sparse { Row::Sparse(&self.entries) } else { Row::Dense(&self.scaled) };
        model.heads(rows, &mut self.scratch, &mut self.heads);
        widely(
            #[inline(always)]
            || {
                for (heads, &is_sound) in self
                    .heads
                    .chunks_exact(self.heads.len() / self.is_sound.len())
                    .zip(&self.is_sound)
                {
                    // A ReLU could hide an infinity, and pooling drops an odd edge.
                    scores.push(if is_sound { rule.of(heads) } else { (f32::NAN, 0) });
                }
            },
        );
    }

    /// The last model's outputs on one of the rows.
    pub fn heads(&self, row: usize) -> &[f32] {
        let each = self.heads.len() / self.is_sound.len();
        &self.heads[row * each..][..each]
    }
}
