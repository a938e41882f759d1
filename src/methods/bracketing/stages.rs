//! Trains the methods in the order that their starts ask for.

use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::heads::{cold, warm, with_heads};
use super::method::{Method, Rounds};
use super::methods::PLAIN;
use super::sweep::{MethodSweep, Phase, Setup, watch};
use crate::error::Result;
use crate::nn::Net;
use crate::ops::loss::Objective;
use crate::train::Sweep;

/// A method that starts warm starts from each group's `plain` model. The others start at random, in
/// a way that does not depend on which other methods and groups run.
fn start(setup: &Setup<'_>, method: &Method, plain: Option<&[Vec<f32>]>) -> Result<MethodSweep> {
    let device = &setup.context.device;
    let (body, plan) =
        ((method.body)(setup.body), (method.plan)(setup.config.grids, setup.classes));
    let architecture = with_heads(&body, plan.loss, plan.loss.heads()).architecture();
    let mut nets = Vec::new();
    for (group, &seed) in setup.seeds.iter().enumerate() {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(method.stream);
        nets.extend((0..plan.members.len() * architecture.nets).map(|_| match plain {
            Some(plain) if method.starts_warm(setup) => warm(&body, &architecture, &plain[group]),
            _ => cold(&body, &architecture, &mut random),
        }));
    }
    let knobs =
        plan.members.iter().map(|member| member.knob).collect_vec().repeat(setup.seeds.len());
    let objective = Objective::new(device, plan.loss, &knobs, setup.rows.listed.total)?;
    let sweep = Sweep::new(Net::new(device, &architecture, &nets)?, objective);
    Ok(MethodSweep { method: method.name, plan, sweep, body, diverged: vec![0.0; knobs.len()] })
}

/// Returns the methods' sweeps in the order asked for.
pub(super) fn train(setup: &Setup<'_>, methods: &[Method]) -> Result<Vec<MethodSweep>> {
    let device = &setup.context.device;
    let shared = methods.iter().filter(|method| method.train.is_none());
    let (warm, cold): (Vec<&Method>, Vec<_>) = shared.partition(|method| method.starts_warm(setup));
    let needs_plain = methods.iter().any(|method| method.starts_warm(setup));
    let cold = cold.into_iter().chain(needs_plain.then_some(&PLAIN));
    let cold = cold.sorted_by_key(|method| method.stream).dedup();
    let mut all: Vec<_> = cold.map(|method| start(setup, method, None)).try_collect()?;
    // A linear model has another rate under the softmax.
    let fusable = |sweep: &MethodSweep| sweep.plan.loss.code().is_some();
    for alike in all.chunk_by_mut(|a, b| fusable(a) == fusable(b)) {
        let checkpoint = if fusable(&alike[0]) { "sweep" } else { "softmax" };
        let phase = Phase { stage: "sweep", checkpoint, title_end: "" };
        setup.train(setup.config_for(alike[0].plan.loss), alike, phase)?;
    }

    let plain = all.iter().find(|sweep| sweep.method == PLAIN.name);
    let plain = plain.map(|plain| plain.sweep.net.read(device)).transpose()?;
    let mut warm: Vec<_> =
        warm.into_iter().map(|method| start(setup, method, plain.as_deref())).try_collect()?;
    if let Some(config) = warm.first().map(|first| setup.config_for(first.plan.loss)) {
        let stage = "warm-sweep";
        let phase = Phase { stage, checkpoint: stage, title_end: " from the plain one" };
        setup.train(config, &mut warm, phase)?;
    }
    all.extend(warm);
    for rounds in methods.iter().filter_map(|method| method.train).unique_by(|rounds| rounds.name) {
        let is_alike = |other: Rounds| other.name == rounds.name;
        let alike = methods.iter().filter(|method| method.train.is_some_and(is_alike));
        let mut sweeps: Vec<_> =
            alike.map(|method| start(setup, method, plain.as_deref())).try_collect()?;
        (rounds.run)(setup, &mut sweeps)?;
        all.extend(sweeps);
    }

    let place = |sweep: &MethodSweep| methods.iter().position(|method| method.name == sweep.method);
    all.retain(|sweep| place(sweep).is_some());
    all.sort_by_key(place);
    for MethodSweep { sweep, diverged, .. } in &mut all {
        // The very last update can overflow too, and no loss has seen it.
        for (net, weights) in sweep.net.read(device)?.into_iter().enumerate() {
            let model = net / sweep.net.architecture.nets;
            watch(diverged, setup.config.train.epochs, weights.into_iter().map(|w| (model, w)));
        }
    }
    Ok(all)
}
