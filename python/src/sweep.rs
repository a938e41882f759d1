//! A sweep of the user's own nets.

use std::sync::Arc;

use bracket_engine::sweep::{self, Answers, Array, Logits, Member, Model, Training};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::dlpack::{Borrowed, GpuArray, Owner};
use crate::loss::Loss;
use crate::machine::Machine;
use crate::raised;

#[pyclass(frozen, module = "bracket_engine._native")]
pub struct Net(sweep::Net);

#[derive(FromPyObject)]
pub enum Start {
    Parameters(PyBuffer<f32>),
    Seed(u64),
}

#[pymethods]
impl Net {
    #[new]
    fn new(
        py: Python<'_>,
        row: Vec<usize>,
        layers: Vec<(String, Vec<usize>)>,
        start: Start,
    ) -> PyResult<Self> {
        let mut model = match row[..] {
            [columns] => Model::flat(columns),
            [channels, samples] => Model::image(channels, 1, samples),
            [channels, height, width] => Model::image(channels, height, width),
            _ => {
                return Err(PyValueError::new_err(format!(
                    "a row has the shape {row:?}. Give it one to three axes."
                )));
            }
        };
        for (kind, sizes) in layers {
            model = match (&*kind, &sizes[..]) {
                ("linear", &[outputs]) => model.linear(outputs),
                ("conv", &[filters, window]) => model.conv(filters, window),
                ("conv", &[filters, window, stride]) => model.strided_conv(filters, window, stride),
                ("relu", []) => model.relu(),
                ("relu-pool", []) => model.relu_pool(),
                ("mean", []) => model.mean(),
                _ => {
                    let known = r#"("linear", outputs), ("conv", filters, window), ("conv", filters, window, stride), "relu", "relu-pool" or "mean""#;
                    return Err(PyValueError::new_err(format!(
                        "there is no layer {kind:?} of the sizes {sizes:?}. Give {known}."
                    )));
                }
            };
        }
        let net = match start {
            Start::Seed(seed) => sweep::Net::new(&model, seed),
            Start::Parameters(all) => sweep::Net::with_parameters(&model, all.to_vec(py)?),
        };
        net.map(Self).map_err(raised)
    }

    fn tensors<'py>(&self, py: Python<'py>) -> Vec<(String, Vec<usize>, Bound<'py, PyByteArray>)> {
        let tensors = self.0.tensors().into_iter();
        tensors
            .map(|(name, shape, values)| {
                (name, shape, PyByteArray::new(py, bytemuck::cast_slice(values)))
            })
            .collect()
    }
}

#[derive(FromPyObject)]
pub enum GivenRows<'py> {
    Gpu(Bound<'py, Borrowed>),
    Host(PyBuffer<f32>),
}

/// Rows that the engine's thread can keep, since it may outlive the call.
enum Rows {
    Gpu((sweep::GpuArray, Arc<Owner>)),
    Host(Vec<f32>, usize),
}

impl GivenRows<'_> {
    fn kept(self, py: Python<'_>) -> PyResult<Rows> {
        match self {
            Self::Gpu(array) if array.get().is_f32() => Ok(Rows::Gpu(array.get().array.clone())),
            Self::Gpu(_) => Err(PyValueError::new_err(
                "the rows are on a GPU, and are not float32. Convert them, as `X.float()` does.",
            )),
            Self::Host(all) => {
                Ok(Rows::Host(all.to_vec(py)?, all.shape().iter().skip(1).product()))
            }
        }
    }
}

impl Rows {
    fn array(&self) -> bracket_engine::Result<Array<'_>> {
        match self {
            Self::Gpu((array, _)) => Ok((*array).into()),
            Self::Host(values, width) => Array::new(values, *width),
        }
    }
}

#[derive(FromPyObject)]
pub enum GivenAnswers {
    Classes(PyBuffer<u32>),
    Targets(PyBuffer<f32>),
}

type GivenData<'py> = (GivenRows<'py>, GivenAnswers);

/// Rows with their classes, or else with their targets.
struct Data(Rows, Result<Vec<u32>, Vec<f32>>);

impl Data {
    fn new(py: Python<'_>, (rows, answers): GivenData<'_>) -> PyResult<Self> {
        let answers = match answers {
            GivenAnswers::Classes(all) => Ok(all.to_vec(py)?),
            GivenAnswers::Targets(all) => Err(all.to_vec(py)?),
        };
        Ok(Self(rows.kept(py)?, answers))
    }

    fn parts(&self) -> bracket_engine::Result<(Array<'_>, Answers<'_>)> {
        let answers =
            self.1.as_ref().map_or_else(|all| Answers::Targets(all), |all| Answers::Classes(all));
        Ok((self.0.array()?, answers))
    }
}

/// A net, its knobs, its rate and its decay.
type GivenMember<'py> = (Bound<'py, Net>, Vec<f32>, f32, f32);
/// The epochs, the batch, whether SGD, whether a cosine, and any seed.
type Schedule = (usize, usize, bool, bool, Option<u64>);
/// A net, with its losses in training and in validation.
type Outcome = (Net, Vec<f32>, Vec<f32>);

#[pyfunction]
pub fn train(
    py: Python<'_>,
    machine: Machine,
    given: (GivenData<'_>, Option<GivenData<'_>>),
    loss: &Loss,
    members: Vec<GivenMember<'_>>,
    schedule: Schedule,
) -> PyResult<Vec<Outcome>> {
    let member = |(net, knobs, rate, decay): GivenMember<'_>| {
        let mut member = Member::new(net.get().0.clone(), &loss.0);
        (member.knobs, member.rate, member.decay) = (knobs, rate, decay);
        member
    };
    let members = Vec::from_iter(members.into_iter().map(member));
    let (data, validation) =
        (Data::new(py, given.0)?, given.1.map(|given| Data::new(py, given)).transpose()?);
    let outcomes = machine.run(py, move |engine| {
        let mut training = Training::default();
        (training.epochs, training.batch, training.sgd, training.cosine, training.seed) = schedule;
        training.validation = validation.as_ref().map(Data::parts).transpose()?;
        let (rows, answers) = data.parts()?;
        engine.train(rows, answers, &members, &training)
    })?;
    Ok(outcomes.into_iter().map(|own| (Net(own.net), own.losses, own.validation_losses)).collect())
}

/// Gives a `GpuArray` of this shape and GPU, or the bytes of `[model][output][row]`.
#[pyfunction]
pub fn logits<'py>(
    py: Python<'py>,
    machine: Machine,
    nets: Vec<Bound<'_, Net>>,
    rows: GivenRows<'_>,
    shape: (i64, i64, i64),
    ordinal: i32,
) -> PyResult<Bound<'py, PyAny>> {
    let (nets, rows) = (Vec::from_iter(nets.iter().map(|net| net.get().0.clone())), rows.kept(py)?);
    match machine.run(py, move |engine| engine.logits(&nets, rows.array()?))? {
        Logits::Host(all) => Ok(PyByteArray::new(py, bytemuck::cast_slice(&all)).into_any()),
        Logits::Gpu(all) => {
            Ok(Bound::new(py, GpuArray { logits: Arc::new(all), ordinal, shape })?.into_any())
        }
    }
}

#[pyfunction]
pub fn download(py: Python<'_>, machine: Machine, from: &Borrowed) -> PyResult<Vec<u8>> {
    let (kept, size) = (from.array.clone(), from.element.1 / 8);
    machine.run(py, move |engine| {
        let (array, _owner) = kept;
        // SAFETY: that is the size that the array's own library gave.
        unsafe { engine.download(array, size) }
    })
}
