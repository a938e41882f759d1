//! Several fits side by side. Each is a policy of its own, so nothing is averaged.

use serde::{Deserialize, Serialize};

use super::bracketing::{Bracketing, Figures, Row};
use super::csv;
use super::document::{Block, Document, cells, fixed, printable};
use super::fit_cascade::{self, FittedCascade};
use super::header::{Body, Files, Header, Report};
use super::plot::{Mark, Plot, Series};
use super::recalibration::Recalibration;

/// docs/results.md describes each field.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fits {
    pub results: Vec<Entry<Row>>,
    pub cascades: Vec<Entry<fit_cascade::Row>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry<T> {
    /// The folder, as it was named.
    pub run: String,
    pub table: String,
    pub model: String,
    pub seed: u64,
    pub row: T,
    pub curve: Vec<Figures>,
}

fn entry<T>(
    run: &str,
    header: &Header,
    [table, model]: [&str; 2],
    curve: &[Figures],
    row: T,
) -> Entry<T> {
    Entry {
        run: run.into(),
        table: table.into(),
        model: model.into(),
        seed: header.seed,
        row,
        curve: curve.into(),
    }
}

impl Fits {
    pub fn add_fit(&mut self, run: &str, Report { header, body }: Report<Bracketing>) {
        let Some(fit) = body.fit else { return };
        let corners = body.curves.first().map_or(&[][..], |curve| &curve.corners);
        let curve = if fit.curve.is_empty() { corners } else { &fit.curve };
        let own = |row| entry(run, &header, [&fit.table, &fit.model], curve, row);
        self.results.extend(body.results.into_iter().map(own));
    }

    pub fn add_recalibration(&mut self, run: &str, Report { header, body }: Report<Recalibration>) {
        let own =
            |row| entry(run, &header, [&body.settings.table, "recalibrated"], &body.curve, row);
        self.results.extend(body.results.into_iter().map(own));
    }

    pub fn add_cascade(&mut self, run: &str, Report { header, body }: Report<FittedCascade>) {
        let own = |row| entry(run, &header, [&body.settings.table, "cascade"], &[], row);
        self.cascades.extend(body.results.into_iter().map(own));
    }
}

impl<T> Entry<T> {
    fn start(&self, is_certified: bool) -> Vec<String> {
        let certified = if is_certified { "yes" } else { "no" };
        cells![
            printable(&self.run),
            printable(&self.table),
            printable(&self.model),
            certified,
            self.seed
        ]
    }
}

impl Body for Fits {
    fn document(&self, _: &Header) -> Document {
        let header = |rest: Vec<String>| {
            [cells!["run", "table", "model", "certified", "seed"], rest].concat()
        };
        let policy = |own @ Entry { row, .. }: &Entry<Row>| {
            let bytes =
                row.size.and_then(|size| size.bytes).map_or(String::new(), |own| own.to_string());
            let figures = cells![
                row.target,
                fixed(row.usage, 3),
                fixed(row.agreement, 4),
                fixed(row.local_agreement, 4),
                bytes
            ];
            [own.start(row.certificate.is_some()), figures].concat()
        };
        let cascade = |own @ Entry { row, .. }: &Entry<fit_cascade::Row>| {
            let figures = cells![
                row.target_budget,
                fixed(row.budget, 3),
                fixed(row.cost, 3),
                fixed(row.error, 4)
            ];
            [own.start(row.certificate.is_some()), figures].concat()
        };
        let mut document = Document {
            title: format!("{} fits", self.results.len() + self.cascades.len()),
            ..Document::default()
        };
        if !self.results.is_empty() {
            let names = header(cells!["target", "usage", "agreement", "local agreement", "bytes"]);
            document.body.push(Block::table(names, self.results.iter().map(policy), 4));
            let line = |own: &Entry<Row>| {
                Series::line(
                    &own.run,
                    own.curve.iter().map(|at| Mark::new(at.agreement, at.usage, "")),
                )
            };
            let plot =
                Plot::new("agreement", "usage: the share deferred", self.results.iter().map(line));
            document.details.extend([Block::heading("Usage against agreement"), Block::Plot(plot)]);
        }
        if !self.cascades.is_empty() {
            let names = header(cells!["allowed", "budget", "mean cost", "error"]);
            document.body.push(Block::table(names, self.cascades.iter().map(cascade), 4));
        }
        document
    }

    fn curve_files(&self) -> Files {
        let lines = self
            .results
            .iter()
            .flat_map(|own| own.curve.iter().map(|at| cells![own.run, at.usage, at.agreement]));
        vec![("curves.csv".into(), csv::table("run,usage,agreement", lines))]
    }
}
