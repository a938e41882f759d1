//! What comes before the scaling: the choice of columns, a guard against far rows, and the encoding of numbers,
//! categories and missing values as features.

use std::ops::{Not, Range};
use std::sync::LazyLock;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::check::{Checked, quoted, require};
use crate::tables::{Categories, Entry, Row};

/// The limits of a column that has no guard.
pub(crate) const UNGUARDED: [f32; 2] = [f32::MIN, f32::MAX];

/// What a column holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Column {
    pub categories: Categories,
    /// What stands for a missing number, or 0 for a category. Without it, such a row is deferred.
    pub fill: Option<f32>,
}

static NUMBERS: LazyLock<Column> = LazyLock::new(Column::default);

/// Which features a column gives. They come in the order of these fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Selected {
    pub column: usize,
    /// Whether a number gives itself.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub value: bool,
    /// Each gives 1 where a number is above it, or a category has it as its code, and else 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<f32>,
    /// Whether a feature is 1 where the value is missing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub missing: bool,
}

/// A column that is read, with what it holds and the features that it gives.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub column: usize,
    pub holds: &'a Column,
    pub value: bool,
    pub steps: &'a [f32],
    pub missing: bool,
}

impl Column {
    pub fn is_number(&self) -> bool {
        self.categories.names().is_empty()
    }

    /// All of its features: a number or each category, and whether it is missing if it may be.
    pub fn whole(&self, column: usize) -> Input<'_> {
        let (value, steps) = (self.is_number(), self.categories.codes());
        Input { column, holds: self, value, steps, missing: self.fill.is_some() }
    }
}

impl Input<'_> {
    pub fn width(self) -> usize {
        usize::from(self.value) + self.steps.len() + usize::from(self.missing)
    }

    /// Writes its features, which are NaN for what training never saw.
    #[inline(always)]
    pub fn encode(self, raw: f32, features: &mut [f32]) {
        let Column { categories, fill } = self.holds;
        let is_number = self.holds.is_number();
        let x = fill.filter(|_| is_number && raw.is_nan()).unwrap_or(raw);
        if self.value {
            features[0] = x;
        }
        for (feature, &step) in features[usize::from(self.value)..].iter_mut().zip(self.steps) {
            *feature = f32::from(if is_number { x > step } else { x == step });
        }
        if self.missing {
            features[self.width() - 1] = f32::from(raw.is_nan());
        }
        let is_filled = raw.is_nan() && fill.is_some();
        // Leaving the search early would cost a mispredicted branch.
        let is_category =
            || categories.codes().iter().fold(false, |found, &code| found | (code == x));
        if !(is_filled || if is_number { x.is_finite() } else { is_category() }) {
            features.fill(f32::NAN);
        }
    }
}

/// An empty list changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Preprocessing {
    /// It has an entry for each column. Without it, all hold numbers.
    pub encoding: Vec<Column>,
    /// The columns that are read, in their order. Without it, each column gives all of its features.
    pub selection: Vec<Selected>,
    /// For each column that is read: a row is deferred if its value is under the first limit, or over the second.
    pub guard: Vec<[f32; 2]>,
}

impl Preprocessing {
    /// Whether the columns are the features.
    pub fn is_plain(&self) -> bool {
        self.encoding.is_empty() && self.selection.is_empty()
    }

    pub fn holds(&self, column: usize) -> &Column {
        self.encoding.get(column).unwrap_or(&NUMBERS)
    }

