//! Lays out each model's workspace for `kernels/mlp_sweep.cu`.

use itertools::Itertools;

use super::layout::{Job, MlpSweep, Model, Workspaces};
use crate::ops::abi::mlp_sweep::{self as abi, Layer, ROWS};
use crate::runtime::prelude::*;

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
        let size = |layer: &super::Layer| layer.outputs.next_multiple_of(4) * pitch(layer.inputs);
        let weights = nets.nets * nets.layers.iter().map(size).sum::<usize>();
        let inputs = ROWS * pitch(job.inputs.width);
        let mut all = Self { layers: Vec::new(), tiles: 0, weights, inputs, outputs: 0 };
        let mut w = 0;
        for net in index * nets.nets..(index + 1) * nets.nets {
            let mut x = 4 * weights;
            for (number, layer) in nets.layers.iter().map(|layer| layer.of_net(net)).enumerate() {
                let y = 4 * weights + 2 * inputs + all.outputs;
                let super::Layer { inputs, outputs, weights, bias } = layer;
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
                all.tiles += layer.outputs.div_ceil(4) * (layer.inputs.div_ceil(4) + 1);
                all.outputs += ROWS * pitch(layer.outputs);
                w += size(&layer);
                x = y;
            }
        }
        all
    }

    fn floats(&self) -> usize {
        4 * self.weights + 2 * self.inputs + 2 * self.outputs
    }
}

pub(super) fn table(device: &Device, op: &MlpSweep, models: &[Model]) -> Result<Workspaces> {
    let with_workspace = |&model: &Model| (model, Workspace::new(&op.jobs[model.job], model.index));
    let mut models = models.iter().map(with_workspace).collect_vec();
    models.sort_by_key(|(_, workspace)| workspace.floats());
    let layers = models.iter().flat_map(|(_, workspace)| workspace.layers.clone());
    let layers = device.upload_structs(&layers.collect_vec())?;
    let workspaces = device.zeros(models.iter().map(|(_, workspace)| workspace.floats()).sum())?;
    let (mut first_layer, mut first_float) = (0, 0);
    let mut structs = Vec::new();
    for (model, workspace) in &models {
        structs.push(args!(abi::Model {
            training: op.training(*model),
            layers: layers.view(first_layer, workspace.layers.len()),
            workspace: workspaces.view(first_float, workspace.floats()),
            tiles: workspace.tiles,
            weight_floats: workspace.weights,
            input_floats: workspace.inputs,
            output_floats: workspace.outputs,
            floats: workspace.floats(),
            unused: 0_u32,
        }));
        first_layer += workspace.layers.len();
        first_float += workspace.floats();
    }
    Ok(Workspaces {
        models: device.upload_structs(&structs)?,
        bytes: models.iter().map(|(_, workspace)| 4 * workspace.floats()).collect(),
        _layers: layers,
        _workspaces: workspaces,
    })
}
