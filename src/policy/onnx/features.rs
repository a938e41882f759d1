//! The part of an ONNX model that encodes, clips and scales the columns.

use std::iter::repeat_n;

use super::graph::{Graph, Value};
use crate::policy::parts::Policy;
use crate::policy::preprocessing::Input;
use crate::policy::scaling::Clip;

/// The scaled features of these of the columns that are read, and whether all are known and finite.
pub(super) fn scaled(g: &Graph, policy: &Policy, read: &[usize]) -> [Value; 2] {
    let Policy { preprocessing, scaling, .. } = policy;
    let (spans, all) = (preprocessing.spans(policy.columns.len()), Vec::from_iter(policy.inputs()));
    let places = Vec::from_iter(read.iter().flat_map(|&at| spans[at].clone()));
    let inputs = Vec::from_iter(read.iter().map(|&at| all[at]));
    let sources =
        Vec::from_iter(inputs.iter().flat_map(|input| repeat_n(input.column, input.width())));
    let is_all = sources.iter().copied().eq(0..policy.columns.len());
    let mut features = if is_all { Value::Input } else { g.columns(Value::Input, &sources) };
    let mut known = None;
    if !preprocessing.keeps_zeros() && !preprocessing.is_plain() {
        (features, known) = (encoded(g, features, &inputs), Some(all_known(g, &inputs)));
    }
    if places.iter().any(|&at| scaling.clip_of(at).is_some()) {
        let finite = g.all_finite(features, places.len(), f32::MAX);
        known = Some(known.map_or(finite, |known| g.op("And", &[known, finite])));
        let limits = |end: fn(Clip) -> f32, open: f32| {
            g.list(places.iter().map(|&at| scaling.clip_of(at).map_or(open, end)))
        };
        features = g.op("Max", &[features, limits(|clip| clip.low, f32::MIN)]);
        features = g.op("Min", &[features, limits(|clip| clip.high, f32::MAX)]);
    }
    let of = |all: &[f32]| g.list(places.iter().map(|&at| all[at]));
    let centred = g.op("Sub", &[features, of(&scaling.centre)]);
    let scaled = g.op("Mul", &[centred, of(&scaling.scale)]);
    let finite = g.all_finite(scaled, places.len(), f32::MAX);
    [scaled, known.map_or(finite, |known| g.op("And", &[known, finite]))]
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Value,
    Above,
    Equal,
    Missing,
}

/// `raw` has each feature's column in its place.
fn encoded(g: &Graph, raw: Value, inputs: &[Input<'_>]) -> Value {
    let mut features = Vec::new();
    for input in inputs {
        let (step, fill) = match input.holds.is_number() {
            true => (Kind::Above, input.holds.fill.unwrap_or(f32::NAN)),
            false => (Kind::Equal, f32::NAN),
        };
        features.extend(input.value.then_some((Kind::Value, 0.0, fill)));
        features.extend(input.steps.iter().map(|&constant| (step, constant, fill)));
        features.extend(input.missing.then_some((Kind::Missing, 0.0, fill)));
    }
    let mask = |kind: Kind| g.list(features.iter().map(|feature| feature.0 == kind));
    let constants = g.list(features.iter().map(|feature| feature.1));
    let missing = g.op("IsNaN", &[raw]);
    let filled = g.op("Where", &[missing, g.list(features.iter().map(|feature| feature.2)), raw]);
    let ones = [("Greater", Kind::Above), ("Equal", Kind::Equal)].into_iter().fold(
        g.op("And", &[missing, mask(Kind::Missing)]),
        |ones, (test, kind)| {
            g.op("Or", &[ones, g.op("And", &[g.op(test, &[filled, constants]), mask(kind)])])
        },
    );
    g.op("Where", &[mask(Kind::Value), filled, g.cast::<f32>(ones)])
}

/// Whether each column's value is in one of its ranges, or is missing where it may be. Numbers have one range,
/// and each code is a range.
fn all_known(g: &Graph, inputs: &[Input<'_>]) -> Value {
    let mut ranges = Vec::new();
    for &Input { column, holds, .. } in inputs {
        let codes = holds.categories.codes().iter().map(|&code| [code; 2]);
        let all = codes.chain(holds.is_number().then_some([f32::MIN, f32::MAX])).enumerate();
        ranges.extend(all.map(|(at, ends)| (column, ends, at == 0 && holds.fill.is_some())));
    }
    let raw = g.columns(Value::Input, &Vec::from_iter(ranges.iter().map(|range| range.0)));
    let test =
        |test, end: usize| g.op(test, &[raw, g.list(ranges.iter().map(|range| range.1[end]))]);
    let within = g.op("And", &[test("GreaterOrEqual", 0), test("LessOrEqual", 1)]);
    let filled = g.op("And", &[g.op("IsNaN", &[raw]), g.list(ranges.iter().map(|range| range.2))]);
    g.counts(g.op("Or", &[within, filled]), inputs.len())
}
