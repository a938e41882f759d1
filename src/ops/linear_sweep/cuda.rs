//! Launches the kernels of `kernels/linear_sweep*.cu`.

use std::collections::{BTreeMap, VecDeque};

use super::layout::{Job, LinearSweep, Model, Tables};
use crate::device::Gpu;
use crate::ops::abi::linear_sweep::{
    self as abi, CHUNK_ROWS, CLUSTER_MODELS, CLUSTER_SLOTS, GEMM_WARPS, HeadSlot, MOST_BLOCKS,
    STAGED_WORDS, TENSOR_SLOTS, WARP_COLUMNS,
};
use crate::ops::loss::{MOST_HEADS, knob};
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("cluster", "linear_sweep_cluster_bytes", cluster::<false, 1>),
    &CudaVariant::new("cluster", "linear_sweep_cluster_wide_bytes", cluster::<false, 2>),
    &CudaVariant::new("cluster", "linear_sweep_cluster_floats", cluster::<true, 1>),
    &CudaVariant::new("cluster", "linear_sweep_cluster_wide_floats", cluster::<true, 4>),
    &CudaVariant::new("integer", "linear_sweep_integer_8", integer::<8>).first_for(&[MANY]),
    &CudaVariant::new("integer", "linear_sweep_integer_4", integer::<4>),
    &CudaVariant::new("staged", "linear_sweep_staged_bytes", staged::<false>),
    &CudaVariant::new("staged", "linear_sweep_staged_floats", staged::<true>),
    &CudaVariant::new("tiled", "linear_sweep_tiled", tiled).first_for(&[MANY]),
    &CudaVariant::new("tensor-tf32", "linear_sweep_tensor_tf32", tensor::<4, 4>)
        .at(Precision::Tf32),
    &CudaVariant::new("tensor-bf16", "linear_sweep_tensor_bf16", tensor::<2, 8>)
        .at(Precision::Bf16),
    &CudaVariant::new("tensor-f16", "linear_sweep_tensor_f16", tensor::<2, 16>).at(Precision::F16),
    &CudaVariant::new("plain", "linear_sweep_plain", plain),
];

/// The class of sweeps for which clusters take so many waves that a block for several models is faster.
pub(super) const MANY: &str = "many";

const THREADS: u32 = 512;
/// The work that one multiprocessor gets in a launch, in inputs visited. At even one a cycle that
/// is a quarter of a second, well short of a display's watchdog. An MNIST epoch is a tenth of it.
const WORK_FOR_A_LAUNCH: usize = 250_000_000;

/// What a variant that has several models in a thread block must be told.
struct Packing {
    slots: Buffer<HeadSlot>,
    /// For the tensor variants.
    staged_rows: usize,
}
type Packed = Option<(Grid, Packing)>;

fn moments(op: &LinearSweep) -> usize {
    op.jobs[0].optimizer.moments.len()
}

fn plain(op: &LinearSweep, _: &GpuInfo) -> Option<Grid> {
    Some(Grid::blocks(op.models.len(), THREADS))
}

/// For warps of `STRIPS` strips of columns.
fn cluster<const FLOATS: bool, const STRIPS: usize>(op: &LinearSweep, _: &GpuInfo) -> Packed {
    let (strip_columns, input_bytes) = if FLOATS { (16, 4) } else { (32, 1) };
    let warps = op.inputs.width.div_ceil(strip_columns).div_ceil(STRIPS);
    let cluster =
        if STRIPS == 1 { warps.div_ceil(GEMM_WARPS).next_power_of_two() } else { MOST_BLOCKS };
    let slots = op.on_gpu.as_ref()?.clustered.clone();
    let layout = abi::ClusterShared::new(STRIPS * strip_columns, input_bytes, moments(op));
    let threads = 32 * (GEMM_WARPS + CLUSTER_MODELS) as u32;
    let grid = Grid::blocks(slots.len() / CLUSTER_SLOTS * cluster, threads);
    let grid = Grid { shared_bytes: layout.bytes, cluster: cluster as u32, ..grid };
    let takes = op.inputs.floats == FLOATS && warps <= MOST_BLOCKS * GEMM_WARPS;
    takes.then_some((grid, Packing { slots, staged_rows: 0 }))
}

