//! Columns that Python hands over, through Arrow's C data interface, and sparse rows.

use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::{ArrayRef, make_array};
use bracket_engine::SparseRows;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::raised;

#[pyclass(module = "bracket_engine._native")]
pub struct Frame(pub bracket_engine::Frame);

#[pyclass(frozen, module = "bracket_engine._native")]
pub struct Sparse(pub Arc<SparseRows>);

#[pymethods]
impl Sparse {
    /// Each entry has its row, its column and its value.
    #[new]
    fn new(
        py: Python<'_>,
        shape: [usize; 2],
        places: [PyBuffer<usize>; 2],
        values: PyBuffer<f32>,
    ) -> PyResult<Self> {
        let [rows, columns] = places.map(|all| all.to_vec(py));
        let entries = rows?.into_iter().zip(columns?).zip(values.to_vec(py)?);
        let entries = entries.map(|((row, column), value)| (row, column, value));
        Ok(Self(py.detach(|| SparseRows::new(shape, entries)).map_err(raised)?.into()))
    }
}

fn imported(array: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
    let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        array.call_method0("__arrow_c_array__")?.extract()?;
    let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    let array = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
    // SAFETY: capsules of these names hold those two structures, and live until this returns. The
    // array is moved out of its own, which then has nothing to release.
    let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.as_ptr()), schema.as_ref()) };
    data.map(make_array).map_err(|error| PyValueError::new_err(error.to_string()))
}

#[pymethods]
impl Frame {
    #[new]
    fn new(sparse: Option<&Sparse>) -> Self {
        Self(sparse.map(|rows| bracket_engine::Frame::sparse(rows.0.clone())).unwrap_or_default())
    }

    fn push(&mut self, name: &str, array: &Bound<'_, PyAny>) -> PyResult<()> {
        self.0.push_array(name, imported(array)?).map_err(raised)
    }

    fn push_index(&mut self, name: &str, array: &Bound<'_, PyAny>) -> PyResult<()> {
        self.0.push_index(name, imported(array)?).map_err(raised)
    }
}
