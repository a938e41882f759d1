//! What comes before the scaling: a guard against far rows, and the encoding of categories and
//! missing values as features.

use std::ops::Range;

use itertools::{Itertools, chain};

use super::check::{Checked, quoted, require};
use super::repeats::Repeats;
use crate::tables::Categories;

/// How one column becomes features.
///
/// A number gives itself. A category gives a 1 among 0s, with a place for each that training saw.
/// If the column has a `fill`, one more feature says whether it is missing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Column {
    pub categories: Categories,
    /// What stands for a missing number, or 0 for a category. Without it, such a row is deferred.
    pub fill: Option<f32>,
}

impl Column {
    pub fn is_number(&self) -> bool {
        self.categories.names().is_empty()
    }

    pub fn width(&self) -> usize {
        self.categories.names().len().max(1) + usize::from(self.fill.is_some())
    }

    /// Adds its features, which are NaN for what training never saw.
    pub fn encode(&self, value: f32, features: &mut Vec<f32>) {
        let codes = self.categories.codes();
        let fill = self.fill.filter(|_| value.is_nan());
        if self.is_number() {
            features.push(fill.unwrap_or(value));
        } else if fill.is_some() || codes.contains(&value) {
            features.extend(codes.iter().map(|&code| f32::from(code == value)));
        } else {
            features.extend(codes.iter().map(|_| f32::NAN));
        }
        features.extend(self.fill.map(|_| f32::from(value.is_nan())));
    }

    /// What each of its features is made with: the fill or a code, and 0 for the last of a fill.
    pub(super) fn constants(&self) -> impl Iterator<Item = f32> {
        let number = self.is_number().then_some(self.fill.unwrap_or(0.0));
        let codes = self.categories.codes().iter().copied();
        chain!(number, codes, self.fill.map(|_| 0.0))
    }
}

/// Each list has an entry for each column, or else none at all.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Preprocessing {
    /// Without it, the columns are the features.
    pub encoding: Vec<Column>,
    /// A row is deferred if a value is under the first of its column's limits, or over the second.
    pub guard: Vec<[f32; 2]>,
}

impl Preprocessing {
    /// The features of each of so many columns.
    pub fn spans(&self, columns: usize) -> Vec<Range<usize>> {
        let widths = (0..columns).map(|at| self.encoding.get(at).map_or(1, Column::width));
        widths.scan(0, |end, width| Some(std::mem::replace(end, *end + width)..*end)).collect()
    }

    pub fn features(&self, columns: usize) -> usize {
        if self.encoding.is_empty() {
            columns
        } else {
            self.encoding.iter().map(Column::width).sum()
        }
    }

    pub fn is_far(&self, row: &[f32]) -> bool {
        row.iter()
            .zip(&self.guard)
            .fold(false, |far, (x, [low, high])| far | (x < low) | (x > high))
    }

    /// A row's features, which may be in `room`.
    pub fn encode<'a>(&self, row: &'a [f32], room: &'a mut Vec<f32>) -> &'a [f32] {
        if self.encoding.is_empty() {
            return row;
        }
        room.clear();
        self.encoding.iter().zip(row).for_each(|(column, &value)| column.encode(value, room));
        room
    }

    /// The C header's table: each column's first feature and its kind, and then the constants.
    pub(super) fn table(&self) -> Vec<f32> {
        let spans = self.spans(self.encoding.len());
        let kind =
            |column: &Column| 2 * u8::from(!column.is_number()) + u8::from(column.fill.is_some());
        let columns = self.encoding.iter().zip(&spans);
        let starts = columns.flat_map(|(column, span)| [span.start as f32, kind(column).into()]);
        let end = spans.last().map(|span| span.end as f32);
        starts.chain(end).chain(self.encoding.iter().flat_map(Column::constants)).collect()
    }

    /// Which of the guard's limits a device must hold.
    pub(super) fn guard_repeats(&self) -> Repeats {
        Repeats::of(self.guard.len(), |column| self.guard[column])
    }

    /// Its constant data in the C header.
    pub fn bytes(&self) -> usize {
        4 * self.table().len() + self.guard_repeats().bytes()
    }

    /// The columns whose features these are, if they are all of each one's, in order.
    pub(super) fn columns_of(&self, features: &[usize], columns: usize) -> Option<Vec<usize>> {
        let spans = self.spans(columns);
        let starting =
            |feature: &usize| spans.binary_search_by_key(feature, |span| span.start).ok();
        let found = features.iter().filter_map(starting).collect_vec();
        found.iter().flat_map(|&at| spans[at].clone()).eq(features.iter().copied()).then_some(found)
    }

    pub(super) fn check(&self, names: &[String]) -> Checked {
        for (part, count) in [("encoding", self.encoding.len()), ("guard", self.guard.len())] {
            require([0, names.len()].contains(&count), || {
                format!("its {part} has {count} entries for {} columns", names.len())
            })?;
        }
        for (Column { categories, fill }, name) in self.encoding.iter().zip(names) {
            let codes = categories.codes();
            let is_sound = fill.iter().chain(codes).all(|value| value.is_finite())
                && categories.names().iter().all_unique()
                && codes.len() == categories.names().len()
                && codes.iter().map(|code| (code + 0.0).to_bits()).all_unique();
            require(is_sound, || format!("the encoding of {} is unsound", quoted(name)))?;
        }
        let ordered = |[low, high]: &[f32; 2]| low.is_finite() && high.is_finite() && low <= high;
        require(self.guard.iter().all(ordered), || "its guard's limits are out of order".into())
    }
}
