//! `mnist-odd-even` and `mnist-digits`: linear local models, and a LeNet cloud that tells odd digits
//! from even, or names the digit.

use itertools::Itertools;

use super::cloud::Cloud;
use super::published;
use super::runner::{BracketingExperiment, OTHER_SCHEDULE, Runner, Schedule, usual_methods};
use crate::datasets::Images;
use crate::datasets::mnist::{Dataset, PIXELS};
use crate::error::{Result, to_u32};
use crate::methods::bracketing::{Grids, Protocol, SweepConfig, Sweeps};
use crate::methods::{Features, Group, HeldOut};
use crate::nn::Architecture;
use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::ops::optimizer::OptimizerKind::{Adam, Sgd};
use crate::policy::{Model, Policy};
use crate::runtime::Context;
use crate::train::{Rows, TrainConfig};

pub const ODD_EVEN: BracketingExperiment = BracketingExperiment {
    name: "mnist-odd-even",
    help: "Linear models that defer to a LeNet, on odd against even digits",
    classes: 2,
    paper: PAPER,
    quick: QUICK,
    flags: &["grid", "cloud-epochs", "data-dir"],
    methods: usual_methods,
    is_default: |_| true,
    resumes: false,
    published: published::mnist_odd_even,
    prepare: |options| {
        options.mnist.start();
        Ok(Some(String::new()))
    },
    run: |runner| run(runner, vec!["even".into(), "odd".into()]),
};

pub const DIGITS: BracketingExperiment = BracketingExperiment {
    name: "mnist-digits",
    help: "The same on all ten digits, with a bracket for each",
    classes: 10,
    published: published::NONE,
    run: |runner| run(runner, Policy::numbered(10)),
    ..ODD_EVEN
};

/// The local models see pixels from 0 to 1.
pub const LOCAL_SCALING: Scaling = Scaling { scale: 1.0 / 255.0, shift: 0.0 };

/// The bounded schedule is ours, and was tuned on images of the training set that the models never saw.
pub const PAPER: Schedule = Schedule {
    cloud: TrainConfig::new(Adam, 1e-3, 60, 20),
    local: SweepConfig {
        train: TrainConfig::new(Sgd, 1e-2, 120, 25),
        bounded: TrainConfig { batch: 256, decay: 3e-5, ..TrainConfig::new(Adam, 1e-2, 120, 20) },
        grids: Grids::new(21, 24.0, 25),
    },
    cloud_rows: usize::MAX,
    train_rows: 27_000,
    validation_rows: 3_000,
    test_rows: usize::MAX,
};

/// Small enough for the emulator, and steady enough to compare back ends on. Rounding
/// alone sends two cloud models apart, through one flipped ReLU. The falling rate keeps them
/// close, and the many validation rows keep a few changed answers from swaying the selection. When
/// one does put the best bracket over its target, the fine grid of xi has another that is near it.
pub(super) const QUICK: Schedule = Schedule {
    cloud: TrainConfig { epochs: 3, halve_every: 1, batch: 128, ..PAPER.cloud },
    local: SweepConfig {
        train: TrainConfig { epochs: 10, halve_every: 5, ..PAPER.local.train },
        bounded: TrainConfig { epochs: 10, halve_every: 4, ..PAPER.local.bounded },
        grids: Grids::new(17, 24.0, 5),
    },
    cloud_rows: 8_000,
    train_rows: 4_000,
    validation_rows: 20_000,
    ..PAPER
};

/// Scales to a mean of 0 and a standard deviation of 1. The sums are exact.
pub fn standardising(pixels: &[u8]) -> Scaling {
    let mean = |of: fn(u64) -> u64| {
        pixels.iter().map(|&pixel| of(pixel.into())).sum::<u64>() as f64 / pixels.len() as f64
    };
    let centre = mean(|pixel| pixel);
    let square = mean(|pixel| pixel * pixel);
    let spread = (square - centre * centre).max(1.0).sqrt();
    Scaling { scale: spread.recip() as f32, shift: (-centre / spread) as f32 }
}

/// The images, and the cloud model that has trained on them.
pub(super) struct Setting<'a> {
    context: &'a Context,
    train: Inputs,
    test: Inputs,
    standard: Scaling,
    cloud: Cloud,
    /// It has the test images, with the cloud's answers.
    pub group: Group,
}

