//! Training the methods' linear local models.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::{Grids, Method, Plan, adapt_lin};
use crate::device::Device;
use crate::error::Result;
use crate::nn::{Architecture, Net};
use crate::ops::loss::Objective;
use crate::ops::{Context, Shape};
use crate::progress::Stages;
use crate::train::{Recipe, Rows, Sweep, Trainer};

/// What all methods share.
pub struct Setup {
    /// With the cloud's answers.
    pub train: Rows,
    /// For the paper's models, which have two outputs where ours keep their difference.
    pub recipe: Recipe,
    pub grids: Grids,
    pub seed: u64,
    pub fuse: bool,
}

impl Setup {
    pub(super) fn trainer<'a>(
        &self,
        context: &'a Context,
        sweeps: &[Sweep],
    ) -> Result<Trainer<'a>> {
        let recipe = self.recipe.for_difference_of_outputs();
        Trainer::new(context, &self.train, &[self.seed], recipe, sweeps, self.fuse)
    }
}

/// A method's sweep.
pub struct Fitted {
    pub method: Method,
    pub plan: Plan,
    pub sweep: Sweep,
    /// For each model, the epoch, from 1, in which its loss stopped being finite.
    pub diverged: Vec<Option<usize>>,
}

impl Fitted {
    pub(super) fn new(
        device: &Device,
        setup: &Setup,
        method: Method,
        mut start: impl FnMut(&Architecture) -> Vec<f32>,
    ) -> Result<Self> {
        let plan = method.plan(setup.grids);
        let architecture =
            Architecture::on(Shape::flat(setup.train.inputs.width)).linear(plan.loss.heads());
        let models: Vec<_> = plan.members.iter().map(|_| start(&architecture)).collect();
        let knobs: Vec<_> = plan.members.iter().map(|member| member.knob).collect();
        let objective = Objective::new(device, plan.loss, &knobs, setup.train.listed.total)?;
        let sweep = Sweep { net: Net::new(device, &architecture, &models)?, objective };
        Ok(Self { method, plan, sweep, diverged: vec![None; models.len()] })
    }

    /// From a random start that does not depend on which other methods run.
    fn fresh(device: &Device, setup: &Setup, method: Method) -> Result<Self> {
        let mut random = ChaCha8Rng::seed_from_u64(setup.seed);
        random.set_stream(method as u64);
        Self::new(device, setup, method, |architecture| {
            let (one, zero) =
                (architecture.initial(&mut random), architecture.initial(&mut random));
            one.iter().zip(zero).map(|(one, zero)| one - zero).collect()
        })
    }

    /// Notes the models whose loss is not finite in this epoch.
    pub(super) fn watch(&mut self, epoch: usize, losses: impl Iterator<Item = (usize, f32)>) {
        for (model, _) in losses.filter(|(_, loss)| !loss.is_finite()) {
            self.diverged[model].get_or_insert(epoch + 1);
        }
    }
}

/// Trains the methods, and returns them in the order asked for.
pub fn fit(
    context: &Context,
    setup: &Setup,
    methods: &[Method],
    stages: &mut Stages,
) -> Result<Vec<Fitted>> {
    let (device, epochs) = (&context.device, setup.recipe.epochs);
    let alternate = methods.contains(&Method::AdaptLin);
    // Alternating minimisation starts from the plain model. All the rest train side by side.
    let together = Method::ALL.into_iter().filter(|&method| match method {
        Method::AdaptLin => false,
        Method::LocalThreshold if alternate => true,
        _ => methods.contains(&method),
    });
    let mut all =
        together.map(|method| Fitted::fresh(device, setup, method)).collect::<Result<Vec<_>>>()?;
    let sweeps: Vec<_> = all.iter().map(|fitted| fitted.sweep.clone()).collect();
    let models: usize = sweeps.iter().map(|sweep| sweep.net.models).sum();
    stages.run("sweep", &format!("Sweeping {models} local models"), epochs, |bar| {
        let mut trainer = setup.trainer(context, &sweeps)?;
        for epoch in 0..epochs {
            for (fitted, losses) in all.iter_mut().zip(trainer.epoch()?) {
                fitted.watch(epoch, losses.into_iter().enumerate());
            }
            bar.advance();
        }
        Ok(())
    })?;

    if let Some(plain) =
        all.iter().find(|fitted| alternate && fitted.method == Method::LocalThreshold)
    {
        let plain = plain.sweep.net.read(device)?.remove(0);
        let title = format!("Alternating minimisation of {} models", setup.grids.others);
        all.push(stages.run("alternation", &title, epochs, |bar| {
            adapt_lin::fit(context, setup, &plain, bar)
        })?);
    }

    all.retain(|fitted| methods.contains(&fitted.method));
    all.sort_by_key(|fitted| methods.iter().position(|&method| method == fitted.method));
    for fitted in &mut all {
        // The very last update can overflow too, and no loss has seen it.
        let weights = fitted.sweep.net.read(device)?.into_iter().enumerate();
        fitted.watch(
            epochs - 1,
            weights.flat_map(|(model, all)| all.into_iter().map(move |w| (model, w))),
        );
    }
    Ok(all)
}
