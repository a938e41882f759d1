//! The sweep trainer. It shuffles, sets the learning rates, and runs one epoch by any of its paths.

use std::time::Instant;

use itertools::Itertools;

use super::config::TrainConfig;
use super::fused::{self, Epoch, Job};
use super::pass::Pass;
use super::rows::Rows;
use super::sweep::Sweep;
use crate::device::Buffer;
use crate::error::{Result, to_u32};
use crate::ops::batch::Samples;
use crate::ops::is_optional;
use crate::ops::optimizer::{Optimizer, OptimizerKind, OptimizerStep, Rate};
use crate::ops::shuffle::Shuffle;
use crate::progress::NvtxRange;
use crate::runtime::{Context, Op, OpInfo, Program, Variant};

/// The host queues epochs for about this many seconds before it waits, but no more than so many.
const QUEUED_SECONDS: f64 = 0.1;
const MOST_QUEUED: usize = 16;

/// One epoch's mean loss, for each model of each sweep.
pub type Losses = Vec<Vec<f32>>;

/// How some of the sweeps train.
enum Path<'a> {
    Fused(Box<dyn Op>),
    /// A fused op whose epoch is replayed as one CUDA graph.
    Replayed(Program<'a>),
    Autograd(Pass<'a>),
}

/// Trains several sweeps on the same batches.
pub struct Trainer<'a> {
    context: &'a Context,
    pub config: TrainConfig,
    jobs: Vec<Job>,
    shuffle: Shuffle,
    /// `[factor][step]`: the epoch's rates, times each of the sweeps' factors.
    rates: Buffer<Rate>,
    rate_factors: Vec<f32>,
    paths: Vec<Path<'a>>,
    epochs_done: usize,
    /// The rates and the summed losses of the epochs that are queued together.
    queued_rates: Buffer<Rate>,
    queued_totals: Buffer<f32>,
    /// What an epoch has lately taken.
    epoch_seconds: f64,
}

impl<'a> Trainer<'a> {
    /// `seeds` draw each group's order. With `fuse`, each sweep that a fused op takes goes to it.
    pub fn new(
        context: &'a Context,
        rows: &Rows,
        seeds: &[u64],
        config: TrainConfig,
        sweeps: &[Sweep],
        fuse: bool,
    ) -> Result<Self> {
        let mut trainer = Self::without_paths(context, rows, seeds, config, sweeps)?;
        let epoch = Epoch { context, config };
        let mut assigned = fused::assign(&epoch, &trainer.jobs);
        if !fuse || config.optimizer == OptimizerKind::Momentum {
            assigned.fill(None);
        }
        let name = |op: Option<&fused::FusedOp>| op.map(|op| op.info.name);
        for &fused in assigned.iter().unique_by(|op| name(**op)) {
            let jobs =
                trainer.jobs.iter().zip(&assigned).filter(|(_, op)| name(**op) == name(fused));
            let jobs = jobs.map(|(job, _)| job).collect_vec();
            let ops = fused.map_or(Ok(Vec::new()), |fused| (fused.build)(&epoch, &jobs))?;
            // Choosing now puts the variant on record even if a checkpoint leaves no epoch to run.
            let runs = match ops.first() {
                Some(op) if is_optional(op.info()) => context.choose_if_any(&**op)?.is_some(),
                Some(op) => context.choose(&**op).map(|_| true)?,
                None => false,
            };
            let paths = match fused.filter(|_| runs) {
                Some(fused) if fused.is_replayed => vec![Path::Replayed(context.compile(ops)?)],
                Some(_) => ops.into_iter().map(Path::Fused).collect(),
                None => jobs
                    .into_iter()
                    .map(|job| trainer.pass(job).map(Path::Autograd))
                    .try_collect()?,
            };
            trainer.paths.extend(paths);
        }
        Ok(trainer)
    }

