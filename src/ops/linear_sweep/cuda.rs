//! Launches `kernels/linear_sweep.cu`.

use super::LinearSweep;
use crate::device::{Buffer, Device, Gpu, Grid};
use crate::error::{Result, narrow};
use crate::ops::batch::InputsArgs;
use crate::ops::kernel_struct;
use crate::ops::loss::Knob;
use crate::ops::update::OptimiserArgs;

const THREADS: u32 = 512;
/// The longest row that the staged variant holds in registers.
const MAX_WORDS: usize = 224;
/// The work that one multiprocessor gets in a launch, in inputs visited. At even one a cycle that
/// is a quarter of a second, well short of a display's watchdog. An MNIST epoch is a tenth of it.
const WORK_FOR_A_LAUNCH: usize = 250_000_000;

kernel_struct! {
    struct ModelArgs {
        optimiser: OptimiserArgs,
        parameters: u64, weights: u64, bias: u64, side: u64, total: u64,
        knob: Knob, kind: u32, group: u32,
    }
}

kernel_struct! {
    struct Args {
        inputs: InputsArgs,
        models: u64, draws: u64, rates: u64, scratch: u64,
        total: u32, batch: u32, first_step: u32, end_step: u32,
        scale: f32, unused: u32,
    }
}

pub(super) struct Tables {
    models: Buffer<ModelArgs>,
    scratch: Buffer<[f32; 4]>,
}

impl Tables {
    pub(super) fn new(device: &Device, op: &LinearSweep) -> Result<Self> {
        let knobs = op.jobs.iter().map(|job| device.read(&job.objective.knobs));
        let (knobs, rows) = (knobs.collect::<Result<Vec<_>>>()?, op.draws.total);
        // Blocks start roughly in order, so the slowest go first.
        let mut order = op.models.clone();
        order.sort_by_key(|model| std::cmp::Reverse(model.heads));
        let mut models = Vec::new();
        for model in order {
            let super::Job { objective, optimiser, .. } = &op.jobs[model.job];
            let side = objective.side.as_ref().map(|side| side.view(model.index * rows, rows));
            models.push(ModelArgs {
                optimiser: optimiser.args(),
                parameters: optimiser.parameters.address(),
                weights: model.weights as u64,
                bias: model.bias as u64,
                side: side.map_or(0, |side| side.address()),
                total: objective.totals.view(model.index, 1).address(),
                knob: knobs[model.job][model.index],
                kind: objective.loss.code().expect("`LinearSweep::new` checked the loss"),
                group: narrow(model.group)?,
            });
        }
        Ok(Self {
            models: device.upload(&models)?,
            scratch: device.zeros(models.len() * 2 * op.batch)?,
        })
    }
}

/// The dynamic shared memory of `Staged` in the kernel, if the rows are short enough for it.
pub(super) fn staged_bytes(op: &LinearSweep) -> Option<usize> {
    let heads = op.models.iter().map(|model| model.heads).max()?;
    let weights = heads * MAX_WORDS * if op.inputs.floats { 1 } else { 4 } + 4;
    let pitch = (op.inputs.pitch + 15) / 32 * 32 + 16;
    (op.inputs.pitch <= MAX_WORDS).then_some(4 * (weights + op.batch * (4 + 4 + 1 + pitch)))
}

pub(super) fn run(op: &LinearSweep, gpu: &Gpu, variant: &str) -> Result<()> {
    let tables = op.on_gpu.as_ref().expect("the op was built for this GPU");
    let (entry, shared_bytes) = match (variant, staged_bytes(op)) {
        ("staged", Some(bytes)) if op.inputs.floats => ("linear_sweep_staged_floats", bytes),
        ("staged", Some(bytes)) => ("linear_sweep_staged_bytes", bytes),
        _ => ("linear_sweep_plain", 0),
    };
    let grid = Grid { blocks: op.models.len(), threads: THREADS, shared_bytes };
    // However small the batch, a step's barriers and latencies cost as much as some thousand inputs.
    let waves = grid.blocks.div_ceil(gpu.card().multiprocessors);
    let steps = (WORK_FOR_A_LAUNCH / (waves * (op.batch * op.inputs.width + 4_000))).max(1);
    for first in (0..op.rates.len()).step_by(steps) {
        let args = Args {
            inputs: op.inputs.args()?,
            models: tables.models.address(),
            draws: op.draws.buffer.address(),
            rates: op.rates.address(),
            scratch: tables.scratch.address(),
            total: narrow(op.draws.total)?,
            batch: narrow(op.batch)?,
            first_step: narrow(first)?,
            end_step: narrow(op.rates.len().min(first + steps))?,
            scale: op.scale,
            unused: 0,
        };
        // SAFETY: `LinearSweep::new` held each model's parameters, side data and rows to their
        // buffers, which `op.jobs` keeps alive, and there is a rate for each step.
        unsafe { gpu.launch(entry, grid, args) }?;
    }
    Ok(())
}
