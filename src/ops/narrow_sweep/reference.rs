//! The narrow LeNet in plain f64. Every layer is a convolution here: a linear one has a window as
//! large as its input. It rounds nothing, so cases hold only what every precision holds exactly.

use super::layout::{HIDDEN, IMAGE, Model, NarrowSweep, Task};
use crate::ops::batch::Sample;
use crate::ops::fused::Simulated;
use crate::ops::logit_diff;
use crate::runtime::prelude::*;

/// Several times the error that f32 leaves in a layer's outputs.
const MARGIN: f64 = 2e-5;

#[derive(Clone, Copy)]
struct Layer {
    channels: usize,
    side: usize,
    window: usize,
    units: usize,
    pool: usize,
}

impl Layer {
    /// Where each input of the first position's window lies.
    fn taps(self) -> Vec<usize> {
        let Self { channels, side, window, .. } = self;
        let place =
            |t: usize| (t / window / window * side + t / window % window) * side + t % window;
        (0..channels * window * window).map(place).collect()
    }
}

fn layers(heads: usize) -> [Layer; 4] {
    [(3, 32, 5, 3, 2), (3, 14, 5, 3, 2), (3, 5, 5, HIDDEN, 1), (HIDDEN, 1, 1, 2 * heads, 1)]
        .map(|(channels, side, window, units, pool)| Layer { channels, side, window, units, pool })
}

/// One net on one row.
struct Trace {
    /// The image, and each layer's outputs.
    values: Vec<Vec<f64>>,
    /// For each output of each layer, the corner of the window that it came from, unless ReLU cut
    /// it.
    corners: Vec<Vec<Option<usize>>>,
    /// How near ReLU or pooling came to deciding otherwise.
    margin: f64,
}

impl Trace {
    fn forward(heads: usize, mut parameters: &[f64], image: Vec<f64>) -> Self {
        let mut trace = Self { values: vec![image], corners: Vec::new(), margin: f64::INFINITY };
        for (number, layer) in layers(heads).into_iter().enumerate() {
            let x = &trace.values[number];
            let taps = layer.taps();
            let Layer { side, pool, .. } = layer;
            let own = layer.units * (taps.len() + 1);
            let cells = (side - layer.window + 1) / pool;
            let mut values = Vec::new();
            let mut corners = Vec::new();
            for unit in parameters[..own].chunks(taps.len() + 1) {
                for cell in 0..cells * cells {
                    let mut rivals = Vec::from_iter((0..pool * pool).map(|k| {
                        let y = cell / cells * pool + k / pool;
                        let corner = y * side + cell % cells * pool + k % pool;
                        let terms = taps.iter().zip(unit).map(|(tap, w)| w * x[corner + tap]);
                        (terms.sum::<f64>() + unit[taps.len()], Some(corner))
                    }));
                    if number < 3 {
                        rivals.insert(0, (0.0, None));
                        rivals.sort_by(|a, b| b.0.total_cmp(&a.0));
                        trace.margin = trace.margin.min(rivals[0].0 - rivals[1].0);
                    }
                    values.push(rivals[0].0);
                    corners.push(rivals[0].1);
                }
            }
            trace.values.push(values);
            trace.corners.push(corners);
            parameters = &parameters[own..];
        }
        trace
    }

    fn logits(&self) -> Vec<f64> {
        logit_diff::reference(&self.values[4])
    }

    /// Adds to `gradient`, given the gradients of the logits.
    fn backward(&self, parameters: &[f64], grads: &[f64], gradient: &mut [f64]) {
        let mut dy = Vec::from_iter(grads.iter().flat_map(|&grad| [-grad, grad]));
        let mut end = parameters.len();
        for (number, layer) in layers(grads.len()).into_iter().enumerate().rev() {
            let x = &self.values[number];
            let taps = layer.taps();
            let mut dx = vec![0.0; x.len()];
            let cells = dy.len() / layer.units;
            end -= layer.units * (taps.len() + 1);
            for (out, (grad, corner)) in dy.iter().zip(&self.corners[number]).enumerate() {
                let Some(corner) = corner else { continue };
                let unit = end + out / cells * (taps.len() + 1);
                for (weight, tap) in (unit..).zip(&taps) {
                    gradient[weight] += grad * x[corner + tap];
                    dx[corner + tap] += grad * parameters[weight];
                }
                gradient[unit + taps.len()] += grad;
            }
            dy = dx;
        }
    }
}

