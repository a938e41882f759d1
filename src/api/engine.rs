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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::says;

    #[test]
    fn a_bad_file_is_refused_with_no_advice_of_a_flag() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "id,a,y\n1,1,p\n2,2,p\nz,2,q\n").unwrap();
        says(Table::read(&file, "y", &[]), &["or \"id\" in `ignore` if"]);
        assert_eq!(Table::read(&file, "y", &["id"]).unwrap().columns(), ["a"]);
    }

    #[test]
    fn a_table_or_an_option_that_will_not_do_is_refused() {
        says(Table::new(&["a"], vec![1.0], &["x", "y"]), &["2 rows"]);
        says(Table::new(&["a", "a"], vec![1.0; 4], &["x", "y"]), &["one name"]);
        says(Table::new(&["a"], vec![1.0, f32::NAN], &["x", "y"]), &["row 1 has NaN"]);
        says(Table::new(&["a"], vec![1.0; 2], &["x", "x"]), &["has 1"]);
        let table = Table::new(&["a"], vec![1.0; 2], &["y", "x"]).unwrap();
        let options = FitOptions { target: f64::NAN, ..FitOptions::default() };
        assert!(table.rows().map(|(_, class)| class).eq([1, 0]));
        assert!(matches!(Engine::open("cpu").unwrap().fit(&table, &options), Err(Error::Usage(_))));
    }

    #[test]
    fn a_fit_that_is_refused_advises_no_flag() {
        let answers = Vec::from_iter((0..800).map(|row| if row % 2 == 0 { "x" } else { "y" }));
        let table = Table::new(&["a"], vec![1.0; 800], &answers).unwrap();
        let default = FitOptions::default;
        for (options, advice) in [
            (FitOptions { target: 1.0, ..default() }, "Lower the target"),
            (FitOptions { target: 0.999, ..default() }, "raise delta"),
            (FitOptions { model: fit::LocalModel::NarrowLenet, ..default() }, "`image`"),
        ] {
            let refusal =
                Engine::open("cpu").unwrap().fit(&table, &options).unwrap_err().to_string();
            assert!(refusal.contains(advice) && !refusal.contains("--"), "{refusal}");
        }
    }
}
