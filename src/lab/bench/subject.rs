//! A benchmark case, from its name to its contenders. Nothing is timed before it has been checked.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use itertools::Itertools;

use crate::datasets::mnist::Dataset;
use crate::error::Result;
use crate::lab::libtorch::Work;
use crate::lab::op_checks::fault;
use crate::runtime::{Context, Cost, Fixture, OpInfo, Precision, Shapes, Variant};

/// What the names of the cases that vary the number of models start with.
pub(super) const SCALING: &str = "scaling/linear-sweep/";

/// One of our ways to do a case's work.
pub(super) struct Contender<'a> {
    pub(super) variant: String,
    /// An op's variant has one of its own. Whole steps take the context's.
    pub(super) precision: Option<Precision>,
    /// Whether it is what a run would take.
    pub(super) default: bool,
    /// Does the work once. On a GPU it may only queue it.
    pub(super) run: Box<dyn FnMut() -> Result<()> + 'a>,
}

impl<'a> Contender<'a> {
    /// The default way to do a whole step or call.
    pub(super) fn new(variant: &str, run: impl FnMut() -> Result<()> + 'a) -> Self {
        Self { variant: variant.into(), precision: None, default: true, run: Box::new(run) }
    }
}

/// A case, set up and checked.
#[derive(Default)]
pub(super) struct Subject<'a> {
    /// The work in one call or step.
    pub(super) cost: Cost,
    /// The training steps in one run, or 1 for a single call.
    pub(super) steps: usize,
    /// Whether the host's share counts. If not, a GPU replays it as a graph.
    pub(super) whole: bool,
    pub(super) contenders: Vec<Contender<'a>>,
    /// The variants that failed, and how.
    pub(super) refused: Vec<(String, String)>,
    pub(super) baseline: Option<Work>,
    /// What one run from the start ends with, for libtorch to match.
    pub(super) result: Vec<f64>,
}

impl<'a> Subject<'a> {
    /// One call, with the host's share, and no contenders yet.
    pub(super) fn new(cost: Cost) -> Self {
        Self { cost, steps: 1, whole: true, ..Self::default() }
    }

    pub(super) fn shape(&self) -> String {
        self.cost.sizes.iter().join("x")
    }

    /// Enters a contender, unless it has a fault.
    pub(super) fn enter(&mut self, contender: Contender<'a>, fault: Option<String>) {
        match fault {
            Some(reason) => self.refused.push((contender.variant, reason)),
            None => self.contenders.push(contender),
        }
    }
}

type Build = dyn for<'a> Fn(&'a Bench<'a>) -> Result<Subject<'a>>;

/// A case's name, and how to set it up.
pub(super) struct Case(pub String, pub Box<Build>);

impl Case {
    pub(super) fn new(
        name: impl Into<String>,
        build: impl for<'a> Fn(&'a Bench<'a>) -> Result<Subject<'a>> + 'static,
    ) -> Self {
        Self(name.into(), Box::new(build))
    }
}

/// What cases share while they are set up.
pub(super) struct Bench<'a> {
    pub(super) context: &'a Context,
    pub(super) shapes: &'a Shapes,
    /// This is off when each kernel must be launched just once, for a profiler.
    pub(super) checking: bool,
    faults: RefCell<BTreeMap<(&'static str, &'static str), Option<String>>>,
    mnist: OnceCell<Dataset>,
}

impl<'a> Bench<'a> {
    pub(super) fn new(context: &'a Context, shapes: &'a Shapes, checking: bool) -> Self {
        Self { context, shapes, checking, faults: RefCell::default(), mnist: OnceCell::new() }
    }

    /// How a variant fails its op's own cases, if it does.
    pub(super) fn fault(&self, info: &'static OpInfo, variant: Variant) -> Result<Option<String>> {
        let key = (info.name, variant.name);
        if self.checking && !self.faults.borrow().contains_key(&key) {
            let found = fault(self.context, info, variant)?;
            self.faults.borrow_mut().insert(key, found);
        }
        Ok(self.faults.borrow().get(&key).cloned().flatten())
    }

    /// How the preferred variant of one of these ops fails, if one does.
    pub(super) fn first_fault(&self, ops: &[&'static OpInfo]) -> Result<Option<String>> {
        for &info in ops {
            for variant in self.context.candidates(info).into_iter().take(1) {
                if let Some(fault) = self.fault(info, variant)? {
                    return Ok(Some(fault));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn fixture(&self) -> Fixture<'a> {
        Fixture::new(&self.context.device)
    }

    pub(super) fn mnist(&self) -> Result<&Dataset> {
        match self.mnist.get() {
            Some(data) => Ok(data),
            None => Dataset::built_in().map(|data| self.mnist.get_or_init(|| data)),
        }
    }
}
