//! `engine fit`

use std::path::PathBuf;

use super::common::Common;
use super::out_dir::{Destination, Kind, OutDir};
use super::table_flags::{LabelFlags, TableFlags};
use crate::api::{
    Budget, FitOptions, LocalModel, Method, Policy, Prices, ReadOptions, Result, Results, Select,
    Table, TargetOf,
};
use crate::parse;

/// What `fit` and `fit-cascade` both take.
#[derive(clap::Args)]
pub(super) struct Shared {
    /// CSV or TSV, perhaps gzipped; Parquet, or a folder of it; xlsx, npy or npz; SciPy's sparse npz; or - for standard input
    pub table: PathBuf,
    #[command(flatten)]
    pub label: LabelFlags,
    /// Columns of numeric codes to treat as categories; columns of text are so by themselves
    #[arg(long, value_name = "A,B")]
    categorical: Vec<String>,
    /// Rows that share this column's value, such as a patient's, stay on one side of every split; none says that rows are independent [default: an id that repeats, and copies]
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// Fewer rows, epochs and knob values, through the same kernels
    #[arg(long)]
    pub quick: bool,
    /// Draws the split, the first weights and the batch order
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// The number of values of each method's knob [default: up to 10; cascades: 16]
    #[arg(long, value_name = "N", value_parser = parse::up_to(1024))]
    pub grid: Option<usize>,
    #[command(flatten)]
    out: Destination,
}

impl Shared {
    pub(super) fn reading(&self, flags: &TableFlags) -> ReadOptions {
        let (categorical, group) = (names(&self.categorical), self.group.clone());
        ReadOptions {
            categorical,
            group,
            dialect: self.label.dialect(flags),
            ..ReadOptions::default()
        }
    }

    pub(super) fn out_dir(&self, command: &str) -> Result<OutDir> {
        let name = self.table.file_name().unwrap_or_default().to_string_lossy();
        let stem = String::from_iter(name.split('.').take(1).flat_map(str::chars).take(40));
        self.out
            .open(format!("{command}-{stem}-seed{}", self.seed), Kind::Run)?
            .sparing([&self.table].into_iter().chain(&self.label.label_file).map(PathBuf::as_path))
    }
}

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    shared: Shared,
    /// The agreement with the big model to reach
    #[arg(long, default_value = "0.99", value_parser = parse::target)]
    target: f64,
    /// What a call to the big model costs. With --error-cost, the target is the one that costs least
    #[arg(long, value_name = "PRICE", requires = "error_cost", conflicts_with = "target", value_parser = parse::price)]
    call_cost: Option<f64>,
    /// What an answer costs that differs from the big model's, in the same unit
    #[arg(long, value_name = "PRICE", requires = "call_cost", value_parser = parse::price)]
    error_cost: Option<f64>,
    /// The rows among which the target holds
    #[arg(long, value_name = "ROWS", value_enum, default_value_t)]
    target_of: TargetOf,
    /// Certify the target within each class too, and not only on average
    #[arg(long)]
    per_class: bool,
    /// Defer a row that lies far outside the training rows, as is the default
    #[arg(long, overrides_with = "no_guard")]
    guard: bool,
    /// Ask the local model about such a row too
    #[arg(long, overrides_with = "guard")]
    no_guard: bool,
    /// How the thresholds are chosen
    #[arg(long, default_value = "certified")]
    select: Select,
    /// The chance that the certificate is false [default: 0.05]
    #[arg(long, value_parser = parse::delta)]
    delta: Option<f64>,
    /// The local model [default: search; with --hidden, mlp; with --methods or --grid, linear]
    #[arg(long)]
    model: Option<LocalModel>,
    /// For mlp: the widths of its one or two hidden layers [default: 32]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse::width)]
    hidden: Option<Vec<usize>>,
    #[command(flatten)]
    budget: Budget,
    /// The percentages that train, validate, calibrate and test; the last may be 0 [default: about 48,16,20,16]
    #[arg(long, value_name = "A,B,C,D", value_parser = parse::split)]
    split: Option<[f64; 4]>,
    /// For narrow-lenet and search: a row's shape, as in 28x28, 3x32x32 or 32x32x3 [default: the array's, or a square]
    #[arg(long, value_name = "SHAPE", value_delimiter = 'x', value_parser = parse::up_to(100_000))]
    image: Option<Vec<usize>>,
    /// For the search: a row's channels and samples, in their stored order, such as 6x64
    #[arg(long, value_name = "SHAPE", value_delimiter = 'x', value_parser = parse::up_to(1_000_000))]
    window: Option<Vec<usize>>,
    /// The big model's probabilities to learn from, with a column for each class. The certificate is still about its answers
    #[arg(long, value_name = "FILE", conflicts_with_all = ["methods", "grid"])]
    probabilities: Option<PathBuf>,
    /// A column of true labels. It is no feature, and adds accuracy to the report
    #[arg(long, value_name = "COLUMN")]
    truth: Option<String>,
    /// Columns that are no features. Put a name that has a comma in double quotes
    #[arg(long, value_name = "A,B")]
    ignore: Vec<String>,
    /// Columns that are features, though they look like ids or times
    #[arg(long, value_name = "A,B")]
    keep: Vec<String>,
    /// The methods to pick from [default: all that take this many classes]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    methods: Vec<Method>,
    /// The local models' epochs [default: about 6,000 steps' worth, from 3 to 300; search: its last round's]
    #[arg(long, value_name = "N", value_parser = parse::up_to(1_000_000))]
    epochs: Option<usize>,
    /// Their batch size [default: 64; from 50,000 training rows on, 256; search: 64 or 128]
    #[arg(long, value_name = "N", value_parser = parse::up_to(1_000_000))]
    batch: Option<usize>,
    /// Adam's first learning rate [default: 0.01; mlp: 0.005; narrow-lenet: 0.003; search: several]
    #[arg(long, value_parser = parse::rate)]
    rate: Option<f64>,
    /// Train through the autograd, not the fused kernel
    #[arg(long)]
    no_fuse: bool,
    /// Also show the time and calls of each kernel
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    flags: TableFlags,
}

