//! Launches `kernels/narrow_sweep.cu`.

use super::{Model, NarrowSweep, Nets, PARAMETERS, Task};
use crate::device::{Buffer, Device, Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::ops::batch::InputsArgs;
use crate::ops::gemm::is_built;
use crate::ops::loss::{Knob, Loss};
use crate::ops::optimizer::OptimizerArgs;
use crate::runtime::{Precision, kernel_struct};

/// A block's share of a batch, until there are this many slices. Neither number depends on the
/// card or on the count of models, since they set the order of the sums.
const SLICE_ROWS: usize = 8;
const MOST_SLICES: usize = 16;
/// Scoring takes this many rows in a launch, and more of them in a block.
const SCORED_ROWS: usize = 1024;
const SCORED_SLICE_ROWS: usize = 32;

/// `Role` in the kernel.
enum Role {
    Absent,
    Whole,
    First,
    Second,
}

kernel_struct! {
    struct NetArgs {
        optimizer: OptimizerArgs,
        parameters: u64, side: u64, total: u64, scores: u64,
        starts: [u32; 8], knob: Knob, kind: u32, heads: u32, group: u32, role: u32,
    }
}

kernel_struct! {
    struct Args {
        inputs: InputsArgs,
        nets: u64, samples: u64, rate: u64, partials: u64,
        total: u32, start: u32, rows: u32, slices: u32, line: u32, scoring: u32,
        scale: f32, shift: f32,
    }
}

pub(super) struct Tables {
    /// Two nets of one group for each block.
    duos: Buffer<[NetArgs; 2]>,
    /// Those with a loss that needs the whole batch's logits first.
    ahead: Option<Buffer<[NetArgs; 2]>>,
    /// `[duo][slice][net]`: a gradient, and then a loss.
    partials: Buffer<f32>,
    /// `[model][head][batch]`, for each sweep that goes ahead.
    _logits: Vec<Option<Buffer<f32>>>,
}

fn slices(rows: usize) -> usize {
    rows.div_ceil(SLICE_ROWS).min(MOST_SLICES)
}

impl Tables {
    pub(super) fn new(device: &Device, op: &NarrowSweep) -> Result<Self> {
        let (jobs, batch) = match &op.task {
            Task::Train { jobs, batch, .. } => (&jobs[..], *batch),
            Task::Score(_) => (&[][..], 0),
        };
        let (mut knobs, mut logits, rows) = (Vec::new(), Vec::new(), op.samples.total);
        for objective in jobs.iter().map(|job| &job.objective) {
            knobs.push(device.read(&objective.knobs)?);
            let len = objective.models() * objective.loss.heads() * batch;
            logits
                .push((objective.loss == Loss::Selective).then(|| device.zeros(len)).transpose()?);
        }
        let describe = |model: &Model, net: usize| -> Result<NetArgs> {
            let Nets { ref parameters, starts, nets, heads, .. } = op.sweeps[model.sweep];
            let mut args: NetArgs = bytemuck::Zeroable::zeroed();
            let lengths =
                Nets::layers(heads).into_iter().flat_map(|(units, inputs)| [units * inputs, units]);
            for ((own, start), len) in args.starts.iter_mut().zip(starts).zip(lengths) {
                *own = to_u32(start + net * len)?;
            }
            let role = if nets == 1 {
                Role::Whole
            } else if net.is_multiple_of(2) {
                Role::First
            } else {
                Role::Second
            };
            (args.parameters, args.role) = (parameters.address(), role as u32);
            (args.heads, args.group) = (to_u32(heads)?, to_u32(model.group)?);
            let lines =
                |all: &Buffer<f32>, line| all.view(net * heads * line, heads * line).address();
            if let Task::Score(scores) = &op.task {
                return Ok(NetArgs { scores: lines(&scores.data, rows), ..args });
            }
            let (job, index) = (&jobs[model.sweep], model.index);
            Ok(NetArgs {
                optimizer: job.optimizer.args(),
                side: job
                    .objective
                    .side
                    .as_ref()
                    .map_or(0, |side| side.view(index * rows, rows).address()),
                total: job.objective.totals.view(index, 1).address(),
                scores: logits[model.sweep].as_ref().map_or(0, |all| lines(all, batch)),
                knob: knobs[model.sweep][index],
                kind: job.objective.loss.code().expect("`NarrowSweep::train` checked the loss"),
                ..args
            })
        };
        let mut duos = Vec::new();
        for pack in op.packs(2) {
            let nets =
                pack.iter().flat_map(|model| op.nets_of(model).map(|net| describe(model, net)));
            let nets = nets.collect::<Result<Vec<_>>>()?;
            let absent = NetArgs { role: Role::Absent as u32, scores: 0, ..nets[0] };
            duos.push([nets[0], nets.get(1).copied().unwrap_or(absent)]);
        }
        let early = |duo: &[NetArgs; 2]| batch > 0 && duo.iter().any(|net| net.scores != 0);
        let ahead = Vec::from_iter(duos.iter().copied().filter(early));
        Ok(Self {
            ahead: (!ahead.is_empty()).then(|| device.upload(&ahead)).transpose()?,
            partials: device.zeros((duos.len() * slices(batch) * 2 * (PARAMETERS + 1)).max(1))?,
            duos: device.upload(&duos)?,
            _logits: logits,
        })
    }
}

/// A variant's threads and shared memory, if this build and this card have it.
pub(super) fn block(gpu: &Gpu, variant: &str) -> Option<Grid> {
    let precision = Precision::of_variant(variant);
    // The kernel holds the size of its `Shared` to these.
    let (threads, kilobytes) = match precision {
        Precision::F32 if variant == "plain" => (256, 52),
        Precision::F32 => (416, 78),
        Precision::Tf32 => (448, 106),
        Precision::Bf16 | Precision::F16 => (448, 80),
    };
    let grid = Grid { blocks: 0, threads, shared_bytes: kilobytes << 10 };
    (is_built(precision) && grid.shared_bytes <= gpu.card().shared_limit).then_some(grid)
}

pub(super) fn run(op: &NarrowSweep, gpu: &Gpu, variant: &str) -> Result<()> {
    let tables = op.on_gpu.as_ref().expect("the op was built for this GPU");
    let block = block(gpu, variant).expect("the variant fits");
    let (entry, total) = (format!("narrow_sweep_{}", variant.replace('-', "_")), op.samples.total);
    let training =
        if let Task::Train { batch, rates, .. } = &op.task { Some((*batch, rates)) } else { None };
    let batch = training.map_or(SCORED_ROWS, |(batch, _)| batch);
    for (step, start) in (0..total).step_by(batch).enumerate() {
        let rows = batch.min(total - start);
        let slices =
            if training.is_some() { slices(rows) } else { rows.div_ceil(SCORED_SLICE_ROWS) };
        let args = Args {
            inputs: op.inputs.args()?,
            nets: tables.duos.address(),
            samples: op.samples.buffer.address(),
            rate: training.map_or(0, |(_, rates)| rates.view(step, 1).address()),
            partials: tables.partials.address(),
            total: to_u32(total)?,
            start: to_u32(start)?,
            rows: to_u32(rows)?,
            slices: to_u32(slices)?,
            line: to_u32(if training.is_some() { batch } else { total })?,
            scoring: training.is_none().into(),
            scale: op.scaling.scale,
            shift: op.scaling.shift,
        };
        let over = |duos: &Buffer<[NetArgs; 2]>| Grid { blocks: duos.len() * slices, ..block };
        // SAFETY: the constructors held each net's parameters, side data, scores and rows to their
        // buffers, which the op keeps alive, and `Tables::new` made room for a full batch's slices.
        unsafe {
            if let Some(ahead) = &tables.ahead {
                gpu.launch(
                    &entry,
                    over(ahead),
                    Args { nets: ahead.address(), scoring: 1, ..args },
                )?;
            }
            gpu.launch(&entry, over(&tables.duos), args)?;
            if training.is_some() {
                let blocks = 2 * tables.duos.len() * (PARAMETERS + 1).div_ceil(256);
                gpu.launch("narrow_update", Grid::blocks(blocks, 256), args)?;
            }
        }
    }
    Ok(())
}
