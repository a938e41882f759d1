//! Successive halving. Each round trains the nets that are left through a whole cosine schedule, from
//! where they stand and for twice as long as the last. So every net is judged with its rate at rest.

use std::collections::HashMap;

use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::candidate::{Candidate, Kind, Shape};
use super::rows::Prepared;
use super::schedule::Schedule;
use super::task::Search;
use crate::certify::ScoreTable;
use crate::error::Result;
use crate::methods::Pipeline;
use crate::nn::Net;
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::OptimizerKind;
use crate::policy::{Model, ScoreRule, Scratch};
use crate::train::{Overrides, Rows, Sweep, TrainConfig, Trainer, UNSCALED};

/// The trial of the views is as long as the last round halved this many times, and so many kinds of view pass it at most.
const TRIAL_HALVINGS: usize = 2;
const MOST_KINDS: usize = 2;

/// A candidate, as far as it has trained.
#[derive(Clone)]
pub(super) struct Entrant {
    pub candidate: Candidate,
    pub parameters: Vec<f32>,
    /// Its usage around the targets, on the ranking rows.
    pub usage: f64,
    /// The rule under which it has that.
    pub rule: ScoreRule,
}

impl Entrant {
    pub fn is_sound(&self) -> bool {
        // The last layer's two rows are subtracted, which must not overflow.
        self.parameters.iter().all(|weight| (2.0 * weight).is_finite())
    }
}

fn least<'a>(entrants: impl IntoIterator<Item = &'a Entrant>) -> f64 {
    entrants.into_iter().map(|entrant| entrant.usage).fold(f64::INFINITY, f64::min)
}

/// Whether other settings or longer training might yet take one usage below the best.
fn is_within_reach(usage: f64, best: f64) -> bool {
    usage <= 1.3 * best + 0.01
}

pub(super) struct Contest<'a> {
    pub pipeline: &'a Pipeline<'a>,
    pub search: &'a Search<'a>,
    pub schedule: Schedule,
    /// The table's rows, and the teacher's.
    pub rows: [Prepared<'a>; 2],
}

