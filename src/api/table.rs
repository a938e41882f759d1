//! A table that a Rust caller has read or made.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::data::table::{self, Dialect, Labelled, Wanted};
use crate::error::{Caller, Error, Result};
use crate::experiments::fit::Source;
use crate::policy::MOST_CLASSES;

/// Rows of numbers, each with the big model's answer.
pub struct Table {
    path: PathBuf,
    wanted: Wanted,
    pub(super) rows: Labelled,
}

impl Table {
    /// Reads a file as `engine fit` does. Every column but `label` and those in `ignore` is a feature.
    ///
    /// # Errors
    /// If the file cannot be read, or has a bad cell or row. The message says where.
    pub fn read(path: impl AsRef<Path>, label: &str, ignore: &[&str]) -> Result<Self> {
        let ignore = ignore.iter().map(|&name| name.into()).collect();
        let path = path.as_ref().to_owned();
        let wanted = Wanted { label: label.into(), ignore, ..Wanted::default() };
        let dialect = Dialect { caller: Caller::Rust, ..Dialect::default() };
        Ok(Self { rows: table::load(&path, &dialect, &wanted)?, path, wanted })
    }

    /// Makes a table from memory. `values` go row by row, and `answers` has one for each row.
    ///
    /// # Errors
    /// If the lengths do not fit, a value is not finite, a column's name comes twice, or there are
    /// not 2 to 255 different answers.
    pub fn new(
        columns: &[impl AsRef<str>],
        values: Vec<f32>,
        answers: &[impl AsRef<str>],
    ) -> Result<Self> {
        let width = columns.len();
        let count = answers.len();
        let refuse =
            |problem: String| Err(Error::Usage(format!("the table cannot be made: {problem}.")));
        let classes = answers.iter().map(AsRef::as_ref).sorted().dedup().collect_vec();
        if width == 0 || width.checked_mul(count) != Some(values.len()) {
            return refuse(format!(
                "{} values are not {count} rows of {width} columns",
                values.len()
            ));
        } else if !columns.iter().map(AsRef::as_ref).all_unique() {
            return refuse("two columns have one name".into());
        } else if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let column = columns[at % width].as_ref();
            return refuse(format!("row {} has {} in column {column:?}", at / width, values[at]));
        } else if !(2..=MOST_CLASSES).contains(&classes.len()) {
            return refuse(format!(
                "it needs 2 to {MOST_CLASSES} classes, and has {}",
                classes.len()
            ));
        }
        let rows = Labelled {
            columns: columns.iter().map(|name| name.as_ref().into()).collect(),
            values,
            answers: answers
                .iter()
                .map(|own| classes.partition_point(|&name| name < own.as_ref()) as u8)
                .collect(),
            classes: classes.into_iter().map(String::from).collect(),

            rows: (0..).take(count).collect(),
            ..Labelled::default()
        };
        Ok(Self { path: "table".into(), wanted: Wanted::default(), rows })
    }

    pub(super) fn source(&self) -> Source<'_> {
        Source { path: &self.path, wanted: &self.wanted, table: &self.rows, caller: Caller::Rust }
    }

    /// The features' names, in the order of a row's values.
    pub fn columns(&self) -> &[String] {
        &self.rows.columns
    }

    /// The different answers, sorted. A class is an index into these.
    pub fn classes(&self) -> &[String] {
        &self.rows.classes
    }

    /// Each row's values, and its class.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (&[f32], usize)> {
        self.rows
            .values
            .chunks(self.rows.columns.len())
            .zip(self.rows.answers.iter().map(|&class| class.into()))
    }
}
