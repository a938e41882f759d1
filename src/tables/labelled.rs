//! A table that has been read, to learn from.

use super::categories::Categories;
use super::sparse::{Row, SparseRows};
use super::spelling::ClassType;
use crate::note::Note;

/// A true label that is none of the classes.
pub const UNKNOWN: u16 = u16::MAX;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labelled {
    /// The features, as the file spells them, trimmed.
    pub columns: Vec<String>,
    /// Each name in `only` gave so many of `columns`.
    pub widths: Vec<usize>,
    /// `[row][column]`. A category is given by its code, and a missing value is NaN.
    pub values: Vec<f32>,
    /// If the rows are sparse, they are here, and `values` is empty.
    pub sparse: Option<SparseRows>,
    /// Each column's categories. It is empty if no column has any, and no value is missing.
    pub categories: Vec<Categories>,
    /// The classes are sorted by value if all are numbers, and else by text.
    pub classes: Vec<String>,
    pub class_type: ClassType,
    /// Each row's answer is an index into `classes`.
    pub answers: Vec<u16>,
    /// `[row][class]`: the big model's probabilities, or none at all.
    pub probabilities: Vec<f32>,
    /// How much each row counts in training. If it is empty, all count alike.
    pub weights: Vec<f32>,
    /// Each row's true label is an index into `classes`, or [`UNKNOWN`].
    pub truth: Option<Vec<u16>>,
    /// Each row's group, by a column or as a copy. They are numbered from 0 as they first appear.
    pub groups: Option<Vec<u32>>,
    /// That column's name.
    pub group: Option<String>,
    /// The columns of numbers that were left out as ids or times.
    pub identifiers: Vec<String>,
    /// Each kept row's number among the file's rows of data, from 0.
    pub rows: Vec<u32>,
    /// The file's rows of data, kept or not.
    pub file_rows: usize,
    /// A row's shape, if the features are one array of three or more dimensions.
    pub shape: Option<Vec<usize>>,
    /// The notes say what was skipped, merged or guessed.
    pub notes: Vec<Note>,
}

impl Labelled {
    /// A row, dense or sparse.
    pub fn stored_row(&self, row: usize) -> Row<'_> {
        self.sparse
            .as_ref()
            .map_or_else(|| Row::Dense(self.row(row)), |all| Row::Sparse(all.row(row)))
    }

    /// A row of a dense table.
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.columns.len()..][..self.columns.len()]
    }
}
