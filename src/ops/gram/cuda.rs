//! Launches `kernels/gram.cu`.

use super::Gram;
use crate::device::{Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::runtime::kernel_struct;

kernel_struct! {
    struct Args {
        x: u64, listed: u64, weights: u64, tiles: u64, partial: u64, sources: u64, matrix: u64,
        chunks: u32, columns: u32, pairs: u32, order: u32, slices: u32, unused: u32,
    }
}

pub(super) fn run(op: &Gram, gpu: &Gpu, variant: &str) -> Result<()> {
    let tiles = &op.tiles[if variant == "tiled" { 2 } else { 1 }];
    let args = Args {
        x: op.x.address(),
        listed: op.listed.address(),
        weights: op.weights.address(),
        tiles: tiles.address(),
        partial: op.partial.address(),
        sources: op.sources.address(),
        matrix: op.matrix.address(),
        chunks: to_u32(op.chunks)?,
        columns: to_u32(op.columns())?,
        pairs: to_u32(op.pairs())?,
        order: to_u32(op.order())?,
        slices: to_u32(op.slices)?,
        unused: 0,
    };
    // SAFETY: `Gram::on` held the listed columns to `x`, and made the tiles, the sources and the
    // other buffers for these blocks. The tiles are no larger than this variant's.
    unsafe {
        gpu.launch(&format!("gram_{variant}"), Grid::blocks(tiles.len() * op.slices, 256), args)?;
        gpu.launch("gram_add_slices", Grid::covering(op.matrix.len()), args)
    }
}
