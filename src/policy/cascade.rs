//! A sensor cascade as it ships. Its scores are f64, as when it was fitted: f32 cannot tell apart
//! the probabilities near 1 between which a gate's threshold often lies.

use serde::{Deserialize, Serialize};

use super::arithmetic::{exp_f64, top};
use super::check::{Checked, require};

const MOST_STAGES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cascade {
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stage {
    /// The name of the sensor that this stage reads.
    pub sensor: String,
    /// What that sensor gives: places among the policy's features.
    pub columns: Vec<usize>,
    pub cost: f64,
    /// Each class's logit. Classes past its end are never answered.
    pub classifier: Vec<Linear>,
    /// The last stage alone has none.
    pub gate: Option<Gate>,
}

/// On the scaled columns read so far, in the order of reading.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Linear {
    pub weights: Vec<f64>,
    pub bias: f64,
}

/// Go on where `linear + confidence * (the classifier's top probability)` is above 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gate {
    /// No weights stand for weights of 0.
    pub linear: Linear,
    pub confidence: f64,
}

impl Gate {
    /// A gate that looks at no column.
    pub fn blind(bias: f64, confidence: f64) -> Self {
        Self { linear: Linear { weights: Vec::new(), bias }, confidence }
    }

    /// A row goes on where this is above 0.
    pub fn score(&self, read: &[f64], probability: f64) -> f64 {
        self.linear.score(read) + self.confidence * probability
    }
}

/// Where a row leaves a cascade.
pub(super) struct Stop {
    pub answer: Option<usize>,
    /// How far the gate that stopped it was under 0.
    pub margin: f64,
    pub stages: usize,
    pub cost: f64,
}

impl Linear {
    fn score(&self, read: &[f64]) -> f64 {
        let terms = self.weights.iter().zip(read);
        terms.fold(0.0, |sum, (weight, &x)| sum + weight * x) + self.bias
    }
}

impl Stage {
    /// Each class's weights and bias; then any gate's, and its weight on confidence.
    pub(super) fn numbers(&self) -> impl Iterator<Item = &f64> {
        let linears = self.classifier.iter().chain(self.gate.iter().map(|gate| &gate.linear));
        let numbers = linears.flat_map(|linear| linear.weights.iter().chain([&linear.bias]));
        numbers.chain(self.gate.iter().map(|gate| &gate.confidence))
    }

    /// The likeliest class and its probability, unless a logit is not finite.
    pub fn classify(&self, read: &[f64], logits: &mut Vec<f64>) -> Option<(usize, f64)> {
        logits.clear();
        logits.extend(self.classifier.iter().map(|class| class.score(read)));
        logits.iter().all(|logit| logit.is_finite()).then(|| {
            let top = top(logits);
            (top, 1.0 / logits.iter().fold(0.0, |sum, logit| sum + exp_f64(logit - logits[top])))
        })
    }

    /// `read` counts this stage's columns too.
    fn complete(&mut self, read: usize, columns: usize, classes: usize, last: bool) -> Checked {
        require(!self.columns.is_empty(), || "reads no column".into())?;
        require(self.columns.iter().all(|&column| column < columns), || {
            format!("reads a column beyond the {columns} that there are")
        })?;
        require(self.cost >= 0.0, || format!("has a cost of {}", self.cost))?;
        require((1..=classes).contains(&self.classifier.len()), || {
            format!("has {} logits for {classes} classes", self.classifier.len())
        })?;
        require(self.gate.is_none() == last, || {
            if last { "is the last, and has a gate" } else { "has no gate" }.into()
        })?;
        if let Some(gate) = self.gate.as_mut().filter(|gate| gate.linear.weights.is_empty()) {
            gate.linear.weights = vec![0.0; read];
        }
        let linears = || self.classifier.iter().chain(self.gate.iter().map(|gate| &gate.linear));
        require(linears().all(|linear| linear.weights.len() == read), || {
            format!("has weights that do not fit the {read} columns read so far")
        })?;
        require(self.numbers().all(|number| number.is_finite()), || {
            "has a weight that is not finite".into()
        })
    }
}

impl Cascade {
    /// Checks it, and gives each gate all of its weights.
    pub(super) fn complete(&mut self, columns: usize, classes: usize) -> Checked {
        let count = self.stages.len();
        let mut read = 0;
        require((1..=MOST_STAGES).contains(&count), || {
            format!("it needs 1 to {MOST_STAGES} stages, and has {count}")
        })?;
        for (k, stage) in self.stages.iter_mut().enumerate() {
            read += stage.columns.len();
            (stage.complete(read, columns, classes, k + 1 == count))
                .map_err(|problem| format!("stage {} {problem}", k + 1))?;
        }
        let total: f64 = self.stages.iter().map(|stage| stage.cost).sum();
        require(total.is_finite(), || "the sum of its costs is not finite".into())
    }

    /// Asks only for the columns of the sensors that it pays for.
    pub(super) fn decide(
        &self,
        scaled: impl Fn(usize) -> f32,
        read: &mut Vec<f64>,
        logits: &mut Vec<f64>,
    ) -> Stop {
        let mut stages = 0;
        let mut cost = 0.0;
        let mut margin = f64::INFINITY;
        read.clear();
        let answer = loop {
            let stage = &self.stages[stages];
            stages += 1;
            cost += stage.cost;
            read.extend(stage.columns.iter().map(|&column| f64::from(scaled(column))));
            let Some((top, probability)) = stage.classify(read, logits) else { break None };
            let Some(gate) = &stage.gate else { break Some(top) };
            let score = gate.score(read, probability);
            if !score.is_finite() {
                break None;
            } else if score <= 0.0 {
                margin = 0.0 - score;
                break Some(top);
            }
        };
        Stop { answer, margin, stages, cost }
    }
}
