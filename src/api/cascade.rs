//! Fitting a cascade of sensors.

use std::path::Path;

use super::engine::Engine;
use super::table::{ReadOptions, Table};
use crate::certify::DELTA;
use crate::error::{Error, Result};
use crate::fit::cascade::{Options, run};
use crate::methods::cascade::{self, Method as CascadeMethod};
use crate::policy::Policy;
use crate::report::Results;
use crate::tables::Origin;

const MOST_SENSORS: usize = 32;

/// Columns that are bought together.
#[derive(Clone, Debug)]
pub struct Sensor {
    /// Their names.
    pub columns: Vec<String>,
    /// What reading them costs, from 0 up.
    pub cost: f64,
}

/// How to fit a cascade. Start from the default, and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CascadeOptions {
    /// There are 2 to 32, in the order of reading.
    pub sensors: Vec<Sensor>,
    /// The mean cost to stay within, from 0 for the first sensor alone to 1 for all of them.
    pub budget: f64,
    /// With this, the error and the mean cost are bounded with probability `1 - delta`. The default
    /// is 0.05.
    pub delta: Option<f64>,
    /// Draws the split. The default is 0.
    pub seed: u64,
    /// How the frame is read.
    pub reading: ReadOptions,
    /// The methods to pick from. If empty, all of them.
    pub methods: Vec<CascadeMethod>,
    /// Whether to take fewer rows and knob values.
    pub quick: bool,
    /// The number of values of each method's knob, from 1 to 1,024. The default is 16.
    pub grid: Option<usize>,
    /// The most rows to train on. The default is 50,000.
    pub train_rows: Option<usize>,
}

impl Default for CascadeOptions {
    fn default() -> Self {
        let (sensors, budget, seed, reading, methods, quick, grid, train_rows) = Default::default();
        Self {
            sensors,
            budget,
            delta: Some(DELTA),
            seed,
            reading,
            methods,
            quick,
            grid,
            train_rows,
        }
    }
}

/// A cascade, and how it fared on test rows that played no part in making it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FittedCascade {
    /// The cascade.
    pub policy: Policy,
    /// The share that it did not answer rightly.
    pub error: f64,
    /// The mean cost, in the sensors' own units.
    pub cost: f64,
    /// All the results, as the command's `results.json` has them.
    pub json: String,
    /// The same in every form.
    pub results: Results,
}

impl Engine {
    /// Does what `engine fit-cascade` does, for a table that [`CascadeOptions::read`] has read with these options.
    ///
    /// # Errors
    /// If an option is out of range, the table has other columns, or the device fails.
    pub fn fit_cascade_to(&self, table: &Table, options: &CascadeOptions) -> Result<FittedCascade> {
        let CascadeOptions { ref sensors, budget, delta, seed, quick, .. } = *options;
        if table.source().wanted.only != options.columns()? {
            return Err(Error::Usage(
                "the table was read for other sensors. Use `CascadeOptions::read`.".into(),
            ));
        }
        // The table has the sensors' columns in their order. An array's name stands for all of its columns.
        let (mut places, mut widths) = (0.., table.rows.widths.iter());
        let placed = |Sensor { columns, cost }: &Sensor| cascade::Sensor {
            name: columns.join(","),
            columns: places.by_ref().take(widths.by_ref().take(columns.len()).sum()).collect(),
            cost: *cost,
        };
        let options = Options {
            sensors: sensors.iter().map(placed).collect(),
            budget,
            delta,
            methods: CascadeMethod::chosen(&options.methods),
            grid: options.grid.unwrap_or(if quick { 4 } else { 16 }),
            train_rows: options.train_rows.unwrap_or(if quick { 1_000 } else { 50_000 }),
            quick,
            seed,
            threads: self.threads,
        };
        let (policy, [error, cost], results) = run(&self.context, &table.source(), &options)?;
        Ok(FittedCascade { policy, error, cost, json: results.json()?, results })
    }
}

impl CascadeOptions {
    /// Reads the sensors' columns of a file.
    ///
    /// # Errors
    /// If an option is out of range, or as for [`Table::read`].
    pub fn read(&self, path: impl AsRef<Path>, label: &str) -> Result<Table> {
        self.table(Origin::Path(path.as_ref()), label)
    }

    pub(super) fn table(&self, origin: Origin<'_>, label: &str) -> Result<Table> {
        Table::load(origin, label, &self.reading, self.columns()?)
    }

    /// The sensors' columns, if all options are in range.
    fn columns(&self) -> Result<Vec<String>> {
        let is_sound = |Sensor { columns, cost }: &Sensor| {
            !columns.is_empty() && (*cost == 0.0 || (1e-30..=1e30).contains(cost))
        };
        let problem = if !((2..=MOST_SENSORS).contains(&self.sensors.len())
            && self.sensors.iter().all(is_sound))
        {
            &format!(
                "a cascade takes from 2 to {MOST_SENSORS} sensors, each with a column and a cost from 0 up."
            )
        } else if !((0.0..=1.0).contains(&self.budget)
            && self.delta.is_none_or(|delta| (1e-100..=0.5).contains(&delta)))
        {
            "the budget must be from 0 to 1, and delta above 0 and at most 0.5."
        } else if self.train_rows == Some(0)
            || self.grid.is_some_and(|grid| !(1..=1024).contains(&grid))
        {
            "a cascade needs a training row, and a grid of 1 to 1024 values."
        } else {
            return Ok(self.sensors.iter().flat_map(|sensor| sensor.columns.clone()).collect());
        };
        Err(Error::Usage(problem.into()))
    }
}
