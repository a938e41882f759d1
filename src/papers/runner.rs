//! What a bracketing experiment declares, what it is told to do, and what runs it.

use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use serde_json::json;

use super::experiment::{Description, Experiment, Plan, Work};
use super::merge::{merge, summarise};
use super::options::RunOptions;
use super::published::LookUp;
use super::stored::Stored;
use crate::certify::{Goal, Select};
use crate::datasets::mnist::Loading;
use crate::error::{Result, to_u32};
use crate::methods::bracketing::{Method, Offered, SweepConfig, methods};
use crate::methods::examples::{decision_files, row_files};
use crate::methods::{Features, Group, HeldOut, Outcome, Pipeline, Training};
use crate::note::Note;
use crate::ops::host::Host;
use crate::progress::Progress;
use crate::report::bracketing::Bracketing;
use crate::report::{Block, Files, Header, Report, Results};
use crate::runtime::Context;
use crate::train::{Checkpoints, TrainConfig};

const TARGETS: [f64; 3] = [0.995, 0.99, 0.98];

pub(super) const OTHER_SCHEDULE: &str =
    "this is not the paper's schedule, so the figures do not compare with its own.";

/// The methods that any data will do for.
pub(super) fn usual_methods() -> Vec<&'static str> {
    let usual = methods::ALL.iter().filter(|method| method.offered != Offered::OnCifar);
    usual.map(|method| method.name).collect()
}

pub struct BracketingExperiment {
    pub name: &'static str,
    pub help: &'static str,
    pub classes: usize,
    pub paper: Schedule,
    pub quick: Schedule,
    /// Its flags, beyond those that all of these experiments take.
    pub flags: &'static [&'static str],
    pub methods: fn() -> Vec<&'static str>,
    /// Whether a method runs when none is asked for.
    pub is_default: fn(&Method) -> bool,
    /// Whether it runs for long enough to be worth checkpoints.
    pub resumes: bool,
    pub published: LookUp,
    /// Starts what can go on while the device is being opened. It gives what follows the
    /// experiment's name in that of its folder, or `None` if nothing is left to do.
    pub prepare: fn(&Options) -> Result<Option<String>>,
    /// Makes the data and the cloud's answers, and hands them to [`Runner::compare`].
    pub run: fn(&mut Runner<'_>) -> Result<()>,
}

/// How much is trained on how many rows. A smaller data set gives what it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub cloud: TrainConfig,
    pub local: SweepConfig,
    /// It is 0 if the cloud is a formula, which takes no data.
    pub cloud_rows: usize,
    pub(super) train_rows: usize,
    pub(super) validation_rows: usize,
    pub(super) test_rows: usize,
}

impl Schedule {
    fn under(mut self, flags: &RunOptions) -> Self {
        if let Some(epochs) = flags.cloud_epochs.filter(|_| !flags.cifar.train_cloud) {
            self.cloud = self.cloud.over(epochs);
        }
        let SweepConfig { train, bounded, grids } = &mut self.local;
        if let Some(rate) = flags.rate {
            bounded.rate *= rate / train.rate;
            train.rate = rate;
        }
        for config in [train, bounded] {
            *config = config.over(flags.epochs.unwrap_or(config.epochs));
            config.batch = flags.batch.unwrap_or(config.batch);
        }
        for values in [&mut grids.xi_values, &mut grids.knob_values] {
            *values = flags.grid.unwrap_or(*values);
        }
        self
    }

    /// The seed's training and validation rows, of which at least a tenth are for validation.
    pub(super) fn split(&self, mut rows: Vec<u32>, seed: u64) -> [Vec<u32>; 2] {
        rows.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        rows.truncate(self.train_rows + self.validation_rows);
        let validation = rows.split_off(self.train_rows.min(rows.len() * 9 / 10));
        [rows, validation]
    }
}

