//! What a bracketing experiment is told to do, and how its report records that.

use std::path::PathBuf;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::compare::{Compared, Split, calibration_rows};
use super::merge;
use super::outcome::Files;
use crate::bracketing::methods::{Grids, Method};
use crate::bracketing::select::Select;
use crate::bracketing::select::certify::Promise;
use crate::progress::Stages;
use crate::report::{self, Report, Settings};
use crate::runtime::Context;
use crate::train::TrainConfig;

pub(super) const OTHER_SCHEDULE: &str =
    "this is not the paper's schedule, so the figures do not compare with its own.";

/// How much is trained on how many rows. A smaller data set gives what it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub cloud: TrainConfig,
    pub local: TrainConfig,
    /// For the two stages of bounded bracketing together.
    pub bounded: TrainConfig,
    pub grids: Grids,
    pub(super) cloud_rows: usize,
    pub(super) train_rows: usize,
    pub(super) validation_rows: usize,
    pub(super) test_rows: usize,
}

impl Schedule {
    /// The seed's training and validation rows, of which at least a tenth are for validation.
    pub(super) fn split(&self, mut rows: Vec<u32>, seed: u64) -> [Vec<u32>; 2] {
        rows.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        rows.truncate(self.train_rows + self.validation_rows);
        let validation = rows.split_off(self.train_rows.min(rows.len() * 9 / 10));
        [rows, validation]
    }
}

#[derive(Clone)]
pub struct Options {
    pub schedule: Schedule,
    pub quick: bool,
    pub methods: Vec<Method>,
    pub targets: Vec<f64>,
    pub select: Select,
    pub delta: f64,
    /// There is at least one.
    pub seeds: Vec<u64>,
    pub fuse: bool,
    pub threads: usize,
    pub data_dir: Option<PathBuf>,
}

/// All that a run leaves in its folder.
pub struct Run {
    pub report: Report,
    pub files: Files,
    /// A further section of the page.
    pub pictures: String,
}

impl Options {
    /// All of them that decide what training ends with.
    pub fn identity(&self) -> String {
        format!("{:?}", (self.schedule, &self.methods, &self.seeds, self.fuse, &self.data_dir))
    }

    pub(super) fn settings(&self, context: &Context, cloud_rows: usize, split: &Split) -> Settings {
        let Schedule { cloud, local, grids, .. } = self.schedule;
        let (certified, calibration) = (
            self.select == Select::Certified,
            calibration_rows(self.select, split.test.listed.total),
        );
        Settings {
            quick: self.quick,
            methods: self.methods.iter().map(|method| method.name().into()).collect(),
            targets: self.targets.clone(),
            select: self.select.name().into(),
            delta: certified.then_some(self.delta),
            calibration_rows: certified.then_some(calibration),
            fused: self.fuse,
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
            test_rows: split.test.listed.total - calibration,
            data_dir: self.data_dir.as_ref().map(|dir| dir.display().to_string()),
            data_sha256: String::new(),
            cloud_weights: None,
            cloud_sha256: None,
            resnet_epochs: None,
        }
    }

    /// The cloud is given by its number of parameters, and whether it came from the cache.
    pub(super) fn report(
        &self,
        context: &Context,
        experiment: &str,
        (settings, (parameters, cached)): (Settings, (usize, bool)),
        Compared { parts, curves, files, .. }: Compared,
        timing: (&Stages, Instant),
    ) -> Run {
        let shortfall = |&target: &f64| {
            let why =
                Promise { target, delta: self.delta }.shortfall(settings.calibration_rows?)?;
            Some(format!("{why}. Lower the target, or raise --delta."))
        };
        let notes = self.targets.iter().filter_map(shortfall).collect();
        let blank = Report {
            cloud: report::Cloud { accuracy: 0.0, parameters, cached },
            curves,
            notes,
            ..Report::blank(context, experiment, (self.threads, self.seeds[0]), settings, timing)
        };
        Run { report: merge::summarise(blank, parts), files, pictures: String::new() }
    }
}
