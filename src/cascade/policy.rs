//! A fitted cascade: plain numbers on the host, which decide a row.

use std::sync::Arc;

use super::lp::dot;

#[derive(Clone, Debug)]
pub struct Sensor {
    /// Of a row.
    pub columns: Vec<usize>,
    pub cost: f64,
}

/// On the standardised features read so far, in the order of reading.
#[derive(Clone, Debug, Default)]
pub struct Linear {
    pub weights: Vec<f64>,
    pub bias: f64,
}

impl Linear {
    fn score(&self, features: &[f64]) -> f64 {
        dot(&self.weights, features) + self.bias
    }
}

/// One column, standardised: `(value - mean) * scale`.
#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub column: usize,
    pub mean: f64,
    pub scale: f64,
}

impl Feature {
    pub fn of(&self, row: &[f64]) -> f64 {
        (row[self.column] - self.mean) * self.scale
    }
}

pub struct Stage {
    /// What this stage's sensor adds, and costs.
    pub features: Vec<Feature>,
    pub cost: f64,
    /// Each class's logit.
    pub classifier: Vec<Linear>,
}

impl Stage {
    /// Adds this sensor to what has been read. Gives the likeliest class, and its probability.
    pub(super) fn read(&self, row: &[f64], read: &mut Vec<f64>) -> (usize, f64) {
        read.extend(self.features.iter().map(|feature| feature.of(row)));
        let logits = Vec::from_iter(self.classifier.iter().map(|class| class.score(read)));
        let top = (0..logits.len()).fold(0, |top, c| if logits[c] > logits[top] { c } else { top });
        (top, logits.iter().map(|logit| (logit - logits[top]).exp()).sum::<f64>().recip())
    }
}

/// Go on where `linear + confidence * (the classifier's top probability)` is above 0.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    /// With no weights, it is its bias.
    pub linear: Linear,
    pub confidence: f64,
}

impl Gate {
    pub(super) fn blind(bias: f64, confidence: f64) -> Self {
        Self { linear: Linear { weights: Vec::new(), bias }, confidence }
    }
}

#[derive(Clone)]
pub struct Cascade {
    pub stages: Arc<[Stage]>,
    /// One for each stage but the last.
    pub gates: Vec<Gate>,
}

#[derive(Debug, PartialEq)]
pub struct Decision {
    pub answer: usize,
    /// From 0.
    pub stage: usize,
    pub cost: f64,
}

impl Cascade {
    /// Looks only at the columns of the sensors that it pays for.
    pub fn decide(&self, row: &[f64]) -> Decision {
        let (mut read, mut stage, mut cost) = (Vec::new(), 0, 0.0);
        loop {
            let (answer, top) = self.stages[stage].read(row, &mut read);
            cost += self.stages[stage].cost;
            match self.gates.get(stage) {
                Some(gate) if gate.linear.score(&read) + gate.confidence * top > 0.0 => stage += 1,
                _ => return Decision { answer, stage, cost },
            }
        }
    }
}
