//! The limits beyond which a policy defers, without asking its model.

use itertools::Itertools;

use super::oddities::Bulk;
use super::options::FitOptions;
use super::source::Sets;
use super::{shape, sparse};
use crate::policy::Preprocessing;
use crate::tables::Labelled;

/// The limits lie one of these shares of a column's range beyond its ends: the first at which the
/// training rows' limits would defer few enough of the validation rows.
const MARGINS: [f32; 9] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 32.0, 128.0, 1024.0];
const MOST_GUARDED: f64 = 0.005;
/// Limits that take no more than this are never shared to save bytes.
const FEW_BYTES: usize = 256;

/// Each column's limits, or none if there is to be no guard. Categories, and columns that never varied
/// and so have no weight, are not limited. The pixels of an image share one pair of limits, and so do
/// each channel of a window, and columns whose own would take over a quarter of the bytes that are allowed.
pub fn limits(table: &Labelled, sets: &Sets, options: &FitOptions) -> Vec<[f32; 2]> {
    if !options.guard {
        return Vec::new();
    }
    let width = table.columns.len();
    if sparse::suits(table, sets, options) {
        // A rare column shows little of its range, so all share theirs.
        let rows = sets.train.iter().chain(&sets.validation);
        let values = rows.flat_map(|&at| table.stored_row(at).entries()).map(|entry| entry.1);
        let [low, high] = values.fold([0.0_f32; 2], |[low, high], x| [low.min(x), high.max(x)]);
        return vec![
            [(low - (high - low)).max(f32::MIN), (high + (high - low)).min(f32::MAX)];
            width
        ];
    }
    let window = shape::window(table, options);
    let channel = |column| window.as_ref().map_or(0, |window| shape::channel(window, column));
    let are_shared = window.is_some()
        || options.image.is_some()
        || table.shape.is_some()
        || options.max_bytes.is_some_and(|bytes| 8 * width > FEW_BYTES.max(bytes / 4));
    let extended = |mut ranges: Vec<[f32; 2]>, rows: &[usize]| {
        for &at in rows {
            let pairs = ranges.iter_mut().zip(table.row(at));
            pairs.for_each(|([low, high], &x)| (*low, *high) = (low.min(x), high.max(x)));
        }
        if are_shared {
            let by_channel = (0..width).map(channel).zip(ranges).into_grouping_map();
            let shared = by_channel.reduce(|a, _, b| [a[0].min(b[0]), a[1].max(b[1])]);
            ranges = (0..width).map(|column| shared[&channel(column)]).collect();
        }
        ranges
    };
    let rows = sets.sorted_train();
    let train = extended(vec![[f32::MAX, f32::MIN]; width], &rows);
    let range = |at: usize| {
        let [low, high] = train[at];
        let is_number = table.categories.get(at).is_none_or(|column| column.names().is_empty());
        // A few wild values must not open the limits to all that lies around them.
        let bulk = || Bulk::of(table, &rows, at, f64::from(high - low) / 10.0);
        match low < high && (is_number || are_shared) {
            true if are_shared => high - low,
            true => bulk().map_or(high - low, |bulk| (bulk.ends[1] - bulk.ends[0]) as f32),
            false => f32::INFINITY,
        }
    };
    let ranges = Vec::from_iter((0..width).map(range));
    let with_margin = |ends: &[[f32; 2]], margin: f32| {
        let limits = |(&[low, high], range): (&[f32; 2], &f32)| {
            [(low - margin * range).max(f32::MIN), (high + margin * range).min(f32::MAX)]
        };
        let guard = ends.iter().zip(&ranges).map(limits).collect();
        Preprocessing { guard, ..Preprocessing::default() }
    };
    let is_enough = |&margin: &f32| {
        let guard = with_margin(&train, margin);
        let far = sets.validation.iter().filter(|&&at| guard.is_far(table.row(at))).count();
        far as f64 <= MOST_GUARDED * sets.validation.len() as f64
    };
    let margin = MARGINS.into_iter().find(is_enough).unwrap_or(MARGINS[MARGINS.len() - 1]);
    with_margin(&extended(train.clone(), &sets.validation), margin).guard
}
