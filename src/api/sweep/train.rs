//! Trains nets that may differ in everything but their rows, and works out their logits.

use std::sync::Arc;

use itertools::Itertools;

use super::array::{Array, GpuArray, GpuLogits, Logits};
use super::loss::Loss;
use super::model::check_memory;
use super::net::Net;
use crate::api::Engine;
use crate::error::{Error, Result};
use crate::nn::{self, Architecture};
use crate::ops::batch::Scores;
use crate::ops::loss::traced::Traced;
use crate::ops::loss::{self, Objective};
use crate::ops::optimizer::OptimizerKind::{Adam, Sgd};
use crate::progress::Bar;
use crate::train::{Overrides, Rows, Scorer, Sweep, TrainConfig, Trainer, UNSCALED};

/// What the rows should give.
#[derive(Clone, Copy, Debug)]
pub enum Answers<'a> {
    /// Each row's class, from 0.
    Classes(&'a [u32]),
    /// As many values for each row as the loss has targets.
    Targets(&'a [f32]),
}

/// One net of a sweep, as it starts. Make it with [`Self::new`], and set what differs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Member {
    /// Its layers and its first weights.
    pub net: Net,
    /// Clones of one loss share their instructions.
    pub loss: Loss,
    /// What its loss is given as knobs.
    pub knobs: Vec<f32>,
    /// The learning rate. The default is 0.01.
    pub rate: f32,
    /// The weight of an L2 term in the gradient, as in PyTorch's `weight_decay`. The default is 0.
    pub decay: f32,
}

impl Member {
    /// One with no knobs.
    pub fn new(net: Net, loss: &Loss) -> Self {
        Self { net, loss: loss.clone(), knobs: Vec::new(), rate: 0.01, decay: 0.0 }
    }

    /// The error is a clause about it, with the fix.
    fn check(
        &self,
        architecture: &Architecture,
        (rows, answers): (Array<'_>, Answers<'_>),
        top: u32,
    ) -> std::result::Result<(), String> {
        let (inputs, outputs) = (architecture.input.features(), architecture.output.features());
        let ([heads, targets, knobs], classes) =
            self.loss.0.as_ref().map_or(([outputs, 0, 0], outputs), |own| (own.sizes, own.classes));
        let (has_classes, given) = match answers {
            Answers::Classes(all) => (true, all.len()),
            Answers::Targets(all) => (false, all.len()),
        };
        Err(if inputs != rows.width {
            format!(
                "takes {inputs} values, and a row has {}. Give rows of the model's shape",
                rows.width
            )
        } else if (heads, knobs) != (outputs, self.knobs.len()) {
            format!(
                "has {outputs} outputs and {} knobs, and its loss takes {heads} and {knobs}. Make them agree",
                self.knobs.len()
            )
        } else if has_classes != (targets == 0) {
            format!(
                "has a loss that takes {}. Give those as answers, or another loss",
                if has_classes { "targets" } else { "classes, which are integers" }
            )
        } else if given != rows.rows * targets.max(1) {
            format!(
                "has {} rows and {given} values to answer with. Give {} for each row",
                rows.rows,
                targets.max(1)
            )
        } else if has_classes && top as usize >= classes.min(1 << 24) {
            format!(
                "has a loss that takes classes below {}, and a row has the class {top}. Give more outputs, or number the classes from 0",
                classes.min(1 << 24)
            )
        } else if !(self.rate >= 0.0
            && self.decay >= 0.0
            && self.knobs.iter().chain([&self.rate, &self.decay]).all(|value| value.is_finite()))
        {
            format!(
                "has a rate of {}, a decay of {} and the knobs {:?}. Give finite numbers, the first two from 0 up",
                self.rate, self.decay, self.knobs
            )
        } else {
            return Ok(());
        })
    }
}

/// What all nets of a sweep share. Start from the default, and set what differs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Training<'a> {
    /// The default is 20.
    pub epochs: usize,
    /// The default is 64. The last batch of an epoch may be short.
    pub batch: usize,
    /// Whether to take plain SGD, and not Adam.
    pub sgd: bool,
    /// Whether the rates fall to 0 along half a cosine, step by step. By default they stay.
    pub cosine: bool,
    /// Draws each epoch's order of the rows. The default is 0. With `None`, they keep their order.
    pub seed: Option<u64>,
    /// Rows on which each net's loss is measured after each epoch.
    pub validation: Option<(Array<'a>, Answers<'a>)>,
}

impl Default for Training<'_> {
    fn default() -> Self {
        Self { epochs: 20, batch: 64, sgd: false, cosine: false, seed: Some(0), validation: None }
    }
}

/// One net of a sweep, as it ends.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Its layers and its last weights.
    pub net: Net,
    /// Each epoch's mean of the rows' losses, each taken before its step. It has diverged if one is not finite.
    pub losses: Vec<f32>,
    /// The mean loss on any validation rows after each epoch.
    pub validation_losses: Vec<f32>,
}

/// Members whose parameters can lie in one buffer, by their numbers.
pub(super) struct Batched<'a> {
    members: &'a [Member],
    groups: Vec<Vec<usize>>,
}

