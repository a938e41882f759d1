//! Alternating minimisation (ADAPT-LIN: Nan and Saligrama, 2017): a predictor, and a gate that
//! defers where it is high. Each round assigns rows softly to the cloud, at most lambda of them on
//! average, and then fits both models to that assignment. The LP form assigns them outright.

use super::fit::{Fitted, Setup};
use super::{Grids, Method, Plan};
use crate::error::Result;
use crate::ops::assign::{Assign, Form};
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;
use crate::progress::Bar;
use crate::runtime::Context;
use crate::train::Scorer;

const ROUNDS: usize = 10;
/// A model is done when a round moves its assignment less than this, on average.
const SETTLED: f32 = 1e-4;

pub(super) fn plan(grids: Grids) -> Plan {
    Plan::of_gates(Loss::Gated, ScoreRule::GateLow, "lambda", grids.others, grids.lambda)
}

/// Trains a sweep that has its warm start.
pub(super) fn fit(
    context: &Context,
    setup: &Setup<'_>,
    fitted: &mut Fitted,
    bar: &mut Bar,
) -> Result<()> {
    let (device, sweep, epochs) = (&context.device, fitted.sweep.clone(), setup.config.epochs);
    let mut trainer =
        setup.trainer(context, setup.recipe_for(Loss::Gated), std::slice::from_ref(&sweep))?;
    let scorer = Scorer::new(context, &setup.train, &sweep.net, setup.fuse)?;
    let budgets = Vec::from_iter(device.read(&sweep.objective.knobs)?.iter().map(|knob| knob[0]));
    let q = sweep.objective.side.as_ref().expect("the gated loss has side data");
    let form = if fitted.method == Method::AdaptLinLp { Form::Lp } else { Form::Soft };
    let assign = Assign::new(device, form, &scorer.scores, &setup.train.listed, &budgets, q)?;

    // A settled model rides along in the sweep, and gets back the weights that it settled with.
    // These are: which have settled; with what; and which have diverged.
    let weights = || Ok(sweep.net.read(device)?.concat());
    let mut state = [vec![0.0; budgets.len()], weights()?, fitted.diverged.clone()];
    let keep_the_unsettled = |settled: &[f32], kept: &mut [f32]| -> Result<()> {
        let (now, each) = (weights()?, kept.len() / settled.len());
        let models = kept.chunks_mut(each).zip(now.chunks(each)).zip(settled);
        models
            .filter(|(_, settled)| **settled == 0.0)
            .for_each(|((kept, now), _)| kept.copy_from_slice(now));
        Ok(())
    };
    let mut resume = setup.resume(fitted.method.name());
    resume.load(&mut trainer, &mut state)?;
    fitted.diverged.clone_from(&state[2]);
    bar.skip(trainer.epochs_done());

    let rounds = ROUNDS.min(epochs);
    for epoch in trainer.epochs_done()..epochs {
        let [settled, kept, diverged] = &mut state;
        if (0..rounds).any(|round| epoch == epochs * round / rounds) {
            scorer.run()?;
            context.run(&assign)?;
            keep_the_unsettled(settled, kept)?;
            for (settled, change) in settled.iter_mut().zip(device.read(&assign.change)?) {
                if epoch > 0 && change < SETTLED {
                    *settled = 1.0;
                }
            }
            if !settled.contains(&0.0) {
                break;
            }
        }
        let losses = trainer.epoch()?.remove(0).into_iter().enumerate();
        fitted.watch(epoch, losses.filter(|&(model, _)| settled[model] == 0.0));
        diverged.clone_from(&fitted.diverged);
        resume.keep(&trainer, &state)?;
        bar.advance();
    }
    let [settled, kept, _] = &mut state;
    keep_the_unsettled(settled, kept)?;
    let nets = kept.chunks(sweep.net.architecture.parameter_count());
    sweep.net.write(device, &Vec::from_iter(nets.map(Vec::from)))
}
