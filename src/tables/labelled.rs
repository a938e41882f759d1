//! A table that has been read, to learn from.

use super::categories::Categories;
use super::spelling::ClassType;
use crate::note::Note;

/// A true label that is none of the classes.
pub const UNKNOWN: u8 = u8::MAX;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labelled {
    /// The features, as the file spells them, trimmed.
    pub columns: Vec<String>,
    /// Each name in `only` gave so many of `columns`.
    pub widths: Vec<usize>,
    /// `[row][column]`. A category is given by its code, and a missing value is NaN.
    pub values: Vec<f32>,
    /// Each column's categories. It is empty if no column has any, and no value is missing.
    pub categories: Vec<Categories>,
    /// The classes are sorted by value if all are numbers, and else by text.
    pub classes: Vec<String>,
    pub class_type: ClassType,
    /// Each row's answer is an index into `classes`.
    pub answers: Vec<u8>,
    /// Each row's true label is an index into `classes`, or [`UNKNOWN`].
    pub truth: Option<Vec<u8>>,
    /// Each row's group, by a column or as a copy. They are numbered from 0 as they first appear.
    pub groups: Option<Vec<u32>>,
    /// That column's name.
    pub group: Option<String>,
    /// The columns of numbers that were left out as ids or times.
    pub identifiers: Vec<String>,
    /// Each kept row's number among the file's rows of data, from 0.
    pub rows: Vec<u32>,
    /// A row's shape, if the features are one array of three or more dimensions.
    pub shape: Option<Vec<usize>>,
    /// The notes say what was skipped, merged or guessed.
    pub notes: Vec<Note>,
}

impl Labelled {
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.columns.len()..][..self.columns.len()]
    }
}
