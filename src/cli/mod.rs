//! The command line. Each command parses, calls the library, and prints.

mod audit;
mod bench;
mod check;
mod common;
mod compare;
mod devices;
mod export;
mod fit;
mod fit_cascade;
mod kernels;
mod out_dir;
mod predict;
mod recalibrate;
mod run;
mod table_flags;
mod tune;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::common::{Common, write};
use self::out_dir::{Destination, Kind};
use crate::api::{Error, Policy, Result};
use crate::caller;
use crate::papers::merge_runs;
use crate::progress::note;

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
    /// Merge runs of other pairs, seeds or methods, or several fits, into one table and one page
    Report {
        /// Folders that `run`, `fit`, `fit-cascade` or `recalibrate` wrote, or their results.json
        #[arg(value_name = "RUN_DIR", required = true)]
        runs: Vec<PathBuf>,
        #[command(flatten)]
        out: Destination,
    },
    /// Fit a certified policy to your own table of features and a big model's answers
    Fit(Box<fit::Args>),
    /// Fit a cascade to your own table, sensors, costs and budget
    FitCascade(Box<fit_cascade::Args>),
    /// Apply a policy to a table, and write a line of CSV for each row
    Predict(predict::Args),
    /// Write a policy as a C header or an ONNX model
    Export(export::Args),
    /// Show a policy's columns, classes, model, size and certificate
    Inspect {
        /// A policy.safetensors
        policy: PathBuf,
    },
    /// Test a policy's certificate on labelled rows; exit with 1 if it is broken
    Audit(audit::Args),
    /// Give a policy's weights new thresholds and a new certificate, from fresh rows
    Recalibrate(recalibrate::Args),
    /// Hold every kernel variant to its f64 reference, on the chosen device
    Check(check::Args),
    /// Time kernels and whole training steps, beside libtorch if asked
    Bench(Box<bench::Args>),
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

/// Runs the command line. The exit status is 0 when done, 1 on failure, and 2 on wrong usage.
pub fn main() -> ExitCode {
    let given = Cli::command().get_matches();
    let Cli { command, common } =
        Cli::from_arg_matches(&given).unwrap_or_else(|error| error.exit());
    caller::set_command(Some(command_line()));
    let Err(error) = execute(command, &given, &common) else { return ExitCode::SUCCESS };
    note(format_args!("error: {}", error.explained()));
    ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
}

fn execute(command: Command, given: &ArgMatches, common: &Common) -> Result<()> {
    match command {
        Command::Run(args) => {
            run::run(&args, given.subcommand().map_or(given, |run| run.1), common)
        }
        Command::Report { runs, out } => {
            let results = merge_runs(&runs)?;
            common.deliver(&out.open("report".into(), Kind::Report)?, results)
        }
        Command::Fit(args) => fit::run(&args, common),
        Command::FitCascade(args) => fit_cascade::run(&args, common),
        Command::Predict(args) => predict::run(&args, common),
        Command::Export(args) => export::run(&args, common),
        Command::Inspect { policy } => {
            let policy = Policy::load(&policy)?;
            write(if common.json { policy.inspect()? } else { policy.describe() })
        }
        Command::Audit(args) => audit::run(&args, common),
        Command::Recalibrate(args) => recalibrate::run(&args, common),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "engine", &mut script);
            write(script)
        }
        Command::Check(args) => check::run(&args, common),
        Command::Bench(args) => bench::run(&args, common),
        Command::Compare(args) => compare::run(&args, common),
        Command::Tune => tune::run(common),
        Command::Kernels(args) => kernels::run(&args, common),
        Command::Devices => devices::run(common),
    }
}

/// This command as a shell takes it, less the flags that only say where its output goes.
fn command_line() -> String {
    let mut given = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let mut words = vec![String::from("engine")];
    while let Some(word) = given.next() {
        if word == "--out" {
            given.next();
        } else if !(word == "--force" || word == "--json" || word.starts_with("--out=")) {
            words.push(word);
        }
    }
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
