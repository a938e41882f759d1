//! `engine run`

use std::path::PathBuf;

use super::out_dir::OutDir;
use super::{Common, up_to};
use crate::device::Choice;
use crate::error::{Error, Result};
use crate::experiments::mnist_odd_even::{self, Options, Schedule};
use crate::methods::Method;
use crate::ops::Context;
use crate::progress::note;
use crate::report::{render, to_json};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Experiment {
    /// Linear models that defer to a LeNet, on odd against even digits
    MnistOddEven,
}

#[derive(clap::Args)]
pub(super) struct Args {
    experiment: Experiment,
    /// Fewer rows, epochs and knob values, through the same kernels: it takes seconds
    #[arg(long)]
    quick: bool,
    /// Draws the split, the local models' weights and the batch order
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The methods to compare [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    methods: Vec<Method>,
    /// The agreement with the cloud to reach
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse_target, default_value = "0.995,0.99,0.98")]
    targets: Vec<f64>,
    /// The local models' epochs; the rate's halvings move in proportion [default: 120]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    epochs: Option<usize>,
    /// The local models' batch size [default: 64]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    batch: Option<usize>,
    /// The local models' first learning rate [default: 0.01]
    #[arg(long, value_parser = parse_rate)]
    rate: Option<f64>,
    /// The number of values of each method's knob [default: 21 for bracketing, else 25]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    grid: Option<usize>,
    /// The cloud model's epochs [default: 60]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    cloud_epochs: Option<usize>,
    /// Train the local models through the autograd, not the fused kernel
    #[arg(long)]
    no_fuse: bool,
    /// Also show the time and calls of each kernel. A GPU then waits for each, and runs slower
    #[arg(long)]
    profile: bool,
    /// A folder with the four IDX files of a set of 28x28 images, in place of MNIST
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where results.json goes [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace earlier results in that folder
    #[arg(long)]
    force: bool,
}

fn parse_target(text: &str) -> std::result::Result<f64, &'static str> {
    let target = text.trim().parse().ok().filter(|target| *target > 0.0 && *target <= 1.0);
    target.ok_or("a target is a share above 0 and at most 1, such as 0.99")
}

fn parse_rate(text: &str) -> std::result::Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| *rate > 0.0 && rate.is_finite());
    rate.ok_or("a rate is a number above 0, such as 0.01")
}

fn without_repeats<T: Copy + PartialEq>(values: &[T]) -> Vec<T> {
    (0..values.len()).filter(|&i| !values[..i].contains(&values[i])).map(|i| values[i]).collect()
}

impl Args {
    fn options(&self, common: &Common) -> Options {
        let mut schedule = if self.quick { Schedule::QUICK } else { Schedule::PAPER };
        let Schedule { cloud, local, grids, .. } = &mut schedule;
        *cloud = cloud.over(self.cloud_epochs.unwrap_or(cloud.epochs));
        *local = local.over(self.epochs.unwrap_or(local.epochs));
        local.batch = self.batch.unwrap_or(local.batch);
        local.rate = self.rate.unwrap_or(local.rate);
        if let Some(count) = self.grid {
            (grids.xi.0, grids.others) = (count, count);
        }
        Options {
            schedule,
            quick: self.quick,
            methods: without_repeats(if self.methods.is_empty() {
                &Method::ALL
            } else {
                &self.methods
            }),
            targets: without_repeats(&self.targets),
            seed: self.seed,
            fuse: !self.no_fuse,
            threads: common.threads(),
            data_dir: self.data_dir.clone(),
        }
    }

    /// The experiment, and the settings that are not its defaults.
    fn folder_name(&self, experiment: &str) -> String {
        let numbered = |flag, value: Option<usize>| value.map(|value| format!("{flag}{value}"));
        let methods =
            without_repeats(&self.methods).into_iter().map(|method| Some(method.name().into()));
        let settings = [
            self.quick.then(|| "quick".into()),
            self.data_dir.as_ref().map(|_| "own-data".into()),
            numbered("epochs", self.epochs),
            numbered("batch", self.batch),
            self.rate.map(|rate| format!("rate{rate:e}")),
            numbered("grid", self.grid),
            numbered("cloud-epochs", self.cloud_epochs),
            self.no_fuse.then(|| "no-fuse".into()),
            Some(format!("seed{}", self.seed)),
        ];
        methods
            .chain(settings)
            .flatten()
            .fold(experiment.into(), |name: String, part| name + "-" + &part)
    }
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let (name, experiment) = match args.experiment {
        Experiment::MnistOddEven => (mnist_odd_even::NAME, mnist_odd_even::run),
    };
    let options = args.options(common);
    let out = OutDir::new(args.out.as_deref(), args.folder_name(name), "results.json", args.force)?;
    let attempt = |context: Context| {
        let mut context = common.tuned(context);
        context.profile = args.profile.then(Default::default);
        experiment(&context, &options)
    };
    let first_try = attempt(common.open()?);
    let report = match first_try {
        Err(why @ Error::GpuMemory(_)) if common.device == Choice::Auto => {
            note(format_args!("Starting again on the CPU, because {why}"));
            // Any pinned variants were the GPU's.
            attempt(
                Context::new(Choice::Cpu.open(options.threads)?, &[])?
                    .at_precision(common.precision)?,
            )
        }
        outcome => outcome,
    }?;
    // If one of the two cannot be written, the other still is.
    let saved = out.write(&to_json(&report)?, &[]);
    if common.json {
        report.notes.iter().for_each(|text| note(format_args!("Note: {text}")));
    }
    let printed = common.print(&report, || render(&report));
    note(format_args!("Results are in {}", saved?.display()));
    printed
}
