//! `engine run`

use clap::ArgMatches;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use itertools::Itertools;

use super::common::{Common, refuse};
use super::out_dir::{Destination, Kind};
use crate::api::{Error, Precision, Result};
use crate::papers::{self, Experiment, RunOptions, Work};

#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(value_parser = experiments())]
    experiment: &'static dyn Experiment,
    /// Also show the time and calls of each kernel. A GPU then waits for each, and runs slower
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    out: Destination,
    #[command(flatten)]
    options: RunOptions,
}

fn experiments() -> impl TypedValueParser<Value = &'static dyn Experiment> {
    let names = papers::ALL.iter().map(|one| PossibleValue::new(one.name()).help(one.help()));
    PossibleValuesParser::new(names).try_map(|name| papers::by_name(&name).ok_or("it is unknown"))
}

/// Refuses a flag or a method that only other experiments take.
fn check(Args { experiment, options, .. }: &Args, given: &ArgMatches) -> Result<()> {
    let (name, command) =
        (experiment.name(), <Args as clap::Args>::augment_args(clap::Command::new("run")));
    let is_given = |flag: &&clap::Arg| {
        given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    let flags = command.get_arguments().filter(is_given).filter_map(clap::Arg::get_long);
    let flags = flags.map(|flag| (format!("--{flag}"), flag, false));
    let methods =
        options.methods.iter().map(|method| (format!("the method {method}"), &method[..], true));
    for (what, word, is_method) in flags.chain(methods) {
        let takes = |one: &&&dyn Experiment| {
            if is_method { one.methods() } else { one.flags() }.contains(&word)
        };
        let takers = papers::ALL.iter().filter(takes).map(|one| one.name()).join(", ");
        if !takers.is_empty() && !takes(&experiment) {
            return Err(Error::Usage(format!(
                "{what} does not apply to {name}. It is only for {takers}."
            )));
        }
    }
    Ok(())
}

pub(super) fn run(args: &Args, given: &ArgMatches, common: &Common) -> Result<()> {
    check(args, given)?;
    let is_reduced =
        common.precision != Precision::F32 && !args.experiment.flags().contains(&"precision");
    refuse(args.experiment.name(), [("--precision", is_reduced)])?;
    let Some(plan) = args.experiment.plan(&args.options, common.threads())? else { return Ok(()) };
    let out = args.out.open(plan.folder, Kind::Run)?.sparing(plan.input.as_deref())?;
    let results = match plan.work {
        Work::OnHost(work) => work()?,
        Work::OnDevice(work) => common.on_device(args.profile, |engine| work(&engine.context))?,
    };
    common.deliver(&out, results)
}
