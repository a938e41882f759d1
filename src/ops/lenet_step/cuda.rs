//! Launches `kernels/lenet_step.cu`.

use std::mem::offset_of;

use super::layout::{FILTERS1, FILTERS2, Layer, LenetStep, MOST_CLASSES, TAPS, UNITS};
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants =
    &[&CudaVariant::new("fused", "lenet_step", |op: &LenetStep, _| {
        Some(Grid { shared_bytes: 98 << 10, ..Grid::blocks(op.batch, 512) })
    })];

/// `Record` in the kernel.
#[repr(C)]
struct Record {
    conv1_weights: [f32; 152],
    conv1_bias: [f32; 8],
    conv2_weights: [f32; FILTERS2 * FILTERS1 * TAPS],
    conv2_bias: [f32; FILTERS2],
    x0: [f32; UNITS[0]],
    x1: [f32; UNITS[1]],
    x2: [f32; UNITS[2]],
    dz1: [f32; UNITS[1]],
    dz2: [f32; UNITS[2]],
    dz3: [f32; MOST_CLASSES],
    one_and_loss: [f32; 4],
    zeros: [f32; 4],
}

macro_rules! place {
    ($field:ident) => {
        offset_of!(Record, $field) / size_of::<f32>()
    };
}

/// The kernel's `Term` for every four parameters.
fn terms(layers: &[Layer; 5]) -> Vec<[usize; 2]> {
    let one = place!(one_and_loss);
    let mut terms = vec![[place!(zeros), one]; layers[4].end / 4];
    let mut fill = |start: usize, len: usize, [vector, factor]: [usize; 2]| {
        (0..len).step_by(4).for_each(|at| terms[(start + at) / 4] = [vector + at, factor]);
    };
    let convs =
        [[place!(conv1_weights), place!(conv1_bias)], [place!(conv2_weights), place!(conv2_bias)]];
    for (layer, [weights, bias]) in layers.iter().zip(convs) {
        fill(layer.weights, layer.outputs * layer.inputs, [weights, one]);
        fill(layer.bias, layer.outputs, [bias, one]);
    }
    let linears = [[place!(x0), place!(dz1)], [place!(x1), place!(dz2)], [place!(x2), place!(dz3)]];
    for (layer, [x, dz]) in layers[2..].iter().zip(linears) {
        for output in 0..layer.outputs {
            fill(layer.weights + output * layer.inputs, layer.inputs, [x, dz + output]);
        }
        fill(layer.bias, layer.outputs, [dz, one]);
    }
    terms
}

pub(super) fn buffers(
    device: &Device,
    layers: &[Layer; 5],
    batch: usize,
) -> Result<(Buffer<f32>, Buffer<u32>)> {
    let terms = terms(layers).into_iter().flatten().map(to_u32).collect::<Result<Vec<_>>>()?;
    Ok((device.zeros(batch * size_of::<Record>() / size_of::<f32>())?, device.upload(&terms)?))
}

pub(super) fn run(op: &LenetStep, launch: &Launch<'_>) -> Result<()> {
    let count = op.optimizer.parameters.len();
    for (step, start) in (0..op.samples.total).step_by(op.batch).enumerate() {
        let rows = op.batch.min(op.samples.total - start);
        let args = args! {
            inputs: op.inputs.args(),
            optimizer: op.optimizer.args(0),
            parameters: op.optimizer.parameters,
            samples: op.samples.buffer.view(start, rows),
            rate: op.rates.view(step, 1),
            records: op.records,
            terms: op.scratch,
            total: op.objective.totals,
            starts: op.layers.map(|layer| [layer.weights, layer.bias]),
            count,
            rows,
            classes: op.layers[4].outputs,
            scale: op.scaling.scale,
            shift: op.scaling.shift,
        };
        // SAFETY: `LenetStep::new` held the rows, the answers and the parameters to their buffers,
        // and made a record for each row of a batch and a term for every four parameters.
        unsafe {
            launch.gpu.launch(&launch.entry, Grid { blocks: rows, ..launch.grid }, &args)?;
            launch.gpu.launch("lenet_update", Grid::covering(count), &args)?;
        }
    }
    Ok(())
}
