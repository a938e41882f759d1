//! A policy, which decides rows where they lie in a NumPy array.

use std::cell::Cell;
use std::path::PathBuf;

use bracket_engine::{AuditOptions, Decision, RecalibrateOptions, Rows, Score};
use pyo3::buffer::{Element, PyBuffer};
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::blocks;
use crate::frame::{Frame, Sparse};
use crate::{one_of, raised};

/// Signals are looked for after about so many values.
const BETWEEN_SIGNAL_CHECKS: usize = 1 << 20;
/// A sparse row counts as this many.
const SPARSE_WIDTH: usize = 64;

#[pyclass(frozen, module = "bracket_engine._native")]
pub struct Policy(pub bracket_engine::Policy);

/// Rows as Python gives them.
#[derive(FromPyObject)]
enum Given<'py> {
    Dense(PyBuffer<f32>),
    Sparse(Bound<'py, Sparse>),
}

impl Policy {
    /// Fills `out` with so many values for each row. `write` takes some rows' numbers at a time, without the GIL.
    fn fill<T: Element + Send>(
        &self,
        py: Python<'_>,
        given: &Given<'_>,
        (out, each): (&PyBuffer<T>, usize),
        write: impl Fn(Rows<'_>, &mut [T]) -> bracket_engine::Result<()> + Sync,
    ) -> PyResult<()> {
        let width = self.0.columns().len();
        let misfit =
            || PyValueError::new_err(format!("the rows must be in C order, with {width} columns"));
        let mut results = out.as_slice_ptr().filter(|_| !out.readonly()).ok_or_else(misfit)?;
        // SAFETY: both buffers stay exported until this returns, and `out` is a new array that only
        // the package's own code holds. As with NumPy's functions, no thread may write to the rows meanwhile.
        let (dense, results) = unsafe {
            let dense = if let Given::Dense(rows) = given {
                rows.as_slice_ptr().ok_or_else(misfit)?.as_ref()
            } else {
                &[]
            };
            (dense, results.as_mut())
        };
        let sparse = if let Given::Sparse(matrix) = given { Some(&*matrix.get().0) } else { None };
        if sparse.is_none() && dense.len() * each != results.len() * width {
            return Err(misfit());
        }
        let step =
            BETWEEN_SIGNAL_CHECKS.div_ceil(if sparse.is_some() { SPARSE_WIDTH } else { width });
        for (first, results) in (0..).step_by(step).zip(results.chunks_mut(step * each)) {
            let end = first + results.len() / each;
            let rows = sparse.map_or_else(
                || Rows::Dense(&dense[first * width..end * width]),
                |matrix| Rows::Sparse(matrix, first..end),
            );
            py.detach(|| write(rows, results)).map_err(raised)?;
            py.check_signals()?;
        }
        Ok(())
    }

    /// The same with what `of` makes of each decision.
    fn fill_with<T: Element + Send, const N: usize>(
        &self,
        py: Python<'_>,
        given: &Given<'_>,
        out: &PyBuffer<T>,
        of: impl Fn(Decision, Option<Score>) -> [T; N] + Sync,
    ) -> PyResult<()> {
        self.fill(py, given, (out, N), |rows, results| {
            let mut results = results.as_chunks_mut().0.iter_mut();
            self.0.decide_each(rows, |decision, score| {
                results.next().into_iter().for_each(|result| *result = of(decision, score))
            })
        })
    }
}

fn or_minus_one(index: Option<usize>) -> i64 {
    index.map_or(-1, |own| own as i64)
}

#[pymethods]
impl Policy {
    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        bracket_engine::Policy::load(path).map(Self).map_err(raised)
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        bracket_engine::Policy::from_bytes(bytes).map(Self).map_err(raised)
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(|error| PyOSError::new_err(error.to_string()))
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.0.to_bytes().map_err(raised)
    }

    fn to_c(&self) -> String {
        self.0.to_c()
    }

    fn to_onnx(&self) -> Vec<u8> {
        self.0.to_onnx()
    }

