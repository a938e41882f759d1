//! What a bracketing experiment is told to do, and how its report records that.

use std::path::PathBuf;
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::compare::Split;
use super::merge;
use crate::methods::{Grids, Method};
use crate::ops::Context;
use crate::progress::Stages;
use crate::report::{self, Part, Report, Settings};
use crate::train::Recipe;

pub(super) const OTHER_SCHEDULE: &str =
    "this is not the paper's schedule, so the figures do not compare with its own.";

/// How much is trained on how many rows. A smaller data set gives what it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub cloud: Recipe,
    pub local: Recipe,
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
    pub seed: u64,
    pub fuse: bool,
    pub threads: usize,
    pub data_dir: Option<PathBuf>,
}

impl Options {
    /// All of them that decide what training ends with.
    pub fn identity(&self) -> String {
        format!("{:?}", (self.schedule, &self.methods, self.seed, self.fuse, &self.data_dir))
    }

    pub(super) fn settings(&self, context: &Context, cloud_rows: usize, split: &Split) -> Settings {
        let Schedule { cloud, local, grids, .. } = self.schedule;
        Settings {
            quick: self.quick,
            methods: self.methods.iter().map(|method| method.name().into()).collect(),
            targets: self.targets.clone(),
            select: "paper".into(),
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
            test_rows: split.test.listed.total,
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
        parts: Vec<Part>,
        (stages, started): (&Stages, Instant),
    ) -> Report {
        let mut seconds = stages.totals();
        seconds.insert("total".into(), started.elapsed().as_secs_f64());
        let blank = Report {
            format: report::FORMAT,
            version: report::VERSION.into(),
            experiment: experiment.into(),
            device: context.device.label(),
            hardware: context.device.description(),
            threads: self.threads,
            seed: self.seed,
            settings,
            variants: context.variants_used(),
            cloud: report::Cloud { accuracy: 0.0, parameters, cached },
            seconds,
            results: Vec::new(),
            diverged: Vec::new(),
            parts: Vec::new(),
            notes: Vec::new(),
            profile: report::profile_of(context),
        };
        merge::summarise(blank, parts)
    }
}
