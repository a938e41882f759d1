//! A weighted Gram matrix in f64, in blocks. Each block lists columns of one tall matrix `x`, and
//! each pair of blocks has its own weight for every row:
//!
//! ```text
//! H[(j, a)][(k, b)] = sum over rows i of  weight[j, k][i] * x[i][block[j][a]] * x[i][block[k][b]]
//! ```
//!
//! `H` is symmetric. Where two blocks start with the same columns, as a cascade's gates do, that
//! corner of their pair is symmetric too. Only one half of each is computed.

mod columns;
mod cpu;
mod cuda;

pub use columns::{CHUNK, Columns, Run, add_up};

use rand::RngExt;

use super::case::{Case, Expected, Fixture};
use crate::device::simd::Cpu;
use crate::device::{Buffer, Device, Gpu};
use crate::error::{Result, to_u32};
use crate::runtime::{Context, Op, OpInfo, kernel_struct};

pub static INFO: OpInfo = OpInfo { name: "gram", cuda: &["tiled", "shared", "plain"], cases };

/// Where the weights of blocks `j <= k` lie among a chunk's.
pub const fn pair(j: usize, k: usize) -> usize {
    k * (k + 1) / 2 + j
}

kernel_struct! {
    /// A rectangle of `H`, within one pair of blocks.
    struct Tile {
        pair: u32, top: u32, left: u32, height: u32, width: u32,
        /// 1 if it starts on a diagonal, below which nothing is wanted.
        diagonal: u32,
    }
}

pub struct Gram {
    /// `[chunk][column][CHUNK]`
    x: Buffer<f64>,
    chunks: usize,
    blocks: Vec<Vec<usize>>,
    /// The blocks' columns, one block after another.
    listed: Buffer<u32>,
    /// `[chunk][pair][CHUNK]`
    weights: Buffer<f64>,
    /// The tiles of each of `SHAPES`.
    tiles: Vec<Buffer<Tile>>,
    /// `[slice][order][order]`: a slice is a range of chunks.
    partial: Buffer<f64>,
    slices: usize,
    /// For each entry of `H`, the one that is computed in its place.
    sources: Buffer<u32>,
    /// `[order][order]`
    matrix: Buffer<f64>,
}

/// The largest tile of the CPU, of the variants `plain` and `shared`, and of `tiled`.
const SHAPES: [(usize, usize); 3] = [(cpu::PANEL, usize::MAX), (16, 16), (64, 64)];

/// Two blocks: where each starts in `H`, its length, and how many first columns they share.
struct Pair {
    starts: [usize; 2],
    lens: [usize; 2],
    common: usize,
}

/// In the order of [`pair`].
fn pairs(blocks: &[Vec<usize>]) -> impl Iterator<Item = Pair> {
    (0..blocks.len()).flat_map(|k| (0..=k).map(move |j| [j, k])).map(|both| Pair {
        starts: both.map(|block| blocks[..block].iter().map(Vec::len).sum()),
        lens: both.map(|block| blocks[block].len()),
        common: blocks[both[0]].iter().zip(&blocks[both[1]]).take_while(|(a, b)| a == b).count(),
    })
}

