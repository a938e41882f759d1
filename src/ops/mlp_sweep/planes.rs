//! Lays out each model's bf16 planes for `kernels/mlp_sweep_tensor.cu`.

use std::array;
use std::cmp::Reverse;

use itertools::{Itertools, iproduct};

use super::layout::{Layer, MlpSweep, Model, Nets, Planes};
use super::workspace;
use crate::ops::abi::mlp_sweep::{
    InputLayout, LayerLayout, ROWS, TILE_GRADIENTS, TensorLayer, TensorModel,
};
use crate::runtime::prelude::*;

/// The fewest planes that have as many bits as a precision.
pub(super) fn count(precision: Precision) -> usize {
    match precision {
        Precision::F32 => 3,
        Precision::Tf32 | Precision::F16 => 2,
        Precision::Bf16 => 1,
    }
}

/// A block's shared memory beyond the dynamic part: a kilobyte is static, and the driver keeps one.
const BLOCK_OVERHEAD: usize = 2 << 10;

/// One model's shared memory.
struct Plan {
    layers: Vec<Args<TensorLayer>>,
    rows: usize,
    tiles: usize,
    bytes: usize,
}

impl Plan {
    fn new(nets: &Nets, index: usize, planes: usize, rows: usize) -> Self {
        let bytes = InputLayout::new(planes, rows, nets.layers[0].inputs).end;
        let mut plan = Self { layers: Vec::new(), rows, tiles: 0, bytes };
        for net in index * nets.nets..(index + 1) * nets.nets {
            let (mut x, mut dx) = (0, 0);
            for (number, layer) in nets.layers.iter().enumerate() {
                let Layer { inputs, outputs, weights, bias } = layer.of_net(net);
                let is_last = usize::from(number + 1 == nets.layers.len());
                let LayerLayout { in_tiles, out_tiles, logit_pitch, w, b, y, dy, end, .. } =
                    LayerLayout::new(plan.bytes, planes, rows, inputs, outputs, is_last);
                plan.layers.push(args!(TensorLayer {
                    in_tiles,
                    out_tiles,
                    x,
                    w,
                    b,
                    y,
                    dy,
                    logit_pitch: is_last * logit_pitch,
                    dx,
                    tiles: in_tiles * out_tiles,
                    inputs,
                    outputs,
                    weights,
                    bias
                }));
                plan.tiles += in_tiles * out_tiles;
                (x, dx, plan.bytes) = (y, dy, end);
            }
        }
        plan
    }

    /// A model takes fewer rows at a time if two blocks then fit on a multiprocessor, or if
    /// one does only so. That sets the order of its sums, so the other models have no say in it.
    fn fitting(nets: &Nets, index: usize, planes: usize, info: &GpuInfo) -> Option<Self> {
        let half = (info.shared_limit + BLOCK_OVERHEAD) / 2 - BLOCK_OVERHEAD;
        iproduct!([half, info.shared_limit], [ROWS, ROWS / 2, TILE]).find_map(|(room, rows)| {
            Some(Self::new(nets, index, planes, rows)).filter(|plan| plan.bytes <= room)
        })
    }
}

pub(super) fn table(
    device: &Device,
    op: &MlpSweep,
    planes: usize,
    info: &GpuInfo,
) -> Result<Planes> {
    let plan_of = |&model: &Model| {
        let plan = Plan::fitting(&op.jobs[model.job].nets, model.index, planes, info);
        plan.map(|plan| (model, plan)).ok_or(model)
    };
    let (mut plans, too_large): (Vec<_>, Vec<_>) = op.models.iter().map(plan_of).partition_result();
    // The longest blocks start first, and the shortest then join them.
    plans.sort_by_key(|(_, plan)| Reverse(plan.tiles));
    let kept = |plan: &Plan| if op.batch > plan.rows { plan.tiles * TILE_GRADIENTS } else { 0 };
    let floats: usize = plans.iter().map(|(_, plan)| kept(plan)).sum();
    let gradients = (floats > 0).then(|| device.zeros(floats)).transpose()?;
    let mut first_float = 0;
    let mut structs = Vec::new();
    for (model, plan) in &plans {
        let all_gradients = gradients.as_ref().filter(|_| kept(plan) > 0);
        structs.push(args!(TensorModel {
            training: op.training(*model),
            layers: array::from_fn(|number| plan.layers.get(number)),
            gradients: all_gradients.map(|all| all.view(first_float, kept(plan))),
            tiles: plan.tiles,
            rows: plan.rows,
        }));
        first_float += kept(plan);
    }
    let rest = (!too_large.is_empty()).then(|| workspace::table(device, op, &too_large));
    Ok(Planes {
        models: (!structs.is_empty()).then(|| device.upload_structs(&structs)).transpose()?,
        bytes: plans.iter().map(|(_, plan)| plan.bytes).max().unwrap_or(0),
        too_large: rest.transpose()?,
        _gradients: gradients,
    })
}