    /// Those that are read, of so many columns.
    pub fn inputs(&self, columns: usize) -> impl ExactSizeIterator<Item = Input<'_>> + Clone {
        let count = if self.selection.is_empty() { columns } else { self.selection.len() };
        (0..count).map(|at| match self.selection.get(at) {
            Some(&Selected { column, value, ref steps, missing }) => {
                Input { column, holds: self.holds(column), value, steps, missing }
            }
            None => self.holds(at).whole(at),
        })
    }

    /// The features of each of those.
    pub fn spans(&self, columns: usize) -> Vec<Range<usize>> {
        let widths = self.inputs(columns).map(Input::width);
        widths.scan(0, |end, width| Some(std::mem::replace(end, *end + width)..*end)).collect()
    }

    pub fn features(&self, columns: usize) -> usize {
        if self.is_plain() { columns } else { self.inputs(columns).map(Input::width).sum() }
    }

    /// The same with this selection, if it has none yet.
    pub fn selecting(&self, selection: Vec<Selected>) -> Self {
        let guard = selection
            .iter()
            .filter_map(|selected| self.guard.get(selected.column))
            .copied()
            .collect();
        Self { encoding: self.encoding.clone(), selection, guard }
    }

    #[inline(always)]
    pub fn is_far(&self, row: &[f32]) -> bool {
        let beyond = |far, (x, [low, high]): (&f32, &[f32; 2])| far | (x < low) | (x > high);
        match &self.selection[..] {
            [] => {
                let mut is_far = 0_u32;
                for (x, [low, high]) in row.iter().zip(&self.guard) {
                    is_far |= u32::from((x < low) | (x > high));
                }
                is_far != 0
            }
            read => read
                .iter()
                .map(|selected| &row[selected.column])
                .zip(&self.guard)
                .fold(false, beyond),
        }
    }

    /// A row's features, which may be in `room`.
    pub fn encode<'a>(&self, row: &'a [f32], room: &'a mut Vec<f32>) -> &'a [f32] {
        self.encode_all(row, row.len(), room)
    }

    /// The same for rows of so many columns, one after another.
    pub fn encode_all<'a>(
        &self,
        rows: &'a [f32],
        columns: usize,
        room: &'a mut Vec<f32>,
    ) -> &'a [f32] {
        if self.is_plain() {
            return rows;
        }
        let (width, mut first) = (self.features(columns), 0);
        room.resize(rows.len() / columns * width, 0.0);
        for input in self.inputs(columns) {
            for (row, features) in rows.chunks_exact(columns).zip(room.chunks_exact_mut(width)) {
                input.encode(row[input.column], &mut features[first..first + input.width()]);
            }
            first += input.width();
        }
        room
    }

    /// Whether each feature is a column, and 0 is within its limits. Only a row's other values then matter.
    pub fn keeps_zeros(&self) -> bool {
        let is_bare =
            |selected: &Selected| selected.value && selected.steps.is_empty() && !selected.missing;
        self.encoding.is_empty()
            && self.selection.iter().all(is_bare)
            && self.guard.iter().all(|&[low, high]| (low..=high).contains(&0.0))
    }

    /// If it keeps zeros: a row's features other than 0.
    pub fn entries(&self, row: Row<'_>) -> impl Iterator<Item = Entry> {
        row.entries().filter_map(|(column, value)| match &self.selection[..] {
            [] => Some((column, value)),
            read => Some((
                read.binary_search_by_key(&(column as usize), |one| one.column).ok()? as u32,
                value,
            )),
        })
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
        let read = self.inputs(names.len()).len();
        for (part, count, columns) in
            [("encoding", self.encoding.len(), names.len()), ("guard", self.guard.len(), read)]
        {
            require([0, columns].contains(&count), || {
                format!("its {part} has {count} entries for {columns} columns")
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
        let is_sound = |input: Input<'_>| {
            input.column < names.len()
                && input.width() > 0
                && (input.holds.is_number() || !input.value)
                && input.steps.iter().all(|step| step.is_finite())
        };
        let is_sorted = self.selection.is_sorted_by(|a, b| a.column < b.column);
        require(is_sorted && self.inputs(names.len()).all(is_sound), || {
            "its selection is unsound".into()
        })?;
        let ordered = |[low, high]: &[f32; 2]| low.is_finite() && high.is_finite() && low <= high;
        require(self.guard.iter().all(ordered), || "its guard's limits are out of order".into())
    }
}
