//! The pipeline of every experiment of the first paper, and of `fit`. Some way of training gives it
//! shortlists, which it certifies on calibration rows and measures on test rows.

use super::ship::{Features, Group, Shipped, Shipper};
use crate::certify::{Goal, ScoreTable, Shortlist, TrainedModels};
use crate::error::Result;
use crate::ops::host::Host;
use crate::progress::Progress;
use crate::report::bracketing::{BracketingSettings, Curve, Entrant, Part, Search, Tradeoff};
use crate::train::Checkpoints;

#[derive(Clone, Copy)]
pub struct Pipeline<'a> {
    pub host: &'a Host<'a>,
    pub progress: &'a Progress,
    pub goal: &'a Goal,
    /// Whether a fused kernel is used where one can be.
    pub fuse: bool,
    pub checkpoints: Option<&'a Checkpoints>,
    pub features: &'a Features<'a>,
    pub groups: &'a [Group],
}

/// A way to train: the methods' sweeps, or the search.
pub trait Training {
    /// Hands each shortlist to [`Pipeline::ship`], and records in the outcome how it trained.
    fn train(&self, pipeline: &Pipeline<'_>, outcome: &mut Outcome) -> Result<()>;
}

#[derive(Default)]
pub struct Outcome {
    pub settings: BracketingSettings,
    /// There is one for each group. Its rows lack the gain and the published figures.
    pub parts: Vec<Part>,
    /// Each group's policies, in the order of its part's rows.
    pub shipped: Vec<Vec<Shipped>>,
    pub curves: Vec<Curve>,
    /// How each method did, if the best was picked.
    pub contest: Vec<Entrant>,
    /// What was chosen from, with its usage on validation rows.
    pub sizes: Vec<Tradeoff>,
    pub search: Option<Search>,
}

impl Pipeline<'_> {
    pub fn run(&self, training: &dyn Training) -> Result<Outcome> {
        let Self { goal, groups, .. } = self;
        let settings = BracketingSettings {
            fused: self.fuse,
            targets: goal.targets.clone(),
            select: goal.select.name().into(),
            delta: goal.is_certified().then_some(goal.delta),
            calibration_rows: goal.is_certified().then_some(groups[0].calibration.rows.len()),
            precision: Some(self.host.context.precision.name().into()),
            test_rows: groups[0].test.rows.len(),
            data_sha256: groups[0].data_sha256.clone(),
            ..BracketingSettings::default()
        };
        let (parts, shipped) = groups.iter().map(|group| (group.part(), Vec::new())).unzip();
        let mut outcome = Outcome { settings, parts, shipped, ..Outcome::default() };
        training.train(self, &mut outcome)?;
        Ok(outcome)
    }

    /// Makes a group's policies of these models. `test` has the device's scores of its test rows, if
    /// there are those.
    pub fn ship(
        &self,
        outcome: &mut Outcome,
        group: usize,
        (trained, shortlist): (&TrainedModels, &Shortlist),
        test: Option<ScoreTable>,
    ) -> Result<()> {
        let &Self { host, features, goal, groups, .. } = self;
        let shipper = Shipper { host, features, goal, group: &groups[group], trained };
        let (shipped, curve) = shipper.ship(shortlist, test)?;
        outcome.parts[group].results.extend(shipped.iter().map(|policy| policy.row.clone()));
        outcome.shipped[group].extend(shipped);
        outcome.curves.push(curve);
        Ok(())
    }
}
