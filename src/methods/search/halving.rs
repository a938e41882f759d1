//! Successive halving. Each round trains the nets that are left through a whole cosine schedule, from
//! where they stand and for twice as long as the last. So every net is judged with its rate at rest.

use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::candidate::Candidate;
use super::rows::Prepared;
use super::task::Search;
use crate::certify::ScoreTable;
use crate::error::Result;
use crate::methods::{HeldOut, Pipeline};
use crate::nn::Net;
use crate::ops::loss::{Loss, Objective};
use crate::ops::optimizer::OptimizerKind;
use crate::policy::{Model, Scratch};
use crate::train::{Overrides, Rows, Sweep, TrainConfig, Trainer, UNSCALED};

/// A candidate, as far as it has trained.
#[derive(Clone)]
pub(super) struct Entrant {
    pub candidate: Candidate,
    pub parameters: Vec<f32>,
    /// Its usage around the targets, on the ranking rows.
    pub usage: f64,
}

impl Entrant {
    pub fn is_sound(&self) -> bool {
        // The last layer's two rows are subtracted, which must not overflow.
        self.parameters.iter().all(|weight| (2.0 * weight).is_finite())
    }
}

pub(super) struct Contest<'a> {
    pub pipeline: &'a Pipeline<'a>,
    pub search: &'a Search<'a>,
    pub rows: Prepared<'a>,
    pub ranking: &'a HeldOut,
}

impl Contest<'_> {
    fn rounds(&self) -> usize {
        if self.search.effort.quick { 2 } else { 5 }
    }

    /// Returns the best of each size, and how many nets each round had.
    pub fn halve(&self, candidates: Vec<Candidate>) -> Result<(Vec<Entrant>, Vec<usize>)> {
        let Pipeline { goal, host, progress, groups, .. } = self.pipeline;
        let random = &mut ChaCha8Rng::seed_from_u64(groups[0].seed);
        random.set_stream(1);
        let enter = |candidate: Candidate| {
            let parameters = self.search.problem.architecture(&candidate.body).initial(random);
            Entrant { candidate, parameters, usage: f64::INFINITY }
        };
        let mut entrants = candidates.into_iter().map(enter).collect_vec();
        let mut counts = Vec::new();
        let rounds = self.rounds();
        for round in 1..=rounds {
            counts.push(entrants.len());
            let seen = self.search.last_round() >> (rounds - round);
            let title = format!("Search, round {round} of {rounds}: {} nets", entrants.len());
            self.train(&mut entrants, round, &title, self.search.train.rows.len().min(seen), seen)?;

            let bar = progress.stage("selection", "Ranking them", 1);
            let nets = entrants.iter().map(|entrant| self.scorer(entrant));
            let targets = &goal.targets;
            let usages = host.map(nets, usize::MAX, |score| score().usage_around(0, targets));
            for (entrant, usage) in entrants.iter_mut().zip(usages) {
                entrant.usage = if entrant.is_sound() { usage } else { f64::INFINITY };
            }
            bar.finish();
            let mut kept = Vec::new();
            let are_rivals = |a: &Candidate, b: &Candidate| match round < rounds {
                true => a.group() == b.group(),
                false => a.halvings == b.halvings,
            };
            for rivals in entrants.chunk_by_mut(|a, b| are_rivals(&a.candidate, &b.candidate)) {
                rivals.sort_by(|a, b| a.usage.total_cmp(&b.usage));
                let count = if round < rounds { rivals.len().div_ceil(2) } else { 1 };
                kept.extend_from_slice(&rivals[..count]);
            }
            entrants = kept;
        }
        Ok((entrants, counts))
    }

    /// One more round for the winner, with the validation rows. If it diverges there, it stays as it was.
    pub fn train_on(&self, winner: &Entrant) -> Result<(Entrant, TrainConfig)> {
        let rows = self.rows.len();
        let seen =
            self.search.last_round().div_ceil(self.search.train.rows.len()).saturating_mul(rows);
        let mut last = [winner.clone()];
        let round = self.rounds() + 1;
        let config = self.train(&mut last, round, "Training the best net on", rows, seen)?;
        let [last] = last;
        let config = TrainConfig { rate: winner.candidate.rate, epochs: seen / rows, ..config };
        Ok((if last.is_sound() { last } else { winner.clone() }, config))
    }

    /// Trains on the first `rows` rows, until about `seen` have been seen.
    fn train(
        &self,
        entrants: &mut [Entrant],
        round: usize,
        title: &str,
        rows: usize,
        seen: usize,
    ) -> Result<TrainConfig> {
        let Pipeline { host, progress, fuse, checkpoints, groups, .. } = *self.pipeline;
        let Search { effort, problem, .. } = *self.search;
        let (context, group) = (host.context, &groups[0]);
        let device = &context.device;
        let listed = self.rows.list(device, rows.max(1), seen)?;
        let rows = listed.total;
        let usual_batch = if self.search.train.rows.len() < 5_000 { 64 } else { 128 };
        let config = TrainConfig {
            batch: effort.batch.unwrap_or(usual_batch),
            cosine: true,
            ..TrainConfig::new(OptimizerKind::Adam, 1.0, (seen / rows).max(1), usize::MAX)
        };
        let sweep = |Entrant { candidate, parameters, .. }: &Entrant| {
            let architecture = problem.architecture(&candidate.body);
            let loss = Loss::CrossEntropy(problem.classes);
            Ok(Sweep {
                net: Net::new(device, &architecture, std::slice::from_ref(parameters))?,
                objective: Objective::new(device, loss, &[[candidate.bounded, 0.0]], rows)?,
                overrides: Some(Overrides {
                    inputs: self.rows.inputs(candidate).clone(),
                    rate_factor: candidate.rate as f32,
                    decay: candidate.decay,
                }),
            })
        };
        let sweeps = entrants.iter().map(sweep).collect::<Result<Vec<_>>>()?;
        let inputs = self.rows.inputs(&entrants[0].candidate).clone();
        let rows = Rows { inputs, scaling: UNSCALED, listed };
        let mut bar = progress.stage("search", title, config.epochs);
        let seed = group.seed ^ (round as u64) << 56;
        let mut trainer = Trainer::new(context, &rows, &[seed], config, &sweeps, fuse)?;
        let stage = format!("search {round} {} {}", group.seed, group.data_sha256);
        let resume = checkpoints.map(|all| all.stage(&stage)).unwrap_or_default();
        resume.train(&mut trainer, &mut bar, &mut [], |trainer, _| {
            trainer.epochs_before(config.epochs).map(|_| true)
        })?;
        bar.finish();
        for (entrant, sweep) in entrants.iter_mut().zip(&sweeps) {
            entrant.parameters = sweep.net.read(device)?.remove(0);
        }
        Ok(config)
    }

    /// A job for any thread, which scores a net on the ranking rows in the arithmetic that would ship.
    pub fn scorer(&self, entrant: &Entrant) -> impl FnOnce() -> ScoreTable + Send {
        let Entrant { candidate, parameters, .. } = entrant;
        let model = self.search.problem.shipped(&candidate.body, parameters);
        let input = model.pooled_input();
        let model = Model { input, pool: None, channels_last: false, ..model };
        let (rows, rule) = (self.rows.ranking(candidate), self.search.problem.rule());
        let cloud = &self.ranking.cloud;
        move || {
            let (scratch, heads) = (&mut Scratch::default(), &mut Vec::new());
            let scores = rows.chunks(input.iter().product()).map(|row| {
                model.heads(row, scratch, heads);
                rule.of(heads)
            });
            ScoreTable::new(cloud.clone(), [scores.unzip()])
        }
    }
}
