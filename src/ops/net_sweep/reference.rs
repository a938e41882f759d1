//! The sweep's epoch in plain f64.

use super::layout::{Job, Layer, NetSweep, Pooling};
use crate::ops::fused::Simulated;
use crate::ops::gemm::reference::{for_each_term, forward};
use crate::ops::{mean_pool, relu};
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
        _ => (0..precision.planes()).fold(0.0, add_plane),
    }
}

/// One net, with each layer's rounded weights and its biases.
struct Net<'a> {
    layers: &'a [Layer],
    tensors: Vec<[Vec<f64>; 2]>,
    precision: Precision,
}

/// Each layer's inputs and its outputs before ReLU, on one row.
type Trace = Vec<[Vec<f64>; 2]>;

impl<'a> Net<'a> {
    /// The parameters go unit by unit, each with its weights and then its bias.
    fn new(layers: &'a [Layer], mut parameters: &[f64], precision: Precision) -> Self {
        let tensors = layers.iter().map(|&Layer { inputs, outputs, .. }| {
            let units = parameters.split_off(..outputs * (inputs + 1)).unwrap_or_default();
            let units = units.chunks(inputs + 1);
            let weights = units.clone().flat_map(|unit| &unit[..inputs]);
            [
                weights.map(|&w| operand(precision, w)).collect(),
                units.map(|unit| unit[inputs]).collect(),
            ]
        });
        Self { layers, tensors: tensors.collect(), precision }
    }

    fn rounded(&self, values: Vec<f64>) -> Vec<f64> {
        values.into_iter().map(|value| operand(self.precision, value)).collect()
    }

    fn forward(&self, mut x: Vec<f64>) -> Trace {
        let step = |(layer, [weights, bias]): (&Layer, &[Vec<f64>; 2])| {
            let input = self.rounded(std::mem::take(&mut x));
            let (z, shape) =
                (forward(layer.geometry, weights, bias, &input), layer.geometry.output());
            x = relu::reference(shape, layer.pooling == Pooling::Max, &z);
            if layer.pooling == Pooling::Mean {
                x = mean_pool::reference(shape, &x);
            }
            [input, z]
        };
        self.layers.iter().zip(&self.tensors).map(step).collect()
    }

    /// Whether ReLU or pooling came near to deciding otherwise. An exact tie comes from equal windows,
    /// as on a blank ground. Every precision has it too, and takes the first.
    fn is_near_a_tie(&self, trace: &Trace) -> bool {
        self.layers.iter().zip(&trace[..trace.len() - 1]).any(|(layer, [_, z])| {
            relu::squares(layer.geometry.output(), layer.pooling == Pooling::Max).any(|square| {
                let rivals = Vec::from_iter(square.map(|at| z[at]).chain([0.0]));
                let best = rivals.iter().copied().fold(0.0, f64::max);
                rivals.iter().any(|&rival| rival < best && best - rival <= MARGIN)
            })
        })
    }

    /// Adds to `gradient`, given the gradients of the logits.
    fn backward(&self, trace: &Trace, grads: &[f64], gradient: &mut [f64]) {
        let (mut dy, mut end) = (grads.to_vec(), gradient.len());
        for (number, (&layer, [x, z])) in self.layers.iter().zip(trace).enumerate().rev() {
            let (Layer { geometry, inputs, outputs, pooling, .. }, shape) =
                (layer, layer.geometry.output());
            if number + 1 < self.layers.len() {
                let share = if pooling == Pooling::Mean { shape.pixels() } else { 1 };
                let mut dz = vec![0.0; z.len()];
                for (out, winner) in relu::winners(shape, pooling == Pooling::Max, z).enumerate() {
                    winner.into_iter().for_each(|at| dz[at] = dy[out / share] / share as f64);
                }
                dy = dz;
            }
            let (dz, weights) = (self.rounded(dy), &self.tensors[number][0]);
            end -= outputs * (inputs + 1);
            dy = vec![0.0; x.len()];
            for_each_term(geometry, |out, weight, input| {
                gradient[end + weight + weight / inputs] += dz[out] * x[input];
                dy[input] += dz[out] * weights[weight];
            });
            for (unit, plane) in dz.chunks(shape.pixels()).enumerate() {
                gradient[end + unit * (inputs + 1) + inputs] += plane.iter().sum::<f64>();
            }
        }
    }
}

/// Takes a job through its epoch. It also gives the rows at which ReLU or pooling came so near a tie
/// that rounding could decide where a whole gradient goes.
fn simulate<T>(
    op: &NetSweep<T>,
    job: &Job,
    device: &Device,
    precision: Precision,
) -> Result<(Simulated, Vec<usize>)> {
    let Job { nets, inputs, rates, objective, optimizer } = job;
    let images = inputs.viewer(device, op.scaling, nets.input())?;
    let samples = op.samples.read(device)?;
    let rates = device.read(rates)?;
    let mut simulated = Simulated::read(device, objective, optimizer)?;
    let mut tied = Vec::new();
    for model in 0..objective.models() {
        let list = &samples[op.samples.start_for(model, objective.models())..][..op.samples.total];
        let its_nets = model * nets.nets..(model + 1) * nets.nets;
        let places = Vec::from_iter(its_nets.flat_map(|net| nets.places(net)));
        let each = places.len() / nets.nets;
        for (batch, &rate) in list.chunks(op.batch).zip(&rates) {
            let now = Vec::from_iter(places.iter().map(|&at| simulated.state.parameters[at]));
            let as_net = |parameters| Net::new(&nets.layers, parameters, precision);
            let model_nets = Vec::from_iter(now.chunks(each).map(as_net));
            let mut traces = Vec::new();
            for sample in batch {
                for net in &model_nets {
                    let trace = net.forward(images.see(sample));
                    tied.extend(net.is_near_a_tie(&trace).then_some(sample.row as usize));
                    traces.push(trace);
                }
            }
            let mut logits =
                Vec::from_iter(traces.iter().flat_map(|trace| &trace[trace.len() - 1][1]).copied());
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

impl<T> NetSweep<T> {
    pub(in crate::ops) fn expected(
        &self,
        device: &Device,
        precision: Precision,
    ) -> Result<Vec<Expected>> {
        let mut all = Vec::new();
        for job @ Job { objective, optimizer, .. } in &self.jobs {
            if device.read(&optimizer.parameters)?.iter().any(|w| w.is_nan()) {
                all.push(Expected::diverged("totals", &objective.totals));
            } else {
                let simulated = simulate(self, job, device, precision)?.0;
                all.extend(simulated.expected(objective, optimizer, tolerance(precision)));
            }
        }
        Ok(all)
    }

    /// For each job, the rows of its inputs at which rounding could flip a ReLU or a pooling.
    pub(in crate::ops) fn rows_near_a_tie(&self, device: &Device) -> Result<Vec<Vec<usize>>> {
        self.jobs.iter().map(|job| Ok(simulate(self, job, device, Precision::F32)?.1)).collect()
    }
}
