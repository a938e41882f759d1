//! Alternating minimisation (ADAPT-LIN: Nan and Saligrama, 2017): a predictor, and a gate that
//! defers where it is high. Each round assigns rows softly to the cloud, at most lambda of them on
//! average, and then fits both models to that assignment.

use super::fit::{Fitted, Setup};
use super::{Grids, Method, Plan};
use crate::error::Result;
use crate::ops::Context;
use crate::ops::assign::Assign;
use crate::ops::loss::Loss;
use crate::ops::select::Reading;
use crate::progress::Bar;
use crate::train::Scorer;

const ROUNDS: usize = 10;
/// A model is done when a round moves its assignment less than this, on average.
const SETTLED: f32 = 1e-4;

pub(super) fn plan(grids: Grids) -> Plan {
    Plan::of_gates(Loss::Gated, Reading::GateLow, "lambda", grids.others, 1.0)
}

/// Starts each predictor from the `plain` model, and each gate at zero.
pub(super) fn fit(
    context: &Context,
    setup: &Setup,
    plain: &[f32],
    bar: &mut Bar,
) -> Result<Fitted> {
    let device = &context.device;
    let (weights, bias) = plain.split_at(plain.len() - 1);
    let start = [weights, &vec![0.0; weights.len()], bias, &[0.0]].concat();
    let mut fitted = Fitted::new(device, setup, Method::AdaptLin, |_| start.clone())?;
    let (sweep, epochs) = (fitted.sweep.clone(), setup.recipe.epochs);

    let mut trainer = setup.trainer(context, std::slice::from_ref(&sweep))?;
    let scorer = Scorer::new(context, &setup.train, &sweep.net, setup.fuse)?;
    let budgets: Vec<_> = fitted.plan.members.iter().map(|member| member.knob[0]).collect();
    let q = sweep.objective.side.as_ref().expect("the gated loss has side data");
    let assign = Assign::new(device, &scorer.scores, &setup.train.listed, &budgets, q)?;

    // A settled model rides along in the sweep, and gets back the weights that it settled with.
    let mut settled: Vec<Option<Vec<f32>>> = vec![None; budgets.len()];
    let rounds = ROUNDS.min(epochs);
    for round in 0..rounds {
        scorer.run()?;
        context.run(&assign)?;
        let (changes, models) = (device.read(&assign.change)?, sweep.net.read(device)?);
        for ((kept, model), change) in settled.iter_mut().zip(models).zip(changes) {
            if round > 0 && change < SETTLED {
                kept.get_or_insert(model);
            }
        }
        if settled.iter().all(Option::is_some) {
            break;
        }
        for epoch in epochs * round / rounds..epochs * (round + 1) / rounds {
            let losses = trainer.epoch()?.remove(0).into_iter().enumerate();
            fitted.watch(epoch, losses.filter(|&(model, _)| settled[model].is_none()));
            bar.advance();
        }
    }
    let last = sweep.net.read(device)?.into_iter();
    sweep.net.write(
        device,
        &Vec::from_iter(last.zip(settled).map(|(last, kept)| kept.unwrap_or(last))),
    )?;
    Ok(fitted)
}