    fn without_paths(
        context: &'a Context,
        rows: &Rows,
        seeds: &[u64],
        config: TrainConfig,
        sweeps: &[Sweep],
    ) -> Result<Self> {
        let device = &context.device;
        let mut shuffle = Shuffle::new(device, &rows.listed, seeds)?;
        shuffle.augment = config.augment;
        if !config.shuffle {
            shuffle.shuffled.copy_from(device, &rows.listed)?;
        }
        let factor = |sweep: &Sweep| {
            sweep.overrides.as_ref().map_or(1.0, |given| given.rate_factor).to_bits()
        };
        let factors = sweeps.iter().map(factor).unique().collect_vec();
        let steps = rows.listed.total.div_ceil(config.batch);
        let rates = device.zeros(factors.len() * steps)?;
        let job = |sweep @ Sweep { net, objective, overrides }: &Sweep| {
            let (inputs, decay) = overrides
                .as_ref()
                .map_or((&rows.inputs, config.decay), |given| (&given.inputs, given.decay));
            let before = factors.iter().take_while(|&&other| other != factor(sweep)).count();
            Ok(Job {
                net: net.clone(),
                objective: objective.clone(),
                optimizer: Optimizer::new(device, &net.parameters, config.optimizer, decay)?,
                rows: Rows {
                    inputs: inputs.clone(),
                    scaling: rows.scaling,
                    listed: shuffle.shuffled.clone(),
                },
                rates: rates.view(before * steps, steps),
                has_overrides: overrides.is_some(),
            })
        };
        let models: usize = sweeps.iter().map(|sweep| sweep.objective.models()).sum();
        Ok(Self {
            context,
            config,
            jobs: sweeps.iter().map(job).collect::<Result<_>>()?,
            shuffle,
            queued_rates: device.zeros(MOST_QUEUED * rates.len())?,
            queued_totals: device.zeros(MOST_QUEUED * models)?,
            rates,
            rate_factors: factors.into_iter().map(f32::from_bits).collect(),
            paths: Vec::new(),
            epochs_done: 0,
            epoch_seconds: f64::INFINITY,
        })
    }

    /// The fused op that would train this sweep, and its variant, unless the context allows none.
    pub fn fused_op(
        context: &'a Context,
        rows: &Rows,
        config: TrainConfig,
        sweep: &Sweep,
    ) -> Result<Option<(&'static OpInfo, Variant)>> {
        let (seeds, epoch) = (vec![0; rows.listed.groups], Epoch { context, config });
        let jobs =
            Self::without_paths(context, rows, &seeds, config, std::slice::from_ref(sweep))?.jobs;
        let Some(fused) = fused::assign(&epoch, &jobs)[0] else { return Ok(None) };
        let variant = context.choose_if_any(&*(fused.build)(&epoch, &[&jobs[0]])?[0])?;
        Ok(variant.map(|variant| (fused.info, variant)))
    }

