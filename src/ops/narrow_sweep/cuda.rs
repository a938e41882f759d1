//! Launches `kernels/narrow_sweep.cu`.

use super::layout::{Duos, Job, Model, NarrowSweep, Nets, PARAMETERS, Tables, Task};
use crate::device::{Gpu, ptx};
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("mma", "narrow_sweep_mma", mma),
    &CudaVariant::new("tiled", "narrow_sweep_tiled", block::<416, 78>),
    &CudaVariant::new("tensor-tf32", "narrow_sweep_tensor_tf32", block::<448, 106>)
        .at(Precision::Tf32),
    &CudaVariant::new("tensor-bf16", "narrow_sweep_tensor_bf16", block::<448, 80>)
        .at(Precision::Bf16),
    &CudaVariant::new("tensor-f16", "narrow_sweep_tensor_f16", block::<448, 80>).at(Precision::F16),
    &CudaVariant::new("plain", "narrow_sweep_plain", block::<256, 52>),
];

/// The kernel holds its shared memory to these kilobytes. Each launch sets the number of blocks.
/// The split is the rows of a slice.
fn block<const THREADS: u32, const KB: usize>(_: &NarrowSweep, _: &GpuInfo) -> Option<Grid> {
    Some(Grid { shared_bytes: KB << 10, split: SLICE_ROWS, ..Grid::blocks(0, THREADS) })
}

/// Only bytes are exact in bf16. With slices of 10 rows, the paper's 72 models and batch of 64 are 252
/// blocks, which is one wave of the 264 that an H100 holds.
fn mma(op: &NarrowSweep, info: &GpuInfo) -> Option<Grid> {
    let takes = op.inputs.are_bytes() && ptx::build()?.arch >= 80;
    block::<416, 97>(op, info).filter(|_| takes).map(|grid| Grid { split: 10, ..grid })
}

/// A thread block's least share of a batch, until there are this many slices. Neither number depends on
/// the GPU or on the count of models, since they set the order of the sums.
const SLICE_ROWS: usize = 8;
const MOST_SLICES: usize = 16;
/// Scoring takes this many rows in a launch, and more of them in a block.
const SCORED_ROWS: usize = 1024;
const SCORED_SLICE_ROWS: usize = 32;

/// `Role` in the kernel.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Absent,
    Whole,
    First,
    Second,
}

fn slices(rows: usize, each: usize) -> usize {
    rows.div_ceil(each).min(MOST_SLICES)
}

pub(super) fn tables(device: &Device, gpu: &Gpu, op: &NarrowSweep) -> Result<Tables> {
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
    let describe = |&(model, net): &(&Model, usize), role: Role| {
        let Nets { ref parameters, mut starts, heads, .. } = op.sweeps[model.sweep];
        let lengths =
            Nets::layers(heads).into_iter().flat_map(|(units, inputs)| [units * inputs, units]);
        starts.iter_mut().zip(lengths).for_each(|(start, len)| *start += net * len);
        let job = jobs.get(model.sweep);
        let scores = scores[model.sweep].as_ref().filter(|_| role != Role::Absent);
        args! {
            optimizer: job.map_or(args! { none: [0_u64; 3] }, |job| job.optimizer.args(0)),
            parameters,
            side: job.and_then(|job| job.objective.side_of(model.index)),
            total: job.map(|job| job.objective.totals.view(model.index, 1)),
            scores: scores.map(|all| all.view(net * heads * line, heads * line)),
            starts,
            knob: job.map_or([0.0; 2], |_| knobs[model.sweep][model.index]),
            kind: job.and_then(|job| job.objective.loss.code()).unwrap_or(0),
            heads,
            group: model.group,
            role: role as u32,
        }
    };
    let mut duos = Vec::new();
    let mut ahead = Vec::new();
    for pack in op.packs(2) {
        let nets = Vec::from_iter(
            pack.iter().flat_map(|model| op.nets_of(model).map(move |net| (model, net))),
        );
        let roles = match (pack.len(), nets.len()) {
            (1, 1) => [Role::Whole, Role::Absent],
            (1, _) => [Role::First, Role::Second],
            _ => [Role::Whole; 2],
        };
        let duo = [describe(&nets[0], roles[0]), describe(&nets[nets.len() - 1], roles[1])];
        duos.extend(duo);
        if !jobs.is_empty() && pack.iter().any(|model| scores[model.sweep].is_some()) {
            ahead.extend(duo);
        }
    }
    let upload = |nets: &[Args]| {
        Ok(Duos { nets: device.upload(&gpu.array_of(nets)?)?, count: nets.len() / 2 })
    };
    let slices = if jobs.is_empty() { 0 } else { slices(line, SLICE_ROWS) };
    Ok(Tables {
        duos: upload(&duos)?,
        ahead: (!ahead.is_empty()).then(|| -> Result<_> { upload(&ahead) }).transpose()?,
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
            slices(rows, launch.grid.split)
        } else {
            rows.div_ceil(SCORED_SLICE_ROWS)
        };
        let queue = |entry: &str, grid: Grid, nets: &Buffer<u64>, scoring: bool| {
            let args = args! {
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
            };
            // SAFETY: the constructors held each net's parameters, side data, scores and rows to
            // their buffers, which the op keeps alive, and `tables` made room for a full batch's
            // slices.
            unsafe { launch.gpu.launch(entry, grid, &args) }
        };
        let sweep = |Duos { nets, count }: &Duos, scoring| {
            queue(&launch.entry, Grid { blocks: count * slices, ..launch.grid }, nets, scoring)
        };
        tables.ahead.iter().try_for_each(|ahead| sweep(ahead, true))?;
        sweep(&tables.duos, rates.is_none())?;
        if rates.is_some() {
            let blocks = 2 * tables.duos.count * (PARAMETERS + 1).div_ceil(256);
            queue("narrow_update", Grid::blocks(blocks, 256), &tables.duos.nets, false)?;
        }
    }
    Ok(())
}
