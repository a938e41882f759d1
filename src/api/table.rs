//! A table that a Rust caller has read or made.

use std::path::{Path, PathBuf};
use std::time::Instant;

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::fit::{FitOptions, ReadOptions, Source, training_rows};
use crate::progress::Bar;
use crate::tables::{self, Labelled, MOST_CLASSES, Missing, Origin, Wanted};

/// Rows of features, each with the big model's answer.
pub struct Table {
    path: PathBuf,
    pub(super) wanted: Wanted,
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
        let ReadOptions { ignore, categorical, keep, group, truth, mut dialect, .. } =
            options.clone();
        let wanted = Wanted { label: label.into(), truth, group, ignore, keep, categorical, only };
        dialect.missing = options.refuse_missing.then_some(Missing::Refuse).or(dialect.missing);
        dialect.sheet = options.sheet.clone().or(dialect.sheet);
        dialect.merge.extend_from_slice(&options.merge);
        let started = Instant::now();
        let bar = crate::caller::command().map(|_| Bar::new("Reading the table", 1));
        let mut rows = tables::load(origin, &dialect, &wanted)?;
        options
            .probabilities
            .iter()
            .try_for_each(|path| rows.read_probabilities(path, &dialect))?;
        bar.into_iter().for_each(Bar::finish);
        let seconds = started.elapsed().as_secs_f64();
        Ok(Self { rows, path: origin.path().into(), wanted, seconds })
    }

    /// Gives the big model's probabilities, for `fit` to learn from. They go row by row, with a row for each that the
    /// table was given, and a column for each of [`Self::classes`]. The certificate is still about the answers.
    ///
    /// # Errors
    /// If they have another shape, are no probabilities, or seem to be in another order.
    pub fn set_probabilities(&mut self, values: &[f32], columns: usize) -> Result<()> {
        self.rows
            .take_probabilities(values, columns)
            .map_err(|refusal| refusal.error("`probabilities`".as_ref()))
    }

    /// Says how much each row that the table was given counts when `fit` trains and chooses a model. The certificate
    /// and the figures count every row alike.
    ///
    /// # Errors
    /// If there is not one weight for each row, one is negative or not finite, or all are 0.
    pub fn set_weights(&mut self, weights: &[f32]) -> Result<()> {
        let rows = self.rows.file_rows;
        let problem = match weights.iter().position(|weight| !(0.0..=f32::MAX).contains(weight)) {
            _ if weights.len() != rows => {
                format!("there are {} weights for {rows} rows", weights.len())
            }
            Some(row) => format!("row {row} has the weight {}", weights[row]),
            None if weights.iter().all(|&weight| weight == 0.0) => "every weight is zero".into(),
            None => {
                self.rows.weights =
                    self.rows.rows.iter().map(|&row| weights[row as usize]).collect();
                return Ok(());
            }
        };
        Err(Error::Usage(format!(
            "{problem}. Give each row a finite weight from 0 up, and some a weight above 0."
        )))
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
        if self.rows.categories.is_empty() && self.rows.sparse.is_none() {
            return Ok(());
        }
        let fix = "Give it dense columns of numbers, or use `fit`.";
        let problem = "has categories, missing values or sparse rows, which only `fit` takes";
        Err(Error::file(&self.path, problem, fix))
    }

    /// Makes a table from memory. `values` go row by row, and `answers` has one for each row.
    /// Every column is a feature, and rows that are copies stay on one side of every split.
    ///
    /// # Errors
    /// If the lengths do not fit, a value is not finite, a column's name comes twice, or there are
    /// not 2 to 4,096 different answers.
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
        let class_of = |answer: &str| classes.partition_point(|&name| name < answer) as u16;
        let mut rows = Labelled {
            columns: columns.iter().map(|name| name.as_ref().into()).collect(),
            values,
            answers: answers.iter().map(|answer| class_of(answer.as_ref())).collect(),
            classes: classes.into_iter().map(String::from).collect(),
            rows: (0..).take(count).collect(),
            file_rows: count,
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
    /// of the table's, which is not the policy's if its training rows lacked one of them. A sparse table gives no values.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = (&[f32], usize)> {
        let values = |at| if self.rows.sparse.is_some() { &[] } else { self.rows.row(at) };
        self.rows.answers.iter().enumerate().map(move |(at, &class)| (values(at), class.into()))
    }
}
