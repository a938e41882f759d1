//! The command line. Each command parses, calls the library, and prints.

mod bench;
mod check;
mod compare;
mod devices;
mod export;
mod fit;
mod fit_cascade;
mod kernels;
mod out_dir;
mod predict;
mod report;
mod run;
mod run_cascade;
mod run_cifar;
mod table_flags;
mod tune;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use clap::{CommandFactory, Parser, Subcommand};
use serde::Serialize;

use self::out_dir::OutDir;
use crate::bracketing::select::Select;
use crate::bracketing::select::certify::DELTA;
use crate::device::Choice;
use crate::error::{Caller, Error, Result};
use crate::progress::note;
use crate::report::to_json;
use crate::runtime::{Context, Pin, Precision};

/// Budget learning on hand-written CUDA kernels: tiny local models that know when to defer.
#[derive(Parser)]
#[command(name = "engine", version, after_help = "Start with: engine run mnist-odd-even")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Run a paper's experiment, and print our table beside the published one
    Run(Box<run::Args>),
    /// Merge runs of other pairs, seeds or methods into one table and one page
    Report(report::Args),
    /// Fit a certified policy to your own table of features and a big model's answers
    Fit(Box<fit::Args>),
    /// Fit a cascade to your own table, sensors, costs and budget
    FitCascade(Box<fit_cascade::Args>),
    /// Apply a policy to a table, and write a line of CSV for each row
    Predict(predict::Args),
    /// Write a policy as a C header
    Export(export::Args),
    /// Hold every kernel variant to its f64 reference, on the chosen device
    Check(check::Args),
    /// Time kernels and whole training steps, beside libtorch if asked
    Bench(bench::Args),
    /// Judge two benchmark files, case by case; exit with 1 on a slowdown
    Compare(compare::Args),
    /// Pick and remember the fastest correct variant of each kernel for this machine
    Tune,
    /// List each kernel and variant, with registers, shared memory and spills
    Kernels(kernels::Args),
    /// Show what can run here and, for what cannot, why and how to fix it
    Devices,
    /// Write a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Common {
    /// auto, cpu, cuda or cuda:N. `auto` says what it chose; `cuda` fails rather than fall back
    #[arg(long, global = true, default_value = "auto")]
    device: Choice,
    /// CPU threads; results do not depend on it [default: all]
    #[arg(long, global = true, value_name = "N", value_parser = up_to(1024))]
    threads: Option<usize>,
    /// Pin an op's variant, as in conv-forward=plain or all=avx2; `engine kernels` lists them
    #[arg(long, global = true, value_name = "OP=NAME", value_parser = parse_pin)]
    variant: Vec<Pin>,
    /// The operands of matrix products; all but f32 need a GPU's tensor cores
    #[arg(long, global = true, default_value = "f32")]
    precision: Precision,
    /// Use the default variants, not those that tuning picks
    #[arg(long, global = true)]
    no_tune: bool,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

