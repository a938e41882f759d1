//! Launches `kernels/linear_sweep.cu` and `kernels/linear_sweep_tensor.cu`.

use super::layout::{Job, LinearSweep, Model, Tables};
use crate::device::Gpu;
use crate::ops::fused::split_off;
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("staged", "linear_sweep_staged_bytes", staged::<false>),
    &CudaVariant::new("staged", "linear_sweep_staged_floats", staged::<true>),
    &CudaVariant::new("tensor-tf32", "linear_sweep_tensor_tf32", tensor::<4, 16>)
        .at(Precision::Tf32),
    &CudaVariant::new("tensor-bf16", "linear_sweep_tensor_bf16", tensor::<2, 16>)
        .at(Precision::Bf16),
    &CudaVariant::new("tensor-f16", "linear_sweep_tensor_f16", tensor::<2, 32>).at(Precision::F16),
    &CudaVariant::new("plain", "linear_sweep_plain", plain),
];

const THREADS: u32 = 512;
/// The longest row that the staged variant holds in registers.
const MAX_WORDS: usize = 224;
/// The side of a tensor-core fragment, and so the heads that a block of the tensor variants trains.
const SLOTS: usize = 16;
/// The work that one multiprocessor gets in a launch, in inputs visited. At even one a cycle that
/// is a quarter of a second, well short of a display's watchdog. An MNIST epoch is a tenth of it.
const WORK_FOR_A_LAUNCH: usize = 250_000_000;

fn plain(op: &LinearSweep, _: &GpuInfo) -> Option<Grid> {
    Some(Grid::blocks(op.models.len(), THREADS))
}

/// Its dynamic shared memory is that of `Staged` in the kernel.
fn staged<const FLOATS: bool>(op: &LinearSweep, info: &GpuInfo) -> Option<Grid> {
    let heads = op.models.iter().map(|model| model.heads).max()?;
    let weights = heads * MAX_WORDS * if FLOATS { 1 } else { 4 } + 4;
    let pitch = (op.inputs.pitch + 15) / 32 * 32 + 16;
    let shared_bytes = 4 * (weights + op.batch * (4 + 4 + 1 + pitch));
    let takes = op.inputs.floats == FLOATS && op.inputs.pitch <= MAX_WORDS;
    takes.then_some(Grid { shared_bytes, ..plain(op, info)? })
}

/// For operands of `SIZE` bytes, in lines that are padded by `SKEW` bytes. Its dynamic shared
/// memory is that of `TensorSweep` in the kernel. The split is the rows that it stages at once,
/// which do not change the bits, since each sum runs over the rows in order.
fn tensor<const SIZE: usize, const SKEW: usize>(op: &LinearSweep, info: &GpuInfo) -> Option<Grid> {
    let [columns, batch] = [op.inputs.width, op.batch].map(|count| count.next_multiple_of(SLOTS));
    let line = |count: usize| SKEW + count * SIZE;
    let fixed = 4 * (4 * SLOTS * batch.max(64) + SLOTS) + SLOTS * line(batch);
    let blocks = op.on_gpu.as_ref()?.slots.len() / SLOTS;
    let grids = [64, 32, 16].map(|rows| batch.min(rows)).map(|split| Grid {
        blocks,
        threads: THREADS,
        shared_bytes: fixed + (SLOTS + split) * line(columns),
        split,
    });
    grids
        .into_iter()
        .find(|grid| grid.shared_bytes <= info.shared_limit && columns <= 4 * MAX_WORDS)
}

pub(super) fn tables(device: &Device, gpu: &Gpu, op: &LinearSweep) -> Result<Tables> {
    let knobs = op.jobs.iter().map(|job| device.read(&job.objective.knobs));
    let knobs = knobs.collect::<Result<Vec<_>>>()?;
    // Thread blocks start roughly in order, so the slowest go first.
    let mut order = op.models.clone();
    order.sort_by_key(|model| std::cmp::Reverse(model.heads));
    let describe = |model: &Model| {
        let Job { objective, optimizer, .. } = &op.jobs[model.job];
        args! {
            optimizer: optimizer.args(0),
            parameters: optimizer.parameters,
            weights: model.weights as u64,
            bias: model.bias as u64,
            side: objective.side_of(model.index),
            total: objective.totals.view(model.index, 1),
            knob: knobs[model.job][model.index],
            kind: objective.loss.code().expect("`LinearSweep::new` checked the loss"),
            group: model.group,
        }
    };
    Ok(Tables {
        models: device.upload(&gpu.array_of(&Vec::from_iter(order.iter().map(describe)))?)?,
        slots: device.upload(&slots(&order)?)?,
        scratch: device.zeros(order.len() * 2 * op.batch)?,
    })
}

/// Shares the models out among thread blocks of [`SLOTS`] heads, each block within one group.
fn slots(models: &[Model]) -> Result<Vec<[u32; 2]>> {
    let mut numbered = Vec::from_iter((0..to_u32(models.len())?).zip(models));
    numbered.sort_by_key(|(_, model)| model.group);
    let mut slots = Vec::new();
    for mut rest in numbered.chunk_by(|a, b| a.1.group == b.1.group) {
        while !rest.is_empty() {
            let block = split_off(&mut rest, SLOTS, |(_, model)| model.heads);
            for &(number, model) in block {
                slots.extend((0..).take(model.heads).map(|head| [number, head]));
            }
            slots.resize(slots.len().next_multiple_of(SLOTS), [block[0].0, u32::MAX]);
        }
    }
    Ok(slots)
}

pub(super) fn run(op: &LinearSweep, launch: &Launch<'_>) -> Result<()> {
    let tables = op.on_gpu.as_ref().expect("the op was built for a GPU");
    // However small the batch, a step's barriers and latencies cost as much as some thousand
    // inputs.
    let waves = launch.grid.blocks.div_ceil(launch.gpu.info().multiprocessors);
    let steps = (WORK_FOR_A_LAUNCH / (waves * (op.batch * op.inputs.width + 4_000))).max(1);
    for first_step in (0..op.rates.len()).step_by(steps) {
        let args = args! {
            inputs: op.inputs.args(),
            models: tables.models,
            slots: tables.slots,
            samples: op.samples.buffer,
            rates: op.rates,
            scratch: tables.scratch,
            total: op.samples.total,
            batch: op.batch,
            first_step,
            end_step: op.rates.len().min(first_step + steps),
            scale: op.scale,
            chunk: launch.grid.split,
        };
        // SAFETY: `LinearSweep::new` held each model's parameters, side data and rows to their
        // buffers, which `op.jobs` keeps alive, and there is a rate for each step.
        unsafe { launch.queue(&args) }?;
    }
    Ok(())
}
