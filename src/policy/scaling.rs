//! How a raw row is clipped and standardised.

use itertools::izip;
use serde::{Deserialize, Serialize};

/// A coarse scale is within this power of 2, either way.
const MOST_EXPONENT: i32 = 60;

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

    /// The same with each scale rounded to a power of 2, and each centre to a quarter of its unit. A device
    /// then holds two or three bytes for a feature, and not eight.
    pub fn coarse(&self) -> Self {
        let mut coarse = self.clone();
        for (centre, scale) in
            coarse.centre.iter_mut().zip(&mut coarse.scale).filter(|(_, scale)| **scale > 0.0)
        {
            *scale = 2_f32.powi((scale.log2().round() as i32).clamp(-MOST_EXPONENT, MOST_EXPONENT));
            let rounded = (4.0 * *centre * *scale).round() * 0.25 / *scale + 0.0;
            *centre = if rounded.is_finite() { rounded } else { *centre };
        }
        coarse
    }

    /// A coarse column's exponent, and its centre in quarters.
    pub(super) fn integers(&self, column: usize) -> Option<[i32; 2]> {
        let [centre, scale] = self.pair(column);
        let [exponent, quarters] =
            [scale.log2().round(), 4.0 * centre * scale].map(|value| value as i32);
        let is_small = exponent.unsigned_abs() <= MOST_EXPONENT.unsigned_abs()
            && quarters.unsigned_abs() < 1 << 24;
        let is_exact = || {
            2_f32.powi(exponent) == scale
                && (quarters as f32 * 0.25 / scale).to_bits() == centre.to_bits()
        };
        (is_small && is_exact()).then_some([exponent, quarters])
    }

    /// That of these features, in this order. `None` stands for a step, which is left as it is.
    pub fn of(&self, features: impl IntoIterator<Item = Option<usize>>) -> Self {
        let mut chosen = Self::new(Vec::new(), Vec::new());
        for (column, feature) in features.into_iter().enumerate() {
            let [centre, scale] = feature.map_or([0.0, 1.0], |at| self.pair(at));
            chosen.centre.push(centre);
            chosen.scale.push(scale);
            chosen.clips.extend(
                feature.and_then(|at| self.clip_of(at)).map(|clip| Clip { column, ..clip }),
            );
        }
        chosen
    }

    /// Whether 0 stays 0 in every column.
    pub fn keeps_zeros(&self) -> bool {
        self.clips.is_empty() && self.centre.iter().all(|&centre| centre == 0.0)
    }

    #[inline(always)]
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

    pub fn one(&self, raw: &[f32], column: usize) -> f32 {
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
