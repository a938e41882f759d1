//! `mnist-odd-even` and `mnist-digits`: linear local models, and a LeNet cloud that tells odd digits
//! from even, or names the digit.

use std::collections::BTreeSet;
use std::time::Instant;

use super::cloud::Cloud;
use super::compare::{Compared, Group, Split, Task};
use super::options::{OTHER_SCHEDULE, Options, Run, Schedule};
use crate::bracketing::methods::{Grids, Local};
use crate::data::mnist::{Dataset, Images, PIXELS};
use crate::device::Device;
use crate::error::{Result, to_u32};
use crate::nn::Architecture;
use crate::ops::batch::{Inputs, Samples, Scaling};
use crate::ops::optimizer::OptimizerKind;
use crate::policy;
use crate::progress::Stages;
use crate::runtime::Context;
use crate::train::{Rows, TrainConfig};

/// What the cloud is asked of an image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    OddEven,
    Digit,
}

impl Question {
    pub fn name(self) -> &'static str {
        if self == Self::OddEven { "mnist-odd-even" } else { "mnist-digits" }
    }

    fn classes(self) -> Vec<String> {
        match self {
            Self::OddEven => vec!["even".into(), "odd".into()],
            Self::Digit => (0..10).map(|digit| digit.to_string()).collect(),
        }
    }
}

/// The local models see pixels from 0 to 1.
pub const LOCAL_SCALING: Scaling = Scaling { scale: 1.0 / 255.0, shift: 0.0 };

/// The bounded recipe is ours, and was tuned on images of the training set that the models never saw.
pub const PAPER: Schedule = Schedule {
    cloud: TrainConfig {
        rule: OptimizerKind::Adam,
        rate: 1e-3,
        halve_every: 20,
        tenth_after: &[],
        epochs: 60,
        batch: 64,
        decay: 1e-5,
        augment: false,
    },
    local: TrainConfig {
        rule: OptimizerKind::Sgd,
        rate: 1e-2,
        halve_every: 25,
        tenth_after: &[],
        epochs: 120,
        batch: 64,
        decay: 1e-5,
        augment: false,
    },
    bounded: TrainConfig {
        rule: OptimizerKind::Adam,
        rate: 1e-2,
        halve_every: 20,
        tenth_after: &[],
        epochs: 120,
        batch: 256,
        decay: 3e-5,
        augment: false,
    },
    grids: Grids::new((21, 24.0), 25),
    cloud_rows: usize::MAX,
    train_rows: 27_000,
    validation_rows: 3_000,
    test_rows: usize::MAX,
};

/// Small enough for the stand-in driver, and steady enough to compare back ends on. Rounding
/// alone sends two cloud models apart, through one flipped ReLU. The falling rate keeps them
/// close, and the many validation rows keep a few changed answers from swaying the selection. When
/// one does put the best bracket over its target, the fine grid of xi has another that is near it.
pub const QUICK: Schedule = Schedule {
    cloud: TrainConfig { epochs: 3, halve_every: 1, batch: 128, ..PAPER.cloud },
    local: TrainConfig { epochs: 10, halve_every: 5, ..PAPER.local },
    bounded: TrainConfig { epochs: 10, halve_every: 4, ..PAPER.bounded },
    grids: Grids::new((17, 24.0), 5),
    cloud_rows: 8_000,
    train_rows: 4_000,
    validation_rows: 20_000,
    ..PAPER
};

/// Images on the device, with their labels on the host.
struct Uploaded {
    inputs: Inputs,
    labels: Vec<u8>,
}

impl Uploaded {
    fn new(device: &Device, images: &Images, classes: usize) -> Result<Self> {
        let labels = images.labels.iter().map(|label| label % classes as u8).collect();
        Ok(Self { inputs: Inputs::upload(device, &images.pixels, PIXELS)?, labels })
    }

    /// The numbers of the first `most` images, or of all.
    fn first(&self, most: usize) -> Result<Vec<u32>> {
        Ok((0..to_u32(most.min(self.labels.len()))?).collect())
    }

    fn labels(&self, images: &[u32]) -> Vec<u8> {
        images.iter().map(|&image| self.labels[image as usize]).collect()
    }

    /// These images, with their true labels as the answers.
    fn labelled(&self, device: &Device, images: &[u32], scaling: Scaling) -> Result<Rows> {
        Ok(Rows {
            inputs: self.inputs.clone(),
            scaling,
            listed: Samples::listed(device, images, &self.labels(images))?,
        })
    }
}

