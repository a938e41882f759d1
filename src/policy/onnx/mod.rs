//! A policy as an ONNX model, in standard operators.

mod graph;
mod models;
mod proto;

use serde_json::json;

use self::graph::{Graph, Setting, Value};
use self::proto::Entry;
use super::cascade::{Cascade, Linear};
use super::decide::{Policy, Rule};
use super::preprocessing::Column;
use super::scaling::Clip;
use crate::tables::MISSING;

const DEFER: i64 = -1;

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
        let categories = (0..self.columns.len()).map(|column| self.categories(column));
        let codes = |column| {
            let own = self
                .preprocessing
                .encoding
                .get(column)
                .map_or(&[][..], |own: &Column| own.categories.codes());
            Vec::from_iter(own.iter().map(|&code| f64::from(code)))
        };
        let metadata = [
            ("columns", json!(self.columns)),
            ("categories", json!(Vec::from_iter(categories))),
            ("codes", json!(Vec::from_iter((0..self.columns.len()).map(codes)))),
            ("missing", json!(MISSING)),
            ("classes", json!(self.classes)),
            ("class_type", json!(self.class_type())),
            ("labels", json!(self.labels())),
            ("certificate", json!(self.certificate())),
        ];
        let entry = |(key, value): (&str, serde_json::Value)| Entry {
            key: key.into(),
            value: value.to_string(),
        };
        g.finish(self.columns.len(), decision, metadata.map(entry).into())
    }

    /// These columns' scaled features, and whether all are known and finite.
    fn scaled(&self, g: &Graph, columns: &[usize]) -> [Value; 2] {
        let spans = self.preprocessing.spans(self.columns.len());
        let places = Vec::from_iter(columns.iter().flat_map(|&at| spans[at].clone()));
        let sources =
            Vec::from_iter(columns.iter().flat_map(|&at| spans[at].clone().map(move |_| at)));
        let is_all = sources.iter().copied().eq(0..self.columns.len());
        let mut features = if is_all { Value::Input } else { g.columns(Value::Input, &sources) };
        let mut known = None;
        if !self.preprocessing.encoding.is_empty() {
            let encoding =
                Vec::from_iter(columns.iter().map(|&at| &self.preprocessing.encoding[at]));
            let both = encoded(g, features, &encoding);
            (features, known) = (both[0], Some(both[1]));
        }
        if places.iter().any(|&at| self.scaling.clip_of(at).is_some()) {
            let finite = g.all_finite(features, places.len(), f32::MAX);
            known = Some(known.map_or(finite, |known| g.op("And", &[known, finite])));
            let limits = |end: fn(Clip) -> f32, open: f32| {
                g.list(places.iter().map(|&at| self.scaling.clip_of(at).map_or(open, end)))
            };
            features = g.op("Max", &[features, limits(|clip| clip.low, f32::MIN)]);
            features = g.op("Min", &[features, limits(|clip| clip.high, f32::MAX)]);
        }
        let of = |all: &[f32]| g.list(places.iter().map(|&at| all[at]));
        let centred = g.op("Sub", &[features, of(&self.scaling.centre)]);
        let scaled = g.op("Mul", &[centred, of(&self.scaling.scale)]);
        let finite = g.all_finite(scaled, places.len(), f32::MAX);
        [scaled, known.map_or(finite, |known| g.op("And", &[known, finite]))]
    }

    /// Every stage is worked out for every row, and a row takes the first that stops it.
    fn cascade_decision(&self, g: &Graph, Cascade { stages }: &Cascade) -> Value {
        let mut sensors = Vec::new();
        let mut outcomes = Vec::new();
        for stage in stages {
            let [scaled, mut sound] = self.scaled(g, &self.columns_of(stage));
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
    let weights =
        Vec::from_iter((0..width).flat_map(|at| linears.iter().map(move |own| own.weights[at])));
    let sums = g.op("MatMul", &[read, g.constant(&[width, linears.len()], &weights)]);
    g.op("Add", &[sums, g.list(linears.iter().map(|own| own.bias))])
}

/// `raw` has each feature's column in its place. Returns the features, and whether each column of
/// categories has a 1 among its own.
fn encoded(g: &Graph, raw: Value, columns: &[&Column]) -> [Value; 2] {
    // For each feature: whether its column is of numbers, and whether it marks a missing value.
    let kinds = Vec::from_iter(columns.iter().flat_map(|own| {
        (0..own.width()).map(|at| (own.is_number(), own.fill.is_some() && at + 1 == own.width()))
    }));
    let constants = columns.iter().flat_map(|own| {
        // A missing number with no fill stays NaN.
        own.constants()
            .map(|constant| if own.is_number() && own.fill.is_none() { f32::NAN } else { constant })
    });
    let constants = g.list(constants);
    let mask = |holds: fn(&(bool, bool)) -> bool| g.list(kinds.iter().map(holds));
    let missing = g.op("IsNaN", &[raw]);
    let marks = g.op("And", &[missing, mask(|kind| kind.1)]);
    let matches = g.op("And", &[g.op("Equal", &[raw, constants]), mask(|kind| !kind.1)]);
    let ones = g.op("Or", &[marks, matches]);
    let filled = g.op("Where", &[missing, constants, raw]);
    let features = g.op("Where", &[mask(|kind| kind.0 && !kind.1), filled, g.cast::<f32>(ones)]);
    let categories = columns.iter().filter(|own| !own.is_number()).count();
    [features, g.counts(g.op("And", &[ones, mask(|kind| !kind.0)]), categories)]
}
