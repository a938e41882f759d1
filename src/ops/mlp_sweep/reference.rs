//! The sweep's epoch in plain f64.

use super::layout::{Job, Layer, MlpSweep};
use super::planes;
use crate::ops::batch::Scaling;
use crate::ops::fused::Simulated;
use crate::runtime::prelude::*;

/// Several times the error that f32 leaves in a layer's outputs.
const MARGIN: f64 = 2e-5;

/// An operand that lies near the middle of two rounded values may go the other way than here.
fn tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::F32 => 1e-4,
        Precision::Tf32 | Precision::F16 => 5e-4,
        Precision::Bf16 => 4e-3,
    }
}

/// An operand as the sum of its bf16 planes.
fn operand(precision: Precision, value: f64) -> f64 {
    let add_plane = |sum: f64, _| sum + f64::from(Precision::Bf16.round((value - sum) as f32));
    match precision {
        Precision::F32 => value,
        _ => (0..planes::count(precision)).fold(0.0, add_plane),
    }
}

/// One net. Its parameters go unit by unit, each with its weights and then its bias.
struct Net<'a> {
    layers: &'a [Layer],
    parameters: &'a [f64],
    precision: Precision,
}

impl Net<'_> {
    fn rounded(&self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        values.map(|value| operand(self.precision, value)).collect()
    }

    /// Each layer's inputs and then the logits, and whether a ReLU came near zero.
    fn forward(&self, row: &[f64]) -> (Vec<Vec<f64>>, bool) {
        let (mut values, mut is_tied) = (vec![self.rounded(row.iter().copied())], false);
        let mut start = 0;
        for (number, &Layer { inputs, outputs, .. }) in self.layers.iter().enumerate() {
            let units = self.parameters[start..].chunks(inputs + 1).take(outputs);
            let mut y = Vec::from_iter(units.map(|unit| {
                let terms = values[number].iter().zip(unit);
                terms.map(|(x, &w)| x * operand(self.precision, w)).sum::<f64>() + unit[inputs]
            }));
            if number + 1 < self.layers.len() {
                is_tied |= y.iter().any(|&z| z != 0.0 && z.abs() <= MARGIN);
                y = self.rounded(y.iter().map(|z| z.max(0.0)));
            }
            values.push(y);
            start += outputs * (inputs + 1);
        }
        (values, is_tied)
    }

    /// Adds to `gradient`, given what `forward` gave and the gradients of the logits.
    fn backward(&self, values: &[Vec<f64>], grads: &[f64], gradient: &mut [f64]) {
        let (mut dy, mut end) = (self.rounded(grads.iter().copied()), gradient.len());
        for (&Layer { inputs, outputs, .. }, x) in self.layers.iter().zip(values).rev() {
            end -= outputs * (inputs + 1);
            let mut dx = vec![0.0; inputs];
            for (unit, grad) in (end..).step_by(inputs + 1).zip(&dy) {
                for input in 0..inputs {
                    gradient[unit + input] += grad * x[input];
                    dx[input] += grad * operand(self.precision, self.parameters[unit + input]);
                }
                gradient[unit + inputs] += grad;
            }
            dy = self.rounded(dx.iter().zip(x).map(|(&dx, &x)| if x > 0.0 { dx } else { 0.0 }));
        }
    }
}

/// Takes a job through its epoch. It also gives the rows at which a ReLU came so near zero that
/// rounding could decide where a whole gradient goes.
fn simulate(
    op: &MlpSweep,
    job: &Job,
    device: &Device,
    precision: Precision,
) -> Result<(Simulated, Vec<usize>)> {
    let Job { nets, inputs, rates, objective, optimizer } = job;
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
            let now = Vec::from_iter(places.iter().map(|&at| simulated.state.parameters[at]));
            let as_net = |parameters| Net { layers: &nets.layers, parameters, precision };
            let model_nets = Vec::from_iter(now.chunks(each).map(as_net));
            let mut traces = Vec::new();
            for row in batch.iter().map(|sample| sample.row as usize) {
                for net in &model_nets {
                    let (trace, is_tied) = net.forward(&x[row]);
                    tied.extend(is_tied.then_some(row));
                    traces.push(trace);
                }
            }
            let mut logits =
                Vec::from_iter(traces.iter().flat_map(|trace| &trace[nets.layers.len()]).copied());
            if nets.differences {
                logits = logits.chunks(2).map(|pair| pair[1] - pair[0]).collect();
            }
            let mut grads = simulated.add_batch(model, batch, &logits);
            if nets.differences {
                grads = grads.iter().flat_map(|&grad| [-grad, grad]).collect();
            }
            let mut gradient = vec![0.0; now.len()];
            let outputs = grads.chunks(grads.len() / traces.len());
            for (at, (trace, dy)) in traces.iter().zip(outputs).enumerate() {
                let net = at % nets.nets;
                model_nets[net].backward(trace, dy, &mut gradient[net * each..][..each]);
            }
            places.iter().zip(gradient).for_each(|(&at, g)| simulated.state.apply(at, g, rate));
        }
    }
    Ok((simulated, tied))
}

pub(super) fn expected(
    op: &MlpSweep,
    device: &Device,
    precision: Precision,
) -> Result<Vec<Expected>> {
    let mut all = Vec::new();
    for job @ Job { objective, optimizer, .. } in &op.jobs {
        if device.read(&optimizer.parameters)?.iter().any(|w| w.is_nan()) {
            all.push(Expected::diverged("totals", &objective.totals));
        } else {
            let simulated = simulate(op, job, device, precision)?.0;
            all.extend(simulated.expected(objective, optimizer, tolerance(precision)));
        }
    }
    Ok(all)
}

impl MlpSweep {
    /// For each job, the rows of its inputs at which rounding could flip a ReLU.
    pub fn rows_near_a_tie(&self, device: &Device) -> Result<Vec<Vec<usize>>> {
        self.jobs.iter().map(|job| Ok(simulate(self, job, device, Precision::F32)?.1)).collect()
    }
}
