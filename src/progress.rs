//! Notes, progress bars and the time of each stage. All of it goes to standard error.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{
    DecimalBytes, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle,
};

/// How often a log that is not a terminal gets a line.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

thread_local!(static KERNEL_SECONDS: Cell<f64> = const { Cell::new(0.0) });

thread_local!(static IS_SHOWN: Cell<bool> = const { Cell::new(true) });

/// Says whether the work that this thread asks for writes its progress on standard error, as it
/// does at first.
pub fn show_progress(shown: bool) {
    IS_SHOWN.set(shown);
}

/// Notes the time of a profiled kernel, so that the rest of its stage counts as the host's.
pub fn add_kernel_seconds(seconds: f64) {
    KERNEL_SECONDS.set(KERNEL_SECONDS.get() + seconds);
}

/// Writes one line on standard error. If that is closed, the work goes on.
pub fn note(text: impl Display) {
    if IS_SHOWN.get() {
        let _ = writeln!(io::stderr(), "{text}");
    }
}

/// A range on the timeline of Nsight Systems, until it is dropped. Without a profiler it does nothing.
pub struct NvtxRange(());

impl NvtxRange {
    pub fn new(name: impl Display) -> Self {
        nvtx::range_push!("{name}");
        Self(())
    }
}

impl Drop for NvtxRange {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}

/// The handle that a command passes down, which adds up the seconds of its stages.
pub struct Progress {
    started: Instant,
    /// Each finished stage's seconds, and the part of them that profiled kernels took.
    stages: RefCell<BTreeMap<&'static str, (f64, f64)>>,
}

impl Progress {
    pub fn start() -> Self {
        Self { started: Instant::now(), stages: RefCell::default() }
    }

    /// Starts a stage of so many steps, whose time counts towards `name` in the results.
    pub fn stage(&self, name: &'static str, title: &str, steps: usize) -> Bar<'_> {
        Bar { stage: Some((self, name, KERNEL_SECONDS.get())), ..Bar::new(title, steps) }
    }

    /// The seconds of each stage that has finished, and the total so far.
    pub fn seconds(&self) -> BTreeMap<String, f64> {
        let finished =
            self.stages.borrow().clone().into_iter().map(|(name, (all, _))| (name.into(), all));
        finished.chain([("total".into(), self.started.elapsed().as_secs_f64())]).collect()
    }

    /// Each finished stage's seconds outside profiled kernels.
    pub fn host_seconds(&self) -> BTreeMap<String, f64> {
        let stages = self.stages.borrow().clone().into_iter();
        stages.map(|(name, (all, kernels))| (name.into(), (all - kernels).max(0.0))).collect()
    }
}

/// A bar on a terminal, and elsewhere a line now and then. It is cleared when it is dropped.
pub struct Bar<'a> {
    bar: ProgressBar,
    logged: Instant,
    counts_bytes: bool,
    /// The stage, with the profiled kernels' seconds when it began.
    stage: Option<(&'a Progress, &'static str, f64)>,
    _range: NvtxRange,
}

impl Bar<'_> {
    pub fn new(title: &str, steps: usize) -> Self {
        Self::styled(title, steps as u64, "{pos}/{len}")
    }

    /// A bar for a download, of which `done` bytes are there already.
    pub fn of_bytes(title: &str, done: u64, all: u64) -> Self {
        let mut bar = Self::styled(title, all, "{decimal_bytes}/{decimal_total_bytes}");
        bar.counts_bytes = true;
        bar.skip(done);
        bar
    }

    fn styled(title: &str, length: u64, count: &str) -> Self {
        let template = format!("{{prefix}} {{wide_bar}} {count}, {{eta}} left");
        let target = if IS_SHOWN.get() {
            ProgressDrawTarget::stderr()
        } else {
            ProgressDrawTarget::hidden()
        };
        let bar = ProgressBar::with_draw_target(Some(length), target)
            .with_style(ProgressStyle::with_template(&template).expect("the template is fixed"))
            .with_prefix(title.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let _range = NvtxRange::new(title.replace('\0', ""));
        Self { bar, logged: Instant::now(), counts_bytes: false, stage: None, _range }
    }

    /// Counts steps that an earlier run has done, and which say nothing of the time left.
    pub fn skip(&mut self, steps: u64) {
        self.bar.inc(steps);
        self.bar.reset_eta();
    }

    pub fn advance(&mut self, steps: u64) {
        let bar = &self.bar;
        bar.inc(steps);
        if self.logged.elapsed() >= LOG_INTERVAL && !io::stderr().is_terminal() {
            let [done, all] = [bar.position(), bar.length().unwrap_or(0)].map(|count| {
                if self.counts_bytes { DecimalBytes(count).to_string() } else { count.to_string() }
            });
            note(format_args!("{}: {done}/{all}, {} left", bar.prefix(), HumanDuration(bar.eta())));
            self.logged = Instant::now();
        }
    }

    /// Says how long the work took.
    pub fn finish(self) {
        let seconds = self.bar.elapsed().as_secs_f64();
        self.bar.finish_and_clear();
        note(format_args!("{}: {seconds:.1} s", self.bar.prefix()));
        if let Some((progress, name, before)) = self.stage {
            let mut stages = progress.stages.borrow_mut();
            let (all, kernels) = stages.entry(name).or_default();
            (*all, *kernels) = (*all + seconds, *kernels + (KERNEL_SECONDS.get() - before));
        }
    }
}
