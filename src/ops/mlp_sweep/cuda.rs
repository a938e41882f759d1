//! Lays out each model's workspace, and launches `kernels/mlp_sweep.cu`.

use itertools::Itertools;

use super::layout::{Job, MlpSweep, Model, Tables};
use crate::device::Gpu;
use crate::runtime::prelude::*;

const ON_CHIP: &str = "mlp_sweep_shared";
const OFF_CHIP: &str = "mlp_sweep_global";

pub(super) const VARIANTS: Variants =
    &[&CudaVariant::new("shared", ON_CHIP, GRID), &CudaVariant::new("global", OFF_CHIP, GRID)];
/// Each launch sets the blocks and the shared memory.
const GRID: GridOf<MlpSweep> = |_, _| Some(Grid::blocks(0, 256));

/// The rows that a block takes at a time.
const ROWS: usize = 64;
/// A multiprocessor does about this many multiply-adds in a launch, which keeps it short.
const LAUNCH_WORK: usize = 1 << 31;
/// The loss, the barriers and the update cost a row about as much as this many more.
const ROW_OVERHEAD: usize = 2_000;

kernel_struct! {
    /// `Layer` in the kernel, which says what each field is.
    struct Layer {
        inputs: u32, outputs: u32, in_pitch: u32, out_pitch: u32,
        x: u32, y: u32, w: u32, first_tile: u32,
        weights: u32, bias: u32, is_first: u32, is_last: u32,
    }
}

/// The floats in a row of so many values: whole quads, one more for the bias, and an odd number of
/// them, so that eight rows lie in different banks.
fn pitch(values: usize) -> usize {
    4 * ((values.div_ceil(4) + 1) | 1)
}

/// One model's workspace. Its weights, gradients and two moments come first, then two buffers for
/// the inputs, and then the layers' outputs and as much again for their gradients.
struct Workspace {
    layers: Vec<Layer>,
    tiles: usize,
    weights: usize,
    inputs: usize,
    outputs: usize,
}

impl Workspace {
    fn new(job: &Job, index: usize) -> Result<Self> {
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
                all.layers.push(Layer {
                    inputs: to_u32(own.inputs)?,
                    outputs: to_u32(own.outputs)?,
                    in_pitch: to_u32(pitch(own.inputs))?,
                    out_pitch: to_u32(pitch(own.outputs))?,
                    x: to_u32(x)?,
                    y: to_u32(y)?,
                    w: to_u32(w)?,
                    first_tile: to_u32(all.tiles)?,
                    weights: to_u32(own.weights)?,
                    bias: to_u32(own.bias)?,
                    is_first: (number == 0).into(),
                    is_last: (number + 1 == nets.layers.len()).into(),
                });
                all.tiles += own.outputs.div_ceil(4) * (own.inputs.div_ceil(4) + 1);
                all.outputs += ROWS * pitch(own.outputs);
                w += size(&own);
                x = y;
            }
        }
        Ok(all)
    }

    fn floats(&self) -> usize {
        4 * self.weights + 2 * self.inputs + 2 * self.outputs
    }
}

pub(super) fn tables(device: &Device, gpu: &Gpu, op: &MlpSweep) -> Result<Tables> {
    let with_workspace = |&own: &Model| Ok((own, Workspace::new(&op.jobs[own.job], own.index)?));
    let mut models = op.models.iter().map(with_workspace).collect::<Result<Vec<_>>>()?;
    models.sort_by_key(|(_, workspace)| workspace.floats());
    let layers =
        device.upload(&models.iter().flat_map(|own| own.1.layers.clone()).collect_vec())?;
    let workspaces = device.zeros(models.iter().map(|own| own.1.floats()).sum())?;
    let (mut first_layer, mut first_float) = (0, 0);
    let mut structs = Vec::new();
    for (Model { job, index, group }, workspace) in &models {
        let Job { nets, inputs, rates, objective, optimizer } = &op.jobs[*job];
        structs.push(args! {
            inputs: inputs.args(),
            optimizer: optimizer.args(0),
            parameters: optimizer.parameters,
            samples: op.samples.of_group(*group).buffer,
            rates,
            knob: objective.knobs.view(*index, 1),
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
        });
        first_layer += workspace.layers.len();
        first_float += workspace.floats();
    }
    Ok(Tables {
        models: device.upload(&gpu.array_of(&structs)?)?,
        bytes: models.iter().map(|own| 4 * own.1.floats()).collect(),
        _layers: layers.cast(),
        _workspaces: workspaces,
    })
}

/// A model that is too large for shared memory goes to the other kernel.
pub(super) fn run(op: &MlpSweep, launch: &Launch<'_>) -> Result<()> {
    let Tables { models, bytes, .. } = op.on_gpu.as_ref().expect("the op was built for a GPU");
    let info = launch.gpu.info();
    let room = if launch.entry == ON_CHIP { info.shared_limit } else { 0 };
    let fitting = bytes.partition_point(|&own| own <= room);
    let words = models.len() / bytes.len();
    let largest = op.jobs.iter().map(|job| job.nets.multiply_adds()).max().unwrap_or(0);
    let waves = bytes.len().div_ceil(info.multiprocessors);
    let step_work = waves * op.batch.next_multiple_of(ROWS) * (largest + ROW_OVERHEAD);
    let rows = op.batch * (LAUNCH_WORK / step_work).max(1);
    for (entry, part) in [(ON_CHIP, 0..fitting), (OFF_CHIP, fitting..bytes.len())] {
        let Some(last) = part.clone().last() else { continue };
        let shared_bytes = if entry == ON_CHIP { bytes[last] } else { 0 };
        let grid = Grid { blocks: part.len(), shared_bytes, ..launch.grid };
        for start in (0..op.samples.total).step_by(rows) {
            let args = args! {
                models: models.view(part.start * words, part.len() * words),
                start,
                end: op.samples.total.min(start + rows),
                batch: op.batch,
            };
            // SAFETY: the constructor held each model's parameters, rates, side data and rows to
            // their buffers, which the op keeps alive, and `tables` made room for its workspace.
            unsafe { launch.gpu.launch(entry, grid, &args) }?;
        }
    }
    Ok(())
}
