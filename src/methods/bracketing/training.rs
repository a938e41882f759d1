//! The methods' sweeps as a way to train: they train on one set of rows, and select on a second.

use itertools::Itertools;

use super::method::Method;
use super::stages::train;
use super::sweep::{MethodSweep, Setup, SweepConfig};
use crate::certify::{HeldOutSearch, Scheme, ScoreTable, Shortlist, TrainedModels, paper_search};
use crate::error::Result;
use crate::methods::{Outcome, Pipeline, Training};
use crate::ops::batch::{Inputs, Samples, Scores};
use crate::policy::{Footprint, Model, ScoreRule, Weights};
use crate::report::bracketing::{BracketingSettings, Entrant, Tradeoff};
use crate::runtime::Precision;
use crate::train::{Rows, Scorer};

/// A method whose confidence comes from a gate must defer so much less than the others to be chosen.
/// Where few rows are wrong a gate learns no order, and one more of them makes it defer most rows.
const GATE_LEAD: f64 = 0.01;

pub struct Sweeps<'a> {
    pub methods: &'a [Method],
    pub config: SweepConfig,
    pub body: Model,
    /// This and `validation` have a list for each group, with the cloud's answers.
    pub train: Rows,
    pub validation: Rows,
    pub protocol: Protocol,
    /// What identifies the rows and their answers, for checkpoints.
    pub identity: String,
}

pub enum Protocol {
    /// Every method gets a policy for every target, from the paper's candidates. The inputs are the
    /// raw rows of the task's features, on the device.
    Paper { test: Inputs },
    /// Only the method that is best on the validation rows gets a policy. There is one group.
    BestMethod {
        /// How each method stores its weights.
        weights: Vec<Weights>,
        /// The training and the validation rows, on which that method trains again. Only a
        /// certificate can then choose among its thresholds.
        refit: Option<Rows>,
    },
}

impl Training for Sweeps<'_> {
    fn train(&self, pipeline: &Pipeline<'_>, outcome: &mut Outcome) -> Result<()> {
        let &Pipeline { host, progress, goal, fuse, features, groups, .. } = pipeline;
        let device = &host.context.device;
        let setup = Setup {
            context: host.context,
            progress,
            rows: &self.train,
            seeds: groups.iter().map(|group| group.seed).collect(),
            classes: groups[0].classes.len(),
            body: &self.body,
            config: self.config,
            fuse,
            checkpoints: pipeline.checkpoints.zip(Some(&self.identity[..])),
        };
        let SweepConfig { train: schedule, grids, .. } = self.config;
        outcome.settings = BracketingSettings {
            methods: self.methods.iter().map(|method| method.name.into()).collect(),
            epochs: schedule.epochs,
            batch: schedule.batch,
            rate: schedule.rate,
            xi_values: grids.xi_values,
            knob_values: grids.knob_values,
            train_rows: self.train.listed.total,
            validation_rows: self.validation.listed.total,
            ..outcome.settings.clone()
        };
        let sweeps = train(&setup, self.methods)?;
        for (group, part) in outcome.parts.iter_mut().enumerate() {
            part.diverged = sweeps.iter().flat_map(|sweep| sweep.diverged(group)).collect();
        }

        let mut bar = progress.stage("selection", "Selecting", sweeps.len());
        let (weights, refit) = match &self.protocol {
            Protocol::BestMethod { weights, refit } => (weights, refit),
            Protocol::Paper { test } => {
                for sweep in &sweeps {
                    self.select_as_in_the_paper(pipeline, sweep, test, outcome)?;
                    bar.advance(1);
                }
                bar.finish();
                return Ok(());
            }
        };
        let calibration_rows = groups[0].calibration.rows.len();
        let inputs = Footprint::of_inputs(&features.preprocessing, &features.scaling);
        let mut leader = None::<(f64, HeldOutSearch, usize)>;
        for (number, sweep) in sweeps.into_iter().enumerate() {
            let trained = sweep.download(device)?.remove(0);
            let scores = (&score(pipeline, &sweep, &self.validation)?, &self.validation.listed);
            let validation = ScoreTable::read(device, scores, &trained.rules)?;
            let search = HeldOutSearch { trained, validation };
            let usage = search.usage(goal.needed(calibration_rows));
            let body = Model { weights: weights[number], ..self.body.clone() };
            let size = self.methods[number].footprint(&body, grids, setup.classes, inputs);
            outcome.contest.push(Entrant { method: sweep.method.into(), usage });
            outcome.sizes.push(Tradeoff::new(size, usage));
            let is_gate =
                |rule: &ScoreRule| matches!(rule, ScoreRule::GateHigh | ScoreRule::GateLow);
            let rank =
                usage + if search.trained.rules.iter().any(is_gate) { GATE_LEAD } else { 0.0 };
            leader = leader.filter(|best| best.0 <= rank).or(Some((rank, search, number)));
            bar.advance(1);
        }
        bar.finish();

        let Some((_, search, number)) = leader else { return Ok(()) };
        let again = refit.as_ref().map(|rows| {
            train_again(pipeline, &Setup { rows, ..setup }, self.methods[number], &search)
        });
        let again = again.transpose()?.flatten();
        outcome.settings.refit_rows =
            again.as_ref().and(refit.as_ref()).map(|rows| rows.listed.total);
        let (mut trained, shortlist) = again
            .unwrap_or_else(|| (search.trained.clone(), search.shortlist(goal, calibration_rows)));
        trained.models =
            trained.models.into_iter().map(|model| model.stored_as(weights[number])).collect();
        let bar = progress.stage("selection", "Making the policy", 1);
        pipeline.ship(outcome, 0, (&trained, &shortlist), None)?;
        bar.finish();
        Ok(())
    }
}

