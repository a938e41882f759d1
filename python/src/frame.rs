//! Columns that Python hands over.

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::raised;

#[pyclass(module = "bracket_engine._native")]
pub struct Frame(pub bracket_engine::Frame);

#[pymethods]
impl Frame {
    #[new]
    fn new() -> Self {
        Self(Default::default())
    }

    fn push_numbers(&mut self, py: Python<'_>, name: &str, values: PyBuffer<f32>) -> PyResult<()> {
        self.0.push_numbers(name, values.to_vec(py)?).map_err(raised)
    }

    fn push_text(
        &mut self,
        py: Python<'_>,
        name: &str,
        texts: Vec<String>,
        indices: PyBuffer<i64>,
    ) -> PyResult<()> {
        self.0.push_text(name, &texts, indices.to_vec(py)?).map_err(raised)
    }
}
