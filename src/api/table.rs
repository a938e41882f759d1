//! A table that a Rust caller has read or made.

use std::path::{Path, PathBuf};
use std::time::Instant;

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::fit::{FitOptions, Source, training_rows};
use crate::policy::MOST_CLASSES;
use crate::progress::Bar;
use crate::tables::{self, Dialect, Labelled, Missing, Origin, Wanted};

/// How to read a table. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The columns that are no features.
    pub ignore: Vec<String>,
    /// The columns that hold categories, whatever they look like.
    pub categorical: Vec<String>,
    /// The columns that are features, though they look like ids or times.
    pub keep: Vec<String>,
    /// Rows that share this column's value stay on one side of every split. By default an id that
    /// repeats is that column, and copies stay together too. `"none"` says that rows are independent.
    pub group: Option<String>,
    /// The first label of each pair is read as the second.
    pub merge: Vec<[String; 2]>,
    /// Whether a missing value is an error. By default a policy learns to fill it.
    pub refuse_missing: bool,
    /// The sheet of a workbook that has several.
    pub sheet: Option<String>,
    /// A column of true labels. It is no feature, and adds accuracy to the results.
    pub truth: Option<String>,
    /// How the file was saved, where that is not to be found from it. The fields above overrule it.
    pub dialect: Dialect,
}

/// Rows of features, each with the big model's answer.
pub struct Table {
    path: PathBuf,
    wanted: Wanted,
    pub(super) rows: Labelled,
    seconds: f64,
}

impl Table {
    /// Reads a file as `engine fit` does. Every column but `label`, those in `ignore`, and ids and
    /// times is a feature.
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

    pub(super) fn load(
        origin: Origin<'_>,
        label: &str,
        options: &ReadOptions,
        only: Vec<String>,
    ) -> Result<Self> {
        let ReadOptions {
            ignore,
            categorical,
            keep,
            group,
            merge,
            refuse_missing,
            sheet,
            truth,
            mut dialect,
        } = options.clone();
        let wanted = Wanted { label: label.into(), truth, group, ignore, keep, categorical, only };
        dialect.missing = refuse_missing.then_some(Missing::Refuse).or(dialect.missing);
        dialect.sheet = sheet.or(dialect.sheet);
        dialect.merge.extend(merge);
        let (started, bar) =
            (Instant::now(), crate::caller::command().map(|_| Bar::new("Reading the table", 1)));
        let rows = tables::load(origin, &dialect, &wanted)?;
        bar.into_iter().for_each(Bar::finish);
        Ok(Self {
            rows,
            path: origin.path().into(),
            wanted,
            seconds: started.elapsed().as_secs_f64(),
        })
    }

    /// The places of the rows that [`Engine::fit`](super::Engine::fit) trains on under these options.
    /// Whatever learns from the answers before `fit` does may see these rows alone, or else the
    /// certificate is false.
    ///
    /// # Errors
    /// If an option is out of range, or the rows are too few to certify.
    pub fn training_rows(&self, options: &FitOptions) -> Result<Vec<usize>> {
        training_rows(&self.source(), options)
    }

    /// The columns of numbers that were left out, since they look like ids or times.
    pub fn identifiers(&self) -> &[String] {
        &self.rows.identifiers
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
    /// Every column is a feature, and rows that are copies stay on one side of every split.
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
        let mut rows = Labelled {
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
        rows.group_copies();
        Ok(Self { path: "table".into(), wanted: Wanted::default(), rows, seconds: 0.0 })
    }

    pub(super) fn source(&self) -> Source<'_> {
        Source { path: &self.path, wanted: &self.wanted, table: &self.rows, seconds: self.seconds }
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
