//! Fitting policies and cascades.

use std::sync::Arc;

use bracket_engine::{
    CascadeOptions, FitOptions, LocalModel, Missing, Prices, ReadOptions, Sensor, Table,
};
use clap::ValueEnum;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::frame::Frame;
use crate::machine::Machine;
use crate::policy::Policy;
use crate::{one_of, raised};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Shared {
    label: String,
    group: Option<String>,
    categorical: Vec<String>,
    ignore: Vec<String>,
    keep: Vec<String>,
    merge: Vec<[String; 2]>,
    missing: String,
    seed: u64,
    machine: Machine,
    truth: Option<String>,
    drop_bad_rows: bool,
    methods: Vec<String>,
    quick: bool,
    grid: Option<usize>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    target: f64,
    target_of: String,
    delta: f64,
    model: Option<String>,
    hidden: Option<Vec<usize>>,
    image: Option<Vec<usize>>,
    window: Option<Vec<usize>>,
    max_parameters: Option<usize>,
    max_bytes: Option<usize>,
    weights: Option<String>,
    split: Option<[f64; 4]>,
    guard: bool,
    per_class: bool,
    prices: Option<(f64, f64)>,
    select: String,
    fuse: bool,
    epochs: Option<usize>,
    batch: Option<usize>,
    rate: Option<f64>,
}

impl Shared {
    fn reading(&self) -> PyResult<ReadOptions> {
        let mut options = ReadOptions::default();
        options.ignore.clone_from(&self.ignore);
        options.categorical.clone_from(&self.categorical);
        options.keep.clone_from(&self.keep);
        options.merge.clone_from(&self.merge);
        options.group.clone_from(&self.group);
        options.truth.clone_from(&self.truth);
        options.refuse_missing = one_of::<Missing>("missing", &self.missing)? == Missing::Refuse;
        options.dialect.drop_bad_rows = self.drop_bad_rows;
        Ok(options)
    }

    fn methods<T: ValueEnum>(&self) -> PyResult<Vec<T>> {
        self.methods.iter().map(|name| one_of("methods", name)).collect()
    }
}

impl Settings {
    fn options(self, shared: &Shared) -> PyResult<FitOptions> {
        let mut options = FitOptions::default();
        options.target = self.target;
        options.target_of = one_of("target_of", &self.target_of)?;
        options.delta = self.delta;
        options.seed = shared.seed;
        options.model = self.model.map_or(Ok(LocalModel::Auto), |name| one_of("model", &name))?;
        options.hidden = self.hidden;
        options.image = self.image;
        options.window = self.window;
        options.max_parameters = self.max_parameters;
        options.max_bytes = self.max_bytes;
        options.weights = self.weights.map(|name| one_of("weights", &name)).transpose()?;
        options.split = self.split;
        options.guard = self.guard;
        options.per_class = self.per_class;
        options.prices = self.prices.map(|(call, error)| Prices { call, error });
        options.select = one_of("select", &self.select)?;
        options.methods = shared.methods()?;
        options.quick = shared.quick;
        options.fuse = self.fuse;
        options.epochs = self.epochs;
        options.batch = self.batch;
        options.grid = shared.grid;
        options.rate = self.rate;
        Ok(options)
    }
}

/// A table before its preprocessing, with the rows that the preprocessing may learn from.
#[pyclass(frozen, module = "bracket_engine._native")]
pub struct Split {
    table: Arc<Table>,
    #[pyo3(get)]
    training_rows: Vec<usize>,
    #[pyo3(get)]
    identifiers: Vec<String>,
}

#[pymethods]
impl Split {
    #[new]
    fn new(py: Python<'_>, frame: &Frame, shared: Shared, settings: Settings) -> PyResult<Self> {
        let (options, reading) = (settings.options(&shared)?, shared.reading()?);
        let split = py.detach(|| {
            let table = Table::from_frame(&frame.0, &shared.label, &reading)?;
            let (training_rows, identifiers) =
                (table.training_rows(&options)?, table.identifiers().into());
            Ok(Self { table: Arc::new(table), training_rows, identifiers })
        });
        split.map_err(raised)
    }
}

/// What `fit` may be given for each row, beside its answer.
#[derive(FromPyObject)]
pub struct Beside(Option<PyBuffer<f32>>, Option<PyBuffer<f32>>);

/// Returns the policy, and the results as JSON. With a `split`, the frame has its rows' new features.
#[pyfunction]
pub fn fit_policy(
    py: Python<'_>,
    frame: &Frame,
    shared: Shared,
    settings: Settings,
    split: Option<&Split>,
    beside: Beside,
) -> PyResult<(Policy, String)> {
    let (options, reading) = (settings.options(&shared)?, shared.reading()?);
    let (frame, raw) = (frame.0.clone(), split.map(|split| split.table.clone()));
    let Beside(weights, probabilities) = beside;
    let columns = probabilities.as_ref().and_then(|all| all.shape().get(1).copied()).unwrap_or(1);
    let [weights, probabilities] =
        [weights, probabilities].map(|all| all.map(|all| all.to_vec(py)).transpose());
    let (weights, probabilities) = (weights?, probabilities?);
    let fitted = shared.machine.run(py, move |engine| {
        let label = &shared.label;
        let mut table = match raw {
            Some(raw) => raw.with_features(&frame, label, &reading),
            None => Table::from_frame(&frame, label, &reading),
        }?;
        weights.iter().try_for_each(|weights| table.set_weights(weights))?;
        probabilities.iter().try_for_each(|all| table.set_probabilities(all, columns))?;
        engine.fit(&table, &options)
    })?;
    Ok((Policy(fitted.policy), fitted.json))
}

/// Returns the cascade, and the results as JSON.
#[pyfunction]
pub fn fit_cascade(
    py: Python<'_>,
    frame: &Frame,
    shared: Shared,
    sensors: Vec<(Vec<String>, f64)>,
    budget: f64,
    delta: Option<f64>,
    train_rows: Option<usize>,
) -> PyResult<(Policy, String)> {
    let mut options = CascadeOptions::default();
    options.sensors = sensors.into_iter().map(|(columns, cost)| Sensor { columns, cost }).collect();
    options.budget = budget;
    options.delta = delta;
    options.seed = shared.seed;
    options.methods = shared.methods()?;
    (options.quick, options.grid, options.train_rows) = (shared.quick, shared.grid, train_rows);
    options.reading = shared.reading()?;
    let frame = frame.0.clone();
    let fitted = shared
        .machine
        .run(py, move |engine| engine.fit_cascade(&frame, &shared.label, &options))?;
    Ok((Policy(fitted.policy), fitted.json))
}
