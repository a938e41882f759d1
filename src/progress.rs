//! Notes, progress bars and the time of each stage. All of it goes to standard error.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::error::Result;

/// How often a log that is not a terminal gets a line.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// One line on standard error. If that is closed, the work goes on.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// The stages of a run, as they finish.
#[derive(Default)]
pub struct Stages {
    pub seconds: Vec<(&'static str, f64)>,
}

impl Stages {
    /// A stage that ran several times has their sum.
    pub fn totals(&self) -> BTreeMap<String, f64> {
        let mut totals = BTreeMap::new();
        for &(stage, seconds) in &self.seconds {
            *totals.entry(stage.into()).or_default() += seconds;
        }
        totals
    }

    /// Times `work`, which counts its `steps` on the bar that it is given.
    pub fn run<T>(
        &mut self,
        name: &'static str,
        title: &str,
        steps: usize,
        work: impl FnOnce(&mut Bar) -> Result<T>,
    ) -> Result<T> {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len}, {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(steps as u64).with_style(style).with_prefix(title.to_owned());
        let (started, mut bar) = (Instant::now(), Bar { bar, logged: Instant::now() });
        let outcome = work(&mut bar);
        bar.bar.finish_and_clear();
        let seconds = started.elapsed().as_secs_f64();
        self.seconds.push((name, seconds));
        outcome.inspect(|_| note(format_args!("{title}: {seconds:.1} s")))
    }
}

/// A bar on a terminal; elsewhere, a line now and then.
pub struct Bar {
    bar: ProgressBar,
    logged: Instant,
}

impl Bar {
    /// For steps that an earlier run has done, and which say nothing of the time left.
    pub fn skip(&mut self, steps: usize) {
        self.bar.inc(steps as u64);
        self.bar.reset_eta();
    }

    pub fn advance(&mut self) {
        let bar = &self.bar;
        bar.inc(1);
        if !io::stderr().is_terminal() && self.logged.elapsed() >= LOG_INTERVAL {
            let (title, done, all) = (bar.prefix(), bar.position(), bar.length().unwrap_or(0));
            note(format_args!("{title}: {done}/{all}, {} left", HumanDuration(bar.eta())));
            self.logged = Instant::now();
        }
    }
}

/// A [`Bar`] of bytes. It is cleared when dropped.
pub struct ByteBar(Bar);

impl ByteBar {
    pub fn new(title: &str, done: u64, all: u64) -> Self {
        let template = "{prefix} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left";
        let style = ProgressStyle::with_template(template);
        let bar = ProgressBar::new(all)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_prefix(title.to_owned())
            .with_position(done)
            .with_finish(ProgressFinish::AndClear);
        bar.reset_eta();
        Self(Bar { bar, logged: Instant::now() })
    }

    pub fn advance(&mut self, bytes: u64) {
        let Bar { bar, logged } = &mut self.0;
        bar.inc(bytes);
        if logged.elapsed() >= LOG_INTERVAL && !io::stderr().is_terminal() {
            let [done, all] = [bar.position(), bar.length().unwrap_or(0)].map(DecimalBytes);
            note(format_args!("{}: {done}/{all}, {} left", bar.prefix(), HumanDuration(bar.eta())));
            *logged = Instant::now();
        }
    }
}
