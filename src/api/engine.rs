//! A device to train on, and fitting a policy with it.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::table::Table;
use crate::device::Choice;
use crate::error::{Error, Result};
use crate::fit::{self, FitOptions, Fitted};
use crate::lab::tune;
use crate::runtime::{Context, Pin, Precision};

/// How to use a device. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EngineOptions {
    /// The CPU's threads, on which no result depends. By default it uses them all.
    pub threads: Option<NonZeroUsize>,
    /// Each pins an op to a variant. The op `all` stands for every op that has it.
    pub variants: Vec<(String, String)>,
    /// The operands of matrix products. All but f32, the default, need a GPU's tensor cores.
    pub precision: Precision,
    /// Whether to use the default variants, unchecked, and not those that tuning picks.
    pub no_tune: bool,
    /// Whether results have the time and the calls of each kernel. A GPU then runs slower.
    pub profile: bool,
}

impl EngineOptions {
    pub(crate) fn threads(&self) -> usize {
        self.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }
}

/// A device to train on. Progress goes to standard error.
pub struct Engine {
    pub(crate) context: Context,
    pub(super) threads: usize,
}

impl Engine {
    /// `device` is `auto`, `cpu`, `cuda` or `cuda:N`. The CPU uses all its threads.
    ///
    /// # Errors
    /// If there is no such device. `auto` falls back to the CPU.
    pub fn open(device: &str) -> Result<Self> {
        Self::open_with(device, &EngineOptions::default())
    }

    /// The same with options.
    ///
    /// # Errors
    /// As for [`Self::open`], or if the device lacks a variant or the precision.
    pub fn open_with(device: &str, options: &EngineOptions) -> Result<Self> {
        let (started, threads) = (Instant::now(), options.threads());
        let device = device.parse::<Choice>().map_err(Error::Usage)?.open(threads)?;
        let pin = |(op, variant)| Pin { op, variant, ops: crate::ops::all().collect() };
        let pins = Vec::from_iter(options.variants.iter().cloned().map(pin));
        let mut context = Context::new(device, &pins)?.at_precision(options.precision)?;
        if !options.no_tune {
            tune::apply(&mut context);
        }
        context.startup_seconds = started.elapsed().as_secs_f64();
        context.profile = options.profile.then(Default::default);
        Ok(Self { context, threads })
    }

    /// Does what `engine fit` does, and writes no results.
    ///
    /// # Errors
    /// If an option is out of range, the rows are too few to certify, or the device fails.
    pub fn fit(&self, table: &Table, options: &FitOptions) -> Result<Fitted> {
        fit::run(&self.context, &table.source(), options, self.threads)
    }

    /// Once another thread sets this flag, all training ends soon with [`Error::Interrupted`].
    pub fn interrupt_on(&mut self, flag: Arc<AtomicBool>) {
        self.context.interrupt = flag;
    }
}
