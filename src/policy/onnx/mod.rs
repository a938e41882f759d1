//! A policy as an ONNX model, in standard operators.

mod features;
mod graph;
mod models;
mod proto;

use serde_json::json;

use self::graph::{DEFER, Graph, Setting, Value};
use super::cascade::{Cascade, Linear};
use super::parts::{Policy, Rule};
use crate::tables::MISSING;

impl Policy {
    /// An ONNX model with the input `x`, of rows by columns in f32, and the output `decision`: each
    /// row's class, or -1 to defer. A runtime sums in its own order, so it may decide otherwise on
    /// a row that is within rounding of a threshold.
    pub fn to_onnx(&self) -> Vec<u8> {
        let g = Graph::default();
        let decision = match &self.rule {
            Rule::Models(all) => models::decision(&g, self, all),
            Rule::Cascade(cascade) => self.cascade_decision(&g, cascade),
        };
        let columns = || 0..self.columns.len();
        let metadata = [
            ("columns", json!(self.columns)),
            ("categories", json!(Vec::from_iter(columns().map(|at| self.categories(at))))),
            ("codes", json!(Vec::from_iter(columns().map(|at| self.codes(at))))),
            ("missing", json!(MISSING)),
            ("classes", json!(self.classes)),
            ("class_type", json!(self.class_type())),
            ("labels", json!(self.labels())),
            ("certificate", json!(self.certificate())),
        ];
        g.finish(self.columns.len(), decision, &metadata)
    }

    /// Every stage is worked out for every row, and a row takes the first that stops it.
    fn cascade_decision(&self, g: &Graph, Cascade { stages }: &Cascade) -> Value {
        let mut sensors = Vec::new();
        let mut outcomes = Vec::new();
        for stage in stages {
            let [scaled, mut sound] = features::scaled(g, self, &self.columns_of(stage));
            sensors.push(g.cast::<f64>(scaled));
            let read = g.with("Concat", &sensors, &[Setting::Int("axis", 1)]);
            let logits = scores(g, read, &stage.classifier);
            sound = g.op("And", &[sound, g.all_finite(logits, stage.classifier.len(), f64::MAX)]);
            let goes_on = stage.gate.as_ref().map(|gate| {
                let odds = g.sum(g.op("Exp", &[g.op("Sub", &[logits, g.largest(logits)])]));
                let probability = g.op("Div", &[g.scalar(1.0_f64), odds]);
                let term = g.op("Mul", &[g.scalar(gate.confidence), probability]);
                let score =
                    g.op("Add", &[scores(g, read, std::slice::from_ref(&gate.linear)), term]);
                sound = g.op("And", &[sound, g.all_finite(score, 1, f64::MAX)]);
                g.op("Greater", &[score, g.scalar(0.0_f64)])
            });
            outcomes.push((sound, goes_on, g.first_largest(logits)));
        }
        let defer = g.scalar(DEFER);
        outcomes.into_iter().rfold(defer, |later, (sound, goes_on, top)| {
            let answer = goes_on.map_or(top, |goes_on| g.op("Where", &[goes_on, later, top]));
            g.op("Where", &[sound, answer, defer])
        })
    }
}

fn scores(g: &Graph, read: Value, linears: &[Linear]) -> Value {
    let width = linears[0].weights.len();
    let weights = Vec::from_iter(
        (0..width).flat_map(|at| linears.iter().map(move |linear| linear.weights[at])),
    );
    let sums = g.op("MatMul", &[read, g.constant(&[width, linears.len()], &weights)]);
    g.op("Add", &[sums, g.list(linears.iter().map(|linear| linear.bias))])
}
