//! The sweep's epoch in plain f64.

use super::layout::{Job, MlpSweep};
use crate::ops::batch::Scaling;
use crate::ops::conv_net::{Layer, Trace};
use crate::ops::fused::Simulated;
use crate::runtime::prelude::*;

const TOLERANCE: f64 = 1e-4;

/// Takes a job through its epoch. It also gives the rows at which a ReLU came so near zero that
/// rounding could decide where a whole gradient goes.
fn simulate(op: &MlpSweep, job: &Job, device: &Device) -> Result<(Simulated, Vec<usize>)> {
    let Job { nets, inputs, rates, objective, optimizer } = job;
    let as_conv = |layer: &super::Layer| Layer::from((layer.inputs, 1, 1, layer.outputs, 1));
    let layers = Vec::from_iter(nets.layers.iter().map(as_conv));
    let x = inputs.widen(device, Scaling { scale: 1.0, shift: 0.0 })?;
    let samples = op.samples.read(device)?;
    let rates = device.read(rates)?;
    let mut simulated = Simulated::read(device, objective, optimizer)?;
    let mut tied = Vec::new();
    for model in 0..objective.models() {
        let list = &samples[op.samples.start_for(model, objective.models())..][..op.samples.total];
        let own_nets = model * nets.nets..(model + 1) * nets.nets;
        let places = Vec::from_iter(own_nets.flat_map(|net| nets.places(net)));
        let each = places.len() / nets.nets;
        for (batch, &rate) in list.chunks(op.batch).zip(&rates) {
            let own = Vec::from_iter(places.iter().map(|&at| simulated.state.parameters[at]));
            let mut traces = Vec::new();
            for row in batch.iter().map(|sample| sample.row as usize) {
                for net in own.chunks(each) {
                    let trace = Trace::forward(&layers, net, x[row].clone());
                    tied.extend(trace.is_near_a_tie().then_some(row));
                    traces.push(trace);
                }
            }
            let mut logits = Vec::from_iter(traces.iter().flat_map(Trace::outputs).copied());
            if nets.differences {
                logits = logits.chunks(2).map(|pair| pair[1] - pair[0]).collect();
            }
            let mut grads = simulated.add_batch(model, batch, &logits);
            if nets.differences {
                grads = grads.iter().flat_map(|&grad| [-grad, grad]).collect();
            }
            let mut gradient = vec![0.0; own.len()];
            let outputs = grads.chunks(grads.len() / traces.len());
            for (at, (trace, dy)) in traces.iter().zip(outputs).enumerate() {
                let net = at % nets.nets * each..(at % nets.nets + 1) * each;
                trace.backward(&own[net.clone()], dy.into(), &mut gradient[net]);
            }
            places.iter().zip(gradient).for_each(|(&at, g)| simulated.state.apply(at, g, rate));
        }
    }
    Ok((simulated, tied))
}

pub(super) fn expected(op: &MlpSweep, device: &Device) -> Result<Vec<Expected>> {
    let mut all = Vec::new();
    for job @ Job { objective, optimizer, .. } in &op.jobs {
        if device.read(&optimizer.parameters)?.iter().any(|w| w.is_nan()) {
            all.push(Expected::diverged("totals", &objective.totals));
        } else {
            all.extend(simulate(op, job, device)?.0.expected(objective, optimizer, TOLERANCE));
        }
    }
    Ok(all)
}

impl MlpSweep {
    /// For each job, the rows of its inputs at which rounding could flip a ReLU.
    pub fn rows_near_a_tie(&self, device: &Device) -> Result<Vec<Vec<usize>>> {
        self.jobs.iter().map(|job| Ok(simulate(self, job, device)?.1)).collect()
    }
}
