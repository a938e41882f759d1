//! What every way of fitting starts from.

use super::encode::Encoded;
use super::options::FitOptions;
use super::source::{Sets, Source};
use crate::certify::Goal;
use crate::error::Result;
use crate::methods::{Budget, Features, Group, Outcome, Pipeline, Training};
use crate::ops::host::Host;
use crate::policy::Scaling;
use crate::progress::Progress;
use crate::train::Checkpoints;

#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub host: &'a Host<'a>,
    pub progress: &'a Progress,
    pub source: &'a Source<'a>,
    pub encoded: &'a Encoded<'a>,
    pub options: &'a FitOptions,
    pub budget: Budget,
    pub goal: &'a Goal,
    pub sets: &'a Sets,
    pub group: &'a Group,
    pub checkpoints: Option<&'a Checkpoints>,
}

impl Job<'_> {
    /// Runs the pipeline on all of the table's features, under this scaling.
    pub fn pipeline(&self, scaling: Scaling, training: &dyn Training) -> Result<Outcome> {
        let &Self { host, progress, goal, checkpoints, source, encoded, .. } = self;
        let features = &Features {
            raw: encoded.raw(),
            ..source.features(encoded.preprocessing.clone(), scaling)
        };
        let groups = std::slice::from_ref(self.group);
        Pipeline { host, progress, goal, fuse: self.options.fuse, checkpoints, features, groups }
            .run(training)
    }
}
