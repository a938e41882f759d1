//! The op's buffers, and which entries of `H` are computed in which tile.

use super::columns::CHUNK;
use crate::runtime::prelude::*;

/// Where the weights of blocks `j <= k` lie among a chunk's.
pub const fn pair(j: usize, k: usize) -> usize {
    k * (k + 1) / 2 + j
}

pub(super) use crate::ops::abi::gram::GramTile as Tile;

pub struct Gram {
    /// `[chunk][column][CHUNK]`
    pub(super) x: Buffer<f64>,
    pub(super) chunks: usize,
    pub(super) blocks: Vec<Vec<usize>>,
    /// The blocks' columns, one block after another.
    pub(super) listed: Buffer<u32>,
    /// `[chunk][pair][CHUNK]`
    pub(super) weights: Buffer<f64>,
    /// The tiles of each of `SHAPES`.
    pub(super) tiles: Vec<Buffer<Tile>>,
    /// `[slice][order][order]`: a slice is a range of chunks.
    pub(super) partial: Buffer<f64>,
    pub(super) slices: usize,
    /// For each entry of `H`, the one that is computed in its place.
    pub(super) sources: Buffer<u32>,
    /// `[order][order]`
    pub(super) matrix: Buffer<f64>,
}

impl Gram {
    pub(super) fn order(&self) -> usize {
        self.listed.len()
    }

    pub(super) fn columns(&self) -> usize {
        self.x.len() / (self.chunks * CHUNK)
    }

    pub(super) fn pairs(&self) -> usize {
        pair(0, self.blocks.len())
    }
}

/// Two blocks: where each starts in `H`, its length, and how many first columns they share.
struct Pair {
    starts: [usize; 2],
    lens: [usize; 2],
    common: usize,
}

/// Lists the pairs of blocks in the order of [`pair`].
fn pairs(blocks: &[Vec<usize>]) -> impl Iterator<Item = Pair> {
    (0..blocks.len()).flat_map(|k| (0..=k).map(move |j| [j, k])).map(|both| Pair {
        starts: both.map(|block| blocks[..block].iter().map(Vec::len).sum()),
        lens: both.map(|block| blocks[block].len()),
        common: blocks[both[0]].iter().zip(&blocks[both[1]]).take_while(|(a, b)| a == b).count(),
    })
}

pub(super) fn tiles(
    blocks: &[Vec<usize>],
    (most_height, most_width): (usize, usize),
) -> Result<Vec<Tile>> {
    let mut tiles = Vec::new();
    for (pair, Pair { starts, lens, common }) in (0..).zip(pairs(blocks)) {
        for a in (0..lens[0]).step_by(most_height) {
            let height = most_height.min(lens[0] - a);
            let mirrored = a + height <= common;
            for b in (if mirrored { a } else { 0 }..lens[1]).step_by(most_width) {
                tiles.push(Tile {
                    pair,
                    top: to_u32(starts[0] + a)?,
                    left: to_u32(starts[1] + b)?,
                    height: to_u32(height)?,
                    width: to_u32(most_width.min(lens[1] - b))?,
                    diagonal: (mirrored && a == b).into(),
                });
            }
        }
    }
    Ok(tiles)
}

pub(super) fn sources(blocks: &[Vec<usize>], order: usize) -> Result<Vec<u32>> {
    let mut sources = vec![0; to_u32(order * order)? as usize];
    for Pair { starts: [top, left], lens, common } in pairs(blocks) {
        for (a, b) in (0..lens[0]).flat_map(|a| (0..lens[1]).map(move |b| (a, b))) {
            let (row, column) = if b < a && a < common { (b, a) } else { (a, b) };
            let source = to_u32((top + row) * order + left + column)?;
            sources[(top + a) * order + left + b] = source;
            sources[(left + b) * order + top + a] = source;
        }
    }
    Ok(sources)
}
