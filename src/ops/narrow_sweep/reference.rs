//! The narrow LeNet in plain f64. Every layer is a convolution here: a linear one has a window as
//! large as its input. It rounds nothing, so cases hold only what every precision holds exactly.

use super::{HIDDEN, IMAGE, Job, Model, NarrowSweep, Task};
use crate::device::Device;
use crate::error::Result;
use crate::ops::batch::Sample;
use crate::ops::case::{Expected, widen};
use crate::ops::optimizer::{self, Rate};
use crate::ops::{logit_diff, loss};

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
pub(super) struct Trace {
    /// The image, and each layer's outputs.
    values: Vec<Vec<f64>>,
    /// For each output of each layer, the corner of the window that it came from, unless ReLU cut it.
    corners: Vec<Vec<Option<usize>>>,
    /// How near ReLU or pooling came to deciding otherwise.
    pub(super) margin: f64,
}

impl Trace {
    fn forward(heads: usize, mut parameters: &[f64], image: Vec<f64>) -> Self {
        let mut trace = Self { values: vec![image], corners: Vec::new(), margin: f64::INFINITY };
        for (number, layer) in layers(heads).into_iter().enumerate() {
            let (x, taps, Layer { side, pool, .. }) = (&trace.values[number], layer.taps(), layer);
            let (own, cells) = (layer.units * (taps.len() + 1), (side - layer.window + 1) / pool);
            let (mut values, mut corners) = (Vec::new(), Vec::new());
            for unit in parameters[..own].chunks(taps.len() + 1) {
                for cell in 0..cells * cells {
                    let mut rivals = Vec::from_iter((0..pool * pool).map(|k| {
                        let corner = (cell / cells * pool + k / pool) * side
                            + cell % cells * pool
                            + k % pool;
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

    /// Adds to `gradient`, given the slopes of the logits.
    fn backward(&self, parameters: &[f64], slopes: &[f64], gradient: &mut [f64]) {
        let mut dy = Vec::from_iter(slopes.iter().flat_map(|&slope| [-slope, slope]));
        let mut end = parameters.len();
        for (number, layer) in layers(slopes.len()).into_iter().enumerate().rev() {
            let (x, taps) = (&self.values[number], layer.taps());
            let (mut dx, cells) = (vec![0.0; x.len()], dy.len() / layer.units);
            end -= layer.units * (taps.len() + 1);
            for (out, (slope, corner)) in dy.iter().zip(&self.corners[number]).enumerate() {
                let Some(corner) = corner else { continue };
                let unit = end + out / cells * (taps.len() + 1);
                for (weight, tap) in (unit..).zip(&taps) {
                    gradient[weight] += slope * x[corner + tap];
                    dx[corner + tap] += slope * parameters[weight];
                }
                gradient[unit + taps.len()] += slope;
            }
            dy = dx;
        }
    }
}

/// An op's sweeps, as training moves them.
pub(super) struct Simulation<'a> {
    op: &'a NarrowSweep,
    states: Vec<optimizer::Reference>,
    losses: Vec<loss::reference::Reference>,
    totals: Vec<Vec<f64>>,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(op: &'a NarrowSweep, device: &Device, jobs: &[Job]) -> Result<Self> {
        let mut new = Self { op, states: Vec::new(), losses: Vec::new(), totals: Vec::new() };
        for Job { objective, optimizer, .. } in jobs {
            new.states.push(optimizer::Reference::read(device, optimizer)?);
            new.losses.push(loss::reference::Reference::read(device, objective)?);
            new.totals.push(widen(device, &objective.totals)?);
        }
        Ok(new)
    }

    /// For each net of each of a group's models.
    pub(super) fn forward(&self, group: &[Model], image: &[f64]) -> Vec<Vec<Trace>> {
        let of =
            |model: &Model| traces(self.op, model, &self.states[model.sweep].parameters, image);
        group.iter().map(of).collect()
    }

    /// Takes a group through one batch, given what [`Self::forward`] says of each row.
    pub(super) fn step(
        &mut self,
        group: &[Model],
        samples: &[Sample],
        rows: &[Vec<Vec<Trace>>],
        rate: Rate,
    ) {
        for (seat, model) in group.iter().enumerate() {
            let (nets, loss) = (&self.op.sweeps[model.sweep], &self.losses[model.sweep]);
            let logits =
                Vec::from_iter(rows.iter().flat_map(|row| &row[seat]).flat_map(Trace::logits));
            self.totals[model.sweep][model.index] +=
                loss.mean(model.index, samples, &logits) * samples.len() as f64;
            let (slopes, state) =
                (loss.slopes(model.index, samples, &logits), &mut self.states[model.sweep]);
            for (k, net) in self.op.nets_of(model).enumerate() {
                let own = Vec::from_iter(nets.places(net).map(|at| state.parameters[at]));
                let mut gradient = vec![0.0; own.len()];
                for (row, slopes) in rows.iter().zip(slopes.chunks(nets.nets * nets.heads)) {
                    row[seat][k].backward(
                        &own,
                        &slopes[k * nets.heads..][..nets.heads],
                        &mut gradient,
                    );
                }
                nets.places(net).zip(gradient).for_each(|(at, slope)| state.apply(at, slope, rate));
            }
        }
    }
}

fn traces(op: &NarrowSweep, model: &Model, parameters: &[f64], image: &[f64]) -> Vec<Trace> {
    let nets = &op.sweeps[model.sweep];
    let own = |net| Vec::from_iter(nets.places(net).map(|at| parameters[at]));
    op.nets_of(model).map(|net| Trace::forward(nets.heads, &own(net), image.into())).collect()
}

pub(super) fn expected(op: &NarrowSweep, device: &Device) -> Result<Vec<Expected>> {
    const TOLERANCE: f64 = 1e-4;
    let (seen, all) = (op.inputs.viewer(device, op.scaling, IMAGE)?, op.samples.read(device)?);
    let groups = op.models.chunk_by(|a, b| a.group == b.group).zip(all.chunks(op.samples.total));
    match &op.task {
        Task::Score(scores) => {
            let parameters = widen(device, &op.sweeps[0].parameters)?;
            let mut values = vec![0.0; scores.data.len()];
            for (group, samples) in groups {
                for (row, image) in samples.iter().map(&seen).enumerate() {
                    for model in group {
                        let traces = traces(op, model, &parameters, &image);
                        for (head, logit) in traces.iter().flat_map(Trace::logits).enumerate() {
                            values[(model.index * scores.heads + head) * scores.rows + row] = logit;
                        }
                    }
                }
            }
            Ok(vec![Expected::new("scores", &scores.data, values, TOLERANCE)])
        }
        Task::Train { jobs, batch, rates } => {
            let (mut simulation, rates) = (Simulation::new(op, device, jobs)?, device.read(rates)?);
            for (group, order) in groups {
                for (samples, &rate) in order.chunks(*batch).zip(&rates) {
                    let rows = samples.iter().map(|draw| simulation.forward(group, &seen(draw)));
                    simulation.step(group, samples, &Vec::from_iter(rows), rate);
                }
            }
            let mut expected = Vec::new();
            for ((job, state), totals) in jobs.iter().zip(simulation.states).zip(simulation.totals)
            {
                expected.extend(state.expected(&job.optimizer, TOLERANCE));
                let totals = Expected::new("totals", &job.objective.totals, totals, TOLERANCE);
                expected.push(totals.in_place());
            }
            Ok(expected)
        }
    }
}