/// To a mean of 0 and a standard deviation of 1. The sums are exact.
pub fn standardising(pixels: &[u8]) -> Scaling {
    let mean = |of: fn(u64) -> u64| {
        pixels.iter().map(|&pixel| of(pixel.into())).sum::<u64>() as f64 / pixels.len() as f64
    };
    let (centre, square) = (mean(|pixel| pixel), mean(|pixel| pixel * pixel));
    let spread = (square - centre * centre).max(1.0).sqrt();
    Scaling { scale: spread.recip() as f32, shift: (-centre / spread) as f32 }
}

pub fn run(context: &Context, question: Question, options: &Options) -> Result<Run> {
    let (name, classes) = (question.name(), question.classes());
    let (started, mut stages) = (Instant::now(), Stages::default());
    let (device, schedule) = (&context.device, &options.schedule);
    let (data, train, test, standard) = stages.run("data", "Loading the images", 1, |_| {
        let data =
            options.data_dir.as_deref().map_or_else(Dataset::built_in, Dataset::from_folder)?;
        let (train, test) = (
            Uploaded::new(device, &data.train, classes.len())?,
            Uploaded::new(device, &data.test, classes.len())?,
        );
        let standard = standardising(&data.train.pixels);
        Ok((data, train, test, standard))
    })?;

    let lenet = Architecture::lenet(classes.len());
    let cloud_rows = train.labelled(device, &train.first(schedule.cloud_rows)?, standard)?;
    let identity = format!("{name} {}", data.fingerprint);
    let cloud =
        Cloud::obtain(context, &lenet, (&cloud_rows, &identity), schedule.cloud, &mut stages)?;

    let split = stages.run("answers", "Asking the cloud", 3, |bar| {
        let mut ask = |from: &Uploaded, lists: Vec<Vec<u32>>| -> Result<(Rows, Vec<u8>)> {
            // Each image once, however many seeds draw it.
            let images = Vec::from_iter(BTreeSet::from_iter(lists.concat()));
            let answers = cloud.answers(context, &from.labelled(device, &images, standard)?)?;
            let answer = |image: &u32| answers[images.partition_point(|other| other < image)];
            let list = |own: &Vec<u32>| Samples::list(own, &Vec::from_iter(own.iter().map(answer)));
            let listed = Samples::upload(device, &Vec::from_iter(lists.iter().map(list)))?;
            bar.advance();
            Ok((Rows { inputs: from.inputs.clone(), scaling: LOCAL_SCALING, listed }, answers))
        };
        let (all, for_test) = (train.first(usize::MAX)?, test.first(schedule.test_rows)?);
        let splits = options.seeds.iter().map(|&seed| schedule.split(all.clone(), seed));
        let (for_training, for_validation) =
            splits.map(|[train, validation]| (train, validation)).collect();
        let test_labels = test.labels(&for_test);
        let (test, test_answers) = ask(&test, vec![for_test; options.seeds.len()])?;
        let (train, validation) = (ask(&train, for_training)?.0, ask(&train, for_validation)?.0);
        let group = |&seed: &u64| Group {
            pair: None,
            seed,
            classes: classes.clone(),
            data_sha256: data.fingerprint.clone(),
            canonical: data.is_mnist(),
            test_answers: test_answers.clone(),
            test_labels: test_labels.clone(),
        };
        Ok(Split { train, validation, test, groups: options.seeds.iter().map(group).collect() })
    })?;

    let task = Task {
        name,
        local: Local::Linear,
        columns: (0..PIXELS).map(|pixel| pixel.to_string()).collect(),
        scaling: policy::Scaling::uniform(PIXELS, LOCAL_SCALING.scale, LOCAL_SCALING.shift),
        several: options.seeds.len() > 1,
        checkpoints: None,
    };
    let mut compared = Compared::default();
    compared.add(context, (options, &task), &split, &mut stages)?;
    let cloud = (lenet.parameter_count(), cloud.cached);
    let settings = options.settings(context, cloud_rows.listed.total, &split);
    let mut run = options.report(context, name, (settings, cloud), compared, (&stages, started));
    let notes = &mut run.report.notes;
    if !data.is_mnist() {
        notes.push("these images are not MNIST, so the paper's figures are not shown.".into());
    } else if question == Question::OddEven && *schedule != PAPER {
        notes.push(OTHER_SCHEDULE.into());
    }
    Ok(run)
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
