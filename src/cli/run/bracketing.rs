//! `engine run` of a bracketing experiment.

use itertools::Itertools;

use super::args::Args;
use crate::bracketing::select::Select;
use crate::bracketing::{Goal, SweepConfig, methods};
use crate::cli::common::{Common, refuse};
use crate::cli::values::delta_for;
use crate::data::mnist::Loading;
use crate::error::{Error, Result};
use crate::experiments::runner::{Experiment, Options, Schedule};
use crate::experiments::{cifar_pair, mnist_budget};
use crate::progress::note;
use crate::search::{self, Effort};
use crate::train::Checkpoints;

const TARGETS: [f64; 3] = [0.995, 0.99, 0.98];

fn schedule(experiment: &Experiment, args: &Args) -> Schedule {
    let mut schedule = if args.quick { experiment.quick } else { experiment.paper };
    if let Some(epochs) = args.cloud_epochs.filter(|_| !args.cifar.train_cloud) {
        schedule.cloud = schedule.cloud.over(epochs);
    }
    let SweepConfig { train, bounded, grids } = &mut schedule.local;
    if let Some(rate) = args.rate {
        bounded.rate *= rate / train.rate;
        train.rate = rate;
    }
    for config in [train, bounded] {
        *config = config.over(args.epochs.unwrap_or(config.epochs));
        config.batch = args.batch.unwrap_or(config.batch);
    }
    for values in [&mut grids.xi_values, &mut grids.knob_values] {
        *values = args.grid.unwrap_or(*values);
    }
    schedule
}

fn options(experiment: &Experiment, args: &Args, common: &Common) -> Result<Options> {
    if experiment.paper.cloud_rows == 0 {
        let flags = [
            ("--cloud-epochs", args.cloud_epochs.is_some()),
            ("--data-dir", args.data_dir.is_some()),
        ];
        refuse(experiment.name, flags)?;
    }
    let foreign = |what: &str| {
        Error::Usage(format!("{what} is only for the cascade experiments. Leave it out."))
    };
    if args.export_lp.is_some() {
        return Err(foreign("--export-lp"));
    }
    let own = |name: &String| {
        methods::by_name(name).ok_or_else(|| foreign(&format!("the method {name}")))
    };
    let names = || args.methods.iter().filter(|name| *name != search::METHOD);
    if experiment.name == mnist_budget::EXPERIMENT.name {
        let flags =
            [("other --methods", names().next().is_some()), ("--grid", args.grid.is_some())];
        refuse(experiment.name, flags)?;
    }
    let mut effort = Effort::new(args.quick);
    (effort.epochs, effort.batch, effort.rate) = (args.epochs, args.batch, args.rate);
    let asked: Vec<_> = names().map(own).try_collect()?;
    if experiment.name != cifar_pair::EXPERIMENT.name {
        methods::refuse_cifars(&asked)?;
    }
    let mut methods = methods::chosen(&asked, experiment.classes)?;
    methods.retain(|method| !asked.is_empty() || (experiment.is_default)(method));
    let targets = if args.targets.is_empty() { &TARGETS[..] } else { &args.targets };
    let targets = targets.iter().copied().unique_by(|target| target.to_bits()).collect();
    let select = args.select.unwrap_or(Select::Paper);
    Ok(Options {
        schedule: schedule(experiment, args),
        quick: args.quick,
        methods,
        goal: Goal { targets, select, delta: delta_for(select, args.delta)?, per_class: false },
        budget: args.budget.budget(),
        effort,
        seeds: args.seeds(),
        fuse: !args.no_fuse,
        threads: common.threads(),
        data_dir: args.data_dir.clone(),
        mnist: Loading::new(args.data_dir.clone()),
        pairs: args.cifar.pairs(),
        weights: args.cifar.weights(args.cloud_epochs, args.quick),
    })
}

pub(super) fn run(experiment: &Experiment, args: &Args, common: &Common) -> Result<()> {
    let options = options(experiment, args, common)?;
    if let Some(folder) = &args.cifar.extract {
        return args.cifar.write_subset(args.data_dir.as_deref(), folder);
    }
    let is_cifar = experiment.name == cifar_pair::EXPERIMENT.name;
    let name = if is_cifar { args.cifar.folder_name() } else { experiment.name.into() };
    let out = args.out_dir(&name)?.sparing(args.cifar.cloud_weights.as_deref())?;
    (experiment.prepare)(&options);
    let (output, checkpoints) = common.on_device(args.profile, |context| {
        // Only CIFAR-10 and the search run for long enough to be worth checkpoints.
        let mut command = format!("{} {}", options.identity(), common.no_tune);
        let searches = experiment.name == mnist_budget::EXPERIMENT.name;
        if searches {
            command += &format!("{:?}", (&options.goal, options.budget, options.effort));
        }
        let checkpoints = (is_cifar || searches).then(|| Checkpoints::open(context, &command));
        Ok((experiment.run(context, &options, checkpoints.as_ref())?, checkpoints))
    })?;
    let results = common.deliver(&out, output)?;
    if args.cifar.train_cloud {
        let path = results.with_file_name(cifar_pair::TRAINED_WEIGHTS);
        note(format_args!("The cloud's weights are in {}", path.display()));
    }
    checkpoints.into_iter().for_each(Checkpoints::discard);
    Ok(())
}