/// Names with commas between them, quoted as in CSV.
pub(super) fn names(lists: &[String]) -> Vec<String> {
    let list = lists.join("\n");
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(list.as_bytes());
    reader.deserialize::<Vec<String>>().flatten().flatten().collect()
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let Args { ref shared, target, select, delta, epochs, batch, rate, budget, .. } = *args;
    let options = FitOptions {
        target,
        delta: select.delta(delta)?,
        seed: shared.seed,
        model: args.model.unwrap_or(LocalModel::Auto),
        image: args.image.clone(),
        window: args.window.clone(),
        hidden: args.hidden.clone(),
        max_parameters: budget.parameters,
        max_bytes: budget.bytes,
        weights: budget.weights,
        split: args.split,
        guard: args.guard || !args.no_guard,
        target_of: args.target_of,
        per_class: args.per_class,
        prices: args.call_cost.zip(args.error_cost).map(|(call, error)| Prices { call, error }),
        select,
        methods: args.methods.clone(),
        quick: shared.quick,
        fuse: !args.no_fuse,
        epochs,
        batch,
        grid: shared.grid,
        rate,
        resume: true,
    };
    options.check()?;
    let (truth, ignore, keep) = (args.truth.clone(), names(&args.ignore), names(&args.keep));
    let out = shared.out_dir("fit")?.sparing(args.probabilities.as_deref())?;
    let reading = ReadOptions {
        truth,
        ignore,
        keep,
        probabilities: args.probabilities.clone(),
        ..shared.reading(&args.flags)
    };
    let table = Table::read_with(&shared.table, shared.label.name(), &reading)?;
    let fitted = common.on_device(args.profile, |engine| engine.fit(&table, &options))?;
    common.deliver(&out, with_policy(fitted.results, &fitted.policy)?)
}

pub(super) fn with_policy(mut results: Results, policy: &Policy) -> Result<Results> {
    results.files.push(("policy.safetensors".into(), policy.to_bytes()?));
    Ok(results)
}
