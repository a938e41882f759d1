//! What takes columns in memory, and so needs the feature `tables`.

use super::cascade::FittedCascade;
use super::engine::Engine;
use super::policy::Audit;
use super::table::Table;
use crate::error::{Error, Result};
use crate::fit::{CascadeOptions, Fitted, ReadOptions};
use crate::monitoring::{self, AuditOptions, Log, RecalibrateOptions};
use crate::policy::Policy;
use crate::tables::{self, Dialect, Frame, Missing, NO_GROUP, Origin};

fn dialect() -> Dialect {
    Dialect { missing: Some(Missing::Fill), keeps_infinities: true, ..Dialect::default() }
}

impl Table {
    /// Reads columns in memory as it would a file's.
    ///
    /// # Errors
    /// As for [`Self::read`].
    pub fn from_frame(frame: &Frame, label: &str, options: &ReadOptions) -> Result<Self> {
        Self::load(Origin::Frame(frame), label, options, Vec::new())
    }

    /// The same rows with the features of a frame, whose `label` has their answers. It is split as this
    /// table is, and every column of numbers is kept.
    ///
    /// # Errors
    /// As for [`Self::read`], or if the frame has other rows.
    pub fn with_features(&self, frame: &Frame, label: &str, options: &ReadOptions) -> Result<Self> {
        let keep = frame.names().map(String::from).collect();
        let ReadOptions { merge, refuse_missing, .. } = options.clone();
        let group = Some(NO_GROUP.into());
        let options = ReadOptions { keep, group, merge, refuse_missing, ..Default::default() };
        let mut table = Self::from_frame(frame, label, &options)?;
        if table.rows.answers != self.rows.answers {
            return Err(Error::Usage(
                "the new features must have the table's own rows and answers.".into(),
            ));
        }
        (table.rows.groups, table.rows.group) = (self.rows.groups.clone(), self.rows.group.clone());
        table.rows.probabilities.clone_from(&self.rows.probabilities);
        table.rows.truth.clone_from(&self.rows.truth);
        table.wanted.truth.clone_from(&self.wanted.truth);
        table.rows.notes.extend(self.source().grouping_notes().cloned());
        Ok(table)
    }
}

impl Engine {
    /// Does what `engine fit-cascade` does, and writes no results.
    ///
    /// # Errors
    /// If an option is out of range, the frame lacks a column or has a bad cell, or the device fails.
    pub fn fit_cascade(
        &self,
        frame: &Frame,
        label: &str,
        options: &CascadeOptions,
    ) -> Result<FittedCascade> {
        self.fit_cascade_to(&options.table(Origin::Frame(frame), label)?, options)
    }
}

impl Policy {
    /// A frame's rows, one after another, as [`Self::decide_rows`] takes them. Columns are matched
    /// by name, and categories by their text.
    ///
    /// # Errors
    /// If a column is absent, or a cell is text where a number should be.
    pub fn rows_of(&self, frame: &Frame) -> Result<Vec<f32>> {
        let mut rows = Vec::new();
        let dialect = Dialect { one_thread: true, ..dialect() };
        tables::blocks(Origin::Frame(frame), &dialect, &self.layout(&[]), |block| {
            block
                .rows()
                .iter()
                .for_each(|own| rows.extend(own.dense(self.columns.len(), &mut Vec::new())));
            Ok(())
        })?;
        Ok(rows)
    }

    /// Does what `engine audit` does. The column `label` has the big model's answers.
    ///
    /// # Errors
    /// If an option is out of range; if the frame lacks a column or has a bad cell; or if its rows are
    /// no random sample of new ones.
    pub fn audit(&self, frame: &Frame, label: &str, options: &AuditOptions) -> Result<Audit> {
        self.audit_log(Log { origin: Origin::Frame(frame), dialect: &dialect(), label }, options)
    }

    /// Does what `engine recalibrate` does. The figures are on the rows that certified the new policy.
    ///
    /// # Errors
    /// As for [`Self::audit`]; or if the rows are too few, or this is a cascade.
    pub fn recalibrate(
        &self,
        frame: &Frame,
        label: &str,
        options: &RecalibrateOptions,
    ) -> Result<Fitted> {
        let log = Log { origin: Origin::Frame(frame), dialect: &dialect(), label };
        monitoring::recalibrate(self, log, options)
    }
}
