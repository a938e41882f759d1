//! What in a sound table would still mislead a fit: wild values, and lost digits.

use itertools::Itertools;

use crate::note::{Note, NoteKind};
use crate::policy::{Clip, Scaling};
use crate::tables::Labelled;

const SAMPLE_ROWS: usize = 2_000;
/// A column is wild if pulling in one of these percentages at each end divides its standard deviation
/// by so much.
const WILD: [(usize, f64); 3] = [(1, 5.0), (5, 50.0), (20, 500.0)];
/// In standard deviations of the other values: a wild one lies beyond the first, and is clipped to
/// where the others end, but no nearer than the second.
const FAR: f64 = 10.0;
const NEAREST_LIMIT: f64 = 3.0;

/// The values of a column other than its wild ones.
pub struct Bulk {
    mean: f64,
    spread: f64,
    pub ends: [f64; 2],
}

impl Bulk {
    /// `None` if the column has no wild values. `spread` is the standard deviation of all.
    pub fn of(table: &Labelled, rows: &[usize], column: usize, spread: f64) -> Option<Self> {
        let sample = rows.iter().step_by(rows.len().div_ceil(SAMPLE_ROWS));
        let values = sample.map(|&at| f64::from(table.row(at)[column])).filter(|x| !x.is_nan());
        let values = values.sorted_unstable_by(f64::total_cmp).collect_vec();
        let last = values.len().checked_sub(1)?;
        let tamed = |&(percent, factor): &(usize, f64)| {
            let end = (values.len() * percent).div_ceil(100).min(last / 2);
            let pulled = values.iter().map(|x| x.clamp(values[end], values[last - end]));
            let [mean, rest] = moments(pulled);
            let is_wild = values[end] < values[last - end] && factor * rest < spread;
            is_wild.then_some((mean, rest))
        };
        let (mean, spread) = WILD.iter().find_map(tamed)?;
        let others =
            values.iter().copied().filter(|x| (x - mean).abs() <= FAR * spread).collect_vec();
        let (end, last) = (others.len() / 1_000, others.len().checked_sub(1)?);
        let low = others[end].min(mean - NEAREST_LIMIT * spread);
        let high = others[last - end].max(mean + NEAREST_LIMIT * spread);
        Some(Self { mean, spread, ends: [low, high] })
    }
}

/// The mean and the standard deviation.
fn moments(values: impl Iterator<Item = f64> + Clone) -> [f64; 2] {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    [mean, (values.map(|x| (x - mean).powi(2)).sum::<f64>() / count).sqrt()]
}

/// Rescales and clips the columns in which a few values, such as 99999 for "missing", would flatten
/// the rest.
pub fn tame(table: &Labelled, rows: &[usize], scaling: &mut Scaling) -> Option<Note> {
    let Scaling { centre, scale, clips } = scaling;
    let columns = centre.iter_mut().zip(scale).enumerate();
    for (column, (centre, scale)) in columns.filter(|(_, (_, scale))| **scale > 0.0) {
        let Some(bulk) = Bulk::of(table, rows, column, f64::from(*scale).recip()) else { continue };
        let [low, high] = bulk.ends.map(|end| (end as f32).clamp(f32::MIN, f32::MAX));
        if (bulk.spread.recip() as f32).is_finite() {
            (*centre, *scale) = (bulk.mean as f32, bulk.spread.recip() as f32);
            clips.push(Clip { column, low, high });
        }
    }
    let column = clips.first()?.column;
    let off = |at: usize| (table.row(at)[column] - centre[column]).abs();
    let worst = rows.iter().copied().max_by(|&a, &b| off(a).total_cmp(&off(b)))?;
    let others = match clips.len() - 1 {
        0 => String::new(),
        1 => ", and so has 1 more column".into(),
        more => format!(", and so have {more} more columns"),
    };
    let (name, value, number) =
        (&table.columns[column], table.row(worst)[column], table.rows[worst] + 1);
    Some(NoteKind::Encoding.says(format!(
        "column {name:?} has a few values far from the rest, such as {value} in data row {number}{others}. \
         They are clipped, in training and in the policy alike."
    )))
}

/// `scaling` is each column's own.
pub fn lost_digits(table: &Labelled, scaling: &Scaling) -> Option<Note> {
    let mut columns = table.columns.iter().zip(&scaling.centre).zip(&scaling.scale);
    let ((name, centre), _) = columns.find(|&((_, centre), scale)| {
        // Past 2^24, f32 cannot even tell whole numbers apart.
        if *scale == 0.0 { centre.abs() > 1.7e7 } else { centre.abs() * scale > 1e6 }
    })?;
    Some(NoteKind::Precision.says(format!(
        "column {name:?} varies too little around {centre} for the seven digits of f32. Subtract an offset from it."
    )))
}
