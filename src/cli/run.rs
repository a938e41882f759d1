//! `engine run`

use std::path::PathBuf;

use super::out_dir::OutDir;
use super::run_cascade::{self, AnyMethod};
use super::run_cifar::CifarArgs;
use super::{Common, up_to};
use crate::data::checkpoint;
use crate::device::Choice;
use crate::error::{Error, Result};
use crate::experiments::cascade_data::Task;
use crate::experiments::options::{Options, Schedule};
use crate::experiments::{cifar_pair, mnist_odd_even};
use crate::methods::Method;
use crate::ops::Context;
use crate::progress::note;
use crate::report::render;
use crate::train::Checkpoints;

const TARGETS: [f64; 3] = [0.995, 0.99, 0.98];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Experiment {
    /// Linear models that defer to a LeNet, on odd against even digits
    MnistOddEven,
    /// Narrow LeNets that defer to a ResNet-32, on two classes of CIFAR-10
    CifarPair,
    /// Sensor cascades on MNIST at four resolutions
    CascadeMnist,
    /// Sensor cascades on the four bands of Landsat images
    CascadeLandsat,
    /// Sensor cascades on three groups of features of printed letters
    CascadeLetter,
    /// Sensor cascades on the Pima diabetes tests; needs pima.csv in --data-dir
    CascadePima,
}

#[derive(clap::Args)]
pub(super) struct Args {
    experiment: Experiment,
    /// Fewer rows, epochs and knob values, through the same kernels: it takes seconds
    #[arg(long)]
    pub(super) quick: bool,
    /// Draws the split, the local models' weights and the batch order
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
    /// The methods to compare [default: all; CIFAR-10: all but adapt-lin-lp]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(super) methods: Vec<AnyMethod>,
    /// The agreement with the cloud to reach [default: 0.995,0.99,0.98]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse_target)]
    targets: Vec<f64>,
    /// The local models' epochs; the rate's halvings move in proportion [default: 120; CIFAR-10: 300]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    epochs: Option<usize>,
    /// The local models' batch size [default: 64]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    batch: Option<usize>,
    /// The local models' first learning rate [default: 0.01; CIFAR-10: 0.001]
    #[arg(long, value_parser = parse_rate)]
    rate: Option<f64>,
    /// The number of values of each method's knob [default: 21 for bracketing, else 25; CIFAR-10: 36 and 40; cascades: 16 to 64]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    pub(super) grid: Option<usize>,
    /// The cloud model's epochs [default: 60; CIFAR-10: the head's 100, or ResNet-32's 200]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    cloud_epochs: Option<usize>,
    /// Train the local models through the autograd, not the fused kernel
    #[arg(long)]
    no_fuse: bool,
    /// Also show the time and calls of each kernel. A GPU then waits for each, and runs slower
    #[arg(long)]
    profile: bool,
    /// A folder with the four IDX files of 28x28 images, CIFAR-10's binary batches, or a cascade's CSV file
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// Where results.json goes [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    /// Replace earlier results in that folder
    #[arg(long)]
    pub(super) force: bool,
    /// For cascades: write each linear program as DIR/NAME.mps
    #[arg(long, value_name = "DIR")]
    pub(super) export_lp: Option<PathBuf>,
    #[command(flatten)]
    cifar: CifarArgs,
}

fn parse_target(text: &str) -> std::result::Result<f64, &'static str> {
    let target = text.trim().parse().ok().filter(|target| *target > 0.0 && *target <= 1.0);
    target.ok_or("a target is a share above 0 and at most 1, such as 0.99")
}

fn parse_rate(text: &str) -> std::result::Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| *rate > 0.0 && rate.is_finite());
    rate.ok_or("a rate is a number above 0, such as 0.01")
}

pub(super) fn without_repeats<T: Copy + PartialEq>(values: &[T]) -> Vec<T> {
    (0..values.len()).filter(|&i| !values[..i].contains(&values[i])).map(|i| values[i]).collect()
}