/// The flags, and what follows from them.
pub struct Options {
    pub flags: RunOptions,
    pub schedule: Schedule,
    pub methods: Vec<Method>,
    pub goal: Goal,
    /// There is at least one.
    pub seeds: Vec<u64>,
    pub threads: usize,
    /// The images, for an experiment on MNIST.
    pub mnist: Loading,
}

impl Options {
    /// Each seed's training and validation rows, out of so many.
    pub(super) fn splits(&self, rows: usize) -> Result<Vec<[Vec<u32>; 2]>> {
        let all = Vec::from_iter(0..to_u32(rows)?);
        Ok(self.seeds.iter().map(|&seed| self.schedule.split(all.clone(), seed)).collect())
    }
}

impl Experiment for BracketingExperiment {
    fn describe(&self) -> Description {
        let of_selection = ["methods", "targets", "select", "delta"];
        let of_training = ["epochs", "batch", "rate", "no-fuse", "profile", "precision"];
        let flags = [self.flags, &of_selection, &of_training].concat();
        Description { name: self.name, help: self.help, flags, methods: (self.methods)() }
    }

    fn plan(&'static self, flags: &RunOptions, threads: usize) -> Result<Option<Plan>> {
        let asked = flags.methods.iter().filter_map(|name| Method::named(name)).collect_vec();
        let mut methods = methods::chosen(&asked, self.classes)?;
        methods.retain(|method| !asked.is_empty() || (self.is_default)(method));
        let targets = if flags.targets.is_empty() { &TARGETS[..] } else { &flags.targets };
        let targets = targets.iter().copied().unique_by(|target| target.to_bits()).collect();
        let select = flags.select.unwrap_or(Select::Paper);
        let options = Options {
            flags: flags.clone(),
            schedule: if flags.quick { self.quick } else { self.paper }.under(flags),
            methods,
            goal: Goal {
                targets,
                target_of: Default::default(),
                select,
                delta: select.delta(flags.delta)?,
                per_class: false,
            },
            seeds: flags.seeds(),
            threads,
            mnist: Loading::new(flags.data_dir.clone()),
        };
        Ok((self.prepare)(&options)?.map(|suffix| Plan {
            folder: flags.folder_name(&format!("{}{suffix}", self.name)),
            input: flags.cifar.cloud_weights.clone(),
            work: Work::OnDevice(Box::new(move |context| self.run(context, &options))),
        }))
    }

    fn merge(&self, runs: &[Stored]) -> Result<Results> {
        Ok(merge(runs, self.published)?.into())
    }
}

/// One run of an experiment, and its results so far.
pub struct Runner<'a> {
    pub experiment: &'a BracketingExperiment,
    pub context: &'a Context,
    pub options: &'a Options,
    pub progress: &'a Progress,
    pub checkpoints: Option<&'a Checkpoints>,
    pub results: Bracketing,
    pub notes: Vec<String>,
    pub files: Files,
    pub pictures: Vec<Block>,
}

