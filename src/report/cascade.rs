//! A cascade run's results: the stored form, the table, and the page with its plot.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::html::{self, Series, paragraph};
use super::{KernelTime, curves, duration, plain_table, table};
use crate::cascade::lp::Status;

/// `results.json`. docs/cascades.md describes each field.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub version: String,
    pub experiment: String,
    pub device: String,
    pub hardware: String,
    pub threads: usize,
    pub seed: u64,
    pub settings: Settings,
    pub variants: BTreeMap<String, Vec<String>>,
    pub seconds: BTreeMap<String, f64>,
    pub stages: Vec<Stage>,
    pub results: Vec<Row>,
    pub solves: Vec<Solve>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile: Vec<KernelTime>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Settings {
    pub quick: bool,
    pub methods: Vec<String>,
    pub alpha_values: usize,
    pub share_values: usize,
    pub train_rows: usize,
    pub test_rows: usize,
    pub data_dir: Option<String>,
    pub data_sha256: String,
}

/// A sensor, and the classifier that follows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stage {
    pub features: usize,
    pub cost: f64,
    /// Of stopping every row here.
    pub budget: f64,
    pub train_error: f64,
    pub test_error: f64,
    pub steps: usize,
    pub converged: bool,
}

/// One method. The figures are on test data.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub method: String,
    pub target_error: f64,
    /// `None` if no cascade reaches the target.
    pub budget: Option<f64>,
    pub published: Option<f64>,
    /// The name of what is swept.
    pub knob: String,
    pub cascades: Vec<Swept>,
    pub hull: Vec<Figures>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Swept {
    pub knob: f64,
    pub budget: f64,
    pub error: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Figures {
    pub budget: f64,
    pub error: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Solve {
    pub name: String,
    pub method: String,
    pub alpha: f64,
    pub status: Status,
    pub iterations: usize,
    pub gap: Option<f64>,
    /// `None` unless the status is optimal.
    pub objective: Option<f64>,
    pub seconds: f64,
}

const LEGEND: &str = "Budget is the mean cost on test rows, from 0 for the first sensor alone to 1 for all.\n\
    It is read off the lower convex hull of each method's sweep. lp-shifted, lp-confidence and\n\
    lp-stagewise are ours, and not in the paper.";

pub(super) fn with_header(
    header: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> Vec<Vec<String>> {
    std::iter::once(header.iter().map(|&word| word.into()).collect()).chain(rows).collect()
}

impl Report {
    fn title(&self) -> String {
        format!("{}{}", self.experiment, if self.settings.quick { " (quick)" } else { "" })
    }

    fn setting(&self) -> String {
        let Self {
            seed, device, hardware, settings: Settings { train_rows, test_rows, .. }, ..
        } = self;
        format!(
            "seed {seed}, on {device} ({hardware})\n{train_rows} training and {test_rows} test rows"
        )
    }

    fn budgets(&self) -> Vec<Vec<String>> {
        let columns = if self.results.iter().any(|row| row.published.is_some()) { 4 } else { 3 };
        let cells = |row: &Row| {
            let budget = row.budget.map_or("not reached".into(), |budget| format!("{budget:.3}"));
            let paper = row.published.map_or_else(String::new, |budget| format!("{budget:.2}"));
            [row.method.clone(), format!("{:.2}", row.target_error), budget, paper][..columns]
                .to_vec()
        };
        with_header(
            &["method", "target error", "budget", "paper"][..columns],
            self.results.iter().map(cells),
        )
    }

    fn stage_rows(&self) -> Vec<Vec<String>> {
        let cells = |(number, stage): (usize, &Stage)| {
            let counts = [number, stage.features].map(|count| count.to_string());
            let shares = [stage.budget, stage.train_error, stage.test_error]
                .map(|share| format!("{share:.3}"));
            [&counts[..], &shares].concat()
        };
        with_header(
            &["stage", "features", "budget", "train error", "test error"],
            (1..).zip(&self.stages).map(cells),
        )
    }

    fn solver(&self) -> Option<String> {
        let solved = || self.solves.iter().filter(|solve| solve.status == Status::Optimal);
        let most = solved().map(|solve| solve.iterations).max()?;
        let gap = solved().filter_map(|solve| solve.gap).fold(0.0, f64::max);
        let (count, all) = (solved().count(), self.solves.len());
        Some(format!(
            "Solved {count} of {all} programs, in at most {most} iterations, to a gap of at most {gap:.1e}."
        ))
    }

    fn stage_times(&self) -> Vec<(&str, f64)> {
        let methods = self.settings.methods.iter().map(String::as_str);
        let parts = ["data", "classifiers"].into_iter().chain(methods).chain(["total"]);
        parts.filter_map(|part| Some((part, *self.seconds.get(part)?))).collect()
    }

    /// Every cascade of each sweep.
    pub fn csv(&self) -> Vec<u8> {
        let lines = self.results.iter().flat_map(|row| {
            row.cascades.iter().map(|Swept { knob, budget, error }| {
                vec![row.method.clone(), knob.to_string(), budget.to_string(), error.to_string()]
            })
        });
        curves::to_csv(with_header(&["method", "knob", "budget", "error"], lines))
    }

    pub fn text(&self) -> String {
        let (stages, budgets) = (plain_table(self.stage_rows(), 1), plain_table(self.budgets(), 1));
        let mut text =
            format!("{}, {}\n\n{stages}\n\n{budgets}\n\n{LEGEND}\n", self.title(), self.setting());
        text.extend(self.solver().map(|line| line + "\n"));
        text.extend(self.notes.iter().map(|note| format!("Note: {note}\n")));
        let timed = self.stage_times().into_iter().map(|(part, time)| format!("{part} {time:.1}"));
        text += &format!("\nSeconds: {}\n", Vec::from_iter(timed).join(", "));
        if !self.profile.is_empty() {
            text += &format!("\n{}\n", table::profile(&self.profile));
        }
        text
    }

    fn plot(&self) -> String {
        let hull = |row: &Row| {
            let corner = |&Figures { budget, error }: &Figures| {
                let swept = row
                    .cascades
                    .iter()
                    .find(|swept| (swept.budget, swept.error) == (budget, error));
                let knob = swept
                    .map_or_else(String::new, |swept| format!(", {} {:.4}", row.knob, swept.knob));
                (
                    budget,
                    error,
                    format!("{}{knob}: budget {budget:.3}, error {error:.4}", row.method),
                )
            };
            Series {
                name: row.method.clone(),
                points: row.hull.iter().map(corner).collect(),
                joined: true,
            }
        };
        let target = self.results.first().map(|row| Series {
            name: "target error".into(),
            points: [0.0, 1.0].map(|budget| (budget, row.target_error, String::new())).into(),
            joined: true,
        });
        html::linear_plot(
            ["budget", "test error"],
            &Vec::from_iter(self.results.iter().map(hull).chain(target)),
        )
    }

    pub fn html(&self) -> String {
        let mut body = paragraph(&self.setting().replace('\n', ", "));
        body += &(html::table(&self.budgets()) + &paragraph(LEGEND));
        body.extend(self.notes.iter().map(|note| paragraph(&format!("Note: {note}"))));
        body += &format!("<h2>Error against budget</h2>\n{}", self.plot());
        body += &format!("<h2>Stages</h2>\n{}", html::table(&self.stage_rows()));
        if !self.solves.is_empty() {
            let cells = |solve: &Solve| {
                vec![
                    solve.name.clone(),
                    format!("{:.4}", solve.alpha),
                    solve.objective.map_or("not converged".into(), |value| format!("{value:.4}")),
                    solve.gap.map_or_else(String::new, |gap| format!("{gap:.1e}")),
                    solve.iterations.to_string(),
                    duration(solve.seconds),
                ]
            };
            let header = ["program", "alpha", "objective", "gap", "iterations", "time"];
            body += &format!(
                "<h2>Programs</h2>\n{}",
                html::table(&with_header(&header, self.solves.iter().map(cells)))
            );
        }
        body += &html::closing(&self.stage_times(), self.command.as_deref());
        html::page(&self.title(), &body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_opens_whole_and_its_text_stays_text() {
        let text = include_str!("../../tests/fixtures/cascade-format-1.json");
        let mut report: Report = serde_json::from_str(text).unwrap();
        let stored: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_value(&report).unwrap(), stored);
        (report.results[0].method, report.hardware) = ("<script>".into(), "<script>".into());
        report.notes.push("<script>".into());
        report.results[0].budget = None;
        assert!(report.text().contains("not reached") && !report.html().contains("<script"));
    }
}
