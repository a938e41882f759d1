//! Alternating minimisation (ADAPT-LIN: Nan and Saligrama, 2017): a predictor, and a gate that
//! defers where it is high. Each round assigns rows softly to the cloud, at most lambda of them on
//! average, and then fits both models to that assignment. The LP form assigns them outright.

use itertools::Itertools;

use crate::device::Device;
use crate::error::Result;
use crate::methods::bracketing::method::{Method, Offered, Role, Rounds, Start};
use crate::methods::bracketing::plan::{Plan, linspace};
use crate::methods::bracketing::sweep::{MethodSweep, Setup, watch};
use crate::nn::Net;
use crate::ops::assign::{Assign, Form};
use crate::ops::loss::Loss;
use crate::policy::ScoreRule;
use crate::train::Scorer;

const ROUNDS: usize = 10;
/// A model is done when a round moves its assignment less than this, on average.
const SETTLED: f32 = 1e-4;

const SOFT: Method = Method {
    name: "adapt-lin",
    help: "A predictor and a gate, by alternating minimisation",
    role: Role::Rival,
    offered: Offered::ByDefault,
    many_classes: false,
    stream: 3,
    plan: |grids, _| {
        let lambdas = linspace(grids.lambda, grids.knob_values);
        Plan::of_gates(Loss::Gated, ScoreRule::GateLow, "lambda", lambdas)
    },
    body: Clone::clone,
    start: Start::Warm,
    train: Some(Rounds { name: "alternation", run: alternate }),
};

pub(super) const METHODS: &[Method] = &[
    SOFT,
    Method {
        name: "adapt-lin-lp",
        help: "adapt-lin, with its assignment as a linear program",
        role: Role::Added,
        stream: 6,
        ..SOFT
    },
];

/// A settled model rides along in the sweep, and gets back the weights that it settled with.
fn keep_the_unsettled(device: &Device, net: &Net, settled: &[f32], kept: &mut [f32]) -> Result<()> {
    let each = kept.len() / settled.len();
    let weights = net.read(device)?.concat();
    for ((kept, now), &settled) in kept.chunks_mut(each).zip(weights.chunks(each)).zip(settled) {
        if settled == 0.0 {
            kept.copy_from_slice(now);
        }
    }
    Ok(())
}

fn alternate(setup: &Setup<'_>, all: &mut [MethodSweep]) -> Result<()> {
    let &Setup { context, rows, .. } = setup;
    let device = &context.device;
    let config = setup.config_for(Loss::Gated);
    let models: usize = all.iter().map(|method| method.diverged.len()).sum();
    let title = format!("Alternating minimisation of {models} models");
    let mut bar = setup.progress.stage("alternation", &title, config.epochs);
    let sweeps = all.iter().map(|method| method.sweep.clone()).collect_vec();
    let mut trainer = setup.trainer(config, &sweeps)?;
    let mut assigners = Vec::new();
    // For each method: which models have settled, the weights to keep, and which have diverged.
    let mut state = Vec::new();
    for MethodSweep { method, sweep, diverged, .. } in &*all {
        let form = if *method == SOFT.name { Form::Soft } else { Form::Lp };
        let scorer = Scorer::new(context, rows, &sweep.net, setup.fuse)?;
        let budgets = device.read(&sweep.objective.knobs)?.iter().map(|knob| knob[0]).collect_vec();
        let q = sweep.objective.side.as_ref().expect("the gated loss has side data");
        let assign = Assign::new(device, form, &scorer.scores, &rows.listed, &budgets, q)?;
        assigners.push((scorer, assign, &sweep.net));
        let weights = sweep.net.read(device)?.concat();
        state.extend([vec![0.0; budgets.len()], weights, diverged.clone()]);
    }

    let rounds = ROUNDS.min(config.epochs);
    let starts = (0..rounds).map(|round| config.epochs * round / rounds).collect_vec();
    let checkpoint = setup.resume(&all.iter().map(|sweep| sweep.method).join(" "));
    checkpoint.train(&mut trainer, &mut bar, &mut state, |trainer, state| {
        let state = state.as_chunks_mut().0;
        let epoch = trainer.epochs_done();
        if starts.contains(&epoch) {
            for ((scorer, assign, net), [settled, kept, _]) in assigners.iter().zip(&mut *state) {
                scorer.run()?;
                context.run(assign)?;
                keep_the_unsettled(device, net, settled, kept)?;
                for (settled, change) in settled.iter_mut().zip(device.read(&assign.change)?) {
                    if epoch > 0 && change < SETTLED {
                        *settled = 1.0;
                    }
                }
            }
            if !state.iter().any(|[settled, ..]| settled.contains(&0.0)) {
                return Ok(false);
            }
        }
        let end = starts.iter().copied().find(|&start| start > epoch).unwrap_or(config.epochs);
        for (epoch, losses) in (epoch + 1..).zip(trainer.epochs_before(end)?) {
            for ([settled, _, diverged], losses) in state.iter_mut().zip(losses) {
                let losses = losses.into_iter().enumerate();
                watch(diverged, epoch, losses.filter(|&(model, _)| settled[model] == 0.0));
            }
        }
        Ok(true)
    })?;
    for (method, [settled, kept, diverged]) in all.iter_mut().zip(state.as_chunks_mut().0) {
        let net = &method.sweep.net;
        keep_the_unsettled(device, net, settled, kept)?;
        let weights = kept.chunks(net.architecture.parameter_count()).map(Vec::from);
        net.write(device, &weights.collect_vec())?;
        method.diverged.clone_from(diverged);
    }
    bar.finish();
    Ok(())
}
