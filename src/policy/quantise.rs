//! int8 weights. Each output has a scale, by which its whole sum is multiplied before the bias is
//! added. Activations stay in f32.

use super::model::{Model, Weights};

impl Model {
    /// The model with its f32 weights stored like this. Each output's largest weight becomes 127 or
    /// -127, and the others are rounded to the nearest step.
    pub fn stored_as(self, kind: Weights) -> Self {
        assert!(self.weights.is_f32(), "a model is quantised once");
        if kind.is_f32() {
            return self;
        }
        let quantised = |net: &Vec<f32>| {
            let mut all = Vec::new();
            for (step, tensors) in self.tensors(net).filter(|(step, _)| step.biases > 0) {
                let mut scales = Vec::new();
                for unit in tensors.weights.chunks(step.weights / step.biases) {
                    let largest = unit.iter().map(|weight| weight.abs()).max_by(f32::total_cmp);
                    let scale = largest.unwrap_or(0.0) / 127.0;
                    // Some processors flush a subnormal scale to zero, so here it is zero already.
                    let scale = if scale.is_subnormal() { 0.0 } else { scale };
                    let steps = |weight: f32| if scale > 0.0 { weight / scale } else { 0.0 };
                    all.extend(unit.iter().map(|&weight| f32::from(steps(weight).round() as i8)));
                    scales.push(scale);
                }
                all.extend(tensors.biases.iter().chain(&scales));
            }
            all
        };
        Self { nets: self.nets.iter().map(quantised).collect(), weights: kind, ..self }
    }
}
