//! Several fits side by side. Each is a policy of its own, so nothing is averaged.

use serde::{Deserialize, Serialize};

use super::bracketing::{Bracketing, Figures, PolicyRow};
use super::csv;
use super::document::{Block, Document, cells, fixed, or_blank, printable};
use super::fit_cascade::{CascadeRow, FittedCascade};
use super::header::{Body, Files, Header, Report};
use super::plot::{Plot, Series};
use super::recalibration::Recalibration;

/// docs/results.md describes each field.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fits {
    pub results: Vec<Entry<PolicyRow>>,
    pub cascades: Vec<Entry<CascadeRow>>,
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

impl<T> Entry<T> {
    fn new(run: &str, seed: u64, table: &str, model: &str, curve: &[Figures], row: T) -> Self {
        let [run, table, model] = [run, table, model].map(String::from);
        Self { run, table, model, seed, row, curve: curve.into() }
    }

    /// Its line of a table, which ends with these figures.
    fn line(&self, is_certified: bool, figures: Vec<String>) -> Vec<String> {
        let names = [&self.run, &self.table, &self.model].map(|name| printable(name));
        [names.into(), cells![if is_certified { "yes" } else { "no" }, self.seed], figures].concat()
    }
}

impl Fits {
    pub fn add_fit(&mut self, run: &str, Report { header, body }: Report<Bracketing>) {
        let Some(fit) = body.fit else { return };
        let corners = body.curves.first().map_or(&[][..], |curve| &curve.corners);
        let curve = if fit.curve.is_empty() { corners } else { &fit.curve };
        let entry = |row| Entry::new(run, header.seed, &fit.table, &fit.model, curve, row);
        self.results.extend(body.results.into_iter().map(entry));
    }

    pub fn add_recalibration(&mut self, run: &str, Report { header, body }: Report<Recalibration>) {
        let Recalibration { settings, results, curve, .. } = body;
        let entry =
            |row| Entry::new(run, header.seed, &settings.table, "recalibrated", &curve, row);
        self.results.extend(results.into_iter().map(entry));
    }

    pub fn add_cascade(&mut self, run: &str, Report { header, body }: Report<FittedCascade>) {
        let entry = |row| Entry::new(run, header.seed, &body.settings.table, "cascade", &[], row);
        self.cascades.extend(body.results.into_iter().map(entry));
    }
}

impl Body for Fits {
    fn document(&self, _: &Header) -> Document {
        let header = |rest: Vec<String>| {
            [cells!["run", "table", "model", "certified", "seed"], rest].concat()
        };
        let policy = |entry @ Entry { row, .. }: &Entry<PolicyRow>| {
            let [agreement, local] = [fixed(row.agreement, 4), fixed(row.local_agreement, 4)];
            let bytes = or_blank(row.size.and_then(|size| size.bytes));
            let figures = cells![row.target, fixed(row.usage, 3), agreement, local, bytes];
            entry.line(row.certificate.is_some(), figures)
        };
        let cascade = |entry @ Entry { row, .. }: &Entry<CascadeRow>| {
            let [budget, cost] = [fixed(row.budget, 3), fixed(row.cost, 3)];
            let figures = cells![row.target_budget, budget, cost, fixed(row.error, 4)];
            entry.line(row.certificate.is_some(), figures)
        };
        let title = format!("{} fits", self.results.len() + self.cascades.len());
        let mut document = Document { title, ..Document::default() };
        if !self.results.is_empty() {
            let names = header(cells!["target", "usage", "agreement", "local agreement", "bytes"]);
            document.body.push(Block::table(names, self.results.iter().map(policy), 4));
            let line = |fit: &Entry<PolicyRow>| {
                Series::line(&fit.run, fit.curve.iter().map(|at| at.mark("")))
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
            .flat_map(|fit| fit.curve.iter().map(|at| cells![fit.run, at.usage, at.agreement]));
        vec![("curves.csv".into(), csv::table("run,usage,agreement", lines))]
    }
}
