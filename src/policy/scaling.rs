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

    /// How many centres and scales a device must hold: one pair if all columns are alike.
    pub(super) fn distinct(&self) -> usize {
        let alike = |all: &[f32]| all.iter().all(|value| value.to_bits() == all[0].to_bits());
        if alike(&self.centre) && alike(&self.scale) { 1 } else { self.centre.len() }
    }

    pub fn apply(&self, raw: &[f32], out: &mut [f32]) {
        assert!(raw.len() == self.centre.len() && out.len() == raw.len());
        for (((out, x), centre), scale) in
            out.iter_mut().zip(raw).zip(&self.centre).zip(&self.scale)
        {
            *out = (x - centre) * scale;
        }
    }

    /// In a column with wild values, training sees none further than ten standard deviations out.
    pub fn clip(scaled: &mut [f32], wild: &[usize]) {
        wild.iter().for_each(|&column| scaled[column] = scaled[column].clamp(-10.0, 10.0));
    }

    pub(super) fn one(&self, raw: &[f32], column: usize) -> f32 {
        (raw[column] - self.centre[column]) * self.scale[column]
    }
}
