//! The sweep on the CPU. A pack of models goes through the epoch one whole batch at a time.

mod net;
mod product;

use itertools::Itertools;

use self::net::{Activations, Line, Net, panel};
use self::product::transpose;
use super::layout::{MlpSweep, Tables};
use crate::ops::batch::{Inputs, Row, Sample};
use crate::ops::fused::LossBuffers;
use crate::ops::net_sweep::threads::Train;
use crate::ops::net_sweep::{Job, Model, Nets};
use crate::runtime::prelude::*;

impl Train for Tables {
    /// In multiply-adds for a row, which is 160 KB of parameters and moments.
    const PACK: usize = 32_000;

    fn share_of_pack(nets: &Nets) -> usize {
        nets.multiply_adds()
    }

    #[inline(always)]
    unsafe fn epoch<S: Simd>(simd: S, op: &MlpSweep, pack: &[Model]) {
        // SAFETY: passed on to the caller.
        unsafe { epoch(simd, op, pack) }
    }
}

/// What the models of a pack use in turn.
struct Scratch {
    x: Activations,
    /// `[net][layer]`
    outputs: Vec<Vec<Activations>>,
    gradients: Line,
    loss: LossBuffers,
}

impl Scratch {
    fn new(batch: usize, jobs: &[&Job], gradients: usize) -> Self {
        let most = |of: &dyn Fn(&Job) -> usize| jobs.iter().map(|job| of(job)).max().unwrap_or(0);
        let layer = |number: usize| {
            let outputs = |job: &Job| job.nets.layers.get(number).map_or(0, |layer| layer.outputs);
            Activations::new(batch, most(&outputs))
        };
        let net = |_| (0..most(&|job| job.nets.layers.len())).map(layer).collect();
        Self {
            x: Activations::new(batch, jobs[0].inputs.width),
            outputs: (0..most(&|job| job.nets.nets)).map(net).collect(),
            gradients: Line::zeros(gradients),
            loss: LossBuffers::with_heads(batch, most(&|job| job.objective.loss.heads())),
        }
    }
}

/// # Safety
/// As for [`Train::epoch`].
#[inline(always)]
unsafe fn epoch<S: Simd>(simd: S, op: &MlpSweep, pack: &[Model]) {
    let jobs = pack.iter().map(|model| &op.jobs[model.job]).collect_vec();
    let nets_of = |(model, job): (&Model, &&Job)| {
        let nets = model.index * job.nets.nets..(model.index + 1) * job.nets.nets;
        nets.map(|net| Net::new(job, net, S::F32_LANES)).collect_vec()
    };
    let mut nets = pack.iter().zip(&jobs).map(nets_of).collect_vec();
    let transfer = |nets: &mut [Vec<Net>], copy| {
        for (model, job) in nets.iter_mut().zip(&jobs) {
            // SAFETY: passed on to the caller.
            model.iter_mut().for_each(|net| unsafe { net.transfer(job, copy) });
        }
    };
    transfer(&mut nets, |copy, shared| copy.copy_from_slice(shared));
    let gradients = nets.iter().map(|model| model[0].len()).max().unwrap_or(0);
    let scratch = &mut Scratch::new(op.batch, &jobs, gradients);
    let inputs = &jobs[0].inputs;
    let total = op.samples.total;
    // SAFETY: passed on to the caller.
    let (list, words) =
        unsafe { (op.samples.buffer.part(pack[0].group * total, total), inputs.words.all()) };
    for (step, samples) in list.chunks(op.batch).enumerate() {
        let coming = &list[total.min((step + 1) * op.batch)..];
        gather(inputs, words, samples, coming, &mut scratch.x);
        let tiles = samples.len().div_ceil(TILE);
        for ((model, job), nets) in pack.iter().zip(&jobs).zip(&mut nets) {
            let Scratch { x, outputs, gradients, loss } = scratch;
            for (net, outputs) in nets.iter().zip(&mut *outputs) {
                net.forward(simd, x, outputs, tiles);
            }
            let differences = job.nets.differences;
            each_tile(job, tiles, outputs, |last, at, heads| {
                let (z, logits) =
                    (last.by_feature[at..].as_chunks::<TILE>().0, &mut loss.logits[heads]);
                if !differences {
                    return logits.copy_from_slice(&z.as_flattened()[..logits.len()]);
                }
                for (logits, [zero, one]) in
                    logits.as_chunks_mut::<TILE>().0.iter_mut().zip(z.as_chunks().0)
                {
                    *logits = std::array::from_fn(|row| one[row] - zero[row]);
                }
            });
            // SAFETY: passed on to the caller.
            let rate = unsafe {
                loss.run(simd, &job.objective, model.index, samples);
                job.rates.all()[step]
            };
            each_tile(job, tiles, outputs, |last, at, heads| {
                let (to, grads) = (last.grads[at..].as_chunks_mut::<TILE>().0, &loss.grads[heads]);
                if !differences {
                    return to.as_flattened_mut()[..grads.len()].copy_from_slice(grads);
                }
                for (to, &grads) in to.as_chunks_mut().0.iter_mut().zip(grads.as_chunks::<TILE>().0)
                {
                    *to = [std::array::from_fn(|row| -grads[row]), grads];
                }
            });
            for (net, outputs) in nets.iter_mut().zip(outputs) {
                net.backward(simd, x, outputs, tiles, gradients);
                net.update(simd, gradients, job.optimizer.decay, rate);
            }
        }
    }
    transfer(&mut nets, |copy, shared| shared.copy_from_slice(copy));
}

/// For each net and tile of rows: the net's last layer, where the tile starts there, and where the
/// loss has its heads.
#[inline(always)]
fn each_tile(
    Job { nets, .. }: &Job,
    tiles: usize,
    outputs: &mut [Vec<Activations>],
    mut visit: impl FnMut(&mut Activations, usize, Range<usize>),
) {
    let (last, floats) = (nets.layers.len() - 1, nets.heads() * TILE);
    for (net, layers) in outputs[..nets.nets].iter_mut().enumerate() {
        for tile in 0..tiles {
            let first = (tile * nets.nets + net) * floats;
            visit(
                &mut layers[last],
                tile * panel(nets.layers[last].outputs),
                first..first + floats,
            );
        }
    }
}

/// Copies a batch's rows, with zeros for the padding, and asks for those of the next.
#[inline(always)]
fn gather(
    inputs: &Inputs,
    words: &[u32],
    samples: &[Sample],
    coming: &[Sample],
    x: &mut Activations,
) {
    let rows = samples.len().next_multiple_of(TILE);
    let panels = inputs.width.div_ceil(TILE);
    let lines = x.by_row[..panels * rows * TILE].as_chunks_mut::<TILE>().0;
    for (at, sample) in samples.iter().enumerate() {
        let Row::Floats(row) = inputs.row(words, sample.row as usize) else { continue };
        let (whole, rest) = row.as_chunks::<TILE>();
        whole.iter().enumerate().for_each(|(panel, line)| lines[panel * rows + at] = *line);
        if !rest.is_empty() {
            lines[whole.len() * rows + at][..rest.len()].copy_from_slice(rest);
        }
        if let Some(next) = coming.get(at) {
            let start = words[next.row as usize * inputs.pitch..].as_ptr();
            (0..=panels).for_each(|panel| prefetch(start.wrapping_add(panel * TILE)));
        }
    }
    lines.chunks_mut(rows).for_each(|panel| panel[samples.len()..].fill([0.0; TILE]));
    transpose(&x.by_row, &mut x.by_feature, [panels, rows, rows]);
}
