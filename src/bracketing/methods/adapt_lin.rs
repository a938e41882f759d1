//! Alternating minimisation (ADAPT-LIN: Nan and Saligrama, 2017): a predictor, and a gate that
//! defers where it is high. Each round assigns rows softly to the cloud, at most lambda of them on
//! average, and then fits both models to that assignment. The LP form assigns them outright.

use crate::bracketing::method::{Method, Role, Start};
use crate::bracketing::plan::{Plan, linspace};
use crate::bracketing::sweep::{MethodSweep, Setup, watch};
use crate::error::Result;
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
    many_classes: false,
    stream: 3,
    plan: |grids, _| {
        let lambdas = linspace(grids.lambda, grids.knob_values);
        Plan::of_gates(Loss::Gated, ScoreRule::GateLow, "lambda", lambdas)
    },
    start: Start::Warm,
    train: Some(|setup, own| alternate(setup, own, Form::Soft)),
};

pub(super) const METHODS: &[Method] = &[
    SOFT,
    Method {
        name: "adapt-lin-lp",
        help: "adapt-lin, with its assignment as a linear program",
        role: Role::Added,
        stream: 6,
        train: Some(|setup, own| alternate(setup, own, Form::Lp)),
        ..SOFT
    },
];

fn alternate(setup: &Setup<'_>, own: &mut MethodSweep, form: Form) -> Result<()> {
    let &Setup { context, rows, .. } = setup;
    let device = &context.device;
    let config = setup.config_for(Loss::Gated);
    let sweep = &own.sweep;
    let title = format!("Alternating minimisation of {} models", own.diverged.len());
    let mut bar = setup.progress.stage("alternation", &title, config.epochs);
    let mut trainer = setup.trainer(config, std::slice::from_ref(sweep))?;
    let scorer = Scorer::new(context, rows, &sweep.net, setup.fuse)?;
    let budgets = Vec::from_iter(device.read(&sweep.objective.knobs)?.iter().map(|knob| knob[0]));
    let q = sweep.objective.side.as_ref().expect("the gated loss has side data");
    let assign = Assign::new(device, form, &scorer.scores, &rows.listed, &budgets, q)?;

    // A settled model rides along in the sweep, and gets back the weights that it settled with.
    let weights = || Ok(sweep.net.read(device)?.concat());
    let keep_the_unsettled = |settled: &[f32], kept: &mut [f32]| -> Result<()> {
        let each = kept.len() / settled.len();
        for ((kept, now), _) in kept
            .chunks_mut(each)
            .zip(weights()?.chunks(each))
            .zip(settled)
            .filter(|(_, done)| **done == 0.0)
        {
            kept.copy_from_slice(now);
        }
        Ok(())
    };
    let rounds = ROUNDS.min(config.epochs);
    let mut state = [vec![0.0; budgets.len()], weights()?, own.diverged.clone()];
    setup.resume(own.method).train(
        &mut trainer,
        &mut bar,
        &mut state,
        |trainer, [settled, kept, diverged]| {
            let epoch = trainer.epochs_done();
            let starts = (0..rounds).map(|round| config.epochs * round / rounds);
            if starts.clone().any(|start| start == epoch) {
                scorer.run()?;
                context.run(&assign)?;
                keep_the_unsettled(settled, kept)?;
                for (settled, change) in settled.iter_mut().zip(device.read(&assign.change)?) {
                    if epoch > 0 && change < SETTLED {
                        *settled = 1.0;
                    }
                }
                if !settled.contains(&0.0) {
                    return Ok(false);
                }
            }
            let end = starts.filter(|&start| start > epoch).min().unwrap_or(config.epochs);
            for (epoch, mut all) in (epoch + 1..).zip(trainer.epochs_before(end)?) {
                let losses = all.remove(0).into_iter().enumerate();
                watch(diverged, epoch, losses.filter(|&(model, _)| settled[model] == 0.0));
            }
            Ok(true)
        },
    )?;
    let [settled, mut kept, diverged] = state;
    keep_the_unsettled(&settled, &mut kept)?;
    let nets = kept.chunks(sweep.net.architecture.parameter_count());
    sweep.net.write(device, &Vec::from_iter(nets.map(Vec::from)))?;
    own.diverged = diverged;
    bar.finish();
    Ok(())
}