impl<'a> Batched<'a> {
    pub fn new(members: &'a [Member]) -> Self {
        let mut groups = Vec::<Vec<usize>>::new();
        let facts = |member: &'a Member| {
            (member.rate, member.decay, member.loss.0.as_ref().map(Arc::as_ptr), &member.net.model)
        };
        for (number, member) in members.iter().enumerate() {
            match groups.iter_mut().rfind(|group| facts(&members[group[0]]) == facts(member)) {
                Some(group) => group.push(number),
                None => groups.push(vec![number]),
            }
        }
        Self { members, groups }
    }

    /// With `learns` off, their rates are 0.
    fn sweeps(
        &self,
        engine: &Engine,
        rows: &Rows,
        targets: &[f32],
        learns: bool,
    ) -> Result<Vec<Sweep>> {
        let device = &engine.context.device;
        let targets = device.upload(targets)?;
        let sweep = |group: &Vec<usize>| {
            let all = group.iter().map(|&number| &self.members[number]).collect_vec();
            let Member { net, loss, rate, decay, .. } = all[0];
            let starts = all.iter().map(|member| member.net.parameters.clone()).collect_vec();
            let net = nn::Net::new(device, &net.model.chain.architecture(), &starts)?;
            let objective = match &loss.0 {
                Some(program) => {
                    let knobs = all.iter().map(|member| &member.knobs[..]).collect_vec();
                    Objective::traced(device, Traced::new(device, program, &knobs, &targets)?)
                }
                None => {
                    let loss = loss::Loss::CrossEntropy(net.architecture.output.features());
                    Objective::new(device, loss, &vec![[0.0; 2]; all.len()], 0)
                }
            }?;
            let overrides = Overrides {
                inputs: rows.inputs.clone(),
                rate_factor: if learns { *rate } else { 0.0 },
                decay: *decay,
            };
            Ok(Sweep { net, objective, overrides: Some(overrides) })
        };
        self.groups.iter().map(sweep).collect()
    }

    /// From a list for each group to one in the members' order.
    fn in_order<T>(&self, by_group: Vec<Vec<T>>) -> impl Iterator<Item = T> {
        let numbered = self.groups.iter().flatten().zip(by_group.into_iter().flatten());
        numbered.sorted_by_key(|(number, _)| **number).map(|(_, item)| item)
    }

    /// Each member's rate multiplies those of `config`.
    pub fn train(
        &self,
        engine: &Engine,
        (rows, targets): (&Rows, &[f32]),
        validation: Option<(&Rows, &[f32])>,
        (config, seed): (TrainConfig, u64),
    ) -> Result<Vec<Outcome>> {
        let (context, device) = (&engine.context, &engine.context.device);
        let sweeps = self.sweeps(engine, rows, targets, true)?;
        let config = TrainConfig { batch: config.batch.min(rows.listed.total), ..config };
        let mut trainer = Trainer::new(context, rows, &[seed], config, &sweeps, true)?;
        // Copies of the nets go over the validation rows at a rate of 0, so they too are one fused launch.
        let validator = validation.map(|(rows, targets)| {
            let config = TrainConfig {
                batch: rows.listed.total.min(64),
                shuffle: false,
                ..TrainConfig::new(Sgd, 0.0, 1, 1)
            };
            Trainer::new(
                context,
                rows,
                &[0],
                config,
                &self.sweeps(engine, rows, targets, false)?,
                true,
            )
        });
        let mut validator = validator.transpose()?;
        let mut curves = vec![[Vec::new(), Vec::new()]; self.members.len()];
        let mut note = |kind: usize, losses| {
            curves
                .iter_mut()
                .zip(self.in_order(losses))
                .for_each(|(own, loss)| own[kind].push(loss))
        };
        let mut bar = Bar::new("Training the sweep", config.epochs);
        while trainer.epochs_done() < config.epochs {
            let end = if validator.is_some() { trainer.epochs_done() + 1 } else { config.epochs };
            for losses in trainer.epochs_before(end)? {
                note(0, losses);
                bar.advance(1);
            }
            if let Some(validator) = &mut validator {
                for (sweep, copy) in sweeps.iter().zip(validator.jobs()) {
                    device.copy(&sweep.net.parameters, &copy.net.parameters)?;
                }
                note(1, validator.epoch()?);
            }
        }
        bar.finish();
        let parameters =
            self.in_order(sweeps.iter().map(|sweep| sweep.net.read(device)).try_collect()?);
        let outcome =
            |(member, parameters, [losses, validation_losses]): (&Member, _, [_; 2])| Outcome {
                net: Net { model: member.net.model.clone(), parameters },
                losses,
                validation_losses,
            };
        Ok(itertools::izip!(self.members, parameters, curves).map(outcome).collect())
    }
}

/// The floats that a net takes while it trains: each parameter has a gradient, moments and copies, and each activation a gradient.
pub(super) fn floats_of(net: &Net, batch: usize) -> f64 {
    7.0 * net.parameters.len() as f64 + 4.0 * net.model.chain.activations() as f64 * batch as f64
}