    fn inspect(&self) -> PyResult<String> {
        self.0.inspect().map_err(raised)
    }

    fn class_of(&self, label: &str) -> Option<usize> {
        self.0.class_of(label)
    }

    fn code(&self, column: usize, text: &str) -> f32 {
        self.0.code(column, text)
    }

    fn drift_note(&self, rows: u64, deferred: u64) -> Option<String> {
        self.0.drift_note(rows, deferred)
    }

    fn rows_of<'py>(&self, py: Python<'py>, frame: &Frame) -> PyResult<Bound<'py, PyBytes>> {
        let rows = py.detach(|| self.0.rows_of(&frame.0)).map_err(raised)?;
        PyBytes::new_with(py, 4 * rows.len(), |bytes| {
            bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(rows)
                .for_each(|(own, value)| *own = value.to_ne_bytes());
            Ok(())
        })
    }

    /// Fills `out` from a DataFrame's blocks, and says whether it could.
    fn take_blocks(
        &self,
        all: Vec<Bound<'_, PyAny>>,
        places: Vec<Option<blocks::Place>>,
        out: PyBuffer<f32>,
    ) -> PyResult<bool> {
        let Some(mut values) = out.as_slice_ptr().filter(|_| !out.readonly()) else {
            return Ok(false);
        };
        // SAFETY: `out` stays exported until this returns, and is a new array that only the package's own code holds.
        let values = Cell::from_mut(unsafe { values.as_mut() }).as_slice_of_cells();
        let rows = blocks::Rows { policy: &self.0, values };
        for block in all {
            if rows.take(&block, &places)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn decide(&self, py: Python<'_>, rows: Given<'_>, out: PyBuffer<i64>) -> PyResult<()> {
        self.fill_with(py, &rows, &out, |decision, _| [or_minus_one(decision.answer)])
    }

    /// Each row's decision, best class, margin, stage and cost.
    fn scores(&self, py: Python<'_>, rows: Given<'_>, out: PyBuffer<f64>) -> PyResult<()> {
        self.fill_with(py, &rows, &out, |Decision { answer, stage, cost, .. }, score| {
            let [answer, best] =
                [answer, score.map(|own| own.class)].map(|own| or_minus_one(own) as f64);
            let margin = score.map_or(f64::NAN, |own| own.margin.into());
            [answer, best, margin, stage.unwrap_or(0) as f64, cost.unwrap_or(0.0)]
        })
    }

    fn probabilities(&self, py: Python<'_>, rows: Given<'_>, out: PyBuffer<f32>) -> PyResult<()> {
        self.fill(py, &rows, (&out, self.0.classes().len()), |rows, results| {
            self.0.probabilities(rows).map(|all| results.copy_from_slice(&all))
        })
    }

    /// Returns the results as JSON, and as a page.
    fn audit(
        &self,
        py: Python<'_>,
        frame: &Frame,
        label: &str,
        group: Option<String>,
        given: (Option<f64>, Option<f64>, Option<usize>),
    ) -> PyResult<(String, String)> {
        let mut options = AuditOptions::default();
        (options.target, options.delta, options.window) = given;
        options.group = group;
        let audit = py.detach(|| self.0.audit(&frame.0, label, &options)).map_err(raised)?;
        Ok((audit.json, audit.html))
    }

    /// Returns the new policy, and the results as JSON.
    fn recalibrate(
        &self,
        py: Python<'_>,
        frame: &Frame,
        label: &str,
        group: Option<String>,
        given: (Option<f64>, Option<f64>, Option<bool>, u64),
        target_of: Option<String>,
    ) -> PyResult<(Self, String)> {
        let mut options = RecalibrateOptions::default();
        (options.target, options.delta, options.per_class, options.seed) = given;
        options.target_of = target_of.map(|name| one_of("target_of", &name)).transpose()?;
        options.group = group;
        let fitted = py.detach(|| self.0.recalibrate(&frame.0, label, &options)).map_err(raised)?;
        Ok((Self(fitted.policy), fitted.json))
    }
}
