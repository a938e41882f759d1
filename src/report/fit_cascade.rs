//! The results of `engine fit-cascade`: the stored form, the text, the page and the curves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cascade::{Figures, with_header};
use super::html::{self, Series, paragraph};
use super::{curves, plain_table};

/// `results.json`. docs/fit.md describes each field.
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
    pub seconds: BTreeMap<String, f64>,
    pub sensors: Vec<SensorUse>,
    /// The cascade that was chosen.
    pub results: Vec<Row>,
    pub curves: Vec<Curve>,
    pub command: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Settings {
    pub table: String,
    pub label: String,
    pub quick: bool,
    pub methods: Vec<String>,
    pub alpha_values: usize,
    pub train_rows: usize,
    pub validation_rows: usize,
    pub test_rows: usize,
    pub data_sha256: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SensorUse {
    pub name: String,
    pub cost: f64,
    /// The share of the test rows for which the cascade reads it.
    pub read: f64,
    /// If every row stopped after it.
    pub validation_error: f64,
}

/// The figures are on test data.
#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    /// `fixed` stops every row at one stage, and has no knob.
    pub method: String,
    pub knob: Option<f64>,
    pub target_budget: f64,
    pub budget: f64,
    /// The mean, in the sensors' own units.
    pub cost: f64,
    pub error: f64,
    pub validation: Figures,
}

/// A method's lower hull on validation data.
#[derive(Debug, Serialize, Deserialize)]
pub struct Curve {
    pub method: String,
    pub corners: Vec<Figures>,
}

impl Report {
    fn title(&self) -> String {
        let Self { seed, device, hardware, settings, .. } = self;
        let quick = if settings.quick { " (quick)" } else { "" };
        format!("fit-cascade{quick} of {}, seed {seed}, on {device} ({hardware})", settings.table)
    }

    fn sensor_rows(&self) -> Vec<Vec<String>> {
        let cells = |own: &SensorUse| {
            vec![
                own.name.clone(),
                own.cost.to_string(),
                format!("{:.3}", own.read),
                format!("{:.3}", own.validation_error),
            ]
        };
        with_header(
            &["sensor", "cost", "share read", "validation error if all stop here"],
            self.sensors.iter().map(cells),
        )
    }

    /// The notes, and last what the cascade does.
    fn remarks(&self) -> Vec<String> {
        let (most, rows) =
            (self.sensors.iter().map(|sensor| sensor.cost).sum::<f64>(), self.settings.test_rows);
        let summary = |Row { method, target_budget, budget, cost, error, validation, .. }: &Row| {
            format!(
                "The cascade ({method}) answers {:.1}% of {rows} test rows rightly, at a mean cost of {cost:.3} out of {most}: \
                 a budget of {budget:.3}. It was chosen for {:.3} on validation rows, within {target_budget}.",
                100.0 * (1.0 - error),
                validation.budget,
            )
        };
        self.notes
            .iter()
            .map(|note| format!("Note: {note}"))
            .chain(self.results.iter().map(summary))
            .collect()
    }

    pub fn text(&self) -> String {
        format!(
            "{}\n\n{}\n\n{}\n",
            self.title(),
            plain_table(self.sensor_rows(), 1),
            self.remarks().join("\n")
        )
    }

    pub fn html(&self) -> String {
        let point = |at: &Figures| {
            (at.budget, at.error, format!("budget {:.3}, error {:.4}", at.budget, at.error))
        };
        let hulls = self.curves.iter().map(|curve| Series {
            name: curve.method.clone(),
            points: curve.corners.iter().map(point).collect(),
            joined: true,
        });
        let chosen = Series {
            name: "chosen".into(),
            points: self.results.iter().map(|row| point(&row.validation)).collect(),
            joined: false,
        };
        let mut body = String::from_iter(self.remarks().iter().map(|text| paragraph(text)))
            + &html::table(&self.sensor_rows());
        body += "<h2>Error against budget</h2>\n";
        body += &html::linear_plot(
            ["budget", "validation error"],
            &Vec::from_iter(hulls.chain([chosen])),
        );
        let times = Vec::from_iter(self.seconds.iter().map(|(stage, &time)| (&stage[..], time)));
        html::page(&self.title(), &(body + &html::closing(&times, self.command.as_deref())))
    }

    pub fn csv(&self) -> Vec<u8> {
        let lines = self.curves.iter().flat_map(|Curve { method, corners }| {
            corners
                .iter()
                .map(|at| vec![method.clone(), at.budget.to_string(), at.error.to_string()])
        });
        curves::to_csv(with_header(&["method", "budget", "error"], lines))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_opens_whole() {
        let text = include_str!("../../tests/fixtures/fit-cascade-format-1.json");
        let report: Report = serde_json::from_str(text).unwrap();
        assert_eq!(
            serde_json::to_value(&report).unwrap(),
            serde_json::from_str::<serde_json::Value>(text).unwrap()
        );
    }
}
