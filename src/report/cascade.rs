//! A cascade run's results: the stored form, the table, and the page with its plot.

use serde::{Deserialize, Serialize};

use super::csv;
use super::document::{Block, Document, cells, duration, fixed, or_blank};
use super::header::{Body, Files, Header};
use super::hull::Point;
use super::plot::{Mark, Plot, Series};

/// docs/results.md describes each field.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cascades {
    pub settings: CascadesSettings,
    pub stages: Vec<Stage>,
    pub results: Vec<MethodRow>,
    pub solves: Vec<Solve>,
    /// The seeds that `results` are the means of. A run of one seed lists none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub seed: u64,
    pub results: Vec<MethodRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CascadesSettings {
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
    /// The budget of stopping every row here.
    pub budget: f64,
    pub train_error: f64,
    pub test_error: f64,
    pub steps: usize,
    pub converged: bool,
}

/// One method. The figures are on test data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MethodRow {
    pub method: String,
    pub target_error: f64,
    /// `None` if no cascade reaches the target.
    pub budget: Option<f64>,
    pub published: Option<f64>,
    /// The name of what is swept.
    pub knob: String,
    pub cascades: Vec<Swept>,
    pub hull: Vec<Point>,
    /// The cascade that was saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Saved>,
    /// Present if the budget is a mean over seeds. The other fields are then the first seed's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
}

/// The cheapest cascade that reaches the target on the training rows, or else the one that errs
/// least there. Its figures are on the test rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    pub file: String,
    pub knob: f64,
    pub budget: f64,
    pub error: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub parts: usize,
    /// The sample standard deviation.
    pub budget: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Swept {
    pub knob: f64,
    pub budget: f64,
    pub error: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Solve {
    pub name: String,
    pub method: String,
    pub alpha: f64,
    pub status: String,
    pub iterations: usize,
    pub gap: Option<f64>,
    /// `None` unless the status is optimal.
    pub objective: Option<f64>,
    pub seconds: f64,
}

const LEGEND: &str = "Budget is the mean cost on test rows, from 0 for the first sensor alone to 1 for all.\n\
    It is read off the lower convex hull of each method's sweep. lp-shifted, lp-confidence and\n\
    lp-stagewise are ours, and not in the paper. Each policy was chosen on the training rows.";

impl Body for Cascades {
    fn document(&self, header: &Header) -> Document {
        let CascadesSettings { quick, train_rows, test_rows, .. } = self.settings;
        let rows = Block::line(format!("{train_rows} training and {test_rows} test rows"));
        let remarks = Block::Text([LEGEND.into()].into_iter().chain(self.solver()).collect());
        let mut details = vec![Block::heading("Error against budget"), Block::Plot(self.plot())];
        if !self.solves.is_empty() {
            details.extend([Block::heading("Programs"), self.programs()]);
        }
        Document {
            title: match self.parts.len() {
                0 => header.title(quick, &format!("seed {}", header.seed)),
                count => header.title(quick, &format!("means of {count} seeds")),
            },
            body: vec![rows, self.stage_table(), self.budgets(), remarks],
            details,
            summary: None,
        }
    }

    fn curve_files(&self) -> Files {
        let lines = self.results.iter().flat_map(|row| {
            row.cascades.iter().map(|at| cells![row.method, at.knob, at.budget, at.error])
        });
        vec![("curves.csv".into(), csv::table("method,knob,budget,error", lines))]
    }
}

impl Cascades {
    fn budgets(&self) -> Block {
        let line = |row: &MethodRow| {
            let budget = row.budget.map_or("not reached".into(), |budget| fixed(budget, 3));
            let spread = row.spread.as_ref().and_then(|spread| spread.budget);
            let budget = budget + &or_blank(spread.map(|spread| format!(" ±{spread:.3}")));
            let saved = row.policy.as_ref().map(|at| format!("{:.3} ({:.3})", at.budget, at.error));
            let [target, paper] = [fixed(row.target_error, 2), fixed(row.published, 2)];
            cells![row.method, target, budget, paper, or_blank(saved)]
        };
        let rows = || self.results.iter();
        let paper = rows().any(|row| row.published.is_some()).then_some("paper");
        let saved = rows().any(|row| row.policy.is_some()).then_some("policy's budget (error)");
        let header = cells!["method", "target error", "budget", or_blank(paper), or_blank(saved)];
        Block::table(header, rows().map(line), 1)
    }

    fn stage_table(&self) -> Block {
        let line = |(number, stage): (usize, &Stage)| {
            let shares = [stage.budget, stage.train_error, stage.test_error];
            [cells![number, stage.features], shares.map(|share| fixed(share, 3)).into()].concat()
        };
        let header = cells!["stage", "features", "budget", "train error", "test error"];
        Block::table(header, (1..).zip(&self.stages).map(line), 1)
    }

    fn solver(&self) -> Option<String> {
        let solved = || self.solves.iter().filter(|solve| solve.objective.is_some());
        let most = solved().map(|solve| solve.iterations).max()?;
        let gap = solved().filter_map(|solve| solve.gap).fold(0.0, f64::max);
        let [count, all] = [solved().count(), self.solves.len()];
        Some(format!(
            "Solved {count} of {all} programs, in at most {most} iterations, to a gap of at most {gap:.1e}."
        ))
    }

    fn programs(&self) -> Block {
        let line = |Solve { name, alpha, objective, gap, iterations, seconds, .. }: &Solve| {
            let objective = objective.map_or("not converged".into(), |value| fixed(value, 4));
            let gap = or_blank(gap.map(|gap| format!("{gap:.1e}")));
            cells![name, fixed(*alpha, 4), objective, gap, iterations, duration(*seconds)]
        };
        let header = cells!["program", "alpha", "objective", "gap", "iterations", "time"];
        Block::table(header, self.solves.iter().map(line), 1)
    }

    fn plot(&self) -> Plot {
        let hull = |MethodRow { method, knob, cascades, hull, .. }: &MethodRow| {
            let corner = |&Point { budget, error }: &Point| {
                let swept = cascades.iter().find(|at| at.budget == budget && at.error == error);
                let knob = or_blank(swept.map(|at| format!(", {knob} {:.4}", at.knob)));
                let label = format!("{method}{knob}: budget {budget:.3}, error {error:.4}");
                Mark::new(budget, error, label)
            };
            Series::line(method, hull.iter().map(corner))
        };
        let target = self.results.first().map(|row| {
            Series::line("target error", [0.0, 1.0].map(|end| Mark::new(end, row.target_error, "")))
        });
        Plot::new("budget", "test error", self.results.iter().map(hull).chain(target))
    }
}
