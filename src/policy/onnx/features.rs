//! The part of an ONNX model that encodes, clips and scales the columns.

use super::graph::{Graph, Value};
use crate::policy::decide::Policy;
use crate::policy::preprocessing::Column;
use crate::policy::scaling::Clip;

/// These columns' scaled features, and whether all are known and finite.
pub(super) fn scaled(g: &Graph, policy: &Policy, columns: &[usize]) -> [Value; 2] {
    let Policy { preprocessing, scaling, .. } = policy;
    let spans = preprocessing.spans(policy.columns.len());
    let places = Vec::from_iter(columns.iter().flat_map(|&at| spans[at].clone()));
    let sources = Vec::from_iter(columns.iter().flat_map(|&at| spans[at].clone().map(move |_| at)));
    let is_all = sources.iter().copied().eq(0..policy.columns.len());
    let mut features = if is_all { Value::Input } else { g.columns(Value::Input, &sources) };
    let mut known = None;
    if !preprocessing.encoding.is_empty() {
        let encoding = Vec::from_iter(columns.iter().map(|&at| &preprocessing.encoding[at]));
        let both = encoded(g, features, &encoding);
        (features, known) = (both[0], Some(both[1]));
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

/// `raw` has each feature's column in its place. Returns the features, and whether each column of
/// categories has a 1 among its own.
fn encoded(g: &Graph, raw: Value, columns: &[&Column]) -> [Value; 2] {
    // For each feature: whether its column is of numbers, and whether it marks a missing value.
    let kinds = Vec::from_iter(columns.iter().flat_map(|column| {
        (0..column.width())
            .map(|at| (column.is_number(), column.fill.is_some() && at + 1 == column.width()))
    }));
    let constants = columns.iter().flat_map(|column| {
        // A missing number with no fill stays NaN.
        let stays = column.is_number() && column.fill.is_none();
        column.constants().map(move |constant| if stays { f32::NAN } else { constant })
    });
    let constants = g.list(constants);
    let mask = |holds: fn(&(bool, bool)) -> bool| g.list(kinds.iter().map(holds));
    let missing = g.op("IsNaN", &[raw]);
    let marks = g.op("And", &[missing, mask(|kind| kind.1)]);
    let matches = g.op("And", &[g.op("Equal", &[raw, constants]), mask(|kind| !kind.1)]);
    let ones = g.op("Or", &[marks, matches]);
    let filled = g.op("Where", &[missing, constants, raw]);
    let features = g.op("Where", &[mask(|kind| kind.0 && !kind.1), filled, g.cast::<f32>(ones)]);
    let categories = columns.iter().filter(|column| !column.is_number()).count();
    [features, g.counts(g.op("And", &[ones, mask(|kind| !kind.0)]), categories)]
}