impl<'a> Setting<'a> {
    /// Experiments with the same `task` share their cloud. The results get its facts.
    pub fn new(
        runner: &mut Runner<'a>,
        data: &Dataset,
        task: &str,
        classes: Vec<String>,
    ) -> Result<Self> {
        let &mut Runner { context, options, progress, .. } = runner;
        let (device, schedule) = (&context.device, &options.schedule);
        let bar = progress.stage("data", "Uploading the images", 1);
        let train = Inputs::upload(device, &data.train.pixels, PIXELS)?;
        let test = Inputs::upload(device, &data.test.pixels, PIXELS)?;
        let standard = standardising(&data.train.pixels);
        bar.finish();

        let lenet = Architecture::lenet(classes.len());
        let labels = |images: &Images, most: usize| {
            images
                .labels
                .iter()
                .take(most)
                .map(|&label| u16::from(label) % classes.len() as u16)
                .collect_vec()
        };
        let rows =
            Rows::all(device, train.clone(), standard, &labels(&data.train, schedule.cloud_rows))?;
        let identity = format!("{task} {}", data.fingerprint);
        let cloud = Cloud::obtain(context, &lenet, &rows, &identity, schedule.cloud, progress)?;
        runner.results.cloud.parameters = lenet.parameter_count();
        runner.results.cloud.cached = cloud.cached;
        if !data.is_mnist() {
            let note = "these images are not MNIST, so the paper's figures are not shown.";
            runner.notes.push(note.into());
        }
        let labels = labels(&data.test, schedule.test_rows);
        let rows = Vec::from_iter(0..to_u32(labels.len())?);
        let answers =
            cloud.answers(context, &Rows::all(device, test.clone(), standard, &labels)?)?;
        let group = Group {
            classes,
            data_sha256: data.fingerprint.clone(),
            canonical: data.is_mnist(),
            test: HeldOut { cloud: answers, labels: Some(labels), rows },
            ..Group::default()
        };
        Ok(Self { context, train, test, standard, cloud, group })
    }

    /// The cloud's answers for these images of `inputs`.
    pub fn ask(&self, inputs: &Inputs, images: &[u32]) -> Result<Vec<u16>> {
        let list = Samples::list(images, &vec![0_u8; images.len()]);
        let rows = Rows::of(&self.context.device, inputs, self.standard, &[list])?;
        self.cloud.answers(self.context, &rows)
    }
}

/// The images, which have been loading since the experiment was prepared.
pub(super) fn images(runner: &Runner<'_>) -> Result<Dataset> {
    let bar = runner.progress.stage("data", "Loading the images", 1);
    let data = runner.options.mnist.finish()?;
    bar.finish();
    Ok(data)
}

fn run(runner: &mut Runner<'_>, classes: Vec<String>) -> Result<()> {
    let &mut Runner { experiment, context, options, progress, .. } = runner;
    let schedule = &options.schedule;
    let mut data = images(runner)?;
    let setting = Setting::new(runner, &data, experiment.name, classes)?;
    // The device has them now.
    data.train.pixels = Vec::new();
    let Setting { train, test, group, .. } = &setting;

    let bar = progress.stage("answers", "Asking the cloud", 1);
    let splits = options.splits(data.train.labels.len())?;
    let answered = |set: usize| {
        // The cloud sees each image once, however many seeds draw it.
        let images =
            splits.iter().flat_map(|split| &split[set]).copied().sorted().dedup().collect_vec();
        let answers = setting.ask(train, &images)?;
        let answer = |image: &u32| answers[images.partition_point(|other| other < image)];
        let list = |rows: &Vec<u32>| Samples::list(rows, &rows.iter().map(answer).collect_vec());
        let lists = splits.iter().map(|split| list(&split[set])).collect_vec();
        Rows::of(&context.device, train, LOCAL_SCALING, &lists)
    };
    let sweeps = Sweeps {
        methods: &options.methods,
        config: schedule.local,
        body: Model::flat(PIXELS),
        train: answered(0)?,
        validation: answered(1)?,
        protocol: Protocol::Paper { test: test.clone() },
        identity: String::new(),
    };
    let groups = options.seeds.iter().map(|&seed| runner.seeded(group, seed)).collect_vec();
    bar.finish();
    let features = Features::of_pixels(experiment.name, PIXELS, LOCAL_SCALING, &data.test.pixels);
    runner.compare(&features, &groups, &sweeps)?;
    runner.results.settings.cloud_rows = data.train.labels.len().min(schedule.cloud_rows);
    if data.is_mnist() && experiment.name == ODD_EVEN.name && *schedule != PAPER {
        runner.notes.push(OTHER_SCHEDULE.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn the_split_has_the_papers_sizes_no_overlap_and_follows_the_seed() {
        let split = |images: u32, seed| PAPER.split((0..images).collect(), seed);
        assert_eq!(split(60_000, 0).map(|part| part.len()), [27_000, 3_000]);
        assert_eq!(split(60_000, 0).concat().into_iter().collect::<HashSet<_>>().len(), 30_000);
        assert_ne!(split(60_000, 0), split(60_000, 1));
        assert_eq!(split(10, 0).map(|part| part.len()), [9, 1]);
    }

    #[test]
    fn standardising_finds_mnists_mean_and_spread_and_survives_blank_images() {
        let Scaling { scale, shift } = standardising(&Dataset::built_in().unwrap().train.pixels);
        assert_abs_diff_eq!(1.0 / scale / 255.0, 0.30811, epsilon = 1e-5);
        assert_abs_diff_eq!(-shift / scale / 255.0, 0.13066, epsilon = 1e-5);
        assert!(standardising(&[7; 100]).scale.is_finite());
    }
}
