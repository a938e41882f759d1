//! The results of `engine recalibrate`.

use serde::{Deserialize, Serialize};

use super::bracketing::{Figures, PolicyRow, ratio};
use super::classes::ClassFigures;
use super::csv;
use super::document::{Block, Document, cells, fixed};
use super::header::{Body, Files, Header};
use super::plot::{Mark, Plot, Series};

/// docs/results.md describes each field. The figures are on the calibration rows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recalibration {
    pub settings: RecalibrationSettings,
    /// The policy with its old thresholds.
    pub before: Figures,
    pub results: Vec<PolicyRow>,
    pub curve: Vec<Figures>,
    pub summary: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecalibrationSettings {
    pub table: String,
    pub label: String,
    /// Of the policy's file.
    pub policy_sha256: String,
    pub delta: f64,
    /// These rows set the thresholds, and the calibration rows certified them.
    pub validation_rows: usize,
    pub calibration_rows: usize,
}

impl Body for Recalibration {
    fn document(&self, header: &Header) -> Document {
        let RecalibrationSettings { table, validation_rows, calibration_rows, .. } = &self.settings;
        let line = |name: &str, usage: f64, agreement: f64| {
            let local = ratio(agreement - usage, 1.0 - usage);
            cells![name, fixed(usage, 3), fixed(agreement, 4), fixed(local, 4)]
        };
        let new = self.results.iter().map(|row| line("new", row.usage, row.agreement));
        let lines =
            std::iter::once(line("old", self.before.usage, self.before.agreement)).chain(new);
        let mut body = vec![
            Block::line(format!(
                "{validation_rows} rows suggested thresholds, and {calibration_rows} others certified them. \
                 The figures are on those, so the new agreement is no estimate for further rows."
            )),
            Block::table(cells!["thresholds", "usage", "agreement", "local agreement"], lines, 1),
        ];
        let [classes, every_class] =
            ClassFigures::tables(self.results.first().map_or(&[], |row| &row.per_class));
        body.extend(classes);
        let curve = Series::line("at other thresholds", self.curve.iter().map(|at| at.mark("")));
        let new = self.results.iter().map(|row| Mark::new(row.agreement, row.usage, "new"));
        let (old, new) = (Series::dots("old", [self.before.mark("old")]), Series::dots("new", new));
        let plot = Plot::new("agreement", "usage: the share deferred", [curve, old, new]);
        Document {
            title: header.title(false, &format!("{table}, seed {}", header.seed)),
            body,
            details: [Block::heading("Usage against agreement"), Block::Plot(plot)]
                .into_iter()
                .chain(every_class)
                .collect(),
            summary: Some(self.summary.clone()),
        }
    }

    fn curve_files(&self) -> Files {
        let lines = self.curve.iter().map(|at| cells![at.usage, at.agreement]);
        vec![("curves.csv".into(), csv::table("usage,agreement", lines))]
    }
}
