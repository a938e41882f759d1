//! `mnist-odd-even`: linear local models, and a LeNet cloud that tells odd digits from even.

use std::time::Instant;

use super::cloud::Cloud;
use super::compare::{self, Group, Split};
use super::options::{OTHER_SCHEDULE, Options, Schedule};
use crate::data::mnist::{Dataset, Images, PIXELS};
use crate::device::Device;
use crate::error::{Result, narrow};
use crate::methods::{Grids, Local};
use crate::nn::Architecture;
use crate::ops::Context;
use crate::ops::batch::{Draws, Inputs, Scaling};
use crate::ops::update::Rule;
use crate::progress::Stages;
use crate::report::Report;
use crate::train::{Recipe, Rows};

pub const NAME: &str = "mnist-odd-even";
/// The local models see pixels from 0 to 1.
pub const LOCAL_SCALING: Scaling = Scaling { scale: 1.0 / 255.0, shift: 0.0 };

pub const PAPER: Schedule = Schedule {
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
    test_rows: usize::MAX,
};

/// Small enough for the stand-in driver, and steady enough to compare back ends on. Rounding
/// alone sends two cloud models apart, through one flipped ReLU. The falling rate keeps them
/// close, and the many validation rows keep a few changed answers from swaying the selection.
pub const QUICK: Schedule = Schedule {
    cloud: Recipe { epochs: 3, halve_every: 1, batch: 128, ..PAPER.cloud },
    local: Recipe { epochs: 10, halve_every: 5, ..PAPER.local },
    grids: Grids { xi: (5, 24.0), others: 5 },
    cloud_rows: 8_000,
    train_rows: 4_000,
    validation_rows: 20_000,
    ..PAPER
};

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
        let [for_training, for_validation] = schedule.split(train.first(usize::MAX)?, options.seed);
        let for_test = test.first(schedule.test_rows)?;
        let (test_labels, (test, test_answers)) = (test.labels(&for_test), ask(&test, &for_test)?);
        let (train, validation) = (ask(&train, &for_training)?.0, ask(&train, &for_validation)?.0);
        let group = Group {
            pair: None,
            seed: options.seed,
            data_sha256: data.fingerprint.clone(),
            canonical: data.is_mnist(),
            test_answers,
            test_labels,
        };
        Ok(Split { train, validation, test, groups: vec![group] })
    })?;

    let parts = compare::parts(context, options, &split, (Local::Linear, None), &mut stages)?;
    let cloud = (lenet.parameter_count(), cloud.cached);
    let settings = options.settings(context, cloud_rows.listed.total, &split);
    let mut report = options.report(context, NAME, (settings, cloud), parts, (&stages, started));
    if !data.is_mnist() {
        report
            .notes
            .push("these images are not MNIST, so the paper's figures are not shown.".into());
    } else if *schedule != PAPER {
        report.notes.push(OTHER_SCHEDULE.into());
    }
    Ok(report)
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
