//! The graph that this thread is recording.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, Result};
use crate::ops::loss::traced::{Graph, Id, Program};

/// Where a value is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Number(f64),
    Node {
        trace: u64,
        id: Id,
        len: usize,
    },
    /// It came of an operation that could not be recorded.
    Nowhere,
}

impl Place {
    pub fn number(self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub fn len(self) -> usize {
        if let Self::Node { len, .. } = self { len } else { 1 }
    }
}

struct Trace {
    number: u64,
    graph: Graph,
    /// The first operation that could not be recorded, and why.
    fault: Option<(&'static Location<'static>, String)>,
}

thread_local!(static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) });

type Recorded = std::result::Result<Id, String>;

/// Adds the node that `node` makes of these operands.
#[track_caller]
pub(super) fn record_all(
    operands: &[Place],
    node: impl FnOnce(&mut Graph, &[Id]) -> Recorded,
) -> Place {
    let location = Location::caller();
    TRACE.with_borrow_mut(|trace| {
        let Some(Trace { number, graph, fault }) = trace else { return Place::Nowhere };
        let ids =
            operands.iter().map(|&operand| match operand {
                Place::Number(value) => Ok(graph.constant(value)),
                Place::Node { trace, id, .. } if trace == *number => Ok(id),
                _ => Err("a value from another call of a loss is used. Keep none between calls"
                    .to_owned()),
            });
        match ids.collect::<std::result::Result<Vec<_>, _>>().and_then(|ids| node(graph, &ids)) {
            Ok(id) => Place::Node { trace: *number, id, len: graph.len(id) },
            Err(why) => {
                fault.get_or_insert((location, why));
                Place::Nowhere
            }
        }
    })
}

#[track_caller]
pub(super) fn record<const N: usize>(
    operands: [Place; N],
    node: impl FnOnce(&mut Graph, [Id; N]) -> Recorded,
) -> Place {
    record_all(&operands, |graph, ids| node(graph, std::array::from_fn(|at| ids[at])))
}

/// Why an operation could not be recorded, if one could not. That is then forgiven.
pub(super) fn take_fault() -> Option<String> {
    TRACE.with_borrow_mut(|trace| Some(trace.as_mut()?.fault.take()?.1))
}

/// The program of what `loss` records and returns. `sizes` are those of [`Program`].
pub(super) fn trace(sizes: [usize; 3], loss: impl FnOnce() -> Place) -> Result<Program> {
    static TRACES: AtomicU64 = AtomicU64::new(0);
    let number = TRACES.fetch_add(1, Ordering::Relaxed);
    let outer = TRACE.replace(Some(Trace { number, graph: Graph::default(), fault: None }));
    let result = loss();
    let Some(Trace { graph, fault, .. }) = TRACE.replace(outer) else {
        unreachable!("a trace restores the one before it")
    };
    let program = match (fault, result) {
        (Some((location, why)), _) => return Err(Error::Usage(format!("{location}: {why}."))),
        (None, Place::Node { trace, id, len: 1 }) if trace == number => {
            Program::new(graph, id, sizes)
        }
        (None, Place::Node { len: len @ 2.., .. }) => {
            Err(format!("is a vector of {len} elements. Return one number, such as their sum"))
        }
        _ => Err("does not depend on the outputs, so nothing would train".into()),
    };
    program.map_err(|problem| Error::Usage(format!("the loss {problem}.")))
}
