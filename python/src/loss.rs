//! Traces a loss. `bracket_engine/losses.py` has the functions that users see.

use bracket_engine::sweep::{self, Dual, Sizes};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::raised;

#[pyclass(frozen, module = "bracket_engine._native")]
pub struct Traced(Dual);

#[pymethods]
impl Traced {
    fn __len__(&self) -> usize {
        self.0.elements()
    }
}

#[derive(FromPyObject)]
pub enum Operand<'py> {
    Traced(Bound<'py, Traced>),
    Number(f64),
}

impl Operand<'_> {
    fn dual(&self) -> Dual {
        match self {
            Self::Traced(traced) => traced.get().0,
            Self::Number(number) => (*number).into(),
        }
    }
}

fn checked(result: Dual) -> PyResult<Traced> {
    sweep::Loss::check().map(|()| Traced(result)).map_err(raised)
}

#[pyfunction]
pub fn apply(name: &str, operands: Vec<Operand<'_>>) -> PyResult<Traced> {
    checked(match (name, &Vec::from_iter(operands.iter().map(Operand::dual))[..]) {
        ("negative", &[a]) => -a,
        ("exp", &[a]) => a.exp(),
        ("log", &[a]) => a.ln(),
        ("sqrt", &[a]) => a.sqrt(),
        ("sigmoid", &[a]) => a.sigmoid(),
        ("softplus", &[a]) => a.softplus(),
        ("detach", &[a]) => a.detach(),
        ("sum", &[a]) => a.sum(),
        ("max", &[a]) => a.largest(),
        ("log_softmax", &[a]) => a.log_softmax(),
        ("add", &[a, b]) => a + b,
        ("subtract", &[a, b]) => a - b,
        ("multiply", &[a, b]) => a * b,
        ("divide", &[a, b]) => a / b,
        ("power", &[a, b]) => a.pow(b),
        ("less", &[a, b]) => a.less(b),
        ("equal", &[a, b]) => a.equals(b),
        ("at", &[a, b]) => a.at(b),
        ("where", &[a, b, c]) => a.select(b, c),
        ("slice", &[a, start, end]) => a.slice(start.value() as usize..end.value() as usize),
        ("stack", all) => Dual::stack(all),
        _ => return Err(PyValueError::new_err(format!("there is no operation {name}."))),
    })
}

#[pyfunction]
pub fn lookup(table: Vec<f32>, width: usize, index: Operand<'_>) -> PyResult<Traced> {
    checked(Dual::lookup(&table, width, index.dual()))
}

#[pyclass(frozen, module = "bracket_engine._native")]
pub struct Loss(pub sweep::Loss);

#[pymethods]
impl Loss {
    /// With no function it is the built-in cross entropy.
    #[new]
    fn new(sizes: [usize; 3], function: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let Some(function) = function else { return Ok(Self(sweep::Loss::cross_entropy())) };
        let ([outputs, targets, knobs], mut raised_within) = (sizes, None);
        let loss = sweep::Loss::trace(Sizes { outputs, targets, knobs }, |z, answer, knob| {
            let result = function.call1((Traced(z), Traced(answer), Traced(knob)));
            result.and_then(|result| Ok(result.extract::<Operand<'_>>()?.dual())).unwrap_or_else(
                |error| {
                    raised_within = Some(error);
                    0.0.into()
                },
            )
        });
        raised_within.map_or_else(|| loss.map(Self).map_err(raised), Err)
    }
}
