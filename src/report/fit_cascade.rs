//! The results of `engine fit-cascade`: the stored form, the text, the page and the curves.

use serde::{Deserialize, Serialize};

use super::csv;
use super::document::{Block, Document, cells, five_figures, fixed};
use super::header::{Body, Files, Header};
use super::hull::Point;
use super::plot::{Mark, Plot, Series};

/// docs/results.md describes each field.
#[derive(Debug, Serialize, Deserialize)]
pub struct FittedCascade {
    pub settings: FitCascadeSettings,
    pub sensors: Vec<SensorUse>,
    /// The cascade that was chosen.
    pub results: Vec<CascadeRow>,
    pub curves: Vec<Curve>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FitCascadeSettings {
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
    /// The error if every row stopped after it.
    pub validation_error: f64,
}

/// The figures are on test data.
#[derive(Debug, Serialize, Deserialize)]
pub struct CascadeRow {
    /// `fixed` stops every row at one stage, and has no knob.
    pub method: String,
    pub knob: Option<f64>,
    pub target_budget: f64,
    pub budget: f64,
    /// The mean cost, in the sensors' own units.
    pub cost: f64,
    pub error: f64,
    pub validation: Point,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Bounds>,
}

/// With probability `1 - delta`, the true error, mean cost and budget are all at most these.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub error: f64,
    pub cost: f64,
    pub budget: f64,
    pub delta: f64,
    /// How many calibration rows there were.
    pub rows: usize,
}

/// A method's lower hull on validation data.
#[derive(Debug, Serialize, Deserialize)]
pub struct Curve {
    pub method: String,
    pub corners: Vec<Point>,
}

impl Body for FittedCascade {
    fn document(&self, header: &Header) -> Document {
        let FitCascadeSettings { quick, table, test_rows, .. } = &self.settings;
        let sensor = |SensorUse { name, cost, read, validation_error }: &SensorUse| {
            cells![name, cost, fixed(*read, 3), fixed(*validation_error, 3)]
        };
        let columns = cells!["sensor", "cost", "share read", "validation error if all stop here"];
        let most: f64 = self.sensors.iter().map(|sensor| sensor.cost).sum();
        let summary = |row: &CascadeRow| {
            let CascadeRow { method, target_budget, budget, cost, error, validation, .. } = row;
            let promise = row.certificate.map_or(String::new(), |Bounds { error, cost, delta, .. }| {
                let [confidence, cost] = [100.0 * (1.0 - delta), cost].map(five_figures);
                format!(" With {confidence}% confidence, on new rows like these its error is at most {error} and its mean cost at most {cost}.")
            });
            format!(
                "The cascade ({method}) answers {:.1}% of {test_rows} test rows rightly, at a mean cost of {cost:.3} out of {most}: \
                 a budget of {budget:.3}. It was chosen for {:.3} on validation rows, within {target_budget}.{promise}",
                100.0 * (1.0 - error),
                validation.budget,
            )
        };
        let mark = |&Point { budget, error }: &Point| {
            Mark::new(budget, error, format!("budget {budget:.3}, error {error:.4}"))
        };
        let hull = |curve: &Curve| Series::line(&curve.method, curve.corners.iter().map(mark));
        let chosen = Series::dots("chosen", self.results.iter().map(|row| mark(&row.validation)));
        let plot =
            Plot::new("budget", "validation error", self.curves.iter().map(hull).chain([chosen]));
        Document {
            title: header.title(*quick, &format!("{table}, seed {}", header.seed)),
            body: vec![Block::table(columns, self.sensors.iter().map(sensor), 1)],
            details: vec![Block::heading("Error against budget"), Block::Plot(plot)],
            summary: self.results.first().map(summary),
        }
    }

    fn curve_files(&self) -> Files {
        let lines = self.curves.iter().flat_map(|curve| {
            curve.corners.iter().map(|at| cells![curve.method, at.budget, at.error])
        });
        vec![("curves.csv".into(), csv::table("method,budget,error", lines))]
    }
}
