//! The native part of the Python package, over the engine's public interface.
//! `bracket_engine/_native.pyi` has its types.

mod fit;
mod frame;
mod policy;

use bracket_engine::Error;
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

fn raised(error: Error) -> PyErr {
    match error {
        Error::Usage(_) | Error::File { .. } => PyValueError::new_err(error.to_string()),
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::fit::{Split, fit_cascade, fit_policy};
    #[pymodule_export]
    use super::frame::{Frame, Sparse};
    #[pymodule_export]
    use super::policy::Policy;
}