impl Contest<'_> {
    /// The place in `rows` of those that a net trains on.
    fn source(&self, entrant: &Entrant) -> usize {
        self.search.problem.views[entrant.candidate.shape.view].is_taught.into()
    }

    fn enter(&self, candidates: impl IntoIterator<Item = Candidate>) -> Vec<Entrant> {
        let random = &mut ChaCha8Rng::seed_from_u64(self.pipeline.groups[0].seed);
        random.set_stream(1);
        let enter = |candidate: Candidate| {
            let parameters = self.search.problem.architecture(&candidate.shape).initial(random);
            Entrant {
                candidate,
                parameters,
                usage: f64::INFINITY,
                rule: self.search.problem.rules()[0],
            }
        };
        candidates.into_iter().map(enter).collect()
    }

    /// Trains the nets for the last round halved so many times, and ranks them.
    fn round(
        &mut self,
        entrants: &mut [Entrant],
        number: usize,
        title: &str,
        halvings: usize,
    ) -> Result<()> {
        let Pipeline { goal, host, progress, .. } = self.pipeline;
        let seen = (self.schedule.last_round >> halvings).max(1);
        for source in 0..self.rows.len() {
            let mut alike =
                entrants.iter_mut().filter(|entrant| self.source(entrant) == source).collect_vec();
            if !alike.is_empty() {
                self.train(&mut alike, number, title, self.rows[source].train.min(seen), seen)?;
            }
        }
        let bar = progress.stage("selection", "Ranking them", 1);
        // The largest come first, and the threads take runs.
        let order = (0..entrants.len()).sorted_by_key(|at| at % 4).collect_vec();
        let (rules, targets) = (self.search.problem.rules(), &goal.targets);
        let nets = order.iter().map(|&at| self.scorer(&entrants[at], rules));
        let best = host.map(nets, usize::MAX, |score| {
            let scores = score();
            (0..rules.len())
                .map(|at| (scores.usage_around(at, targets), rules[at]))
                .min_by(|a, b| a.0.total_cmp(&b.0))
        });
        for (at, (usage, rule)) in order.into_iter().zip(best.into_iter().flatten()) {
            let usage = if entrants[at].is_sound() { usage } else { f64::INFINITY };
            (entrants[at].usage, entrants[at].rule) = (usage, rule);
        }
        bar.finish();
        Ok(())
    }

    /// Tries a few of these shapes on each kind of view, and returns the kinds that are worth the search's time.
    pub fn try_views(&mut self, shapes: &[Shape]) -> Result<Vec<&'static str>> {
        let views = self.search.problem.views;
        let kind = |shape: &Shape| views[shape.view].kind;
        // Where int8 is tried at all, it makes room for a larger net.
        let is_probe =
            |shape: &&Shape| matches!(shape.body.layers[..], [_, _]) && shape.kind() == Kind::Mlp;
        let probes =
            shapes.iter().rev().filter(is_probe).unique_by(|shape| shape.view).collect_vec();
        let mut kinds = probes.iter().map(|shape| kind(shape)).unique().collect_vec();
        if kinds.len() > 1 {
            let mut entrants = self.enter(probes.into_iter().map(|shape| self.search.probe(shape)));
            let title = format!("Search, trying {} kinds of input", kinds.len());
            self.round(&mut entrants, 0, &title, TRIAL_HALVINGS)?;
            let usage = |of: &str| {
                least(entrants.iter().filter(|entrant| kind(&entrant.candidate.shape) == of))
            };
            kinds.sort_by(|a, b| usage(a).total_cmp(&usage(b)));
            kinds.retain(|kind| is_within_reach(usage(kind), least(&entrants)));
            kinds.truncate(MOST_KINDS);
        }
        // A trial would be too short for convolutions, and a view with no room for an MLP has had none.
        let convolutional =
            shapes.iter().filter(|shape| kinds.is_empty() || shape.kind() == Kind::Convolutional);
        Ok(convolutional.map(kind).chain(kinds.clone()).unique().collect())
    }

    /// Returns the best of each group, and how many nets each round had.
    pub fn halve(&mut self, candidates: Vec<Candidate>) -> Result<(Vec<Entrant>, Vec<usize>)> {
        let (mut entrants, mut counts, rounds) =
            (self.enter(candidates), Vec::new(), self.schedule.rounds);
        for round in 1..=rounds {
            counts.push(entrants.len());
            let title = format!("Search, round {round} of {rounds}: {} nets", entrants.len());
            self.round(&mut entrants, round, &title, rounds - round)?;
            let mut kept = Vec::new();
            let best = least(&entrants);
            for rivals in entrants.chunk_by_mut(|a, b| a.candidate.group() == b.candidate.group()) {
                rivals.sort_by(|a, b| a.usage.total_cmp(&b.usage));
                // A group that is far behind, or cannot do better, goes on with its best alone.
                let is_settled =
                    round > 1 && (best == 0.0 || !is_within_reach(rivals[0].usage, 1.5 * best));
                let count =
                    if round == rounds || is_settled { 1 } else { rivals.len().div_ceil(2) };
                kept.extend_from_slice(&rivals[..count]);
            }
            entrants = kept;
        }
        Ok((entrants, counts))
    }

    /// One more round for the winner, with the validation rows. If it diverges there, it stays as it was.
    pub fn train_on(
        &mut self,
        winner: &Entrant,
        validation: &[u32],
    ) -> Result<(Entrant, TrainConfig)> {
        let source = self.source(winner);
        let epochs = self.schedule.last_round.div_ceil(self.rows[source].train);
        if source == 1 {
            self.rows[source].take_lesson(validation);
        }
        let (rows, mut last) = (self.rows[source].len(), winner.clone());
        let seen = epochs.saturating_mul(rows);
        let config = self.train(
            &mut [&mut last],
            self.schedule.rounds + 1,
            "Training the best net on",
            rows,
            seen,
        )?;
        let config = TrainConfig { rate: winner.candidate.rate, epochs: seen / rows, ..config };
        Ok((if last.is_sound() { last } else { winner.clone() }, config))
    }

    /// Trains nets of one source on its first `rows` rows, until about `seen` have been seen.
    fn train(
        &mut self,
        entrants: &mut [&mut Entrant],
        round: usize,
        title: &str,
        rows: usize,
        seen: usize,
    ) -> Result<TrainConfig> {
        let Pipeline { host, progress, fuse, checkpoints, groups, .. } = *self.pipeline;
        let (problem, context, group) = (self.search.problem, host.context, &groups[0]);
        let device = &context.device;
        let source = self.source(entrants[0]);
        let prepared = &mut self.rows[source];
        prepared.prepare(self.pipeline, entrants.iter().map(|entrant| &entrant.candidate), rows)?;
        let listed = prepared.list(device, rows, seen)?;
        let targets = entrants.iter().map(|entrant| entrant.candidate.targets).unique();
        let targets = targets
            .map(|targets| Ok((targets, prepared.probabilities(device, targets, rows, &listed)?)));
        let probabilities = targets.collect::<Result<HashMap<_, _>>>()?;
        let rows = listed.total;
        let config = TrainConfig {
            batch: self.schedule.batch,
            cosine: true,
            ..TrainConfig::new(OptimizerKind::Adam, 1.0, (seen / rows).max(1), usize::MAX)
        };
        let sweep = |Entrant { candidate, parameters, .. }: &Entrant| {
            let architecture = problem.architecture(&candidate.shape);
            let objective = Objective::new(
                device,
                Loss::CrossEntropy(problem.classes),
                &[[candidate.bounded, 0.0]],
                rows,
            )?;
            Ok(Sweep {
                net: Net::new(device, &architecture, std::slice::from_ref(parameters))?,
                objective: Objective {
                    probabilities: probabilities[&candidate.targets].clone(),
                    ..objective
                },
                overrides: Some(Overrides {
                    inputs: prepared.inputs(candidate).clone(),
                    rate_factor: candidate.rate as f32,
                    decay: candidate.decay,
                }),
            })
        };
        let inputs = prepared.inputs(&entrants[0].candidate).clone();
        let rows = Rows { inputs, scaling: UNSCALED, listed };
        // Nets on sparse rows share no launch, and are large, so they take the memory in turn.
        let together = if rows.inputs.are_sparse() { 1 } else { entrants.len() };
        let mut bar =
            progress.stage("search", title, config.epochs * entrants.len().div_ceil(together));
        let seed = group.seed ^ (round as u64) << 56;
        for (turn, entrants) in entrants.chunks_mut(together).enumerate() {
            let sweeps =
                entrants.iter().map(|entrant| sweep(entrant)).collect::<Result<Vec<_>>>()?;
            let mut trainer = Trainer::new(context, &rows, &[seed], config, &sweeps, fuse)?;
            let stage =
                format!("search {round} {source} {turn} {} {}", group.seed, group.data_sha256);
            let resume = checkpoints.map(|all| all.stage(&stage)).unwrap_or_default();
            resume.train(&mut trainer, &mut bar, &mut [], |trainer, _| {
                trainer.epochs_before(config.epochs).map(|_| true)
            })?;
            for (entrant, sweep) in entrants.iter_mut().zip(&sweeps) {
                entrant.parameters = sweep.net.read(device)?.remove(0);
            }
        }
        bar.finish();
        Ok(config)
    }

    /// A job for any thread, which scores a net on the ranking rows in the arithmetic that would ship.
    /// Its table has a model for each rule.
    pub fn scorer<'s>(
        &'s self,
        entrant: &'s Entrant,
        rules: &'s [ScoreRule],
    ) -> impl FnOnce() -> ScoreTable + Send + 's {
        let (shape, problem) = (&entrant.candidate.shape, self.search.problem);
        let rows = self.rows[self.source(entrant)].ranking(shape);
        move || {
            let model = problem.shipped(&shape.body, &entrant.parameters);
            let model =
                Model { input: model.pooled_input(), pool: None, channels_last: false, ..model };
            let (scratch, heads) = (&mut Scratch::default(), &mut Vec::new());
            let mut table = ScoreTable::new(Vec::new(), rules.iter().map(|_| Default::default()));
            for (row, answer) in rows {
                model.heads(row, scratch, heads);
                table.push(answer, rules.iter().map(|rule| rule.of(heads)));
            }
            table
        }
    }
}