/// One model's nets on one image.
fn traces(op: &NarrowSweep, model: &Model, parameters: &[f64], image: &[f64]) -> Vec<Trace> {
    let nets = &op.sweeps[model.sweep];
    let own = |net| Vec::from_iter(nets.places(net).map(|at| parameters[at]));
    op.nets_of(model).map(|net| Trace::forward(nets.heads, &own(net), image.into())).collect()
}

/// Takes an op's jobs through their epoch. `image` gives a sample's image as the nets see it. While
/// that brings a net near a tie of pooling or ReLU, `retry` says whether to ask for it again.
pub(super) fn simulate(
    op: &NarrowSweep,
    device: &Device,
    image: impl Fn(&Sample) -> Vec<f64>,
    mut retry: impl FnMut(&Sample) -> bool,
) -> Result<Vec<Simulated>> {
    let Task::Train { jobs, batch, rates } = &op.task else { return Ok(Vec::new()) };
    let jobs = jobs.iter().map(|job| Simulated::read(device, &job.objective, &job.optimizer));
    let mut jobs = jobs.collect::<Result<Vec<_>>>()?;
    let rates = device.read(rates)?;
    for (group, order) in op.groups().zip(op.samples.read(device)?.chunks(op.samples.total)) {
        for (samples, &rate) in order.chunks(*batch).zip(&rates) {
            let forward = |sample: &Sample| loop {
                let image = image(sample);
                let of =
                    |model: &Model| traces(op, model, &jobs[model.sweep].state.parameters, &image);
                let row = Vec::from_iter(group.iter().map(of));
                if row.iter().flatten().all(|trace| trace.margin > MARGIN) || !retry(sample) {
                    return row;
                }
            };
            // `[row][model][net]`
            let rows = Vec::from_iter(samples.iter().map(forward));
            for (m, model) in group.iter().enumerate() {
                let nets = &op.sweeps[model.sweep];
                let job = &mut jobs[model.sweep];
                let logits = rows.iter().flat_map(|row| &row[m]).flat_map(Trace::logits);
                let dz = job.add_batch(model.index, samples, &Vec::from_iter(logits));
                for (k, net) in op.nets_of(model).enumerate() {
                    let own = Vec::from_iter(nets.places(net).map(|at| job.state.parameters[at]));
                    let mut gradient = vec![0.0; own.len()];
                    for (row, dz) in
                        rows.iter().zip(dz.chunks(nets.heads).skip(k).step_by(nets.nets))
                    {
                        row[m][k].backward(&own, dz, &mut gradient);
                    }
                    nets.places(net).zip(gradient).for_each(|(at, g)| job.state.apply(at, g, rate));
                }
            }
        }
    }
    Ok(jobs)
}

impl NarrowSweep {
    /// Whether its epoch comes so near a tie of pooling or ReLU that rounding could decide where a
    /// whole gradient goes.
    pub fn meets_a_tie(&self, device: &Device) -> Result<bool> {
        let mut tied = false;
        let seen = self.inputs.viewer(device, self.scaling, IMAGE)?;
        simulate(self, device, seen, |_| {
            tied = true;
            false
        })?;
        Ok(tied)
    }
}

pub(super) fn expected(op: &NarrowSweep, device: &Device) -> Result<Vec<Expected>> {
    const TOLERANCE: f64 = 1e-4;
    let seen = op.inputs.viewer(device, op.scaling, IMAGE)?;
    match &op.task {
        Task::Score(scores) => {
            let parameters = widen(device, &op.sweeps[0].parameters)?;
            let samples = op.samples.read(device)?;
            let mut values = vec![0.0; scores.data.len()];
            for (model, row) in itertools::iproduct!(&op.models, 0..scores.rows) {
                let image = seen(&samples[model.group * scores.rows + row]);
                let traces = traces(op, model, &parameters, &image);
                for (head, logit) in traces.iter().flat_map(Trace::logits).enumerate() {
                    values[(model.index * scores.heads + head) * scores.rows + row] = logit;
                }
            }
            Ok(vec![Expected::new("scores", &scores.data, values, TOLERANCE)])
        }
        Task::Train { jobs, .. } => {
            let ends = simulate(op, device, seen, |_| false)?.into_iter().zip(jobs);
            Ok(ends
                .flat_map(|(end, job)| end.expected(&job.objective, &job.optimizer, TOLERANCE))
                .collect())
        }
    }
}