fn score(pipeline: &Pipeline<'_>, sweep: &MethodSweep, rows: &Rows) -> Result<Scores> {
    Scorer::new(pipeline.host.context, rows, &sweep.sweep.net, pipeline.fuse)?.into_scores()
}

/// Trains one method from the same start on more rows. The new models take the thresholds of the
/// old, whose validation scores were honest. `None` if a model that was sound has diverged.
fn train_again(
    pipeline: &Pipeline<'_>,
    setup: &Setup<'_>,
    method: Method,
    search: &HeldOutSearch,
) -> Result<Option<(TrainedModels, Shortlist)>> {
    let (device, goal) = (&setup.context.device, pipeline.goal);
    let calibration_rows = pipeline.groups[0].calibration.rows.len();
    let sweep = train(setup, &[method])?.remove(0);
    let trained = sweep.download(device)?.remove(0);
    if trained.usable.iter().zip(&search.trained.usable).any(|(&new, &old)| old && !new) {
        return Ok(None);
    }
    let gate = search.best_gate(goal.needed(calibration_rows));
    let shortlist = match gate.filter(|_| trained.scheme == Scheme::Gates) {
        Some(model) => {
            let scores = score(pipeline, &sweep, setup.rows)?;
            let scores = Scores { data: scores.of_model(model), models: 1, ..scores };
            let rules = &trained.rules[model..=model];
            let table = ScoreTable::read(device, (&scores, &setup.rows.listed), rules)?;
            search.falling_thresholds(goal, model, &table.confidence[0])
        }
        None => search.shortlist(goal, calibration_rows),
    };
    Ok(Some((trained, shortlist)))
}

impl Sweeps<'_> {
    fn select_as_in_the_paper(
        &self,
        pipeline: &Pipeline<'_>,
        sweep: &MethodSweep,
        test: &Inputs,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let &Pipeline { host, goal, groups, .. } = pipeline;
        let (context, device) = (host.context, &host.context.device);
        // The paper takes its thresholds from training scores. Certified thresholds come from the
        // validation rows, scored in f32 as the policy will score them.
        let (sets, precision) = if goal.is_certified() {
            (vec![self.validation.clone()], Precision::F32)
        } else {
            let lists =
                groups.iter().map(|group| Samples::list(&group.test.rows, &group.test.cloud));
            let test = Rows::of(device, test, self.train.scaling, &lists.collect_vec())?;
            (vec![self.validation.clone(), self.train.clone(), test], context.precision)
        };
        let score = |rows| context.with_precision(precision, || score(pipeline, sweep, rows));
        let scores: Vec<_> = sets.iter().map(score).try_collect()?;
        for (group, trained) in sweep.download(device)?.iter().enumerate() {
            let of_group = |(scores, rows): (&Scores, &Rows)| {
                (scores.of_group(group, groups.len()), rows.listed.of_group(group))
            };
            let scored = scores.iter().zip(&sets).map(of_group).collect_vec();
            let set = |at: usize| scored.get(at).map(|(scores, listed)| (scores, listed));
            let validation = (&scored[0].0, &scored[0].1);
            let shortlist =
                paper_search(context, trained, goal, set(1).unwrap_or(validation), validation)?;
            let test =
                set(2).map(|test| ScoreTable::read(device, test, &trained.rules)).transpose()?;
            pipeline.ship(outcome, group, (trained, &shortlist), test)?;
        }
        Ok(())
    }
}
