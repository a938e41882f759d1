//! Tells a row of data from a header, by its likeness to the rows below it.

use std::collections::HashSet;

use itertools::Itertools;

use super::categories::is_missing;
use super::number::{any_number, is_number};
use super::record::Record;

/// Whether the numbers among these cells count up from 0 or 1, as pandas' own names do.
pub fn counts_up(record: &Record) -> bool {
    let numbers = record.cells().filter(|cell| is_number(cell));
    let whole = numbers.map(|cell| cell.parse::<usize>().ok()).collect::<Option<Vec<_>>>();
    whole.is_some_and(|all| {
        all.first()
            .is_some_and(|&first| first <= 1 && all.iter().copied().eq(first..first + all.len()))
    })
}

/// A header has a name over a column of numbers, or names that the cells below them never repeat,
/// or numbers such as years that lie outside their columns' ranges.
pub fn is_data(row: &Record, below: &[Record]) -> bool {
    let (mut repeated, mut strangers, mut inside, mut outside) = (0, 0, 0, 0);
    for (place, cell) in row.cells().enumerate().filter(|(_, cell)| !is_missing(cell)) {
        let column =
            below.iter().filter(|other| place < other.width()).map(|other| other.cell(place));
        let column = column.filter(|cell| !is_missing(cell)).collect_vec();
        let numbers = column.iter().filter_map(|cell| any_number(cell)).collect_vec();
        let is_numeric = 2 * numbers.len() > column.len();
        match any_number(cell) {
            None if is_numeric => return false,
            None if column.contains(&cell) => repeated += 1,
            // An id is as new in a row of data as in a header.
            None => {
                strangers += usize::from(2 * HashSet::<_>::from_iter(&column).len() <= column.len())
            }
            Some(value) => {
                let [low, high] =
                    [f64::min, f64::max].map(|end| numbers.iter().copied().reduce(end));
                let near = |(low, high): (f64, f64)| {
                    (low - (high - low) / 2.0..=high + (high - low) / 2.0).contains(&value)
                };
                let fits = is_numeric && low.zip(high).is_some_and(near);
                *(if fits { &mut inside } else { &mut outside }) += 1;
            }
        }
    }
    repeated > strangers || (strangers == 0 && inside > 3 * outside && !counts_up(row))
}
