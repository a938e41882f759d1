//! The narrow LeNet in plain f64. It rounds nothing, so cases hold only what every precision holds
//! exactly.

use super::layout::{HIDDEN, IMAGE, Model, NarrowSweep, Task};
use crate::ops::batch::Sample;
use crate::ops::conv_net::{Layer, Trace};
use crate::ops::fused::Simulated;
use crate::ops::logit_diff;
use crate::runtime::prelude::*;

fn layers(heads: usize) -> [Layer; 4] {
    [(3, 32, 5, 3, 2), (3, 14, 5, 3, 2), (3, 5, 5, HIDDEN, 1), (HIDDEN, 1, 1, 2 * heads, 1)]
        .map(Layer::from)
}

fn logits(trace: &Trace) -> Vec<f64> {
    logit_diff::reference(trace.outputs())
}

/// One model's nets on one image.
fn traces(op: &NarrowSweep, model: &Model, parameters: &[f64], image: &[f64]) -> Vec<Trace> {
    let nets = &op.sweeps[model.sweep];
    let weights = |net| Vec::from_iter(nets.places(net).map(|at| parameters[at]));
    op.nets_of(model)
        .map(|net| Trace::forward(&layers(nets.heads), &weights(net), image.into()))
        .collect()
}

/// Takes an op's jobs through their epoch. While a row's image brings a net near a tie of pooling or
/// ReLU, `redraw` may give it another.
pub(super) fn simulate(
    op: &NarrowSweep,
    device: &Device,
    mut redraw: impl FnMut(u32) -> Option<Vec<u8>>,
) -> Result<Vec<Simulated>> {
    let Task::Train { jobs, batch, rates } = &op.task else { return Ok(Vec::new()) };
    let jobs = jobs.iter().map(|job| Simulated::read(device, &job.objective, &job.optimizer));
    let mut jobs = jobs.collect::<Result<Vec<_>>>()?;
    let mut images = op.inputs.viewer(device, op.scaling, IMAGE)?;
    let rates = device.read(rates)?;
    for (group, order) in op.groups().zip(op.samples.read(device)?.chunks(op.samples.total)) {
        for (samples, &rate) in order.chunks(*batch).zip(&rates) {
            let forward = |sample: &Sample| loop {
                let image = images.see(sample);
                let of =
                    |model: &Model| traces(op, model, &jobs[model.sweep].state.parameters, &image);
                let row = Vec::from_iter(group.iter().map(of));
                let is_tied = row.iter().flatten().any(Trace::is_near_a_tie);
                let Some(pixels) = is_tied.then(|| redraw(sample.row)).flatten() else {
                    return row;
                };
                images.replace(sample.row, &pixels);
            };
            // `[row][model][net]`
            let rows = Vec::from_iter(samples.iter().map(forward));
            for (m, model) in group.iter().enumerate() {
                let nets = &op.sweeps[model.sweep];
                let job = &mut jobs[model.sweep];
                let logits = rows.iter().flat_map(|row| &row[m]).flat_map(logits);
                let dz = job.add_batch(model.index, samples, &Vec::from_iter(logits));
                for (k, net) in op.nets_of(model).enumerate() {
                    let weights =
                        Vec::from_iter(nets.places(net).map(|at| job.state.parameters[at]));
                    let mut gradient = vec![0.0; weights.len()];
                    for (row, dz) in
                        rows.iter().zip(dz.chunks(nets.heads).skip(k).step_by(nets.nets))
                    {
                        let dy = dz.iter().flat_map(|&grad| [-grad, grad]).collect();
                        row[m][k].backward(&weights, dy, &mut gradient);
                    }
                    nets.places(net).zip(gradient).for_each(|(at, g)| job.state.apply(at, g, rate));
                }
            }
        }
    }
    Ok(jobs)
}

pub(super) fn meets_a_tie(op: &NarrowSweep, device: &Device) -> Result<bool> {
    let mut tied = false;
    simulate(op, device, |_| {
        tied = true;
        None
    })?;
    Ok(tied)
}

pub(super) fn expected(op: &NarrowSweep, device: &Device) -> Result<Vec<Expected>> {
    const TOLERANCE: f64 = 1e-4;
    match &op.task {
        Task::Score(scores) => {
            let parameters = widen(device, &op.sweeps[0].parameters)?;
            let images = op.inputs.viewer(device, op.scaling, IMAGE)?;
            let samples = op.samples.read(device)?;
            let mut values = vec![0.0; scores.data.len()];
            for (model, row) in itertools::iproduct!(&op.models, 0..scores.rows) {
                let image = images.see(&samples[model.group * scores.rows + row]);
                let traces = traces(op, model, &parameters, &image);
                for (head, logit) in traces.iter().flat_map(logits).enumerate() {
                    values[(model.index * scores.heads + head) * scores.rows + row] = logit;
                }
            }
            Ok(vec![Expected::new("scores", &scores.data, values, TOLERANCE)])
        }
        Task::Train { jobs, .. } => {
            let ends = simulate(op, device, |_| None)?.into_iter().zip(jobs);
            Ok(ends
                .flat_map(|(end, job)| end.expected(&job.objective, &job.optimizer, TOLERANCE))
                .collect())
        }
    }
}