    fn pass(&self, Job { net, objective, optimizer, rows, rates, .. }: &Job) -> Result<Pass<'a>> {
        let gradients = self.context.device.zeros(net.parameters.len())?;
        Pass::new(self.context, &rows.listed, self.config.batch, |tape, batch| {
            let logits = rows.logits(tape, batch, net, Some(&gradients))?;
            tape.minimise(logits, objective, batch)?;
            tape.push(OptimizerStep::new(optimizer, &gradients, rates, &batch.step));
            Ok(())
        })
    }

    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// Whether the first epoch of a fused op would meet a tie: see [`Op::meets_a_tie`].
    pub fn meets_a_tie(&self) -> Result<bool> {
        let device = &self.context.device;
        self.context.run(&self.shuffle)?;
        device.write(&self.rates, &self.rates_of(0))?;
        let ops = self.paths.iter().flat_map(|path| match path {
            Path::Fused(op) => vec![&**op],
            Path::Replayed(program) => program.ops().collect(),
            Path::Autograd(_) => Vec::new(),
        });
        ops.map(|op| op.meets_a_tie(device)).process_results(|mut all| all.contains(&true))
    }

    fn rates_of(&self, epoch: usize) -> Vec<Rate> {
        let plain = self.config.rates(epoch, self.rates.len() / self.rate_factors.len());
        let scaled = |(factor, rate): (&f32, &Rate)| Rate { step: factor * rate.step, ..*rate };
        self.rate_factors.iter().cartesian_product(&plain).map(scaled).collect()
    }

    /// Each group's rows, in the order of the last epoch.
    pub fn order(&self) -> &Samples {
        &self.shuffle.shuffled
    }

    pub fn is_fused(&self) -> bool {
        self.paths.iter().all(|path| matches!(path, Path::Fused(_) | Path::Replayed(_)))
    }

    pub fn epochs_done(&self) -> usize {
        self.epochs_done
    }

    /// All that one epoch hands on to the next.
    pub(super) fn state(&self) -> impl Iterator<Item = &Buffer<f32>> {
        let sides = self.jobs.iter().filter_map(|job| job.objective.side.as_ref());
        let statistics = self.jobs.iter().filter_map(|job| job.net.statistics.as_ref());
        self.jobs.iter().flat_map(|job| job.optimizer.state()).chain(sides).chain(statistics)
    }

    /// The number of epochs done, which an `f32` holds exactly, and then the state.
    pub(super) fn snapshot(&self) -> Result<Vec<Vec<f32>>> {
        let state = self.state().map(|buffer| self.context.device.read(buffer));
        std::iter::once(Ok(vec![self.epochs_done as f32])).chain(state).collect()
    }

    pub(super) fn restore(&mut self, snapshot: &[Vec<f32>]) -> Result<()> {
        self.epochs_done = snapshot[0][0] as usize;
        let mut parts = self.state().zip(&snapshot[1..]);
        parts.try_for_each(|(buffer, values)| self.context.device.write(buffer, values))
    }

    /// Runs the next epoch.
    pub fn epoch(&mut self) -> Result<Losses> {
        Ok(self.epochs(1)?.remove(0))
    }

    /// Runs at least one of the epochs before `end`, and more if they are short. How many changes
    /// no result.
    pub fn epochs_before(&mut self, end: usize) -> Result<Vec<Losses>> {
        let worthwhile = (QUEUED_SECONDS / self.epoch_seconds) as usize;
        let started = Instant::now();
        let losses = self.epochs(worthwhile.min(end - self.epochs_done).clamp(1, MOST_QUEUED))?;
        self.epoch_seconds = started.elapsed().as_secs_f64() / losses.len() as f64;
        Ok(losses)
    }

    /// Runs up to 16 epochs. All of their rates go up first and all of their losses come down last,
    /// so a GPU never waits for the host between them.
    pub fn epochs(&mut self, count: usize) -> Result<Vec<Losses>> {
        let device = &self.context.device;
        let each = self.rates.len();
        let epochs = self.epochs_done..self.epochs_done + count;
        let rates = epochs.clone().flat_map(|epoch| self.rates_of(epoch)).collect_vec();
        device.write(&self.queued_rates.view(0, rates.len()), &rates)?;
        let mut kept = 0;
        for (number, epoch) in epochs.enumerate() {
            let _range = NvtxRange::new(format_args!("epoch {}", epoch + 1));
            self.shuffle.epoch = to_u32(epoch)?;
            if self.config.shuffle {
                self.context.run(&self.shuffle)?;
            }
            device.copy(&self.queued_rates.view(number * each, each), &self.rates)?;
            self.jobs.iter().try_for_each(|job| device.clear(&job.objective.totals))?;
            self.paths.iter().try_for_each(|path| match path {
                Path::Fused(op) => self.context.run(&**op),
                Path::Replayed(program) => program.run(),
                Path::Autograd(pass) => pass.run(),
            })?;
            for Job { objective, .. } in &self.jobs {
                device
                    .copy(&objective.totals, &self.queued_totals.view(kept, objective.models()))?;
                kept += objective.models();
            }
            self.epochs_done += 1;
        }
        let totals = device.read(&self.queued_totals.view(0, kept))?;
        let mut means = totals.into_iter().map(|total| total / self.order().total as f32);
        let mut of_sweep = |job: &Job| means.by_ref().take(job.objective.models()).collect();
        Ok((0..count).map(|_| self.jobs.iter().map(&mut of_sweep).collect()).collect())
    }
}
