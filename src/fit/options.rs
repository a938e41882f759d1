//! What `fit` and `fit-cascade` are told.

use std::path::PathBuf;

use super::prices::Prices;
use crate::caller::option;
use crate::certify::{DELTA, Goal, Select};
use crate::error::{Error, Result};
use crate::methods::Budget;
use crate::methods::bracketing::Method;
use crate::methods::cascade::Method as CascadeMethod;
use crate::policy::{TargetOf, Weights};
use crate::tables::{Dialect, Labelled};

/// Bracketing and the cascades have models for each class, and take up to so many.
pub(super) const MOST_SWEPT_CLASSES: usize = 255;

/// How to read a table. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The columns that are no features.
    pub ignore: Vec<String>,
    /// The columns that hold categories, whatever they look like.
    pub categorical: Vec<String>,
    /// The columns that are features, though they look like ids or times.
    pub keep: Vec<String>,
    /// Rows that share this column's value stay on one side of every split. By default an id that
    /// repeats is that column, and copies stay together too. `"none"` says that rows are independent.
    pub group: Option<String>,
    /// The first label of each pair is read as the second.
    pub merge: Vec<[String; 2]>,
    /// Whether a missing value is an error. By default a policy learns to fill it.
    pub refuse_missing: bool,
    /// The sheet of a workbook that has several.
    pub sheet: Option<String>,
    /// A column of true labels. It is no feature, and adds accuracy to the results.
    pub truth: Option<String>,
    /// A file of the big model's probabilities to learn from, with a row for each of the table's. Its columns are named
    /// after the classes, or are in their sorted order.
    pub probabilities: Option<PathBuf>,
    /// How the file was saved, where that is not to be found from it. The fields above overrule it.
    pub dialect: Dialect,
}

/// The kind of local model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum LocalModel {
    /// One weight for each column
    Linear,
    /// One hidden layer of 32 units, unless told otherwise
    Mlp,
    /// Two convolutions of three filters each, for images
    NarrowLenet,
    /// The best net that a search finds, within any budget
    Search,
    /// The search, but an MLP if `hidden` is given, and linear if `methods` or `grid` is
    #[value(skip)]
    Auto,
}

/// How to fit a policy. Start from the default, and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FitOptions {
    /// The agreement with the big model to reach: above 0, and at most 1. The default is 0.99.
    pub target: f64,
    /// The rows among which the target holds. By default they are all.
    pub target_of: TargetOf,
    /// The chance that the certificate is false: above 0, and at most 0.5. The default is 0.05.
    pub delta: f64,
    /// Draws the split, the first weights and the order of the batches. The default is 0.
    pub seed: u64,
    /// The default is [`LocalModel::Auto`].
    pub model: LocalModel,
    /// For the narrow LeNet and the search: a row's height and width, with any channels before or after them. By
    /// default it is the array's own shape, or else a square.
    pub image: Option<Vec<usize>>,
    /// For the search: a row's channels and samples, in their stored order. The smaller number is the channels.
    /// By default an array's rows are windows if one of their two axes is at least twice as long as the other.
    pub window: Option<Vec<usize>>,
    /// For the MLP: the widths of its one or two hidden layers.
    pub hidden: Option<Vec<usize>>,
    /// The most trained values that the policy may have, in all of its nets.
    pub max_parameters: Option<usize>,
    /// The most constant data that its C header may need, but for names.
    pub max_bytes: Option<usize>,
    /// By default they are f32, or whatever does best within `max_bytes`.
    pub weights: Option<Weights>,
    /// The percentages of the rows that train, validate, calibrate and test. The last may be 0. By
    /// default they are about 48, 16, 20 and 16.
    pub split: Option<[f64; 4]>,
    /// Whether the policy defers a row that lies far outside the training rows. By default it does.
    pub guard: bool,
    /// Whether the certificate is for each class too.
    pub per_class: bool,
    /// With these, the target is the one that costs least, and `target` is not used.
    pub prices: Option<Prices>,
    /// How the thresholds are chosen. By default they are certified.
    pub select: Select,
    /// The methods to pick from. If empty, all that apply.
    pub methods: Vec<Method>,
    /// Whether to take fewer rows, epochs and knob values.
    pub quick: bool,
    /// Whether fused kernels train, as by default, and not the autograd.
    pub fuse: bool,
    /// This and the next three follow the table's size unless they are given.
    pub epochs: Option<usize>,
    /// The rows of a batch.
    pub batch: Option<usize>,
    /// The number of values of each method's knob.
    pub grid: Option<usize>,
    /// Adam's first learning rate.
    pub rate: Option<f64>,
    /// Whether a search keeps checkpoints in the cache, and goes on from any that it finds there.
    pub resume: bool,
}

impl Default for FitOptions {
    fn default() -> Self {
        Self {
            target: 0.99,
            target_of: TargetOf::All,
            delta: DELTA,
            seed: 0,
            model: LocalModel::Auto,
            image: None,
            window: None,
            hidden: None,
            max_parameters: None,
            max_bytes: None,
            weights: None,
            split: None,
            guard: true,
            per_class: false,
            prices: None,
            select: Select::Certified,
            methods: Vec::new(),
            quick: false,
            fuse: true,
            epochs: None,
            batch: None,
            grid: None,
            rate: None,
            resume: false,
        }
    }
}

impl FitOptions {
    /// Refuses options that `fit` would, before any table is read.
    ///
    /// # Errors
    /// If one is out of range, or rules out another.
    pub fn check(&self) -> Result<()> {
        self.resolved()?.goal().map(drop)
    }

