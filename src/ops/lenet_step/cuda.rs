//! Launches `kernels/lenet_step.cu` and `kernels/lenet_step_sm90.cu`.

use std::mem::offset_of;

use itertools::iproduct;

use super::layout::{Layer, LenetStep};
use crate::ops::abi::lenet::{LenetArgs, Record, Term, UpdateTile};
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("cluster", "lenet_step_cluster", |op: &LenetStep, _| {
        Some(Grid { cluster: 2, ..Grid::blocks(2 * op.batch, 512) })
    }),
    &CudaVariant::new("fused", "lenet_step", |op: &LenetStep, _| Some(Grid::blocks(op.batch, 512))),
];

/// The warps in a block of `lenet_update_tiled`. With seven, its tiles are one wave of an H100.
const UPDATE_WARPS: usize = 7;

macro_rules! place {
    ($field:ident) => {
        offset_of!(Record, $field) / size_of::<f32>()
    };
}

/// A matrix of parameters, whose gradient is a record's factor for the row times its vector.
struct Product {
    first: usize,
    rows: usize,
    columns: usize,
    vector: usize,
    factor: usize,
}

fn products(layers: &[Layer; 5]) -> impl Iterator<Item = Product> {
    let sum =
        |first, columns, vector| Product { first, rows: 1, columns, vector, factor: place!(one) };
    let convs =
        [[place!(conv1_weights), place!(conv1_bias)], [place!(conv2_weights), place!(conv2_bias)]];
    let convs = layers.iter().zip(convs).map(move |(layer, [weights, bias])| {
        [
            sum(layer.weights, layer.outputs * layer.inputs, weights),
            sum(layer.bias, layer.outputs, bias),
        ]
    });
    let linears = [[place!(x0), place!(dz1)], [place!(x1), place!(dz2)], [place!(x2), place!(dz3)]];
    let linears = layers[2..].iter().zip(linears).map(move |(layer, [vector, factor])| {
        let (first, rows, columns) = (layer.weights, layer.outputs, layer.inputs);
        [Product { first, rows, columns, vector, factor }, sum(layer.bias, rows, factor)]
    });
    convs.chain(linears).flatten()
}

/// A term for every four parameters.
fn terms(layers: &[Layer; 5]) -> Vec<Term> {
    let term = |vector: usize, factor: usize| args!(Term { vector, factor }).value;
    let mut terms = vec![term(place!(zeros), place!(one)); layers[4].end / 4];
    for Product { first, rows, columns, vector, factor } in products(layers) {
        for (row, column) in iproduct!(0..rows, (0..columns).step_by(4)) {
            terms[(first + row * columns + column) / 4] = term(vector + column, factor + row);
        }
    }
    terms
}

/// A tile for each warp. One has the loss, and any after it have no work.
fn tiles(layers: &[Layer; 5]) -> Vec<UpdateTile> {
    // LeNet's sizes are far within each field's range.
    let tile = |[vector, factor, first, pitch, rows, columns]: [usize; 6]| UpdateTile {
        vector: vector as u32,
        factor: factor as u32,
        first: first as u32,
        pitch: pitch as u16,
        rows: rows as u8,
        columns: columns as u8,
    };
    let mut tiles = Vec::new();
    for Product { first, rows, columns, vector, factor } in products(layers) {
        for (row, column) in iproduct!((0..rows).step_by(4), (0..columns).step_by(16)) {
            let (first, down, across) =
                (first + row * columns + column, (rows - row).min(4), (columns - column).min(16));
            tiles.push(tile([vector + column, factor + row, first, columns, down, across]));
        }
    }
    tiles.push(tile([place!(one), place!(one), 0, 0, 0, 2]));
    tiles.resize(tiles.len().next_multiple_of(UPDATE_WARPS), tile([0; 6]));
    tiles
}

/// The records, and the table of terms with that of tiles behind it.
pub(super) fn buffers(
    device: &Device,
    layers: &[Layer; 5],
    batch: usize,
) -> Result<(Buffer<f32>, Buffer<u32>)> {
    let tables =
        [bytemuck::cast_slice(&terms(layers)), bytemuck::cast_slice(&tiles(layers))].concat();
    Ok((device.zeros(batch * size_of::<Record>() / size_of::<f32>())?, device.upload(&tables)?))
}

pub(super) fn run(op: &LenetStep, launch: &Launch<'_>) -> Result<()> {
    let count = op.optimizer.parameters.len();
    let (terms, tiles) =
        (op.scratch.view(0, count / 2), op.scratch.view(count / 2, op.scratch.len() - count / 2));
    let cluster = launch.grid.cluster as usize;
    let (update, terms, update_grid) = match cluster {
        1 => ("lenet_update", terms, Grid::covering(count)),
        _ => {
            let grid = Grid::blocks(tiles.len() / 4 / UPDATE_WARPS, 32 * UPDATE_WARPS as u32);
            ("lenet_update_tiled", tiles, Grid { overlaps: true, ..grid })
        }
    };
    for (step, start) in (0..op.samples.total).step_by(op.batch).enumerate() {
        let rows = op.batch.min(op.samples.total - start);
        let args = args!(LenetArgs {
            inputs: op.inputs.args(),
            optimizer: op.optimizer.args(0),
            parameters: op.optimizer.parameters,
            samples: op.samples.buffer.view(start, rows),
            rate: op.rates.view(step, 1),
            records: op.records.cast(),
            terms: terms.cast(),
            total: op.objective.totals,
            starts: bytemuck::cast::<_, [usize; 10]>(
                op.layers.map(|layer| [layer.weights, layer.bias])
            ),
            count,
            rows,
            classes: op.layers[4].outputs,
            scale: op.scaling.scale,
            shift: op.scaling.shift,
        });
        // A step reads its samples before it waits, and the launch before the first may write them.
        let overlaps = update_grid.overlaps && step > 0;
        // SAFETY: `LenetStep::new` held the rows, the answers and the parameters to their buffers,
        // and made a record for each row of a batch and the tables for all parameters.
        unsafe {
            launch.queue_on(Grid { blocks: cluster * rows, overlaps, ..launch.grid }, &args)?;
            launch.gpu.launch(update, update_grid, &args)?;
        }
    }
    Ok(())
}
