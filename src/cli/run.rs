//! `engine run`

use clap::ArgMatches;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use itertools::Itertools;

use super::common::{Common, refuse};
use super::out_dir::{Destination, Kind};
use crate::api::{Error, Precision, Result};
use crate::papers::{self, Description, Experiment, RunOptions, Work};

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
    let all = papers::ALL.iter().map(|experiment| experiment.describe());
    let names = all.map(|Description { name, help, .. }| PossibleValue::new(name).help(help));
    PossibleValuesParser::new(names).try_map(|name| papers::by_name(&name).ok_or("it is unknown"))
}

/// Refuses a flag or a method that only other experiments take.
fn check(experiment: &Description, methods: &[String], given: &ArgMatches) -> Result<()> {
    let command = <Args as clap::Args>::augment_args(clap::Command::new("run"));
    let is_given = |flag: &&clap::Arg| {
        given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    let admit = |what: String, takes: &dyn Fn(&Description) -> bool| {
        let all = papers::ALL.iter().map(|other| other.describe());
        let takers = all.filter(takes).map(|other| other.name).join(", ");
        let problem =
            format!("{what} does not apply to {}. It is only for {takers}.", experiment.name);
        if takers.is_empty() || takes(experiment) { Ok(()) } else { Err(Error::Usage(problem)) }
    };
    for flag in command.get_arguments().filter(is_given).filter_map(clap::Arg::get_long) {
        admit(format!("--{flag}"), &|other| other.flags.contains(&flag))?;
    }
    methods.iter().try_for_each(|method| {
        let takes = |other: &Description| other.methods.contains(&method.as_str());
        admit(format!("the method {method}"), &takes).map_err(|refusal| {
            Error::Usage(format!("{refusal} Choose from: {}.", experiment.methods.join(", ")))
        })
    })
}

pub(super) fn run(args: &Args, given: &ArgMatches, common: &Common) -> Result<()> {
    let experiment = args.experiment.describe();
    check(&experiment, &args.options.methods, given)?;
    let is_reduced = common.precision != Precision::F32 && !experiment.flags.contains(&"precision");
    refuse(experiment.name, "--precision", is_reduced)?;
    let Some(plan) = args.experiment.plan(&args.options, common.threads())? else { return Ok(()) };
    let out = args.out.open(plan.folder, Kind::Run)?.sparing(plan.input.as_deref())?;
    let results = match plan.work {
        Work::OnHost(work) => work()?,
        Work::OnDevice(work) => common.on_device(args.profile, |engine| work(&engine.context))?,
    };
    common.deliver(&out, results)
}
