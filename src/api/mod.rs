//! The public face of training: a device, a table, and fitting a policy.

mod dual;
pub mod sweep;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::data::table::{self, Dialect, Labelled, Wanted};
use crate::device::Choice;
use crate::error::{Caller, Error, Result};
use crate::experiments::fit::{self, FitOptions, Source};
use crate::policy::{MOST_CLASSES, Policy};
use crate::runtime::Context;

/// Rows of numbers, each with the big model's answer.
pub struct Table {
    path: PathBuf,
    wanted: Wanted,
    rows: Labelled,
}

impl Table {
    /// Reads a file as `engine fit` does. Every column but `label` and those in `ignore` is a feature.
    ///
    /// # Errors
    /// If the file cannot be read, or has a bad cell or row. The message says where.
    pub fn read(path: impl AsRef<Path>, label: &str, ignore: &[&str]) -> Result<Self> {
        let ignore = ignore.iter().map(|&name| name.into()).collect();
        let (path, wanted) =
            (path.as_ref().to_owned(), Wanted { label: label.into(), ignore, ..Wanted::default() });
        Ok(Self { rows: table::load(&path, &Dialect::default(), &wanted)?, path, wanted })
    }

    /// From memory. `values` go row by row, and `answers` has one for each row.
    ///
    /// # Errors
    /// If the lengths do not fit, a value is not finite, a column's name comes twice, or there are
    /// not 2 to 255 different answers.
    pub fn new(
        columns: &[impl AsRef<str>],
        values: Vec<f32>,
        answers: &[impl AsRef<str>],
    ) -> Result<Self> {
        let (width, count) = (columns.len(), answers.len());
        let refuse =
            |problem: String| Err(Error::Usage(format!("the table cannot be made: {problem}.")));
        let classes = Vec::from_iter(BTreeSet::from_iter(answers.iter().map(AsRef::as_ref)));
        if width == 0 || width.checked_mul(count) != Some(values.len()) {
            return refuse(format!(
                "{} values are not {count} rows of {width} columns",
                values.len()
            ));
        } else if BTreeSet::from_iter(columns.iter().map(AsRef::as_ref)).len() < width {
            return refuse("two columns have one name".into());
        } else if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            return refuse(format!(
                "row {} has {} in column {:?}",
                at / width,
                values[at],
                columns[at % width].as_ref()
            ));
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
            truth: None,
            rows: (0..).take(count).collect(),
            shape: None,
            widths: Vec::new(),
            notes: Vec::new(),
        };
        Ok(Self { path: "table".into(), wanted: Wanted::default(), rows })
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

/// A policy, and how it fared on test rows that played no part in making it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// If nothing could be certified it always defers, and has no certificate.
    pub policy: Policy,
    /// The share that it deferred.
    pub usage: f64,
    /// The share that it deferred, or answered as the big model did.
    pub agreement: f64,
    /// What was skipped, merged or left out on the way.
    pub notes: Vec<String>,
}

/// A device to train on. Progress goes to standard error.
pub struct Engine {
    context: Context,
    threads: usize,
}

impl Engine {
    /// `device` is `auto`, `cpu`, `cuda` or `cuda:N`. The CPU uses all its threads.
    ///
    /// # Errors
    /// If there is no such device. `auto` falls back to the CPU.
    pub fn open(device: &str) -> Result<Self> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let device = device.parse::<Choice>().map_err(Error::Usage)?.open(threads, Caller::Rust)?;
        let mut context = Context::new(device, &[])?;
        context.caller = Caller::Rust;
        crate::lab::tune::apply(&mut context);
        Ok(Self { context, threads })
    }

    /// Does what `engine fit` does, and writes no results.
    ///
    /// # Errors
    /// If an option is out of range, the rows are too few to certify, or the device fails.
    pub fn fit(&self, table: &Table, options: &FitOptions) -> Result<Fitted> {
        let source = Source { path: &table.path, wanted: &table.wanted, table: &table.rows };
        let fit::Outcome { policy, report, .. } =
            fit::run(&self.context, &source, options, self.threads)?;
        Ok(Fitted {
            policy,
            usage: report.results[0].usage,
            agreement: report.results[0].agreement,
            notes: report.notes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_or_an_option_that_will_not_do_is_refused() {
        let refusal = |columns: &[&str], values: &[f32], answers: &[&str]| {
            Table::new(columns, values.into(), answers).err().unwrap().to_string()
        };
        assert!(refusal(&["a"], &[1.0], &["x", "y"]).contains("2 rows"));
        assert!(refusal(&["a", "a"], &[1.0; 4], &["x", "y"]).contains("one name"));
        assert!(refusal(&["a"], &[1.0, f32::NAN], &["x", "y"]).contains("row 1 has NaN"));
        assert!(refusal(&["a"], &[1.0; 2], &["x", "x"]).contains("has 1"));
        let (table, options) = (
            Table::new(&["a"], vec![1.0; 2], &["y", "x"]).unwrap(),
            FitOptions { target: f64::NAN, ..FitOptions::default() },
        );
        assert!(table.rows().map(|(_, class)| class).eq([1, 0]));
        assert!(matches!(Engine::open("cpu").unwrap().fit(&table, &options), Err(Error::Usage(_))));
    }
}
