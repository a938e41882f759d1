//! Training the methods' local models.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::{Grids, Local, Method, Plan, adapt_lin, bounded};
use crate::device::Device;
use crate::error::Result;
use crate::nn::{Architecture, Net};
use crate::ops::loss::{Loss, Objective};
use crate::policy::{Model, ScoreRule};
use crate::progress::Stages;
use crate::runtime::Context;
use crate::train::{Checkpoints, Resume, Rows, Sweep, TrainConfig, Trainer};

/// What all methods share.
pub struct Setup<'a> {
    /// With the cloud's answers. Each group gets a whole sweep of each method.
    pub train: Rows,
    /// For each group, what draws its initial weights and its batches.
    pub seeds: Vec<u64>,
    pub classes: usize,
    pub local: Local,
    /// For the paper's models, which have two outputs for a head.
    pub config: TrainConfig,
    /// For the two stages of bounded bracketing together.
    pub bounded: TrainConfig,
    pub grids: Grids,
    pub fuse: bool,
    /// With what identifies the rows and their answers.
    pub checkpoints: Option<(&'a Checkpoints, String)>,
}

impl Setup<'_> {
    pub(super) fn recipe_for(&self, loss: Loss) -> TrainConfig {
        let difference = self.local == Local::Linear && loss.code().is_some();
        if difference { self.config.for_difference_of_outputs() } else { self.config }
    }

    fn starts_warm(&self, method: Method) -> bool {
        match self.local {
            Local::Linear => method.alternates(),
            _ => {
                self.classes == 2
                    && !matches!(method, Method::LocalThreshold | Method::SelectiveNet)
            }
        }
    }

    pub(super) fn trainer<'a>(
        &self,
        context: &'a Context,
        config: TrainConfig,
        sweeps: &[Sweep],
    ) -> Result<Trainer<'a>> {
        Trainer::new(context, &self.train, &self.seeds, config, sweeps, self.fuse)
    }

    pub(super) fn resume(&self, stage: &str) -> Resume {
        self.checkpoints
            .as_ref()
            .map_or_else(|| Resume::new(None), |(all, rows)| all.stage(&format!("{stage} {rows}")))
    }
}

/// A method's sweep: its plan, once for each group.
pub struct Fitted {
    pub method: Method,
    pub plan: Plan,
    pub sweep: Sweep,
    local: Local,
    /// For each model, the epoch, from 1, in which its loss stopped being finite; or else 0.
    pub(super) diverged: Vec<f32>,
}

impl Fitted {
    /// From each group's `plain` model if there are those. Otherwise from a random start, which
    /// does not depend on which other methods and groups run.
    pub(super) fn new(
        device: &Device,
        setup: &Setup<'_>,
        method: Method,
        plain: Option<&[Vec<f32>]>,
    ) -> Result<Self> {
        let (plan, mut nets) = (method.plan(setup.grids, setup.classes), Vec::new());
        let architecture = setup.local.architecture(plan.loss, setup.train.inputs.width);
        for (group, &seed) in setup.seeds.iter().enumerate() {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            random.set_stream(method as u64);
            nets.extend((0..plan.members.len() * architecture.nets).map(|_| match plain {
                Some(plain) => setup.local.warm(&architecture, &plain[group]),
                None => setup.local.cold(&architecture, &mut random),
            }));
        }
        let knobs =
            Vec::from_iter(plan.members.iter().map(|member| member.knob)).repeat(setup.seeds.len());
        let objective = Objective::new(device, plan.loss, &knobs, setup.train.listed.total)?;
        let sweep = Sweep { net: Net::new(device, &architecture, &nets)?, objective };
        Ok(Self { method, plan, sweep, local: setup.local, diverged: vec![0.0; knobs.len()] })
    }

    /// For each of a group's models, the epoch, from 1, in which its loss stopped being finite.
    pub fn diverged(&self, group: usize) -> impl Iterator<Item = Option<usize>> {
        let epochs = self.diverged.iter().skip(group * self.plan.members.len());
        epochs.take(self.plan.members.len()).map(|&epoch| (epoch > 0.0).then_some(epoch as usize))
    }

    pub fn offers(&self) -> Vec<ScoreRule> {
        self.plan.members.iter().map(|member| member.offer).collect()
    }

    /// For each of a group's models, whether its loss stayed finite.
    pub fn usable(&self, group: usize) -> Vec<bool> {
        self.diverged(group).map(|epoch| epoch.is_none()).collect()
    }

    /// Each group's models, as a policy holds them.
    pub fn shipped(&self, device: &Device) -> Result<Vec<Vec<Model>>> {
        let Architecture { nets, input, .. } = self.sweep.net.architecture;
        let model =
            |own: &[Vec<f32>]| self.local.shipped(self.plan.loss, input.features(), own.into());
        let all = self.sweep.net.read(device)?;
        Ok(all
            .chunks(nets * self.plan.members.len())
            .map(|group| group.chunks(nets).map(model).collect())
            .collect())
    }

