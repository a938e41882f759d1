//! `mnist-odd-even`: linear local models, and a LeNet cloud that tells odd digits from even.

use std::path::PathBuf;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::cloud::Cloud;
use super::compare::{self, Split};
use super::published;
use crate::data::mnist::{Dataset, Images, PIXELS};
use crate::device::Device;
use crate::error::{Result, narrow};
use crate::methods::{self, Grids, Method, Setup};
use crate::nn::Architecture;
use crate::ops::Context;
use crate::ops::batch::{Draws, Inputs, Scaling};
use crate::ops::update::Rule;
use crate::policy::accuracy;
use crate::progress::Stages;
use crate::report::{self, Report};
use crate::train::{Recipe, Rows};

pub const NAME: &str = "mnist-odd-even";
/// The local models see pixels from 0 to 1.
pub const LOCAL_SCALING: Scaling = Scaling { scale: 1.0 / 255.0, shift: 0.0 };

/// How much is trained on how many rows. A smaller data set gives what it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub cloud: Recipe,
    pub local: Recipe,
    pub grids: Grids,
    cloud_rows: usize,
    train_rows: usize,
    validation_rows: usize,
}

impl Schedule {
    pub const PAPER: Self = Self {
        cloud: Recipe {
            rule: Rule::Adam,
            rate: 1e-3,
            halve_every: 20,
            tenth_after: &[],
            epochs: 60,
            batch: 64,
            decay: 1e-5,
            augment: false,
        },
        local: Recipe {
            rule: Rule::Sgd,
            rate: 1e-2,
            halve_every: 25,
            tenth_after: &[],
            epochs: 120,
            batch: 64,
            decay: 1e-5,
            augment: false,
        },
        grids: Grids { xi: (21, 24.0), others: 25 },
        cloud_rows: usize::MAX,
        train_rows: 27_000,
        validation_rows: 3_000,
    };

    /// Small enough for the stand-in driver, and steady enough to compare back ends on. Rounding
    /// alone sends two cloud models apart, through one flipped ReLU. The falling rate keeps them
    /// close, and the many validation rows keep a few changed answers from swaying the selection.
    pub const QUICK: Self = Self {
        cloud: Recipe { epochs: 3, halve_every: 1, batch: 128, ..Self::PAPER.cloud },
        local: Recipe { epochs: 10, halve_every: 5, ..Self::PAPER.local },
        grids: Grids { xi: (5, 24.0), others: 5 },
        cloud_rows: 8_000,
        train_rows: 4_000,
        validation_rows: 20_000,
    };
}

#[derive(Clone)]
pub struct Options {
    pub schedule: Schedule,
    pub quick: bool,
    pub methods: Vec<Method>,
    pub targets: Vec<f64>,
    pub seed: u64,
    pub fuse: bool,
    pub threads: usize,
    pub data_dir: Option<PathBuf>,
}

/// Images on the device, with their labels on the host: 1 for odd.
pub struct Uploaded {
    inputs: Inputs,
    parity: Vec<u8>,
}

impl Uploaded {
    pub fn new(device: &Device, images: &Images) -> Result<Self> {
        let parity = images.labels.iter().map(|label| label % 2).collect();
        Ok(Self { inputs: Inputs::upload(device, &images.pixels, PIXELS)?, parity })
    }

    /// The numbers of the first `most` images, or of all.
    pub fn first(&self, most: usize) -> Result<Vec<u32>> {
        Ok((0..narrow(most.min(self.parity.len()))?).collect())
    }

    fn labels(&self, images: &[u32]) -> Vec<u8> {
        images.iter().map(|&image| self.parity[image as usize]).collect()
    }

