//! The native part of the Python package, over the engine's public interface.
//! `bracket_engine/_native.pyi` has its types.

mod blocks;
mod dlpack;
mod fit;
mod frame;
mod gate;
mod loss;
mod machine;
mod policy;
mod sweep;

use bracket_engine::Error;
use clap::ValueEnum;
use pyo3::exceptions::{PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

fn raised(error: Error) -> PyErr {
    match error {
        Error::Usage(_) | Error::File { .. } => PyValueError::new_err(error.to_string()),
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// What the command line would make of a parameter's value.
fn one_of<T: ValueEnum>(name: &str, given: &str) -> PyResult<T> {
    T::from_str(given, false).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names = Vec::from_iter(choices.map(|choice| choice.get_name().to_owned()));
        PyValueError::new_err(format!("`{name}` is {given:?}. Give one of {names:?}."))
    })
}

fn json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::dlpack::{Borrowed, GpuArray};
    #[pymodule_export]
    use super::fit::{Split, fit_cascade, fit_policy};
    #[pymodule_export]
    use super::frame::{Frame, Sparse};
    #[pymodule_export]
    use super::gate::{audit_gate, certify};
    #[pymodule_export]
    use super::loss::{Loss, Traced, apply, lookup};
    #[pymodule_export]
    use super::machine::{devices, unusable_gpu};
    #[pymodule_export]
    use super::policy::Policy;
    #[pymodule_export]
    use super::sweep::{Net, download, logits, train};
}