    /// Notes the models whose loss is not finite in this epoch.
    pub(super) fn watch(&mut self, epoch: usize, losses: impl Iterator<Item = (usize, f32)>) {
        for (model, _) in losses.filter(|(_, loss)| !loss.is_finite()) {
            if self.diverged[model] == 0.0 {
                self.diverged[model] = (epoch + 1) as f32;
            }
        }
    }
}

/// Trains sweeps side by side. `key` tells this stage's checkpoint from others of its name.
fn together(
    context: &Context,
    (setup, config): (&Setup<'_>, TrainConfig),
    all: &mut [Fitted],
    [stage, key, how]: [&'static str; 3],
    stages: &mut Stages,
) -> Result<()> {
    let sweeps: Vec<_> = all.iter().map(|fitted| fitted.sweep.clone()).collect();
    let models: usize = sweeps.iter().map(|sweep| sweep.objective.models()).sum();
    if models == 0 {
        return Ok(());
    }
    let title = format!("Sweeping {models} local model{}{how}", if models == 1 { "" } else { "s" });
    stages.run(stage, &title, config.epochs, |bar| {
        let (mut trainer, mut resume) =
            (setup.trainer(context, config, &sweeps)?, setup.resume(key));
        let marks =
            |all: &[Fitted]| Vec::from_iter(all.iter().map(|fitted| fitted.diverged.clone()));
        let mut saved = marks(all);
        resume.load(&mut trainer, &mut saved)?;
        all.iter_mut().zip(saved).for_each(|(fitted, saved)| fitted.diverged = saved);
        bar.skip(trainer.epochs_done());
        for epoch in trainer.epochs_done()..config.epochs {
            for (fitted, losses) in all.iter_mut().zip(trainer.epoch()?) {
                fitted.watch(epoch, losses.into_iter().enumerate());
            }
            resume.keep(&trainer, &marks(all))?;
            bar.advance();
        }
        Ok(())
    })
}

/// Trains the methods, and returns them in the order asked for.
pub fn fit(
    context: &Context,
    setup: &Setup<'_>,
    methods: &[Method],
    stages: &mut Stages,
) -> Result<Vec<Fitted>> {
    let (device, epochs) = (&context.device, setup.config.epochs);
    let (bounded, mut cold) = (Method::BracketingBounded, methods.to_vec());
    cold.retain(|&method| !setup.starts_warm(method) && method != bounded);
    if methods.iter().any(|&method| setup.starts_warm(method))
        && !cold.contains(&Method::LocalThreshold)
    {
        cold.push(Method::LocalThreshold);
    }
    cold.sort();
    let mut all = cold
        .iter()
        .map(|&method| Fitted::new(device, setup, method, None))
        .collect::<Result<Vec<_>>>()?;
    // No fused kernel has the softmax, which must not hold the others back.
    for alike in
        all.chunk_by_mut(|a, b| a.plan.loss.code().is_some() == b.plan.loss.code().is_some())
    {
        let loss = alike[0].plan.loss;
        let key = if loss.code().is_some() { "sweep" } else { "softmax" };
        together(context, (setup, setup.recipe_for(loss)), alike, ["sweep", key, ""], stages)?;
    }

    let plain = all.iter().find(|fitted| fitted.method == Method::LocalThreshold);
    let plain = plain.map(|plain| plain.sweep.net.read(device)).transpose()?;
    let start = |method| {
        Fitted::new(device, setup, method, plain.as_deref().filter(|_| setup.starts_warm(method)))
    };
    let warm = methods
        .iter()
        .filter(|&&method| setup.starts_warm(method) && !method.alternates() && method != bounded);
    let mut warm = warm.map(|&method| start(method)).collect::<Result<Vec<_>>>()?;
    together(
        context,
        (setup, setup.config),
        &mut warm,
        ["warm-sweep", "warm-sweep", " from the plain one"],
        stages,
    )?;
    all.extend(warm);

    for &method in methods.iter().filter(|method| method.alternates()) {
        let mut fitted = start(method)?;
        let title = format!("Alternating minimisation of {} models", fitted.diverged.len());
        stages.run("alternation", &title, epochs, |bar| {
            adapt_lin::fit(context, setup, &mut fitted, bar)
        })?;
        all.push(fitted);
    }
    if methods.contains(&bounded) {
        let (mut own, [first, second]) = ([start(bounded)?], bounded::stages(setup.bounded));
        together(
            context,
            (setup, first),
            &mut own,
            ["bounded", "bounded-start", " for the bounded loss"],
            stages,
        )?;
        own[0].sweep.objective.loss = Loss::Bounded;
        together(
            context,
            (setup, second),
            &mut own,
            ["bounded", "bounded", " on the bounded loss"],
            stages,
        )?;
        all.extend(own);
    }

    all.retain(|fitted| methods.contains(&fitted.method));
    all.sort_by_key(|fitted| methods.iter().position(|&method| method == fitted.method));
    for fitted in &mut all {
        // The very last update can overflow too, and no loss has seen it.
        let (net, each) = (&fitted.sweep.net, fitted.sweep.net.architecture.nets);
        let weights = net.read(device)?.into_iter().enumerate();
        fitted.watch(
            epochs - 1,
            weights.flat_map(|(net, all)| all.into_iter().map(move |w| (net / each, w))),
        );
    }
    Ok(all)
}
