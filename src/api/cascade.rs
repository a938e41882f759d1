//! Fitting a cascade of sensors.

use std::path::Path;

use super::engine::Engine;
use super::table::Table;
use crate::error::{Error, Result};
use crate::fit::{self, CascadeOptions, Sensor};
use crate::policy::Policy;
use crate::report::Results;
use crate::tables::Origin;

const MOST_SENSORS: usize = 32;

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
        if table.source().wanted.only != options.columns()? {
            return Err(Error::Usage(
                "the table was read for other sensors. Use `CascadeOptions::read`.".into(),
            ));
        }
        let (policy, [error, cost], results) =
            fit::cascade::run(&self.context, &table.source(), options, self.threads)?;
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
        let Self { sensors, budget, delta, grid, train_rows, .. } = self;
        let is_bad_delta = delta.is_some_and(|delta| !(1e-100..=0.5).contains(&delta));
        let problem = if !(2..=MOST_SENSORS).contains(&sensors.len())
            || !sensors.iter().all(is_sound)
        {
            &format!(
                "a cascade takes from 2 to {MOST_SENSORS} sensors, each with a column and a cost from 0 up.{}",
                crate::caller::choose(" Give --sensor once for each.", "")
            )
        } else if !(0.0..=1.0).contains(budget) || is_bad_delta {
            "the budget must be from 0 to 1, and delta above 0 and at most 0.5."
        } else if *train_rows == Some(0) || grid.is_some_and(|grid| !(1..=1024).contains(&grid)) {
            "a cascade needs a training row, and a grid of 1 to 1024 values."
        } else {
            return Ok(sensors.iter().flat_map(|sensor| sensor.columns.clone()).collect());
        };
        Err(Error::Usage(problem.into()))
    }
}