    /// These images, with their true labels as the answers.
    pub fn labelled(&self, device: &Device, images: &[u32], scaling: Scaling) -> Result<Rows> {
        Ok(Rows {
            inputs: self.inputs.clone(),
            scaling,
            listed: Draws::listed(device, images, &self.labels(images))?,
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

/// The seed's training and validation images, of which at least a tenth are for validation.
fn draw_split(mut images: Vec<u32>, schedule: &Schedule, seed: u64) -> [Vec<u32>; 2] {
    let wanted = schedule.train_rows + schedule.validation_rows;
    images.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
    images.truncate(wanted);
    let validation = images.split_off(schedule.train_rows.min(images.len() * 9 / 10));
    [images, validation]
}

pub fn run(context: &Context, options: &Options) -> Result<Report> {
    let (started, mut stages) = (Instant::now(), Stages::default());
    let (device, schedule) = (&context.device, &options.schedule);
    let (data, train, test, standard) = stages.run("data", "Loading the images", 1, |_| {
        let data =
            options.data_dir.as_deref().map_or_else(Dataset::built_in, Dataset::from_folder)?;
        let (train, test) =
            (Uploaded::new(device, &data.train)?, Uploaded::new(device, &data.test)?);
        let standard = standardising(&data.train.pixels);
        Ok((data, train, test, standard))
    })?;

    let lenet = Architecture::lenet(2);
    let cloud_rows = train.labelled(device, &train.first(schedule.cloud_rows)?, standard)?;
    let identity = format!("{NAME} {}", data.fingerprint);
    let cloud =
        Cloud::obtain(context, &lenet, (&cloud_rows, &identity), schedule.cloud, &mut stages)?;

    let split = stages.run("answers", "Asking the cloud", 3, |bar| {
        let mut ask = |from: &Uploaded, images: &[u32]| -> Result<(Rows, Vec<u8>)> {
            let answers = cloud.answers(context, &from.labelled(device, images, standard)?)?;
            let listed = Draws::listed(device, images, &answers)?;
            bar.advance();
            Ok((Rows { inputs: from.inputs.clone(), scaling: LOCAL_SCALING, listed }, answers))
        };
        let [for_training, for_validation] =
            draw_split(train.first(usize::MAX)?, schedule, options.seed);
        let for_test = test.first(usize::MAX)?;
        let (test_labels, (test, test_answers)) = (test.labels(&for_test), ask(&test, &for_test)?);
        let (train, validation) = (ask(&train, &for_training)?.0, ask(&train, &for_validation)?.0);
        Ok(Split { train, validation, test, test_answers, test_labels })
    })?;

    let Options { seed, fuse, .. } = *options;
    let setup = Setup {
        train: split.train.clone(),
        recipe: schedule.local,
        grids: schedule.grids,
        seed,
        fuse,
    };
    let fitted = methods::fit(context, &setup, &options.methods, &mut stages)?;
    let paper = data.is_mnist().then_some(&published::MNIST_ODD_EVEN);
    let results = stages.run("selection", "Selecting", fitted.len(), |bar| {
        compare::rows(context, &fitted, &split, &options.targets, paper, bar)
    })?;

    let diverged = compare::diverged(&fitted);
    let mut notes = compare::notes(&results, &diverged);
    if paper.is_none() {
        notes.push("these images are not MNIST, so the paper's figures are not shown.".into());
    } else if *schedule != Schedule::PAPER {
        notes.push(
            "this is not the paper's schedule, so the figures do not compare with its own.".into(),
        );
    }
    let always_defer = vec![None; split.test_labels.len()];
    stages.seconds.push(("total", started.elapsed().as_secs_f64()));
    Ok(Report {
        format: report::FORMAT,
        version: report::VERSION.into(),
        experiment: NAME.into(),
        device: device.label(),
        hardware: device.description(),
        threads: options.threads,
        seed,
        settings: settings(context, options, cloud_rows.listed.total, &split, data.fingerprint),
        variants: context.variants_used(),
        cloud: report::Cloud {
            accuracy: accuracy(&always_defer, &split.test_answers, &split.test_labels),
            parameters: lenet.parameter_count(),
            cached: cloud.cached,
        },
        seconds: stages.seconds.iter().map(|&(stage, seconds)| (stage.into(), seconds)).collect(),
        results,
        diverged,
        notes,
        profile: report::profile_of(context),
    })
}

fn settings(
    context: &Context,
    options: &Options,
    cloud_rows: usize,
    split: &Split,
    data_sha256: String,
) -> report::Settings {
    let Schedule { cloud, local, grids, .. } = options.schedule;
    report::Settings {
        quick: options.quick,
        methods: options.methods.iter().map(|method| method.name().into()).collect(),
        targets: options.targets.clone(),
        select: "paper".into(),
        fused: options.fuse,
        precision: Some(context.precision.name().into()),
        epochs: local.epochs,
        batch: local.batch,
        rate: local.rate,
        xi_values: grids.xi.0,
        knob_values: grids.others,
        cloud_epochs: cloud.epochs,
        cloud_rows,
        train_rows: split.train.listed.total,
        validation_rows: split.validation.listed.total,
        test_rows: split.test.listed.total,
        data_dir: options.data_dir.as_ref().map(|dir| dir.display().to_string()),
        data_sha256,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn the_split_has_the_papers_sizes_no_overlap_and_follows_the_seed() {
        let split = |images: u32, seed| draw_split((0..images).collect(), &Schedule::PAPER, seed);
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
