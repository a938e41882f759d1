//! A certified threshold on any model's confidence.

use bracket_engine::{Evidence, Gate, GateOptions};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::{json, one_of, raised};

/// The confidences, where the model is wrong, and any groups.
#[derive(FromPyObject)]
pub struct Given(PyBuffer<f64>, PyBuffer<u8>, Option<PyBuffer<u64>>);

/// The target, the rows that it is of, delta and the seed.
type Options = (f64, String, f64, u64);

impl Given {
    fn judge<T: Send>(
        self,
        py: Python<'_>,
        (target, target_of, delta, seed): Options,
        work: impl FnOnce(Evidence<'_>, &GateOptions) -> bracket_engine::Result<T> + Send,
    ) -> PyResult<T> {
        let mut options = GateOptions::default();
        (options.target, options.delta, options.seed) = (target, delta, seed);
        options.target_of = one_of("target_of", &target_of)?;
        let groups = self.2.map(|all| all.to_vec(py)).transpose()?;
        let confidence = self
            .0
            .as_slice_ptr()
            .ok_or_else(|| PyValueError::new_err("`confidence` must be in C order"))?;
        // SAFETY: the buffer stays exported until this returns. As with NumPy's functions, no thread may write to it meanwhile.
        let confidence = unsafe { confidence.as_ref() };
        let wrong = &Vec::from_iter(self.1.to_vec(py)?.into_iter().map(|flag| flag != 0));
        py.detach(|| work(Evidence { confidence, wrong, groups: groups.as_deref() }, &options))
            .map_err(raised)
    }
}

/// Returns the threshold, and the rest as JSON.
#[pyfunction]
pub fn certify(py: Python<'_>, given: Given, options: Options) -> PyResult<(f64, String)> {
    let gate = given.judge(py, options, Gate::certify)?;
    Ok((gate.threshold, json(&gate)?))
}

#[pyfunction]
pub fn audit_gate(
    py: Python<'_>,
    threshold: f64,
    given: Given,
    options: Options,
) -> PyResult<String> {
    json(&given.judge(py, options, |evidence, options| Gate::audit(threshold, evidence, options))?)
}