    /// The same with a definite model, unless one option rules out another.
    pub(super) fn resolved(&self) -> Result<Self> {
        use LocalModel::{Auto, Linear, Mlp, NarrowLenet, Search};
        let model = match self.model {
            Auto if self.hidden.is_some() => Mlp,
            Auto if self.names_methods() => Linear,
            Auto => Search,
            named => named,
        };
        let refuse_if = |is_wrong: bool, name: &str, problem: &str| match is_wrong {
            true => Err(Error::Usage(format!("{} {problem}.", option(name)))),
            false => Ok(()),
        };
        let needs = |name: &str, value: &str| format!("needs {} {value}", option(name));
        let is_flat = !matches!(model, NarrowLenet | Search);
        let for_images = needs("model", "narrow-lenet, or the search");
        refuse_if(self.image.is_some() && is_flat, "image", &for_images)?;
        refuse_if(self.window.is_some() && model != Search, "window", &needs("model", "search"))?;
        let not_both = format!("cannot go with {}. Give one of them", option("image"));
        refuse_if(self.window.is_some() && self.image.is_some(), "window", &not_both)?;
        refuse_if(self.hidden.is_some() && model != Mlp, "hidden", &needs("model", "mlp"))?;
        let is_uncertified = self.select != Select::Certified;
        refuse_if(self.per_class && is_uncertified, "per_class", &needs("select", "certified"))?;
        let not_searched = "does not apply to the search. Leave it out";
        refuse_if(!self.methods.is_empty() && model == Search, "methods", not_searched)?;
        refuse_if(self.grid.is_some() && model == Search, "grid", not_searched)?;
        let is_bad_rate = self.rate.is_some_and(|rate| !(rate > 0.0 && rate.is_finite()));
        refuse_if(is_bad_rate, "rate", "must be above 0")?;
        for (name, count, most) in [
            ("epochs", self.epochs, 1_000_000),
            ("batch", self.batch, 1_000_000),
            ("grid", self.grid, 1024),
        ] {
            let is_outside = count.is_some_and(|count| !(1..=most).contains(&count));
            refuse_if(is_outside, name, &format!("must be from 1 to {most}"))?;
        }
        Ok(Self { model, ..self.clone() })
    }

    pub(super) fn names_methods(&self) -> bool {
        !self.methods.is_empty() || self.grid.is_some()
    }

    /// Whether the search trains. It alone takes sparse rows, probabilities and very many classes, so with those it
    /// trains a named model too.
    pub(super) fn searches(&self, table: &Labelled) -> bool {
        let can_sweep = table.sparse.is_none() && table.classes.len() <= MOST_SWEPT_CLASSES;
        self.model == LocalModel::Search
            || !can_sweep
            || !(table.probabilities.is_empty() || self.names_methods())
    }

    pub(crate) fn goal(&self) -> Result<Goal> {
        let Self { target, target_of, delta, select, .. } = *self;
        if target_of == TargetOf::Answered
            && (self.per_class || self.prices.is_some() || select != Select::Certified)
        {
            let [target_of, per_class, cost, select] =
                ["target_of", "per_class", "call_cost", "select"].map(option);
            return Err(Error::Usage(format!(
                "{target_of} answered cannot go with {per_class}, {cost} or {select} paper. Leave one out."
            )));
        }
        if !(target > 0.0 && target <= 1.0 && (1e-100..=0.5).contains(&delta)) {
            let ranges =
                "The target must be above 0 and at most 1, and delta above 0 and at most 0.5.";
            return Err(Error::Usage(format!(
                "the target is {target}, and delta {delta}. {ranges}"
            )));
        }
        Ok(Goal { targets: vec![target], target_of, select, delta, per_class: self.per_class })
    }

    pub(crate) fn budget(&self) -> Budget {
        let Self { max_parameters: parameters, max_bytes: bytes, weights, .. } = *self;
        Budget { parameters, bytes, weights }
    }
}

/// Columns that are bought together.
#[derive(Clone, Debug)]
pub struct Sensor {
    /// Their names.
    pub columns: Vec<String>,
    /// What reading them costs, from 0 up.
    pub cost: f64,
}

/// How to fit a cascade. Start from the default, and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CascadeOptions {
    /// There are 2 to 32, in the order of reading.
    pub sensors: Vec<Sensor>,
    /// The mean cost to stay within, from 0 for the first sensor alone to 1 for all of them.
    pub budget: f64,
    /// With this, the error and the mean cost are bounded with probability `1 - delta`. The default
    /// is 0.05.
    pub delta: Option<f64>,
    /// Draws the split. The default is 0.
    pub seed: u64,
    /// How the frame is read.
    pub reading: ReadOptions,
    /// The methods to pick from. If empty, all of them.
    pub methods: Vec<CascadeMethod>,
    /// Whether to take fewer rows and knob values.
    pub quick: bool,
    /// The number of values of each method's knob, from 1 to 1,024. The default is 16.
    pub grid: Option<usize>,
    /// The most rows to train on. The default is 50,000.
    pub train_rows: Option<usize>,
}

impl Default for CascadeOptions {
    fn default() -> Self {
        Self {
            sensors: Vec::new(),
            budget: 0.0,
            delta: Some(DELTA),
            seed: 0,
            reading: ReadOptions::default(),
            methods: Vec::new(),
            quick: false,
            grid: None,
            train_rows: None,
        }
    }
}
