//! Lays out each model's workspace, and launches `kernels/mlp_sweep.cu`.

use itertools::Itertools;

use super::layout::{Job, MlpSweep, Model, Tables};
use crate::ops::abi::mlp_sweep::{self as abi, Layer, ROWS};
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("shared", "mlp_sweep_shared", |_: &MlpSweep, _| Some((grid(), OnChip))),
    &CudaVariant::new("global", OFF_CHIP, |_: &MlpSweep, _| Some(grid())),
];
const OFF_CHIP: &str = "mlp_sweep_global";

/// The variant keeps a model's workspace in shared memory, if it fits.
struct OnChip;

/// Each launch sets the blocks and the shared memory.
fn grid() -> Grid {
    Grid::blocks(0, abi::THREADS as u32)
}

/// A multiprocessor does about this many multiply-adds in a launch, which keeps it short.
const LAUNCH_WORK: usize = 1 << 31;
/// The loss, the barriers and the update cost a row about as much as this many more.
const ROW_OVERHEAD: usize = 2_000;

/// The floats in a row of so many values: whole quads, one more for the bias, and an odd number of
/// them, so that eight rows lie in different banks.
fn pitch(values: usize) -> usize {
    4 * ((values.div_ceil(4) + 1) | 1)
}

/// One model's workspace. Its weights, gradients and two moments come first, then two buffers for
/// the inputs, and then the layers' outputs and as much again for their gradients.
struct Workspace {
    layers: Vec<Args<Layer>>,
    tiles: usize,
    weights: usize,
    inputs: usize,
    outputs: usize,
}

impl Workspace {
    fn new(job: &Job, index: usize) -> Self {
        let nets = &job.nets;
        let size = |own: &super::Layer| own.outputs.next_multiple_of(4) * pitch(own.inputs);
        let weights = nets.nets * nets.layers.iter().map(size).sum::<usize>();
        let inputs = ROWS * pitch(job.inputs.width);
        let mut all = Self { layers: Vec::new(), tiles: 0, weights, inputs, outputs: 0 };
        let mut w = 0;
        for net in index * nets.nets..(index + 1) * nets.nets {
            let mut x = 4 * weights;
            for (number, own) in nets.layers.iter().map(|layer| layer.of_net(net)).enumerate() {
                let y = 4 * weights + 2 * inputs + all.outputs;
                let super::Layer { inputs, outputs, weights, bias } = own;
                let (in_pitch, out_pitch, first_tile) = (pitch(inputs), pitch(outputs), all.tiles);
                let (is_first, is_last) = (number == 0, number + 1 == nets.layers.len());
                all.layers.push(args!(Layer {
                    inputs,
                    outputs,
                    in_pitch,
                    out_pitch,
                    x,
                    y,
                    w,
                    first_tile,
                    weights,
                    bias,
                    is_first,
                    is_last
                }));
                all.tiles += own.outputs.div_ceil(4) * (own.inputs.div_ceil(4) + 1);
                all.outputs += ROWS * pitch(own.outputs);
                w += size(&own);
                x = y;
            }
        }
        all
    }

    fn floats(&self) -> usize {
        4 * self.weights + 2 * self.inputs + 2 * self.outputs
    }
}

pub(super) fn tables(device: &Device, op: &MlpSweep) -> Result<Tables> {
    let with_workspace = |&own: &Model| (own, Workspace::new(&op.jobs[own.job], own.index));
    let mut models = op.models.iter().map(with_workspace).collect_vec();
    models.sort_by_key(|(_, workspace)| workspace.floats());
    let layers =
        device.upload_structs(&models.iter().flat_map(|own| own.1.layers.clone()).collect_vec())?;
    let workspaces = device.zeros(models.iter().map(|own| own.1.floats()).sum())?;
    let (mut first_layer, mut first_float) = (0, 0);
    let mut structs = Vec::new();
    for (Model { job, index, group }, workspace) in &models {
        let Job { nets, inputs, rates, objective, optimizer } = &op.jobs[*job];
        structs.push(args!(abi::Model {
            inputs: inputs.args(),
            optimizer: optimizer.args(0),
            parameters: optimizer.parameters,
            samples: op.samples.of_group(*group).buffer,
            rates,
            knob: objective.knobs.view(*index, 1).cast(),
            side: objective.side_of(*index),
            total: objective.totals.view(*index, 1),
            layers: layers.view(first_layer, workspace.layers.len()),
            workspace: workspaces.view(first_float, workspace.floats()),
            layer_count: workspace.layers.len(),
            nets: nets.nets,
            tiles: workspace.tiles,
            weight_floats: workspace.weights,
            input_floats: workspace.inputs,
            output_floats: workspace.outputs,
            floats: workspace.floats(),
            is_softmax: objective.loss.code().is_none(),
            kind: objective.loss.code().unwrap_or(0),
            differences: nets.differences,
        }));
        first_layer += workspace.layers.len();
        first_float += workspace.floats();
    }
    Ok(Tables {
        models: device.upload_structs(&structs)?,
        bytes: models.iter().map(|own| 4 * own.1.floats()).collect(),
        _layers: layers,
        _workspaces: workspaces,
    })
}

/// A model that is too large for shared memory goes to the other kernel.
pub(super) fn run(op: &MlpSweep, launch: &Launch<'_>) -> Result<()> {
    let Tables { models, bytes, .. } = op.on_gpu.as_ref().expect("the op was built for a GPU");
    let info = launch.gpu.info();
    let room = launch.settings().map_or(0, |OnChip| info.shared_limit);
    let fitting = bytes.partition_point(|&own| own <= room);
    let largest = op.jobs.iter().map(|job| job.nets.multiply_adds()).max().unwrap_or(0);
    let waves = bytes.len().div_ceil(info.multiprocessors);
    let step_work = waves * op.batch.next_multiple_of(ROWS) * (largest + ROW_OVERHEAD);
    let rows = op.batch * (LAUNCH_WORK / step_work).max(1);
    for (is_on_chip, part) in [(true, 0..fitting), (false, fitting..bytes.len())] {
        let Some(last) = part.clone().last() else { continue };
        let shared_bytes = if is_on_chip { bytes[last] } else { 0 };
        let grid = Grid { blocks: part.len(), shared_bytes, ..launch.grid };
        for start in (0..op.samples.total).step_by(rows) {
            let args = args!(abi::SweepArgs {
                models: models.view(part.start, part.len()),
                start,
                end: op.samples.total.min(start + rows),
                batch: op.batch,
            });
            // SAFETY: the constructor held each model's parameters, rates, side data and rows to
            // their buffers, which the op keeps alive, and `tables` made room for its workspace.
            unsafe {
                if is_on_chip {
                    launch.queue_on(grid, &args)
                } else {
                    launch.gpu.launch(OFF_CHIP, grid, &args)
                }
            }?;
        }
    }
    Ok(())
}
