//! What a method declares. Training and selection are common to all, and never ask for a name.

use std::fmt;

use super::heads::shipped;
use super::plan::{Grids, Plan};
use super::sweep::{MethodSweep, Setup};
use crate::certify::Scheme;
use crate::error::Result;
use crate::policy::{Footprint, Model};

/// A way to learn when to defer.
#[derive(Clone, Copy)]
pub struct Method {
    /// What `--method` calls it.
    pub name: &'static str,
    /// What it does, in a line.
    pub help: &'static str,
    pub(crate) role: Role,
    pub(crate) offered: Offered,
    /// Whether it takes more than two classes.
    pub many_classes: bool,
    /// The stream of the seed that draws its initial weights. Never reuse a number.
    pub(super) stream: u64,
    /// Its loss, and each model's knob and score rule, for so many classes.
    pub(super) plan: fn(Grids, usize) -> Plan,
    /// Its body, given the one that the others have.
    pub(super) body: fn(&Model) -> Model,
    pub(super) start: Start,
    /// Its own rounds or stages. Without any, it shares one run of epochs with the other methods.
    pub(super) train: Option<Rounds>,
}

/// A way to train that is not one run of epochs. Methods whose rounds have one name go through them
/// together, in shared launches.
#[derive(Clone, Copy)]
pub(super) struct Rounds {
    pub name: &'static str,
    pub run: fn(&Setup<'_>, &mut [MethodSweep]) -> Result<()>,
}

/// Where a method stands in the table of results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The paper's own method.
    Proposed,
    /// One of the paper's other methods, over which gains are measured.
    Rival,
    /// It is not in the paper's tables.
    Added,
}

/// When a method runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offered {
    ByDefault,
    IfAsked,
    /// Only if it is asked for on CIFAR-10, where it has rows and a schedule of its own.
    OnCifar,
}

/// Where a method's weights start.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Random,
    /// They start from the plain model if they have hidden layers, and there are two classes.
    WarmIfDeep,
    /// They always start from the plain model.
    Warm,
}

impl Method {
    pub(crate) fn takes(&self, classes: usize) -> bool {
        self.many_classes || classes == 2
    }

    /// The size of the largest policy that it can make of a body, on such inputs.
    pub(crate) fn footprint(
        &self,
        body: &Model,
        grids: Grids,
        classes: usize,
        inputs: Footprint,
    ) -> Footprint {
        let plan = (self.plan)(grids, classes);
        let model = shipped(&(self.body)(body), &plan);
        let count = if plan.scheme == Scheme::Brackets { classes } else { 1 };
        inputs.with(std::iter::repeat_n((&model, plan.members[0].rule), count))
    }

    pub(super) fn starts_warm(&self, setup: &Setup<'_>) -> bool {
        match self.start {
            Start::Random => false,
            Start::WarmIfDeep => !setup.body.layers.is_empty() && setup.classes == 2,
            Start::Warm => true,
        }
    }
}

impl PartialEq for Method {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Method {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}
