//! What in a sound table would still mislead a fit: wild values, lost digits, repeated rows
//! and a column that counts them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};

use itertools::Itertools;

use super::prepare::row;
use super::split::Sets;
use crate::data::table::Labelled;
use crate::policy::Scaling;

const SAMPLE_ROWS: usize = 2_000;
/// A column is wild if its few extreme values multiply its standard deviation by this.
const WILD: f32 = 5.0;

/// A column's mean and standard deviation, with the hundredth at each end pulled in.
fn bulk(table: &Labelled, rows: &[usize], column: usize) -> [f32; 2] {
    let mut values = Vec::from_iter(
        rows.iter()
            .step_by(rows.len().div_ceil(SAMPLE_ROWS))
            .map(|&at| f64::from(row(table, at)[column])),
    );
    values.sort_unstable_by(f64::total_cmp);
    let count = values.len();
    let end = count.div_ceil(100).min((count - 1) / 2);
    let pulled = || values.iter().map(|x| x.clamp(values[end], values[count - 1 - end]));
    let mean = f64::from((pulled().sum::<f64>() / count as f64) as f32);
    [mean, (pulled().map(|x| (x - mean).powi(2)).sum::<f64>() / count as f64).sqrt()]
        .map(|x| x as f32)
}

/// Rescales the columns in which a few values, such as 99999 for "missing", would flatten the
/// rest. Returns those columns, and a clause that names the first.
pub fn tame(
    table: &Labelled,
    rows: &[usize],
    scaling: &mut Scaling,
) -> (Vec<usize>, Option<String>) {
    let mut wild = Vec::new();
    for (column, (centre, scale)) in scaling.centre.iter_mut().zip(&mut scaling.scale).enumerate() {
        let [mean, spread] = bulk(table, rows, column);
        if *scale > 0.0 && spread.recip().is_finite() && WILD * spread * *scale < 1.0 {
            (*centre, *scale) = (mean, spread.recip());
            wild.push(column);
        }
    }
    let clause = wild.first().and_then(|&column| {
        let off = |at: usize| (row(table, at)[column] - scaling.centre[column]).abs();
        let worst = rows.iter().copied().max_by(|&a, &b| off(a).total_cmp(&off(b)))?;
        let others = if wild.len() > 1 { format!(", and so have {} more columns", wild.len() - 1) } else { String::new() };
        let name = &table.columns[column];
        let value = row(table, worst)[column];
        let number = table.rows[worst] + 1;
        Some(format!("column {name:?} has a few values far from the rest, such as {value} in data row {number}{others}"))
    });
    (wild, clause)
}

/// `scaling` is each column's own.
pub fn notes(table: &Labelled, sets: &Sets, scaling: &Scaling) -> Vec<String> {
    let mut columns = table.columns.iter().zip(&scaling.centre).zip(&scaling.scale);
    let coarse = columns.find(|&((_, centre), scale)| {
        // Past 2^24, f32 cannot even tell whole numbers apart.
        if *scale == 0.0 { centre.abs() > 1.7e7 } else { centre.abs() * scale > 1e6 }
    });
    let coarse = coarse.map(|((name, centre), _)| {
        format!("column {name:?} varies too little around {centre} for the seven digits of f32. Subtract an offset from it.")
    });

    let hash = |&at: &usize| {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytemuck::cast_slice(row(table, at)));
        hasher.finish()
    };
    let mut fresh = HashMap::<_, usize>::new();
    sets.test.iter().for_each(|at| *fresh.entry(hash(at)).or_default() += 1);
    let repeated: usize = sets.train.iter().filter_map(|at| fresh.remove(&hash(at))).sum();
    let repeated = (5 * repeated > sets.test.len()).then(|| {
        format!(
            "{}% of the test rows are also among the training rows. The figures, and any certificate, \
             hold only if new rows repeat these as often. If they will not, remove the copies.",
            100 * repeated / sets.test.len()
        )
    });
    let counts_rows = |&column: &usize| {
        let values = table.values[column..].iter().step_by(table.columns.len());
        values.tuple_windows().all(|(a, b)| b - a == 1.0)
    };
    let counter = (0..table.columns.len()).find(counts_rows).map(|column| {
        let name = &table.columns[column];
        format!("column {name:?} counts the rows, as an id does, and is used as a feature. If it is none, leave it out.")
    });
    coarse.into_iter().chain(repeated).chain(counter).collect()
}