impl Common {
    fn threads(&self) -> usize {
        self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    fn open(&self) -> Result<Context> {
        Context::new(self.device.open(self.threads(), Caller::CommandLine)?, &self.variant)?
            .at_precision(self.precision)
    }

    fn tuned(&self, mut context: Context) -> Context {
        if !self.no_tune {
            crate::lab::tune::apply(&mut context);
        }
        context
    }

    /// Does the work on the chosen device. Under `auto`, a GPU that runs out of memory is given up.
    fn on_device<T>(&self, profile: bool, work: impl Fn(&mut Context) -> Result<T>) -> Result<T> {
        let attempt = |context: Context| {
            let mut context = self.tuned(context);
            context.profile = profile.then(Default::default);
            work(&mut context)
        };
        let first_try = attempt(self.open()?);
        match first_try {
            Err(why @ Error::GpuMemory(_)) if self.device == Choice::Auto => {
                let why = Caller::CommandLine.explain(&why);
                note(format_args!("Starting again on the CPU, because {why}"));
                // Any pinned variants were the GPU's.
                attempt(
                    Context::new(Choice::Cpu.open(self.threads(), Caller::CommandLine)?, &[])?
                        .at_precision(self.precision)?,
                )
            }
            outcome => outcome,
        }
    }

    /// Writes a run's results and prints them: if one of the two fails, the other is still done.
    /// Returns the results' path.
    fn deliver(
        &self,
        out: &OutDir,
        (report, notes): (&impl Serialize, &[String]),
        text: String,
        files: &[(String, Vec<u8>)],
    ) -> Result<PathBuf> {
        let saved = out.write(&to_json(report)?, files);
        if self.json {
            notes.iter().for_each(|text| note(format_args!("Note: {text}")));
        }
        if let Ok(path) = &saved {
            note(format_args!("Results are in {}, with report.html beside it", path.display()));
        }
        let printed = self.print(report, || text);
        saved.and_then(|path| printed.map(|()| path))
    }

    /// The result on standard output, as JSON or as text.
    fn print(&self, result: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let output = if self.json { to_json(result)? } else { text() };
        printed(io::stdout().write_all(output.as_bytes()).and_then(|()| io::stdout().flush()))
    }
}

fn printed(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn parse_target(text: &str) -> std::result::Result<f64, &'static str> {
    let target = text.trim().parse().ok().filter(|target| *target > 0.0 && *target <= 1.0);
    target.ok_or("a target is a share above 0 and at most 1, such as 0.99")
}

fn parse_rate(text: &str) -> std::result::Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| *rate > 0.0 && rate.is_finite());
    rate.ok_or("a rate is a number above 0, such as 0.01")
}

fn parse_delta(text: &str) -> std::result::Result<f64, &'static str> {
    let delta = text.trim().parse().ok().filter(|delta| (1e-100..=0.5).contains(delta));
    delta.ok_or("delta is a chance above 0 and at most 0.5, such as 0.05")
}

/// `--delta`, or its default. Only a certificate has one.
fn delta_for(select: Select, delta: Option<f64>) -> Result<f64> {
    if delta.is_some() && select != Select::Certified {
        return Err(Error::Usage("--delta needs --select certified.".into()));
    }
    Ok(delta.unwrap_or(DELTA))
}

/// This command as a shell takes it, less the flags that only say where its output goes.
fn command_line() -> String {
    let mut words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let mut line = String::from("engine");
    while let Some(word) = words.next() {
        if word == "--out" {
            words.next();
        } else if !(word == "--force" || word == "--json" || word.starts_with("--out=")) {
            let plain = |c: char| c.is_ascii_alphanumeric() || "-_.,:/=+".contains(c);
            let bare = !word.is_empty() && word.chars().all(plain);
            line += &if bare {
                format!(" {word}")
            } else {
                format!(" '{}'", word.replace('\'', "'\\''"))
            };
        }
    }
    line
}

fn parse_pin(text: &str) -> std::result::Result<Pin, &'static str> {
    let (op, variant) = text.split_once('=').ok_or("write it like conv-forward=plain")?;
    Ok(Pin { op: op.into(), variant: variant.into(), ops: crate::ops::all().collect() })
}

/// Runs the command line. The exit status is 0 when done, 1 on failure, and 2 on wrong usage.
pub fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let outcome = match command {
        Command::Run(args) => run::run(&args, &common),
        Command::Report(args) => report::run(&args, &common),
        Command::Fit(args) => fit::run(&args, &common),
        Command::FitCascade(args) => fit_cascade::run(&args, &common),
        Command::Predict(args) => predict::run(&args, &common),
        Command::Export(args) => export::run(&args, &common),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "engine", &mut script);
            printed(io::stdout().write_all(&script))
        }
        Command::Check(args) => check::run(&args, &common),
        Command::Bench(args) => bench::run(&args, &common),
        Command::Compare(args) => compare::run(&args, &common),
        Command::Tune => tune::run(&common),
        Command::Kernels(args) => kernels::run(&args, &common),
        Command::Devices => devices::run(&common),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    note(format_args!("error: {}", Caller::CommandLine.explain(&error)));
    ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
}