impl Args {
    fn options(
        &self,
        common: &Common,
        [paper, quick]: [Schedule; 2],
        default_methods: &[Method],
    ) -> Result<Options> {
        let methods = run_cascade::bracketing_methods(self)?;
        let mut schedule = if self.quick { quick } else { paper };
        let Schedule { cloud, local, grids, .. } = &mut schedule;
        *cloud = cloud
            .over(self.cloud_epochs.filter(|_| !self.cifar.train_cloud).unwrap_or(cloud.epochs));
        *local = local.over(self.epochs.unwrap_or(local.epochs));
        local.batch = self.batch.unwrap_or(local.batch);
        local.rate = self.rate.unwrap_or(local.rate);
        if let Some(count) = self.grid {
            (grids.xi.0, grids.others) = (count, count);
        }
        Ok(Options {
            schedule,
            quick: self.quick,
            methods: if methods.is_empty() { default_methods.into() } else { methods },
            targets: without_repeats(if self.targets.is_empty() {
                &TARGETS
            } else {
                &self.targets
            }),
            seed: self.seed,
            fuse: !self.no_fuse,
            threads: common.threads(),
            data_dir: self.data_dir.clone(),
        })
    }

    /// A flag that was given, and that only the bracketing experiments take.
    pub(super) fn bracketing_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--targets", !self.targets.is_empty()),
            ("--epochs", self.epochs.is_some()),
            ("--batch", self.batch.is_some()),
            ("--rate", self.rate.is_some()),
            ("--cloud-epochs", self.cloud_epochs.is_some()),
            ("--no-fuse", self.no_fuse),
        ];
        flags.into_iter().find_map(|(flag, given)| given.then_some(flag))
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

    fn out_dir(&self, name: &str) -> Result<OutDir<'_>> {
        OutDir::new(self.out.as_deref(), self.folder_name(name), "results.json", self.force)
    }

    /// Does the work on the chosen device. Under `auto`, a GPU that runs out of memory is given up.
    pub(super) fn on_device<T>(
        &self,
        common: &Common,
        work: impl Fn(&mut Context) -> Result<T>,
    ) -> Result<T> {
        let attempt = |context: Context| {
            let mut context = common.tuned(context);
            context.profile = self.profile.then(Default::default);
            work(&mut context)
        };
        let first_try = attempt(common.open()?);
        match first_try {
            Err(why @ Error::GpuMemory(_)) if common.device == Choice::Auto => {
                note(format_args!("Starting again on the CPU, because {why}"));
                // Any pinned variants were the GPU's.
                attempt(
                    Context::new(Choice::Cpu.open(common.threads())?, &[])?
                        .at_precision(common.precision)?,
                )
            }
            outcome => outcome,
        }
    }
}

fn run_mnist(args: &Args, common: &Common) -> Result<()> {
    let options =
        args.options(common, [mnist_odd_even::PAPER, mnist_odd_even::QUICK], &Method::ALL)?;
    let out = args.out_dir(mnist_odd_even::NAME)?;
    let report = args.on_device(common, |context| mnist_odd_even::run(context, &options))?;
    common.deliver(&out, (&report, &report.notes), render(&report), None).map(drop)
}

fn run_cifar(args: &Args, common: &Common) -> Result<()> {
    let options = args.options(common, [cifar_pair::PAPER, cifar_pair::QUICK], &Method::PAPER)?;
    if let Some(folder) = &args.cifar.extract {
        return args.cifar.write_subset(args.data_dir.as_deref(), folder);
    }
    let (choice, out) = (
        args.cifar.choice(args.cloud_epochs, args.quick),
        args.out_dir(&args.cifar.folder_name())?,
    );
    let (checkpoints, (report, resnet)) = args.on_device(common, |context| {
        let command = format!("{} {choice:?} {}", options.identity(), common.no_tune);
        let checkpoints = Checkpoints::open(context, &command);
        cifar_pair::run(context, &options, &choice, &checkpoints)
            .map(|outcome| (checkpoints, outcome))
    })?;
    let results = common.deliver(&out, (&report, &report.notes), render(&report), None)?;
    if args.cifar.train_cloud {
        let path = results.with_file_name("resnet32.safetensors");
        checkpoint::write(&path, &resnet.to_tensors())?;
        note(format_args!("The cloud's weights are in {}", path.display()));
    }
    checkpoints.discard();
    Ok(())
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    match (args.experiment, args.cifar.flag()) {
        (Experiment::CifarPair, _) => run_cifar(args, common),
        (_, Some(flag)) => Err(Error::Usage(format!("{flag} is only for cifar-pair."))),
        (Experiment::MnistOddEven, None) => run_mnist(args, common),
        (Experiment::CascadeMnist, None) => run_cascade::run(Task::Mnist, args, common),
        (Experiment::CascadeLandsat, None) => run_cascade::run(Task::Landsat, args, common),
        (Experiment::CascadeLetter, None) => run_cascade::run(Task::Letter, args, common),
        (Experiment::CascadePima, None) => run_cascade::run(Task::Pima, args, common),
    }
}