impl Engine {
    /// Trains the members side by side, all on the same batches. Small MLPs and convolutional nets run
    /// in the fused kernels, and others through the autograd.
    ///
    /// # Errors
    /// If a member does not suit the rows or the answers, a value is not finite, or the device fails.
    pub fn train(
        &self,
        rows: Array<'_>,
        answers: Answers<'_>,
        members: &[Member],
        training: &Training<'_>,
    ) -> Result<Vec<Outcome>> {
        let &Training { epochs, batch, sgd, cosine, seed, validation } = training;
        if members.is_empty() || batch == 0 || epochs > 1_000_000 {
            return Err(Error::Usage(
                "a sweep needs a model, a batch above 0, and at most a million epochs.".into(),
            ));
        }
        let of_nets: f64 =
            members.iter().map(|member| floats_of(&member.net, batch.min(rows.rows))).sum();
        check_memory(
            of_nets + if rows.is_on_a_gpu() { 0.0 } else { (rows.rows * rows.width) as f64 },
        )?;
        let (on_device, targets) = self.rows_for(members, (rows, answers), "")?;
        let validation = validation
            .map(|given| self.rows_for(members, given, "on the validation rows, "))
            .transpose()?;
        let plain = TrainConfig::new(if sgd { Sgd } else { Adam }, 1.0, epochs, usize::MAX);
        let config = TrainConfig { batch, cosine, shuffle: seed.is_some(), ..plain };
        let validation = validation.as_ref().map(|(rows, targets)| (rows, *targets));
        Batched::new(members).train(
            self,
            (&on_device, targets),
            validation,
            (config, seed.unwrap_or(0)),
        )
    }

    /// The rows on the device and their targets, if they suit every member.
    fn rows_for<'a>(
        &self,
        members: &[Member],
        given @ (rows, answers): (Array<'_>, Answers<'a>),
        which: &str,
    ) -> Result<(Rows, &'a [f32])> {
        let zeros = vec![0; rows.rows];
        let (classes, targets) = match answers {
            Answers::Classes(classes) => (classes, &[][..]),
            Answers::Targets(targets) => (&zeros[..], targets),
        };
        let top = classes.iter().copied().max().unwrap_or(0);
        for (number, member) in members.iter().enumerate() {
            let refusal = |problem| Error::Usage(format!("{which}model {number} {problem}."));
            member.check(&member.net.model.chain.architecture(), given, top).map_err(refusal)?;
        }
        if let Some(at) = targets.iter().position(|target| !target.is_finite()) {
            let row = at / (targets.len() / rows.rows);
            return Err(Error::Usage(format!(
                "{which}the answer of row {row} is NaN or infinite in f32. Fill or drop it."
            )));
        }
        Ok((
            Rows::all(&self.context.device, rows.upload(&self.context)?, UNSCALED, classes)?,
            targets,
        ))
    }

    /// Each net's outputs for each row.
    ///
    /// # Errors
    /// If there is no net, they differ in their outputs or do not take the rows, or the device fails.
    pub fn logits(&self, nets: &[Net], rows: Array<'_>) -> Result<Logits> {
        let (context, device) = (&self.context, &self.context.device);
        let ends = |net: &Net| {
            let Architecture { input, output, .. } = net.model.chain.architecture();
            (input.features(), output.features())
        };
        let (inputs, outputs) = nets.iter().map(ends).all_equal_value().map_err(|_| {
            Error::Usage("there is no net, or they differ in their inputs or outputs. Give nets that agree in both.".into())
        })?;
        if inputs != rows.width {
            return Err(Error::Usage(format!(
                "the nets take {inputs} values, and a row has {}. Give rows of their shape.",
                rows.width
            )));
        } else if !rows.is_on_a_gpu() {
            check_memory(3.0 * (nets.len() * outputs) as f64 * rows.rows as f64)?;
        }
        let listed = Rows::all(device, rows.upload(context)?, UNSCALED, &vec![0_u32; rows.rows])?;
        let (all, mut done) = (Scores::zeros(device, nets.len(), outputs, rows.rows)?.data, 0);
        for alike in nets.chunk_by(|a, b| a.model == b.model).flat_map(|alike| alike.chunks(64)) {
            let parameters = alike.iter().map(|net| net.parameters.clone()).collect_vec();
            let net = nn::Net::new(device, &alike[0].model.chain.architecture(), &parameters)?;
            let scores = Scorer::once(context, &listed, &net)?.data;
            device.copy(&scores, &all.view(done, scores.len()))?;
            done += scores.len();
        }
        match device.gpu().filter(|_| rows.is_on_a_gpu()) {
            Some(gpu) => Ok(Logits::Gpu(GpuLogits(gpu.lend(all)?))),
            None => device.read(&all).map(Logits::Host),
        }
    }

    /// Copies an array to the host, in row-major order. Its elements have `size` bytes.
    ///
    /// # Safety
    /// That is their size.
    ///
    /// # Errors
    /// If it is not on this engine's GPU.
    pub unsafe fn download(&self, array: GpuArray, size: usize) -> Result<Vec<u8>> {
        array.read(&self.context.device, size)
    }
}
