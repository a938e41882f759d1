//! How a raw row is standardised.

/// A model sees `(x - centre) * scale`, with a centre and a scale for each column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scaling {
    pub centre: Vec<f32>,
    pub scale: Vec<f32>,
}

impl Scaling {
    /// `x * scale + shift` for every column.
    pub fn uniform(columns: usize, scale: f32, shift: f32) -> Self {
        Self { centre: vec![(0.0 - shift) / scale; columns], scale: vec![scale; columns] }
    }

    pub fn apply(&self, raw: &[f32], out: &mut [f32]) {
        assert!(raw.len() == self.centre.len() && out.len() == raw.len());
        for (((out, x), centre), scale) in
            out.iter_mut().zip(raw).zip(&self.centre).zip(&self.scale)
        {
            *out = (x - centre) * scale;
        }
    }

    pub(super) fn one(&self, raw: &[f32], column: usize) -> f32 {
        (raw[column] - self.centre[column]) * self.scale[column]
    }
}
