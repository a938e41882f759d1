//! `engine run`

mod args;
mod bracketing;
mod cascade;
mod cifar;

pub(super) use args::Args;

use super::common::{Common, refuse};
use crate::error::{Error, Result};
use crate::experiments::{Experiment, cifar_pair, constructions, mnist_budget};
use crate::search;

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    if let Some(flag) = args.cifar.flag()
        && args.experiment.name() != cifar_pair::EXPERIMENT.name
    {
        return Err(Error::Usage(format!("{flag} is only for cifar-pair.")));
    }
    if args.experiment.name() != mnist_budget::EXPERIMENT.name {
        refuse(args.experiment.name(), args.budget.given())?;
        let asks = args.methods.iter().any(|name| name == search::METHOD);
        refuse(args.experiment.name(), [("--methods search", asks)])?;
    }
    match args.experiment {
        Experiment::Bracketing(experiment) => bracketing::run(experiment, args, common),
        Experiment::Cascade(experiment) => cascade::run(experiment, args, common),
        Experiment::Constructions => run_constructions(args, common),
    }
}

/// They are exact, and built on the host: nothing is trained.
fn run_constructions(args: &Args, common: &Common) -> Result<()> {
    let others = [
        ("--methods", !args.methods.is_empty()),
        ("--grid", args.grid.is_some()),
        ("--data-dir", args.data_dir.is_some()),
        ("--export-lp", args.export_lp.is_some()),
        ("--profile", args.profile),
    ];
    refuse(constructions::NAME, args.bracketing_flags().into_iter().chain(others))?;
    let out = args.out_dir(constructions::NAME)?;
    common.deliver(&out, constructions::run(&args.seeds(), args.quick, common.threads())?).map(drop)
}
