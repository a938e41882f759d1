//! Lays out each model's bf16 planes for `kernels/conv_sweep.cu`.

use std::array;
use std::cmp::Reverse;

use itertools::Itertools;

use super::layout::{ConvSweep, Planes};
use super::windows::Windows;
use crate::ops::abi::conv_sweep::{
    CONV_WARPS, ConvInputLayout, ConvLayer, ConvLayout, ConvModel, ConvNotes, ROWS, VECTOR,
};
use crate::ops::net_sweep::{Layer, Nets};
use crate::runtime::prelude::*;

const INPUTS: usize = size_of::<ConvNotes>().next_multiple_of(16);

/// The shared memory of each of a job's models.
struct Plan {
    /// Of one net.
    windows: Vec<Windows>,
    /// Of one net, and then of any second.
    layouts: Vec<ConvLayout>,
    rows: usize,
    dz: usize,
    bytes: usize,
}

impl Plan {
    fn new(nets: &Nets, planes: usize, rows: usize) -> Self {
        let windows = Vec::from_iter(
            (0..nets.layers.len()).map(|number| Windows::new(nets, number, planes, rows)),
        );
        let mut end = ConvInputLayout::new(INPUTS, rows, nets.input().features()).end;
        let mut layouts = Vec::new();
        for layer in (0..nets.nets).flat_map(|_| &windows) {
            let layout = layer.layout(end);
            end = layout.end;
            layouts.push(layout);
        }
        let unpooled = windows[1..].iter().filter(|layer| layer.is_pooled());
        let dz_bytes = unpooled.map(|layer| layer.out_vectors() * layer.dz_pitches()[0]).max();
        Self { windows, layouts, rows, dz: end, bytes: end + dz_bytes.unwrap_or(0) }
    }

    /// A model takes a batch in the fewest turns that fit, all of one size. From eight rows on that
    /// is a multiple of eight, which `ldmatrix` reads with no bank conflict. The size sets the order
    /// of the model's sums, so the other models have no say in it.
    fn fitting(nets: &Nets, planes: usize, batch: usize, info: &GpuInfo) -> Option<Self> {
        let sizes = (batch.div_ceil(ROWS)..=batch).map(|turns| batch.div_ceil(turns));
        let sizes =
            sizes.map(|rows| if rows < 8 { rows } else { rows.next_multiple_of(8) }).dedup();
        let mut plans = sizes.map(|rows| Self::new(nets, planes, rows));
        let plan = plans.find(|plan| plan.bytes <= info.shared_limit)?;
        plan.windows.iter().all(Windows::has_enough_bits).then_some(plan)
    }

    /// The layers of model `index`, and the floats of its gradients.
    fn layers(&self, index: usize) -> (Vec<Args<ConvLayer>>, usize) {
        let count = self.windows.len();
        let (mut layers, mut gradients) = (Vec::new(), 0);
        for (place, layout) in self.layouts.iter().enumerate() {
            let (number, net) = (place % count, index * self.layouts.len() / count + place / count);
            let windows @ &Windows { is_first, is_last, mean_pixels, square, .. } =
                &self.windows[number];
            let Layer { geometry, inputs, outputs, weights, bias, .. } = windows.layer.of_net(net);
            let &ConvLayout {
                out_vectors,
                tap_vectors,
                positions,
                w,
                b,
                y,
                y_pitch,
                winners_pitch,
                ..
            } = layout;
            let ([x_down, x_across], [dz_pitch, dz_down, dz_across]) =
                (windows.steps(), windows.dz_pitches());
            let dw_tiles = windows.bias_row() / TILE + 1;
            let warps_each = CONV_WARPS / (dw_tiles * out_vectors.div_ceil(2));
            let split_shift = warps_each.clamp(1, positions.div_ceil(TILE)).ilog2();
            let mean_before = if is_first { 0 } else { self.windows[number - 1].mean_pixels };
            let tables_before =
                self.layouts[..number].iter().map(|before| before.w - before.windows);
            layers.push(args!(ConvLayer {
                is_first,
                is_last,
                out_vectors,
                depth: tap_vectors.div_ceil(2),
                positions,
                corners: square[0] * square[1],
                x_across,
                x_down,
                mean_pixels,
                x: if is_first { INPUTS } else { self.layouts[place - 1].y },
                w,
                b,
                y,
                winners: if windows.is_pooled() { layout.winners } else { 0 },
                floats: if layout.float_positions > 0 { layout.floats } else { 0 },
                y_pitch,
                winners_pitch,
                windows: layout.windows,
                taps: layout.taps,
                squares: layout.squares,
                dx_windows: layout.dx_windows,
                dx_taps: layout.dx_taps,
                first_word: tables_before.sum::<usize>() / 4,
                dz: if windows.is_pooled() { self.dz } else { y },
                dz_pitch,
                dz_across,
                dz_down,
                dx_positions: layout.dx_positions,
                dx_vectors: tap_vectors / geometry.window_area(),
                window_area: geometry.window_area(),
                dx_scale: 1.0 / mean_before.max(1) as f32,
                bias_row: windows.bias_row(),
                split_shift,
                gradients,
                inputs,
                outputs,
                channel_weights: windows.channel_weights(),
                weights,
                bias,
            }));
            gradients += (VECTOR * out_vectors * TILE * dw_tiles) << split_shift;
        }
        (layers, gradients)
    }
}

fn plans(op: &ConvSweep, planes: usize, info: &GpuInfo) -> Option<Vec<Plan>> {
    op.jobs.iter().map(|job| Plan::fitting(&job.nets, planes, op.batch, info)).collect()
}

/// The most that any model takes, if they all fit.
pub(super) fn shared_bytes(op: &ConvSweep, planes: usize, info: &GpuInfo) -> Option<usize> {
    plans(op, planes, info)?.iter().map(|plan| plan.bytes).max()
}

pub(super) fn table(
    device: &Device,
    op: &ConvSweep,
    planes: usize,
    info: &GpuInfo,
) -> Result<Planes> {
    let plans = plans(op, planes, info).expect("the variant takes only models that fit");
    let (mut words, mut starts) = (Vec::new(), vec![0]);
    for plan in &plans {
        words.extend(plan.windows.iter().flat_map(Windows::tables));
        starts.push(words.len());
    }
    let offsets = device.upload(&words)?;
    let mut models = Vec::from_iter(
        op.models.iter().map(|&model| (model, plans[model.job].layers(model.index))),
    );
    // The longest blocks start first, and the shortest then join them.
    models.sort_by_key(|(model, _)| Reverse(op.jobs[model.job].nets.multiply_adds()));
    let gradients = device.zeros(models.iter().map(|(_, (_, floats))| floats).sum())?;
    let (mut structs, mut first_float) = (Vec::new(), 0);
    for (model, (layers, floats)) in &models {
        let (job, input) = (model.job, op.jobs[model.job].nets.input());
        structs.push(args!(ConvModel {
            training: op.training(*model),
            tables: offsets.view(starts[job], starts[job + 1] - starts[job]),
            gradients: gradients.view(first_float, *floats),
            layers: array::from_fn(|number| layers.get(number)),
            scale: op.scaling.scale,
            shift: op.scaling.shift,
            height: input.height,
            width: input.width,
            input_pitch: ConvInputLayout::new(0, 1, input.features()).pitch,
            unused: 0_u32,
            rows: plans[job].rows,
            bytes: plans[job].bytes,
        }));
        first_float += floats;
    }
    Ok(Planes {
        models: device.upload_structs(&structs)?,
        _offsets: offsets,
        _gradients: gradients,
    })
}
