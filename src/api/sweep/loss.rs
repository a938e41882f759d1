//! What a sweep minimises.

use std::collections::HashMap;
use std::sync::Arc;

use super::dual::Dual;
use super::tracing::{self, record};
use crate::error::{Error, Result};
use crate::ops::loss::traced::{Operation, Program};
use crate::tables::MOST_CLASSES;

/// The loss of one row. A step minimises its mean over a batch.
#[derive(Clone, Default)]
pub struct Loss(pub(super) Option<Arc<Program>>);

/// The lengths of what a loss is given.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The model's outputs, from 1 to 4,096.
    pub outputs: usize,
    /// The values that each row has for an answer, or 0 if it has a class.
    pub targets: usize,
    /// The knobs of each model, which may be 0.
    pub knobs: usize,
}

fn input(operation: Operation, len: usize) -> Dual {
    Dual(record([], |graph, []| Ok(graph.input(operation, len))))
}

impl Loss {
    /// The built-in cross entropy of the softmax of the outputs, which is the default.
    pub fn cross_entropy() -> Self {
        Self(None)
    }

    /// Records what `loss` makes of the outputs, the answer and the knobs, and differentiates that.
    ///
    /// # Errors
    /// If a size is out of range, an operation cannot be traced, or the result is not one number that
    /// depends on the outputs.
    pub fn trace(
        Sizes { outputs, targets, knobs }: Sizes,
        loss: impl FnOnce(Dual, Dual, Dual) -> Dual,
    ) -> Result<Self> {
        if outputs == 0 || outputs.max(targets).max(knobs) > MOST_CLASSES {
            return Err(Error::Usage(format!(
                "a loss has {outputs} outputs, {targets} targets and {knobs} knobs. Give at least one output, and at most {MOST_CLASSES} of each."
            )));
        }
        let program = tracing::trace([outputs, targets, knobs], || {
            let answer = if targets == 0 {
                input(Operation::Answer, 1)
            } else {
                input(Operation::Targets, targets)
            };
            let knobs = if knobs == 0 { 0.0.into() } else { input(Operation::Knobs, knobs) };
            loss(input(Operation::Outputs, outputs), answer, knobs).0
        })?;
        Ok(Self(Some(program.into())))
    }

    /// The same for a loss that is called once for each class, with the outputs one by one.
    pub(super) fn by_class(
        outputs: usize,
        classes: usize,
        loss: impl Fn(&[Dual], usize) -> Dual,
    ) -> Result<Self> {
        Self::trace(Sizes { outputs, targets: 0, knobs: 0 }, |z, _, _| {
            let z = Vec::from_iter((0..outputs).map(|at| z.at(at as f64)));
            let each = Vec::from_iter((0..classes).map(|class| loss(&z, class).0));
            Dual(tracing::record_all(&each, |graph, ids| {
                match ids.iter().all(|&id| graph.len(id) == 1) {
                    true => Ok(graph.by_class(ids, &mut HashMap::new())),
                    false => Err("the loss is a vector. Return one number".into()),
                }
            }))
        })
    }

    /// For a binding to another language, which reports a fault at its own line.
    ///
    /// # Errors
    /// If an operation since the last call could not be traced.
    pub fn check() -> Result<()> {
        tracing::take_fault().map_or(Ok(()), |why| Err(Error::Usage(format!("{why}."))))
    }
}
