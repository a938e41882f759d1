//! A column's categories, and the numbers that stand for them in a row.

use std::collections::HashMap;

use itertools::Itertools;

use super::labels::label_key;
use super::names::trimmed;

/// What a cell holds in place of a value, in any case.
const MISSING: [&str; 8] = ["", "na", "nan", "?", "n/a", "#n/a", "<na>", "null"];

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// A column of numbers has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Categories {
    names: Vec<String>,
    codes: Vec<f32>,
    /// It has the names as they stand too, which are quicker to find.
    by_key: HashMap<String, usize>,
}

impl Categories {
    /// The code of text that is no category.
    pub const UNKNOWN: f32 = f32::INFINITY;

    /// Names that are all numbers, which f32 tells apart, are their own codes. Others count from 0.
    pub fn new(names: Vec<String>) -> Self {
        let value = |name: &String| {
            name.parse::<f64>().ok().map(|x| x as f32 + 0.0).filter(|x| x.abs() < 16_777_216.0)
        };
        let own = names.iter().map(value).collect::<Option<Vec<_>>>();
        let own = own.filter(|codes| codes.iter().map(|code| code.to_bits()).all_unique());
        let codes = own.unwrap_or_else(|| (0..names.len()).map(|place| place as f32).collect());
        let keys = names.iter().map(|name| label_key(name)).zip(0..);
        let by_key = keys.chain(names.iter().cloned().zip(0..)).collect();
        Self { names, codes, by_key }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn codes(&self) -> &[f32] {
        &self.codes
    }

    /// The place of the category that this text spells.
    pub fn find(&self, text: &str) -> Option<usize> {
        self.by_key.get(text).or_else(|| self.by_key.get(&label_key(text))).copied()
    }

    /// NaN if the cell is missing.
    pub fn code(&self, cell: &str) -> f32 {
        match trimmed(cell) {
            cell if is_missing(cell) => f32::NAN,
            cell => self.find(cell).map_or(Self::UNKNOWN, |place| self.codes[place]),
        }
    }
}