impl BracketingExperiment {
    fn run(&self, context: &Context, options: &Options) -> Result<Results> {
        let Options { flags, schedule, methods, goal, seeds, threads, .. } = options;
        let &RunOptions { budget, epochs, batch, rate, no_fuse, ref data_dir, .. } = flags;
        // The targets decide what trains only in a search, which has no methods.
        let search = methods.is_empty().then_some((goal, budget, epochs, batch, rate));
        let cifar = (flags.cifar.pairs(), &flags.cifar.cloud_weights, flags.resnet_epochs());
        let command = format!("{:?}", (schedule, methods, seeds, no_fuse, data_dir, cifar, search));
        let checkpoints = self.resumes.then(|| Checkpoints::open(context, &command));
        let checkpoints = checkpoints.as_ref();
        let progress = &Progress::start();
        let (results, notes, files, pictures) = Default::default();
        let mut runner = Runner {
            experiment: self,
            context,
            options,
            progress,
            checkpoints,
            results,
            notes,
            files,
            pictures,
        };
        (self.run)(&mut runner)?;
        let Runner { mut results, notes, files, pictures, .. } = runner;
        let settings = &mut results.settings;
        settings.quick = flags.quick;
        settings.cloud_epochs = schedule.cloud.epochs;
        settings.data_dir = data_dir.as_ref().map(|dir| dir.display().to_string());
        let shortfall = |&target: &f64| {
            let why = goal.promise(target)?.shortfall(settings.calibration_rows?)?;
            Some(format!("{why}. Lower the target, or raise --delta."))
        };
        let mut header = Header::on_host(self.name, *threads, seeds[0], progress);
        header.notes =
            goal.targets.iter().filter_map(shortfall).chain(notes).map(Note::of_run).collect();
        let mut report = Report { header: header.on_device(context, progress), body: results };
        summarise(&mut report, self.published);
        let mut results = Results::from(report);
        (results.files, results.pictures, results.checkpoints) =
            (files, pictures, checkpoints.and_then(Checkpoints::path));
        Ok(results)
    }
}

impl Runner<'_> {
    /// Completes a group with its seed. A certificate takes half of the test rows, drawn at random
    /// since test sets are not stored in a random order.
    pub fn seeded(&self, group: &Group, seed: u64) -> Group {
        let goal = &self.options.goal;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(u64::MAX);
        let mut calibration = Vec::from_iter(0..group.test.rows.len());
        calibration.shuffle(&mut random);
        let mut test =
            calibration.split_off(if goal.is_certified() { calibration.len() / 2 } else { 0 });
        test.sort_unstable();
        let [calibration, test] =
            [calibration, test].map(|places| HeldOut::subset(&group.test, &places));
        let settings = json!({"seed": seed, "pair": group.pair, "select": goal.select.name()});
        Group { seed, calibration, test, settings, ..group.clone() }
    }

    /// Runs the pipeline, and adds to the results and the files. Its rows join those that a group has
    /// already. Returns the policies, and what they were chosen from.
    pub fn compare(
        &mut self,
        features: &Features<'_>,
        groups: &[Group],
        training: &dyn Training,
    ) -> Result<Outcome> {
        let &mut Self { context, options, progress, checkpoints, .. } = self;
        let (host, goal, fuse) =
            (&Host::new(context, options.threads)?, &options.goal, !options.flags.no_fuse);
        let mut outcome =
            Pipeline { host, progress, goal, fuse, checkpoints, features, groups }.run(training)?;
        let several = options.seeds.len() > 1 || options.flags.cifar.pairs().len() > 1;
        for (group, policies) in groups.iter().zip(&outcome.shipped) {
            let pair = group.pair.as_ref().map_or(String::new(), |pair| format!("{pair}-"));
            let prefix = if several { format!("{pair}seed{}-", group.seed) } else { String::new() };
            self.files.extend(row_files(&prefix, &group.test));
            for shipped in policies {
                let name = format!("{prefix}{}-{}", shipped.row.method, shipped.row.target);
                self.files
                    .push((format!("policies/{name}.safetensors"), shipped.policy.to_bytes()?));
                self.files.extend(decision_files(&format!("{name}-"), shipped));
            }
        }
        self.files =
            std::mem::take(&mut self.files).into_iter().unique_by(|file| file.0.clone()).collect();
        if self.results.parts.is_empty() {
            self.results.settings = outcome.settings.clone();
        }
        for part in outcome.parts.drain(..) {
            let mut known = self.results.parts.iter_mut();
            match known.find(|known| (&known.pair, known.seed) == (&part.pair, part.seed)) {
                Some(known) => {
                    known.results.extend(part.results);
                    known.diverged.extend(part.diverged);
                }
                None => self.results.parts.push(part),
            }
        }
        self.results.curves.append(&mut outcome.curves);
        self.results.search = self.results.search.take().or(outcome.search.take());
        Ok(outcome)
    }
}
