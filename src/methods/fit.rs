//! Training the methods' local models.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::{Grids, Method, Plan, adapt_lin};
use crate::device::Device;
use crate::error::Result;
use crate::nn::{Architecture, Net};
use crate::ops::loss::{Loss, Objective};
use crate::ops::{Context, Shape};
use crate::progress::Stages;
use crate::train::{Checkpoints, Recipe, Resume, Rows, Sweep, Trainer};

/// The kind of local model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// Of the paper's two outputs for a head, it keeps only the difference.
    Linear,
    NarrowLenet,
}

impl Local {
    fn architecture(self, loss: Loss, width: usize) -> Architecture {
        match self {
            Self::Linear => Architecture::on(Shape::flat(width)).linear(loss.heads()),
            Self::NarrowLenet => Architecture::narrow_lenet(loss.nets(), loss.heads()),
        }
    }

    fn starts_warm(self, method: Method) -> bool {
        match self {
            Self::Linear => method.alternates(),
            Self::NarrowLenet => !matches!(method, Method::LocalThreshold | Method::SelectiveNet),
        }
    }

    /// One net, at random.
    fn cold(self, architecture: &Architecture, random: &mut ChaCha8Rng) -> Vec<f32> {
        let mut net = architecture.initial(random);
        if self == Self::Linear {
            net.iter_mut().zip(architecture.initial(random)).for_each(|(one, zero)| *one -= zero);
        }
        net
    }

    /// One net, from the plain model. A linear gate starts at zero.
    fn warm(self, architecture: &Architecture, plain: &[f32]) -> Vec<f32> {
        if self == Self::NarrowLenet {
            return plain.into();
        }
        let ((weights, bias), gates) =
            (plain.split_at(plain.len() - 1), architecture.output.features() - 1);
        [weights, &vec![0.0; gates * weights.len()], bias, &vec![0.0; gates]].concat()
    }
}

/// What all methods share.
pub struct Setup<'a> {
    /// With the cloud's answers. Each group gets a whole sweep of each method.
    pub train: Rows,
    /// For each group, what draws its initial weights and its batches.
    pub seeds: Vec<u64>,
    pub local: Local,
    /// For the paper's models, which have two outputs for a head.
    pub recipe: Recipe,
    pub grids: Grids,
    pub fuse: bool,
    /// With what identifies the rows and their answers.
    pub checkpoints: Option<(&'a Checkpoints, String)>,
}

impl Setup<'_> {
    pub(super) fn trainer<'a>(
        &self,
        context: &'a Context,
        sweeps: &[Sweep],
    ) -> Result<Trainer<'a>> {
        let linear = self.local == Local::Linear;
        let recipe = if linear { self.recipe.for_difference_of_outputs() } else { self.recipe };
        Trainer::new(context, &self.train, &self.seeds, recipe, sweeps, self.fuse)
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
        let (plan, mut nets) = (method.plan(setup.grids), Vec::new());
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
        Ok(Self { method, plan, sweep, diverged: vec![0.0; knobs.len()] })
    }

    /// For each of a group's models, the epoch, from 1, in which its loss stopped being finite.
    pub fn diverged(&self, group: usize) -> impl Iterator<Item = Option<usize>> {
        let epochs = self.diverged.iter().skip(group * self.plan.members.len());
        epochs.take(self.plan.members.len()).map(|&epoch| (epoch > 0.0).then_some(epoch as usize))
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

/// Trains these methods side by side, as one stage.
fn together(
    context: &Context,
    setup: &Setup<'_>,
    (methods, plain): (&[Method], Option<&[Vec<f32>]>),
    stages: &mut Stages,
) -> Result<Vec<Fitted>> {
    let new = |&method: &Method| Fitted::new(&context.device, setup, method, plain);
    let mut all = methods.iter().map(new).collect::<Result<Vec<_>>>()?;
    let sweeps: Vec<_> = all.iter().map(|fitted| fitted.sweep.clone()).collect();
    let models: usize = sweeps.iter().map(|sweep| sweep.objective.models()).sum();
    let (stage, from) =
        if plain.is_some() { ("warm-sweep", " from the plain one") } else { ("sweep", "") };
    let title =
        format!("Sweeping {models} local model{}{from}", if models == 1 { "" } else { "s" });
    stages.run(stage, &title, setup.recipe.epochs, |bar| {
        let (mut trainer, mut resume) = (setup.trainer(context, &sweeps)?, setup.resume(stage));
        let marks =
            |all: &[Fitted]| Vec::from_iter(all.iter().map(|fitted| fitted.diverged.clone()));
        let mut saved = marks(&all);
        resume.load(&mut trainer, &mut saved)?;
        all.iter_mut().zip(saved).for_each(|(fitted, saved)| fitted.diverged = saved);
        bar.skip(trainer.epochs_done());
        for epoch in trainer.epochs_done()..setup.recipe.epochs {
            for (fitted, losses) in all.iter_mut().zip(trainer.epoch()?) {
                fitted.watch(epoch, losses.into_iter().enumerate());
            }
            resume.keep(&trainer, &marks(&all))?;
            bar.advance();
        }
        Ok(())
    })?;
    Ok(all)
}

/// Trains the methods, and returns them in the order asked for.
pub fn fit(
    context: &Context,
    setup: &Setup<'_>,
    methods: &[Method],
    stages: &mut Stages,
) -> Result<Vec<Fitted>> {
    let (device, epochs) = (&context.device, setup.recipe.epochs);
    let (warm, mut cold): (Vec<_>, Vec<_>) =
        methods.iter().partition(|&&method| setup.local.starts_warm(method));
    if !warm.is_empty() && !cold.contains(&Method::LocalThreshold) {
        cold.push(Method::LocalThreshold);
    }
    cold.sort();
    let mut all = together(context, setup, (&cold, None), stages)?;

    if let Some(plain) = all.iter().find(|fitted| fitted.method == Method::LocalThreshold) {
        let plain = plain.sweep.net.read(device)?;
        let (alternating, warm): (Vec<_>, Vec<_>) =
            warm.iter().partition(|&&method| method.alternates());
        if !warm.is_empty() {
            all.extend(together(context, setup, (&warm, Some(&plain)), stages)?);
        }
        for method in alternating {
            let mut fitted = Fitted::new(device, setup, method, Some(&plain))?;
            let title = format!("Alternating minimisation of {} models", fitted.diverged.len());
            stages.run("alternation", &title, epochs, |bar| {
                adapt_lin::fit(context, setup, &mut fitted, bar)
            })?;
            all.push(fitted);
        }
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
