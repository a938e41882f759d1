//! `engine run cascade-*`

use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::out_dir::{Kind, OutDir};
use super::run::{Args, refuse};
use super::{Common, command_line};
use crate::bracketing::methods;
use crate::cascade::Method;
use crate::cascade::lp::MOST_ITERATIONS;
use crate::error::{Error, Result};
use crate::experiments::cascade::{self, Options};
use crate::experiments::cascade_data::Task;
use crate::experiments::merge::distinct;
use crate::runtime::Precision;

/// A value of `--methods`, from either paper.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AnyMethod {
    Bracketing(methods::Method),
    Cascade(Method),
}

impl AnyMethod {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Bracketing(method) => method.name(),
            Self::Cascade(method) => method.name(),
        }
    }
}

impl ValueEnum for AnyMethod {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<AnyMethod>> = LazyLock::new(|| {
            let first =
                methods::Method::value_variants().iter().copied().map(AnyMethod::Bracketing);
            first.chain(Method::ALL.map(AnyMethod::Cascade)).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Bracketing(method) => method.to_possible_value(),
            Self::Cascade(method) => method.to_possible_value(),
        }
    }
}

/// The bracketing methods that were asked for. Refuses what only cascades take.
pub(super) fn bracketing_methods(args: &Args) -> Result<Vec<methods::Method>> {
    let refuse = |what: &str| {
        Error::Usage(format!("{what} is only for the cascade experiments. Leave it out."))
    };
    if args.export_lp.is_some() {
        return Err(refuse("--export-lp"));
    }
    let own = |method| match method {
        AnyMethod::Bracketing(method) => Ok(method),
        AnyMethod::Cascade(method) => Err(refuse(&format!("the method {}", method.name()))),
    };
    distinct(args.methods.clone()).into_iter().map(own).collect()
}

fn options(task: Task, args: &Args, common: &Common) -> Result<Options> {
    let name = task.name();
    let others =
        [("--precision", common.precision != Precision::F32), ("--seeds", args.seeds.is_some())];
    refuse(name, args.bracketing_flags().into_iter().chain(others))?;
    let own = |method| match method {
        AnyMethod::Cascade(method) => Ok(method),
        AnyMethod::Bracketing(method) => {
            let (method, all) = (method.name(), Method::ALL.map(Method::name).join(", "));
            Err(Error::Usage(format!("{name} has no method {method}. Choose from: {all}")))
        }
    };
    let methods =
        distinct(args.methods.clone()).into_iter().map(own).collect::<Result<Vec<_>>>()?;
    let methods = if methods.is_empty() { Method::ALL.into() } else { methods };
    if args.export_lp.is_some() && !methods.iter().any(|method| method.is_program()) {
        let fix = "Add lp, lp-shifted, lp-confidence or lp-stagewise to --methods.";
        return Err(Error::Usage(format!("--export-lp would have no program to write. {fix}")));
    }
    if task.needs_folder() && args.data_dir.is_none() {
        return Err(Error::Usage(format!(
            "{name} needs --data-dir: its rows are medical records, and are not built in. Save the \
             Pima Indians diabetes table, with a header, as pima.csv in a folder, and name the folder."
        )));
    }
    Ok(Options {
        task,
        quick: args.quick,
        methods,
        grid: args.grid,
        seed: args.seed,
        threads: common.threads(),
        data_dir: args.data_dir.clone(),
        export: args.export_lp.clone(),
        most_iterations: MOST_ITERATIONS,
    })
}

/// The experiment, and the settings that are not its defaults.
fn folder_name(options: &Options) -> String {
    let mut parts = vec![options.task.name().to_owned()];
    if options.methods != Method::ALL {
        parts.extend(options.methods.iter().map(|method| method.name().into()));
    }
    parts.extend(options.quick.then(|| "quick".into()));
    parts.extend(
        (options.data_dir.is_some() && !options.task.needs_folder()).then(|| "own-data".into()),
    );
    parts.extend(options.grid.map(|count| format!("grid{count}")));
    parts.push(format!("seed{}", options.seed));
    parts.join("-")
}

pub(super) fn run(task: Task, args: &Args, common: &Common) -> Result<()> {
    let options = options(task, args, common)?;
    let out = OutDir::new(args.out.as_deref(), folder_name(&options), Kind::Run, args.force)?;
    let mut report = common.on_device(args.profile, |context| cascade::run(context, &options))?;
    report.command = Some(command_line());
    let files = [("report.html".into(), report.html().into()), ("curves.csv".into(), report.csv())];
    common.deliver(&out, (&report, &report.notes), report.text(), &files).map(drop)
}
