//! `engine run`

use std::path::PathBuf;

use super::out_dir::{Kind, OutDir};
use super::run_cascade::{self, AnyMethod};
use super::run_cifar::CifarArgs;
use super::{Common, command_line, delta_for, parse_delta, parse_rate, parse_target, up_to};
use crate::bracketing::methods::Method;
use crate::bracketing::select::Select;
use crate::data::checkpoint;
use crate::error::{Error, Result};
use crate::experiments::cascade_data::Task;
use crate::experiments::merge::distinct;
use crate::experiments::mnist::{self, Question};
use crate::experiments::options::{Options, Run, Schedule};
use crate::experiments::{cifar_pair, constructions, synthetic};
use crate::progress::note;
use crate::report::{Report, page, render};
use crate::train::Checkpoints;

const TARGETS: [f64; 3] = [0.995, 0.99, 0.98];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Experiment {
    /// Linear models that defer to a LeNet, on odd against even digits
    MnistOddEven,
    /// The same on all ten digits, with a bracket for each
    MnistDigits,
    /// Narrow LeNets that defer to a ResNet-32, on two classes of CIFAR-10
    CifarPair,
    /// Conics that defer to a quartic curve, with a picture of each method's regions
    Synthetic,
    /// The four exact brackets, with measured usage beside each bound
    Constructions,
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
    /// Train this many seeds side by side, from --seed on, and give each figure's mean and spread
    #[arg(long, value_name = "N", value_parser = up_to(100))]
    pub(super) seeds: Option<usize>,
    /// The methods to compare [default: all that apply; CIFAR-10: the paper's five]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(super) methods: Vec<AnyMethod>,
    /// The agreement with the cloud to reach [default: 0.995,0.99,0.98]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse_target)]
    targets: Vec<f64>,
    /// How a policy is chosen; certified calibrates on half of the test set [default: paper]
    #[arg(long)]
    select: Option<Select>,
    /// The chance that a certificate is false [default: 0.05]
    #[arg(long, value_parser = parse_delta)]
    delta: Option<f64>,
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
    pub(super) profile: bool,
    /// A folder with the four IDX files of 28x28 images, CIFAR-10's binary batches, or a cascade's CSV file
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// Where results.json, report.html and the policies go [default: a new folder under runs/]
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

impl Args {
    fn options(
        &self,
        common: &Common,
        [paper, quick]: [Schedule; 2],
        default_methods: &[Method],
    ) -> Result<Options> {
        let methods = run_cascade::bracketing_methods(self)?;
        let mut schedule = if self.quick { quick } else { paper };
        let Schedule { cloud, local, bounded, grids, .. } = &mut schedule;
        if let Some(epochs) = self.cloud_epochs.filter(|_| !self.cifar.train_cloud) {
            *cloud = cloud.over(epochs);
        }
        let faster = self.rate.map_or(1.0, |rate| rate / local.rate);
        (local.rate, bounded.rate) = (self.rate.unwrap_or(local.rate), bounded.rate * faster);
        for config in [local, bounded] {
            *config = config.over(self.epochs.unwrap_or(config.epochs));
            config.batch = self.batch.unwrap_or(config.batch);
        }
        let select = self.select.unwrap_or(Select::Paper);
        if let Some(count) = self.grid {
            (grids.xi.0, grids.others) = (count, count);
        }
        Ok(Options {
            schedule,
            quick: self.quick,
            methods: if methods.is_empty() { default_methods.into() } else { methods },
            targets: if self.targets.is_empty() {
                TARGETS.into()
            } else {
                distinct(self.targets.clone())
            },
            select,
            delta: delta_for(select, self.delta)?,
            seeds: self.seeds(),
            fuse: !self.no_fuse,
            threads: common.threads(),
            data_dir: self.data_dir.clone(),
        })
    }

    /// The flags that only the bracketing experiments take, and whether each was given.
    pub(super) fn bracketing_flags(&self) -> [(&'static str, bool); 8] {
        [
            ("--targets", !self.targets.is_empty()),
            ("--select", self.select.is_some()),
            ("--delta", self.delta.is_some()),
            ("--epochs", self.epochs.is_some()),
            ("--batch", self.batch.is_some()),
            ("--rate", self.rate.is_some()),
            ("--cloud-epochs", self.cloud_epochs.is_some()),
            ("--no-fuse", self.no_fuse),
        ]
    }

    /// The experiment, and the settings that are not its defaults.
    fn folder_name(&self, experiment: &str) -> String {
        let numbered = |flag, value: Option<usize>| value.map(|value| format!("{flag}{value}"));
        let methods = distinct(&self.methods).into_iter().map(|method| Some(method.name().into()));
        let settings = [
            self.quick.then(|| "quick".into()),
            self.data_dir.as_ref().map(|_| "own-data".into()),
            numbered("epochs", self.epochs),
            numbered("batch", self.batch),
            self.rate.map(|rate| format!("rate{rate:e}")),
            numbered("grid", self.grid),
            numbered("cloud-epochs", self.cloud_epochs),
            self.no_fuse.then(|| "no-fuse".into()),
            (self.select == Some(Select::Certified)).then(|| "certified".into()),
            Some(format!("seed{}", self.seed)),
            numbered("seeds", self.seeds.filter(|&count| count > 1)),
        ];
        methods
            .chain(settings)
            .flatten()
            .fold(experiment.into(), |name: String, part| name + "-" + &part)
    }

    fn out_dir(&self, name: &str) -> Result<OutDir> {
        OutDir::new(self.out.as_deref(), self.folder_name(name), Kind::Run, self.force)
    }

    fn seeds(&self) -> Vec<u64> {
        (0..self.seeds.unwrap_or(1) as u64).map(|more| self.seed.wrapping_add(more)).collect()
    }
}

fn deliver(common: &Common, out: &OutDir, run: Run) -> Result<PathBuf> {
    let Run { report, mut files, pictures } = run;
    let report = Report { command: Some(command_line()), ..report };
    files.0.extend(page::files(&report, &pictures));
    common.deliver(out, (&report, &report.notes), render(&report), &files.0)
}

fn run_mnist(question: Question, args: &Args, common: &Common) -> Result<()> {
    let methods: &[_] =
        if question == Question::Digit { &Method::MANY_CLASSES } else { &Method::ALL };
    let options = args.options(common, [mnist::PAPER, mnist::QUICK], methods)?;
    if let Some(method) = options.methods.iter().find(|method| !methods.contains(method)) {
        return Err(Error::Usage(method.needs_two_classes(10)));
    }
    let out = args.out_dir(question.name())?;
    let run = common.on_device(args.profile, |context| mnist::run(context, question, &options))?;
    deliver(common, &out, run).map(drop)
}

fn run_synthetic(args: &Args, common: &Common) -> Result<()> {
    refuse(
        synthetic::NAME,
        [("--cloud-epochs", args.cloud_epochs.is_some()), ("--data-dir", args.data_dir.is_some())],
    )?;
    let options = args.options(common, [synthetic::PAPER, synthetic::QUICK], &Method::ALL)?;
    let out = args.out_dir(synthetic::NAME)?;
    let run = common.on_device(args.profile, |context| synthetic::run(context, &options))?;
    deliver(common, &out, run).map(drop)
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
    let (seeds, threads, command) = (args.seeds(), common.threads(), command_line());
    let report =
        constructions::run(&constructions::Options { seeds, quick: args.quick, threads, command })?;
    let files =
        [("report.html".into(), report.html().into()), ("curves.csv".into(), report.csv().into())];
    common.deliver(&out, (&report, &report.notes), report.text(), &files).map(drop)
}

/// Fails on the first of these flags that was given.
pub(super) fn refuse(
    experiment: &str,
    flags: impl IntoIterator<Item = (&'static str, bool)>,
) -> Result<()> {
    match flags.into_iter().find(|(_, given)| *given) {
        Some((flag, _)) => {
            Err(Error::Usage(format!("{flag} does not apply to {experiment}. Leave it out.")))
        }
        None => Ok(()),
    }
}

fn run_cifar(args: &Args, common: &Common) -> Result<()> {
    let options = args.options(common, [cifar_pair::PAPER, cifar_pair::QUICK], &Method::PAPER)?;
    if let Some(folder) = &args.cifar.extract {
        return args.cifar.write_subset(args.data_dir.as_deref(), folder);
    }
    let (choice, out) = (
        args.cifar.choice(args.cloud_epochs, args.quick),
        args.out_dir(&args.cifar.folder_name())?.sparing(args.cifar.cloud_weights.as_deref())?,
    );
    let (checkpoints, (run, resnet)) = common.on_device(args.profile, |context| {
        let command = format!("{} {choice:?} {}", options.identity(), common.no_tune);
        let checkpoints = Checkpoints::open(context, &command);
        cifar_pair::run(context, &options, &choice, &checkpoints)
            .map(|outcome| (checkpoints, outcome))
    })?;
    let results = deliver(common, &out, run)?;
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
        (Experiment::MnistOddEven, None) => run_mnist(Question::OddEven, args, common),
        (Experiment::MnistDigits, None) => run_mnist(Question::Digit, args, common),
        (Experiment::Synthetic, None) => run_synthetic(args, common),
        (Experiment::Constructions, None) => run_constructions(args, common),
        (Experiment::CascadeMnist, None) => run_cascade::run(Task::Mnist, args, common),
        (Experiment::CascadeLandsat, None) => run_cascade::run(Task::Landsat, args, common),
        (Experiment::CascadeLetter, None) => run_cascade::run(Task::Letter, args, common),
        (Experiment::CascadePima, None) => run_cascade::run(Task::Pima, args, common),
    }
}
