//! A table that a Rust caller has read or made.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::data::table::{self, Dialect, Frame, Labelled, Missing, Origin, Wanted};
use crate::error::{Caller, Error, Result};
use crate::experiments::fit::Source;
use crate::policy::MOST_CLASSES;

/// How to read a table. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The columns that are no features.
    pub ignore: Vec<String>,
    /// The columns that hold categories, whatever they look like.
    pub categorical: Vec<String>,
    /// Rows that share this column's value stay on one side of every split.
    pub group: Option<String>,
    /// Whether a missing value is an error. By default a policy learns to fill it.
    pub refuse_missing: bool,
    /// The sheet of a workbook that has several.
    pub sheet: Option<String>,
}

/// Rows of features, each with the big model's answer.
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
        Self::read_with(path, label, &ReadOptions { ignore, ..ReadOptions::default() })
    }

    /// The same with more options.
    ///
    /// # Errors
    /// As for [`Self::read`].
    pub fn read_with(path: impl AsRef<Path>, label: &str, options: &ReadOptions) -> Result<Self> {
        Self::load(Origin::Path(path.as_ref()), label, options, Vec::new())
    }

    /// Reads columns in memory as it would a file's.
    ///
    /// # Errors
    /// As for [`Self::read`].
    pub fn from_frame(frame: &Frame, label: &str, options: &ReadOptions) -> Result<Self> {
        Self::load(Origin::Frame(frame), label, options, Vec::new())
    }

    pub(super) fn load(
        origin: Origin<'_>,
        label: &str,
        options: &ReadOptions,
        only: Vec<String>,
    ) -> Result<Self> {
        let ReadOptions { ignore, categorical, group, refuse_missing, sheet } = options.clone();
        let wanted = Wanted { label: label.into(), truth: None, group, ignore, categorical, only };
        let missing = refuse_missing.then_some(Missing::Refuse);
        let dialect = Dialect { caller: Caller::Rust, missing, sheet, ..Dialect::default() };
        Ok(Self {
            rows: table::load(origin, &dialect, &wanted)?,
            path: origin.path().into(),
            wanted,
        })
    }

    /// A net of the caller's own takes the columns as they are.
    pub(super) fn check_plain(&self) -> Result<()> {
        if self.rows.categories.is_empty() {
            return Ok(());
        }
        let fix = "Encode them as numbers, leave those columns out, or use `fit`.";
        Err(Error::file(
            &self.path,
            "has categories or missing values, which only `fit` takes",
            fix,
        ))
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

    /// Each row's values, and its class. A missing value is NaN. A category has a code among all
    /// of the table's, which is not the policy's if its training rows lacked one of them.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (&[f32], usize)> {
        self.rows
            .values
            .chunks(self.rows.columns.len())
            .zip(self.rows.answers.iter().map(|&class| class.into()))
    }
}
