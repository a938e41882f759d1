//! The flags of `engine run`. Each experiment says which of them it takes.

use std::path::PathBuf;

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser};
use itertools::Itertools;

use super::cifar_cloud::SCHEDULE;
use super::cifar_options::CifarOptions;
use crate::certify::Select;
use crate::methods::bracketing::methods;
use crate::methods::{Budget, cascade, search};
use crate::parse::{self, up_to};
use crate::policy::Weights;

/// The names of both papers' methods.
fn any_method() -> PossibleValuesParser {
    let cascades = cascade::Method::value_variants().iter().map(ValueEnum::to_possible_value);
    let search = PossibleValue::new(search::METHOD)
        .help("Ours, for mnist-budget: the best net within a budget");
    let bracketing = methods::ALL.iter().map(ValueEnum::to_possible_value);
    PossibleValuesParser::new(bracketing.chain(cascades).flatten().chain([search]))
}

#[derive(Clone, Default, clap::Args)]
pub struct RunOptions {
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
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = any_method())]
    pub methods: Vec<String>,
    /// The agreement with the cloud to reach [default: 0.995,0.99,0.98]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse::target)]
    pub(super) targets: Vec<f64>,
    /// How a policy is chosen; certified calibrates on half of the test set [default: paper]
    #[arg(long)]
    pub(super) select: Option<Select>,
    /// The chance that a certificate is false [default: 0.05]
    #[arg(long, value_parser = parse::delta)]
    pub(super) delta: Option<f64>,
    /// The local models' epochs; the rate's halvings move in proportion [default: 120; CIFAR-10: 300]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    pub(super) epochs: Option<usize>,
    /// The local models' batch size [default: 64]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    pub(super) batch: Option<usize>,
    /// The local models' first learning rate [default: 0.01; CIFAR-10: 0.001]
    #[arg(long, value_parser = parse::rate)]
    pub(super) rate: Option<f64>,
    /// The number of values of each method's knob [default: 21 for bracketing, else 25; CIFAR-10: 36 and 40; cascades: 16 to 64]
    #[arg(long, value_name = "N", value_parser = up_to(1024))]
    pub(super) grid: Option<usize>,
    /// The cloud model's epochs [default: 60; CIFAR-10: the head's 100, or ResNet-32's 200]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    pub(super) cloud_epochs: Option<usize>,
    /// Train the local models through the autograd, not the fused kernel
    #[arg(long)]
    pub(super) no_fuse: bool,
    /// A folder with the four IDX files of 28x28 images, CIFAR-10's binary batches, or a cascade's CSV file
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// For cascades: write each linear program as DIR/NAME.mps
    #[arg(long, value_name = "DIR")]
    pub(super) export_lp: Option<PathBuf>,
    #[command(flatten)]
    pub(super) budget: Budget,
    #[command(flatten)]
    pub(super) cifar: CifarOptions,
}

impl RunOptions {
    /// The experiment, and the settings that are not its defaults.
    pub(super) fn folder_name(&self, experiment: &str) -> String {
        let numbered = |flag, value: Option<usize>| value.map(|value| format!("{flag}{value}"));
        let start = std::iter::once(experiment.into()).chain(self.methods.iter().unique().cloned());
        let budget = self.budget;
        let settings = [
            self.quick.then(|| "quick".into()),
            self.data_dir.as_ref().map(|_| "own-data".into()),
            numbered("epochs", self.epochs),
            numbered("batch", self.batch),
            self.rate.map(|rate| format!("rate{rate:e}")),
            numbered("grid", self.grid),
            numbered("parameters", budget.parameters),
            numbered("bytes", budget.bytes),
            (budget.weights == Some(Weights::Int8)).then(|| "int8".into()),
            numbered("cloud-epochs", self.cloud_epochs),
            self.no_fuse.then(|| "no-fuse".into()),
            (self.select == Some(Select::Certified)).then(|| "certified".into()),
            Some(format!("seed{}", self.seed)),
            numbered("seeds", self.seeds.filter(|&count| count > 1)),
        ];
        start.chain(settings.into_iter().flatten()).join("-")
    }

    /// ResNet-32's epochs, if it is to be trained. A quick run has one.
    pub(super) fn resnet_epochs(&self) -> Option<usize> {
        let usual = if self.quick { 1 } else { SCHEDULE.epochs };
        self.cifar.train_cloud.then(|| self.cloud_epochs.unwrap_or(usual))
    }

    pub(super) fn seeds(&self) -> Vec<u64> {
        (0..self.seeds.unwrap_or(1) as u64).map(|more| self.seed.wrapping_add(more)).collect()
    }
}
