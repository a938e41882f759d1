//! Launches `kernels/narrow_sweep.cu`.

use super::layout::{Job, Model, NarrowSweep, Nets, PARAMETERS, Tables, Task};
use crate::ops::abi::narrow_sweep::{ABSENT, FIRST_NET, NarrowArgs, Net, SECOND_NET, WHOLE};
use crate::ops::loss::knob;
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("mma", "narrow_sweep_mma", mma),
    &CudaVariant::new("tiled", "narrow_sweep_tiled", block::<416>),
    &CudaVariant::new("tensor-tf32", "narrow_sweep_tensor_tf32", block::<448>).at(Precision::Tf32),
    &CudaVariant::new("tensor-bf16", "narrow_sweep_tensor_bf16", block::<448>).at(Precision::Bf16),
    &CudaVariant::new("tensor-f16", "narrow_sweep_tensor_f16", block::<448>).at(Precision::F16),
    &CudaVariant::new("plain", "narrow_sweep_plain", block::<256>),
];

/// A thread block's least share of a batch.
struct SliceRows(usize);

/// Each launch sets the number of blocks.
fn block<const THREADS: u32>(_: &NarrowSweep, _: &GpuInfo) -> Option<Grid> {
    Some(Grid::blocks(0, THREADS))
}

/// Only bytes are exact in bf16. With slices of 10 rows, the paper's 72 models and batch of 64 are 252
/// blocks, which is one wave of the 264 that an H100 holds.
fn mma(op: &NarrowSweep, _: &GpuInfo) -> Option<(Grid, SliceRows)> {
    op.inputs.are_bytes().then_some((Grid::blocks(0, 416), SliceRows(10)))
}

/// A thread block's usual least share of a batch, until there are this many slices. Neither number depends on
/// the GPU or on the count of models, since they set the order of the sums.
const SLICE_ROWS: usize = 8;
const MOST_SLICES: usize = 16;
/// Scoring takes this many rows in a launch, and more of them in a block.
const SCORED_ROWS: usize = 1024;
const SCORED_SLICE_ROWS: usize = 32;

fn slices(rows: usize, each: usize) -> usize {
    rows.div_ceil(each).min(MOST_SLICES)
}

pub(super) fn tables(device: &Device, op: &NarrowSweep) -> Result<Tables> {
    // A sweep's scores are where the kernel writes its logits, in lines of this length.
    let (jobs, line, mut scores) = match &op.task {
        Task::Train { jobs, batch, .. } => (&jobs[..], *batch, Vec::new()),
        Task::Score(scores) => (&[][..], scores.rows, vec![Some(scores.data.clone())]),
    };
    let mut knobs = Vec::new();
    for Job { objective, .. } in jobs {
        knobs.push(device.read(&objective.knobs)?);
        let len = objective.models() * objective.loss.heads() * line;
        scores.push(objective.loss.spec().batch_means.then(|| device.zeros(len)).transpose()?);
    }
    let describe = |&(model, net): &(&Model, usize), role: u32| {
        let Nets { ref parameters, mut starts, heads, .. } = op.sweeps[model.sweep];
        let lengths =
            Nets::layers(heads).into_iter().flat_map(|(units, inputs)| [units * inputs, units]);
        starts.iter_mut().zip(lengths).for_each(|(start, len)| *start += net * len);
        let job = jobs.get(model.sweep);
        let scores = scores[model.sweep].as_ref().filter(|_| role != ABSENT);
        args!(Net {
            optimizer: job.map(|job| job.optimizer.args(0)),
            parameters,
            side: job.and_then(|job| job.objective.side_of(model.index)),
            total: job.map(|job| job.objective.totals.view(model.index, 1)),
            scores: scores.map(|all| all.view(net * heads * line, heads * line)),
            starts,
            knob: job.map(|_| knob(knobs[model.sweep][model.index])),
            kind: job.and_then(|job| job.objective.loss.code()).unwrap_or(0),
            heads,
            group: model.group,
            role,
        })
    };
    let mut duos = Vec::new();
    let mut ahead = Vec::new();
    for pack in op.packs(2) {
        let nets = Vec::from_iter(
            pack.iter().flat_map(|model| op.nets_of(model).map(move |net| (model, net))),
        );
        let roles = match (pack.len(), nets.len()) {
            (1, 1) => [WHOLE, ABSENT],
            (1, _) => [FIRST_NET, SECOND_NET],
            _ => [WHOLE; 2],
        };
        let duo = [describe(&nets[0], roles[0]), describe(&nets[nets.len() - 1], roles[1])];
        duos.extend(duo);
        if !jobs.is_empty() && pack.iter().any(|model| scores[model.sweep].is_some()) {
            ahead.extend(duo);
        }
    }
    let slices = if jobs.is_empty() { 0 } else { slices(line, SLICE_ROWS) };
    Ok(Tables {
        duos: device.upload_structs(&duos)?,
        ahead: (!ahead.is_empty()).then(|| device.upload_structs(&ahead)).transpose()?,
        partials: device.zeros(duos.len() * slices * (PARAMETERS + 1))?,
        _logits: scores,
    })
}

pub(super) fn run(op: &NarrowSweep, launch: &Launch<'_>) -> Result<()> {
    let tables = op.on_gpu.as_ref().expect("the op was built for a GPU");
    let total = op.samples.total;
    let (batch, rates) = match &op.task {
        Task::Train { batch, rates, .. } => (*batch, Some(rates)),
        Task::Score(_) => (SCORED_ROWS, None),
    };
    for (step, start) in (0..total).step_by(batch).enumerate() {
        let rows = batch.min(total - start);
        let slices = if rates.is_some() {
            slices(rows, launch.settings().map_or(SLICE_ROWS, |&SliceRows(rows)| rows))
        } else {
            rows.div_ceil(SCORED_SLICE_ROWS)
        };
        let args = |nets: &Buffer<Net>, scoring: bool| {
            args!(NarrowArgs {
                inputs: op.inputs.args(),
                nets,
                samples: op.samples.buffer,
                rate: rates.map(|rates| rates.view(step, 1)),
                partials: tables.partials,
                total,
                start,
                rows,
                slices,
                line: if rates.is_some() { batch } else { total },
                scoring,
                scale: op.scaling.scale,
                shift: op.scaling.shift,
            })
        };
        let Tables { duos, ahead, .. } = tables;
        let grid = |nets: &Buffer<Net>| Grid { blocks: nets.len() / 2 * slices, ..launch.grid };
        // SAFETY: the constructors held each net's parameters, side data, scores and rows to their
        // buffers, which the op keeps alive, and `tables` made room for a full batch's slices.
        unsafe {
            ahead.iter().try_for_each(|nets| launch.queue_on(grid(nets), &args(nets, true)))?;
            launch.queue_on(grid(duos), &args(duos, rates.is_none()))?;
            if rates.is_some() {
                let grid = Grid::blocks(duos.len() * (PARAMETERS + 1).div_ceil(256), 256);
                launch.gpu.launch("narrow_update", grid, &args(duos, false))?;
            }
        }
    }
    Ok(())
}
