//! Launches `kernels/linear_sweep.cu` and `kernels/linear_sweep_tensor.cu`.

use super::{LinearSweep, Model};
use crate::device::{Buffer, Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::ops::batch::InputsArgs;
use crate::ops::gemm::is_built;
use crate::ops::loss::Knob;
use crate::ops::optimizer::OptimizerArgs;
use crate::runtime::{Precision, kernel_struct};

const THREADS: u32 = 512;
/// The longest row that the staged variant holds in registers.
const MAX_WORDS: usize = 224;
/// The side of a tensor-core fragment, and so the heads that a block of the tensor variants trains.
const SEATS: usize = 16;
/// The work that one multiprocessor gets in a launch, in inputs visited. At even one a cycle that
/// is a quarter of a second, well short of a display's watchdog. An MNIST epoch is a tenth of it.
const WORK_FOR_A_LAUNCH: usize = 250_000_000;

kernel_struct! {
    struct ModelArgs {
        optimizer: OptimizerArgs,
        parameters: u64, weights: u64, bias: u64, side: u64, total: u64,
        knob: Knob, kind: u32, group: u32,
    }
}

kernel_struct! {
    struct HeadSlot { model: u32, head: u32 }
}

kernel_struct! {
    struct Args {
        inputs: InputsArgs,
        models: u64, seats: u64, samples: u64, rates: u64, scratch: u64,
        total: u32, batch: u32, first_step: u32, end_step: u32,
        scale: f32, chunk: u32,
    }
}

pub(super) struct Tables {
    models: Buffer<ModelArgs>,
    seats: Buffer<HeadSlot>,
    scratch: Buffer<[f32; 4]>,
}

impl Tables {
    pub(super) fn new(device: &Device, op: &LinearSweep) -> Result<Self> {
        let knobs = op.jobs.iter().map(|job| device.read(&job.objective.knobs));
        let (knobs, rows) = (knobs.collect::<Result<Vec<_>>>()?, op.samples.total);
        // Blocks start roughly in order, so the slowest go first.
        let mut order = op.models.clone();
        order.sort_by_key(|model| std::cmp::Reverse(model.heads));
        let mut models = Vec::new();
        for model in &order {
            let super::Job { objective, optimizer, .. } = &op.jobs[model.job];
            let side = objective.side.as_ref().map(|side| side.view(model.index * rows, rows));
            models.push(ModelArgs {
                optimizer: optimizer.args(),
                parameters: optimizer.parameters.address(),
                weights: model.weights as u64,
                bias: model.bias as u64,
                side: side.map_or(0, |side| side.address()),
                total: objective.totals.view(model.index, 1).address(),
                knob: knobs[model.job][model.index],
                kind: objective.loss.code().expect("`LinearSweep::new` checked the loss"),
                group: to_u32(model.group)?,
            });
        }
        Ok(Self {
            models: device.upload(&models)?,
            seats: device.upload(&seats(&order)?)?,
            scratch: device.zeros(models.len() * 2 * op.batch)?,
        })
    }
}

/// Shares the models out among blocks of [`SEATS`] heads, each block within one group.
fn seats(models: &[Model]) -> Result<Vec<HeadSlot>> {
    let mut numbered: Vec<_> = models.iter().enumerate().collect();
    numbered.sort_by_key(|(_, model)| model.group);
    let mut blocks: Vec<(usize, Vec<HeadSlot>)> = Vec::new();
    for (number, model) in numbered {
        let number = to_u32(number)?;
        let heads = (0..to_u32(model.heads)?).map(|head| HeadSlot { model: number, head });
        match blocks.last_mut() {
            Some((group, seats)) if *group == model.group && seats.len() + model.heads <= SEATS => {
                seats.extend(heads);
            }
            _ => blocks.push((model.group, heads.collect())),
        }
    }
    let filled = blocks.into_iter().flat_map(|(_, mut seats)| {
        seats.resize(SEATS, HeadSlot { head: u32::MAX, ..seats[0] });
        seats
    });
    Ok(filled.collect())
}

/// The dynamic shared memory of `TensorSweep` in the kernel, when it stages `chunk` rows at once.
fn tensor_bytes(op: &LinearSweep, precision: Precision, chunk: usize) -> usize {
    let [columns, batch] = [op.inputs.width, op.batch].map(|count| count.next_multiple_of(SEATS));
    let skew = if precision == Precision::F16 { 32 } else { 16 };
    let line = |count: usize| skew + count * if precision == Precision::Tf32 { 4 } else { 2 };
    4 * (4 * SEATS * batch.max(64) + SEATS) + SEATS * line(batch) + (SEATS + chunk) * line(columns)
}

/// The dynamic shared memory of `Staged` in the kernel, if the rows are short enough for it.
fn staged_bytes(op: &LinearSweep) -> Option<usize> {
    let heads = op.models.iter().map(|model| model.heads).max()?;
    let weights = heads * MAX_WORDS * if op.inputs.floats { 1 } else { 4 } + 4;
    let pitch = (op.inputs.pitch + 15) / 32 * 32 + 16;
    (op.inputs.pitch <= MAX_WORDS).then_some(4 * (weights + op.batch * (4 + 4 + 1 + pitch)))
}

/// How a variant is launched.
pub(super) struct Plan {
    entry: String,
    grid: Grid,
    chunk: usize,
}

/// `None` if the variant cannot take these shapes on this card.
pub(super) fn plan(op: &LinearSweep, gpu: &Gpu, variant: &str) -> Option<Plan> {
    let (limit, precision) = (gpu.card().shared_limit, Precision::of_variant(variant));
    let mut entry = format!("linear_sweep_{}", variant.replace('-', "_"));
    let (mut grid, mut chunk) = (Grid::blocks(op.models.len(), THREADS), 0);
    if variant == "staged" {
        entry += if op.inputs.floats { "_floats" } else { "_bytes" };
        grid.shared_bytes = staged_bytes(op).filter(|&bytes| bytes <= limit)?;
    } else if precision != Precision::F32 {
        if !is_built(precision) || op.inputs.width > 4 * MAX_WORDS {
            return None;
        }
        // Each sum runs over the rows in order, so the chunk does not change the bits.
        let chunks = [64, 32, 16].map(|rows| op.batch.next_multiple_of(SEATS).min(rows));
        chunk = chunks.into_iter().find(|&rows| tensor_bytes(op, precision, rows) <= limit)?;
        grid.shared_bytes = tensor_bytes(op, precision, chunk);
        grid.blocks = op.on_gpu.as_ref()?.seats.len() / SEATS;
    }
    Some(Plan { entry, grid, chunk })
}

pub(super) fn run(op: &LinearSweep, gpu: &Gpu, variant: &str) -> Result<()> {
    let tables = op.on_gpu.as_ref().expect("the op was built for this GPU");
    let Plan { entry, grid, chunk } = plan(op, gpu, variant).expect("the variant fits");
    // However small the batch, a step's barriers and latencies cost as much as some thousand inputs.
    let waves = grid.blocks.div_ceil(gpu.card().multiprocessors);
    let steps = (WORK_FOR_A_LAUNCH / (waves * (op.batch * op.inputs.width + 4_000))).max(1);
    for first in (0..op.rates.len()).step_by(steps) {
        let args = Args {
            inputs: op.inputs.args()?,
            models: tables.models.address(),
            seats: tables.seats.address(),
            samples: op.samples.buffer.address(),
            rates: op.rates.address(),
            scratch: tables.scratch.address(),
            total: to_u32(op.samples.total)?,
            batch: to_u32(op.batch)?,
            first_step: to_u32(first)?,
            end_step: to_u32(op.rates.len().min(first + steps))?,
            scale: op.scale,
            chunk: to_u32(chunk)?,
        };
        // SAFETY: `LinearSweep::new` held each model's parameters, side data and rows to their
        // buffers, which `op.jobs` keeps alive, and there is a rate for each step.
        unsafe { gpu.launch(&entry, grid, args) }?;
    }
    Ok(())
}
