//! How a raw row is clipped and standardised.

use itertools::izip;
use serde::{Deserialize, Serialize};

use super::repeats::Repeats;

/// A model sees `(x - centre) * scale`, with a centre and a scale for each column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scaling {
    pub centre: Vec<f32>,
    pub scale: Vec<f32>,
    /// The columns that are clipped first, in their order.
    #[serde(default, rename = "clip")]
    pub clips: Vec<Clip>,
}

/// The limits of a column that has wild values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "(usize, f32, f32)")]
pub(crate) struct Clip {
    pub column: usize,
    pub low: f32,
    pub high: f32,
}

impl From<Clip> for (usize, f32, f32) {
    fn from(clip: Clip) -> Self {
        (clip.column, clip.low, clip.high)
    }
}

impl Clip {
    /// What is not finite stays so, and makes a policy defer.
    pub fn of(self, x: f32) -> f32 {
        if x.is_finite() { x.clamp(self.low, self.high) } else { x }
    }
}

impl Scaling {
    pub fn new(centre: Vec<f32>, scale: Vec<f32>) -> Self {
        Self { centre, scale, clips: Vec::new() }
    }

    /// `x * scale + shift` for every column.
    pub fn uniform(columns: usize, scale: f32, shift: f32) -> Self {
        Self::new(vec![(0.0 - shift) / scale; columns], vec![scale; columns])
    }

    pub(super) fn pair(&self, column: usize) -> [f32; 2] {
        [self.centre[column], self.scale[column]]
    }

    /// Which centres and scales a device must hold.
    pub(super) fn repeats(&self) -> Repeats {
        Repeats::of(self.centre.len(), |column| self.pair(column))
    }

    /// Its constant data in the C header.
    pub(super) fn bytes(&self) -> usize {
        self.repeats().bytes() + 12 * self.clips.len()
    }

    pub fn apply(&self, raw: &[f32], out: &mut [f32]) {
        assert!(raw.len() == self.centre.len() && out.len() == raw.len());
        for (out, x, centre, scale) in izip!(&mut *out, raw, &self.centre, &self.scale) {
            *out = (x - centre) * scale;
        }
        for clip @ &Clip { column, .. } in &self.clips {
            out[column] = (clip.of(raw[column]) - self.centre[column]) * self.scale[column];
        }
    }

    pub fn clip_of(&self, column: usize) -> Option<Clip> {
        self.clips.binary_search_by_key(&column, |clip| clip.column).ok().map(|at| self.clips[at])
    }

    pub(super) fn one(&self, raw: &[f32], column: usize) -> f32 {
        let x = self.clip_of(column).map_or(raw[column], |clip| clip.of(raw[column]));
        (x - self.centre[column]) * self.scale[column]
    }

    pub(super) fn has_sound_clips(&self) -> bool {
        let is_sound = |&Clip { column, low, high }: &Clip| {
            column < self.centre.len() && low.is_finite() && high.is_finite() && low <= high
        };
        self.clips.iter().all(is_sound) && self.clips.is_sorted_by(|a, b| a.column < b.column)
    }
}