/// By their cycles, `integer` overtakes the clusters at their second wave, and `tiled` at their sixth.
pub(super) fn class(op: &LinearSweep, info: &GpuInfo) -> &'static str {
    let (plan, most_waves) = match op.inputs.floats {
        true => (cluster::<true, 1>(op, info), 5),
        false => (cluster::<false, 1>(op, info), 1),
    };
    let blocks = plan.map_or(0, |(grid, _)| grid.blocks);
    if blocks > most_waves * info.multiprocessors { MANY } else { "" }
}

/// The launch of `PackedSweep`, for `Gemms` of so many slots, weights in a thread, and bytes in a tile.
fn packed(op: &LinearSweep, count: usize, weights: usize, tile_bytes: usize) -> Packed {
    let warps = op.inputs.width.div_ceil(WARP_COLUMNS).max(count);
    let parked = usize::from(count == 8 && op.batch > CHUNK_ROWS);
    let shared_bytes =
        abi::PackedShared::new(count, warps, weights, moments(op), parked, tile_bytes).bytes;
    let slots = op.on_gpu.as_ref()?.packed[count / 8].clone();
    let threads = u32::try_from(32 * warps).ok().filter(|&threads| threads <= THREADS)?;
    let grid = Grid { shared_bytes, ..Grid::blocks(slots.len() / count, threads) };
    Some((grid, Packing { slots, staged_rows: 0 }))
}

/// Both forms give the same bits. That of 8 slots is for when those of 4 would need a second wave.
fn integer<const SLOTS: usize>(op: &LinearSweep, info: &GpuInfo) -> Packed {
    let is_wanted = SLOTS == 4 || packed(op, 4, 0, 0)?.0.blocks > info.multiprocessors;
    packed(op, SLOTS, 2 * SLOTS, CHUNK_ROWS * WARP_COLUMNS)
        .filter(|_| is_wanted && !op.inputs.floats)
}

fn tiled(op: &LinearSweep, _: &GpuInfo) -> Packed {
    packed(op, 4, 16, 0).filter(|_| op.inputs.floats)
}

fn staged<const FLOATS: bool>(op: &LinearSweep, info: &GpuInfo) -> Option<Grid> {
    let heads = op.models.iter().map(|model| model.heads).max()?;
    let layout =
        abi::StagedShared::new(heads, if FLOATS { 1 } else { 4 }, op.batch, op.inputs.pitch);
    let takes = op.inputs.floats == FLOATS && op.inputs.pitch <= STAGED_WORDS;
    takes.then_some(Grid { shared_bytes: layout.bytes, ..plain(op, info)? })
}

/// For operands of `SIZE` bytes, in lines that are padded by `SKEW` of them. The rows that it stages
/// at once do not change the bits, since each sum runs over the rows in order.
fn tensor<const SIZE: usize, const SKEW: usize>(op: &LinearSweep, info: &GpuInfo) -> Packed {
    let staging = |rows: usize| rows.min(op.batch.next_multiple_of(TENSOR_SLOTS));
    let layout =
        |rows| abi::TensorShared::new(SIZE, SKEW, op.inputs.width, op.batch, staging(rows));
    let fits = |layout: &abi::TensorShared| {
        layout.bytes <= info.shared_limit && layout.columns <= 4 * STAGED_WORDS
    };
    let abi::TensorShared { bytes, staged_rows, .. } =
        [64, 32, 16].map(layout).into_iter().find(fits)?;
    let slots = op.on_gpu.as_ref()?.slots.clone();
    let grid = Grid { shared_bytes: bytes, ..Grid::blocks(slots.len() / TENSOR_SLOTS, THREADS) };
    Some((grid, Packing { slots, staged_rows }))
}

