//! Training, on a thread of its own, so that Python's other threads run and Ctrl-C is seen.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bracket_engine::{
    CascadeOptions, Engine, FitOptions, LocalModel, Prices, ReadOptions, Sensor, Table, Weights,
};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::frame::Frame;
use crate::policy::Policy;
use crate::raised;

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(20);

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
    device: String,
    verbose: bool,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    target: f64,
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
}

fn one_of<T: Copy>(name: &str, given: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let found = choices.iter().find(|own| own.0 == given).map(|own| own.1);
    let names = Vec::from_iter(choices.iter().map(|own| own.0));
    found.ok_or_else(|| {
        PyValueError::new_err(format!("`{name}` is {given:?}. Give one of {names:?}."))
    })
}

impl Shared {
    fn reading(&self) -> PyResult<ReadOptions> {
        let mut options = ReadOptions::default();
        options.ignore.clone_from(&self.ignore);
        options.categorical.clone_from(&self.categorical);
        options.keep.clone_from(&self.keep);
        options.merge.clone_from(&self.merge);
        options.group.clone_from(&self.group);
        options.refuse_missing =
            one_of("missing", &self.missing, &[("fill", false), ("refuse", true)])?;
        Ok(options)
    }

    /// After Ctrl-C it returns at once, and the thread ends at its next kernel.
    fn run<T: Send + 'static>(
        self,
        py: Python<'_>,
        work: impl FnOnce(&Engine, &str) -> bracket_engine::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let interrupt = Arc::new(AtomicBool::new(false));
        let flag = interrupt.clone();
        let (sender, receiver) = channel();
        std::thread::Builder::new().stack_size(8 << 20).spawn(move || {
            bracket_engine::show_progress(self.verbose);
            let outcome = Engine::open(&self.device).and_then(|mut engine| {
                engine.interrupt_on(flag);
                work(&engine, &self.label)
            });
            // Nobody listens after an interrupt.
            let _ = sender.send(outcome);
        })?;
        let receiver = Mutex::new(receiver);
        loop {
            match py
                .detach(|| receiver.lock().map(|own| own.recv_timeout(BETWEEN_SIGNAL_CHECKS)).ok())
            {
                Some(Ok(outcome)) => return outcome.map_err(raised),
                Some(Err(RecvTimeoutError::Timeout)) => {
                    py.check_signals().inspect_err(|_| interrupt.store(true, Ordering::Relaxed))?;
                }
                _ => {
                    return Err(PyRuntimeError::new_err(
                        "the engine's thread ended with no result",
                    ));
                }
            }
        }
    }
}

impl Settings {
    fn options(self, seed: u64) -> PyResult<FitOptions> {
        use LocalModel::{Auto, Linear, Mlp, NarrowLenet, Search};
        let models =
            [("linear", Linear), ("mlp", Mlp), ("narrow-lenet", NarrowLenet), ("search", Search)];
        let stored = |name: String| {
            one_of("weights", &name, &[("f32", Weights::F32), ("int8", Weights::Int8)])
        };
        let mut options = FitOptions::default();
        options.target = self.target;
        options.delta = self.delta;
        options.seed = seed;
        options.model = self.model.map_or(Ok(Auto), |name| one_of("model", &name, &models))?;
        options.hidden = self.hidden;
        options.image = self.image;
        options.window = self.window;
        options.max_parameters = self.max_parameters;
        options.max_bytes = self.max_bytes;
        options.weights = self.weights.map(stored).transpose()?;
        options.split = self.split;
        options.guard = self.guard;
        options.per_class = self.per_class;
        options.prices = self.prices.map(|(call, error)| Prices { call, error });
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
        let (options, reading) = (settings.options(shared.seed)?, shared.reading()?);
        let split = py.detach(|| {
            let table = Table::from_frame(&frame.0, &shared.label, &reading)?;
            let (training_rows, identifiers) =
                (table.training_rows(&options)?, table.identifiers().into());
            Ok(Self { table: Arc::new(table), training_rows, identifiers })
        });
        split.map_err(raised)
    }
}

/// Returns the policy, and the results as JSON. With a `split`, the frame has its rows' new features.
#[pyfunction]
pub fn fit_policy(
    py: Python<'_>,
    frame: &Frame,
    shared: Shared,
    settings: Settings,
    split: Option<&Split>,
) -> PyResult<(Policy, String)> {
    let (options, reading) = (settings.options(shared.seed)?, shared.reading()?);
    let (frame, raw) = (frame.0.clone(), split.map(|split| split.table.clone()));
    let fitted = shared.run(py, move |engine, label| {
        let table = match raw {
            Some(raw) => raw.with_features(&frame, label, &reading),
            None => Table::from_frame(&frame, label, &reading),
        };
        engine.fit(&table?, &options)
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
) -> PyResult<(Policy, String)> {
    let mut options = CascadeOptions::default();
    options.sensors = sensors.into_iter().map(|(columns, cost)| Sensor { columns, cost }).collect();
    options.budget = budget;
    options.delta = delta;
    options.seed = shared.seed;
    options.reading = shared.reading()?;
    let frame = frame.0.clone();
    let fitted =
        shared.run(py, move |engine, label| engine.fit_cascade(&frame, label, &options))?;
    Ok((Policy(fitted.policy), fitted.json))
}