fn tiles(blocks: &[Vec<usize>], (most_height, most_width): (usize, usize)) -> Result<Vec<Tile>> {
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

fn sources(blocks: &[Vec<usize>], order: usize) -> Result<Vec<u32>> {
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

impl Gram {
    /// There is at least one chunk, and one listed column. The weights start at zero.
    pub fn new(device: &Device, x: &Columns, blocks: &[Vec<usize>]) -> Result<Self> {
        Self::on(device, x.buffer.clone(), x.chunks, blocks)
    }

    fn on(device: &Device, x: Buffer<f64>, chunks: usize, blocks: &[Vec<usize>]) -> Result<Self> {
        let listed = blocks.concat().into_iter().map(to_u32).collect::<Result<Vec<_>>>()?;
        let (order, columns) = (listed.len(), x.len() / (chunks * CHUNK));
        assert!(order > 0 && listed.iter().all(|&column| (column as usize) < columns));
        // The cuts depend on the shapes alone, and so do the bits. A large `H` has tiles enough.
        let slices = chunks.min(if order <= 512 { 16 } else { 4 });
        let tiles = SHAPES.iter().map(|&shape| device.upload(&tiles(blocks, shape)?));
        Ok(Self {
            x,
            chunks,
            blocks: blocks.to_vec(),
            listed: device.upload(&listed)?,
            weights: device.zeros(chunks * pair(0, blocks.len()) * CHUNK)?,
            tiles: tiles.collect::<Result<_>>()?,
            partial: device.zeros(slices * order * order)?,
            slices,
            sources: device.upload(&sources(blocks, order)?)?,
            matrix: device.zeros(order * order)?,
        })
    }

    /// On seeded numbers.
    pub fn sample(f: &mut Fixture<'_>, chunks: usize, blocks: &[Vec<usize>]) -> Result<Self> {
        let mut values = |len| Vec::from_iter((0..len).map(|_| f.random.random_range(-1.0..1.0)));
        let columns = blocks.iter().flatten().max().map_or(0, |last| last + 1);
        let x: Vec<f64> = values(chunks * columns * CHUNK);
        let weights = values(chunks * pair(0, blocks.len()) * CHUNK);
        let op = Self::on(f.device, f.device.upload(&x)?, chunks, blocks)?;
        f.device.write(&op.weights, &weights)?;
        Ok(op)
    }

    /// Runs, and gives `H` for these weights, which are `[chunk][pair]`.
    pub fn under(&self, context: &Context, weights: &[Run]) -> Result<Vec<f64>> {
        context.device.write(&self.weights, bytemuck::cast_slice(weights))?;
        context.run(self)?;
        context.device.read(&self.matrix)
    }

    fn order(&self) -> usize {
        self.listed.len()
    }

    fn columns(&self) -> usize {
        self.x.len() / (self.chunks * CHUNK)
    }

    fn pairs(&self) -> usize {
        pair(0, self.blocks.len())
    }
}

impl Op for Gram {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, gpu: &Gpu, variant: &str) -> Result<()> {
        cuda::run(self, gpu, variant)
    }

    fn reference(&self, device: &Device) -> Result<Vec<Expected>> {
        let (x, weights) = (device.read(&self.x)?, device.read(&self.weights)?);
        let (columns, pairs) = (self.columns(), self.pairs());
        let listed = self.blocks.iter().enumerate();
        let listed = Vec::from_iter(listed.flat_map(|(k, list)| list.iter().map(move |&c| (k, c))));
        let entry = |(j, a): (usize, usize), (k, b): (usize, usize)| {
            let term = |row: usize| {
                let at = |of: usize, count: usize| (row / CHUNK * count + of) * CHUNK + row % CHUNK;
                weights[at(pair(j.min(k), j.max(k)), pairs)] * x[at(a, columns)] * x[at(b, columns)]
            };
            (0..self.chunks * CHUNK).map(term).sum()
        };
        let entries = listed.iter().flat_map(|&p| listed.iter().map(move |&q| entry(p, q)));
        Ok(vec![Expected::new("matrix", &self.matrix, entries.collect(), 1e-12)])
    }

    /// Of one triangle.
    fn flops(&self) -> Option<u64> {
        Some((self.chunks * CHUNK * self.order() * (self.order() + 1)) as u64)
    }
}

/// Blocks that each take the first so many columns.
pub fn nested(widths: &[usize]) -> Vec<Vec<usize>> {
    widths.iter().map(|&width| (0..width).collect()).collect()
}

fn cases() -> Vec<Case> {
    let case = |name: &str, chunks: usize, blocks: Vec<Vec<usize>>| {
        Case::new(name, move |f| Gram::sample(f, chunks, &blocks))
    };
    let own_last = |(width, own): (usize, usize)| (0..width).chain([own]).collect();
    vec![
        case("one", 1, nested(&[1])),
        case("many-slices", 19, nested(&[2, 5])),
        case("own-columns", 2, [(9, 17), (17, 18)].map(own_last).into()),
        case("unordered", 1, vec![vec![4, 2, 9, 0, 7], vec![], vec![4, 2, 1], vec![3]]),
        case("past-one-tile", 1, nested(&[17, 71])).timed(true),
        case("landsat", 3, nested(&[10, 19, 28])).timed(true),
    ]
}