pub(super) fn tables(device: &Device, gpu: &Gpu, op: &LinearSweep) -> Result<Tables> {
    let knobs = op.jobs.iter().map(|job| device.read(&job.objective.knobs));
    let knobs = knobs.collect::<Result<Vec<_>>>()?;
    // Thread blocks start roughly in order, so the slowest go first.
    let mut order = op.models.clone();
    order.sort_by_key(|model| std::cmp::Reverse(model.heads));
    let describe = |model: &Model| {
        let Job { objective, optimizer, .. } = &op.jobs[model.job];
        args!(abi::Model {
            optimizer: optimizer.args(0),
            parameters: optimizer.parameters,
            weights: model.weights,
            bias: model.bias,
            side: objective.side_of(model.index),
            total: objective.totals.view(model.index, 1),
            knob: knob(knobs[model.job][model.index]),
            kind: objective.loss.code().expect("`LinearSweep::new` checked the loss"),
            group: model.group,
        })
    };
    // While there are multiprocessors to spare, each model has one to itself.
    let most_models = if order.len() <= gpu.info().multiprocessors { 1 } else { usize::MAX };
    let packed = |room| device.upload(&slots(&order, room, most_models)?);
    Ok(Tables {
        models: device.upload_structs(&Vec::from_iter(order.iter().map(describe)))?,
        slots: device.upload(&slots(&order, TENSOR_SLOTS, usize::MAX)?)?,
        clustered: device.upload(&slots(&order, CLUSTER_SLOTS, CLUSTER_MODELS)?)?,
        packed: [packed(4)?, packed(8)?],
        scratch: device.zeros(order.len() * 2 * op.batch)?,
    })
}

/// Shares the models out among thread blocks of `room` heads, each block within one group. A block
/// takes the largest model that still fits, up to `most_models` times.
fn slots(models: &[Model], room: usize, most_models: usize) -> Result<Vec<HeadSlot>> {
    let mut waiting = BTreeMap::<usize, [VecDeque<u32>; MOST_HEADS]>::new();
    for (number, model) in (0..to_u32(models.len())?).zip(models) {
        waiting.entry(model.group).or_default()[model.heads - 1].push_back(number);
    }
    let mut slots = Vec::new();
    for by_heads in waiting.values_mut() {
        while by_heads.iter().any(|models| !models.is_empty()) {
            let start = slots.len();
            for _ in 0..most_models {
                let mut sizes = (1..=MOST_HEADS.min(start + room - slots.len())).rev();
                let next = sizes.find_map(|heads| Some((by_heads[heads - 1].pop_front()?, heads)));
                let Some((number, heads)) = next else { break };
                slots.extend((0..).take(heads).map(|head| HeadSlot { model: number, head }));
            }
            slots.resize(start + room, HeadSlot { head: u32::MAX, ..slots[start] });
        }
    }
    Ok(slots)
}

pub(super) fn run(op: &LinearSweep, launch: &Launch<'_>) -> Result<()> {
    let tables = op.on_gpu.as_ref().expect("the op was built for a GPU");
    let packing = launch.settings::<Packing>();
    let needs_means = op.jobs.iter().any(|job| job.objective.loss.spec().batch_means);
    // However small the batch, a step's barriers and latencies cost as much as some thousand
    // inputs.
    let waves = launch.grid.blocks.div_ceil(launch.gpu.info().multiprocessors);
    let inputs = op.batch * op.inputs.width / launch.grid.cluster as usize;
    let steps = (WORK_FOR_A_LAUNCH / (waves * (inputs + 4_000))).max(1);
    for first_step in (0..op.rates.len()).step_by(steps) {
        let args = args!(abi::SweepArgs {
            inputs: op.inputs.args(),
            models: tables.models,
            slots: packing.map(|packing| &packing.slots),
            samples: op.samples.buffer,
            rates: op.rates,
            scratch: tables.scratch,
            total: op.samples.total,
            batch: op.batch,
            first_step,
            end_step: op.rates.len().min(first_step + steps),
            scale: op.scale,
            two_passes: needs_means && op.batch > CHUNK_ROWS,
            staged_rows: packing.map_or(0, |packing| packing.staged_rows),
        });
        // SAFETY: `LinearSweep::new` held each model's parameters, side data and rows to their
        // buffers, which `op.jobs` keeps alive, and there is a rate for each step.
        unsafe { launch.queue(&args) }?;
    }
    Ok(())
}
