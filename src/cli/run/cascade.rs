//! `engine run cascade-*`

use clap::ValueEnum;
use itertools::Itertools;

use super::args::Args;
use crate::cascade::Method;
use crate::cascade::lp::MOST_ITERATIONS;
use crate::cli::common::{Common, refuse};
use crate::cli::out_dir::{Kind, OutDir};
use crate::error::{Error, Result};
use crate::experiments::cascade::{Experiment, MNIST, Options};
use crate::runtime::Precision;
use crate::train::Checkpoints;

fn options(
    &Experiment { name, data, .. }: &Experiment,
    args: &Args,
    common: &Common,
) -> Result<Options> {
    let others = [("--precision", common.precision != Precision::F32)];
    refuse(name, args.bracketing_flags().into_iter().chain(others))?;
    let own = |method: &String| {
        let all = Method::value_variants().iter().map(|method| method.name()).join(", ");
        let foreign =
            |_| Error::Usage(format!("{name} has no method {method}. Choose from: {all}"));
        Method::from_str(method, false).map_err(foreign)
    };
    let methods = Method::chosen(&args.methods.iter().map(own).collect::<Result<Vec<_>>>()?);
    if args.export_lp.is_some() && !methods.iter().any(|method| method.is_program()) {
        let fix = "Add lp, lp-shifted, lp-confidence or lp-stagewise to --methods.";
        return Err(Error::Usage(format!("--export-lp would have no program to write. {fix}")));
    }
    if data.needs_folder() && args.data_dir.is_none() {
        return Err(Error::Usage(format!(
            "{name} needs --data-dir: its rows are medical records, and are not built in. Save the \
             Pima Indians diabetes table, with a header, as pima.csv in a folder, and name the folder."
        )));
    }
    Ok(Options {
        quick: args.quick,
        methods,
        grid: args.grid,
        seeds: args.seeds(),
        threads: common.threads(),
        data_dir: args.data_dir.clone(),
        export: args.export_lp.clone(),
        most_iterations: MOST_ITERATIONS,
    })
}

/// The experiment, and the settings that are not its defaults.
fn folder_name(experiment: &Experiment, options: &Options) -> String {
    let mut parts = vec![experiment.name.to_owned()];
    if options.methods != Method::value_variants() {
        parts.extend(options.methods.iter().map(|method| method.name().into()));
    }
    parts.extend(options.quick.then(|| "quick".into()));
    let own_data = options.data_dir.is_some() && !experiment.data.needs_folder();
    parts.extend(own_data.then(|| "own-data".into()));
    parts.extend(options.grid.map(|count| format!("grid{count}")));
    parts.push(format!("seed{}", options.seeds[0]));
    parts.extend((options.seeds.len() > 1).then(|| format!("seeds{}", options.seeds.len())));
    parts.join("-")
}

pub(super) fn run(experiment: &Experiment, args: &Args, common: &Common) -> Result<()> {
    let options = options(experiment, args, common)?;
    let out =
        OutDir::new(args.out.as_deref(), folder_name(experiment, &options), Kind::Run, args.force)?;
    let (output, checkpoints) = common.on_device(args.profile, |context| {
        // Only MNIST runs for long. A program that is not solved again could not be exported.
        let resumes = experiment.name == MNIST.name && options.export.is_none();
        let command = format!("{} {}", folder_name(experiment, &options), common.no_tune);
        let checkpoints = resumes.then(|| Checkpoints::open(context, &command));
        Ok((experiment.run(context, &options, checkpoints.as_ref())?, checkpoints))
    })?;
    common.deliver(&out, output)?;
    checkpoints.into_iter().for_each(Checkpoints::discard);
    Ok(())
}
