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
mod layout;

pub use columns::{CHUNK, Columns, Run, add_up};
pub use layout::{Gram, pair};

use rand::RngExt;

use self::layout::{sources, tiles};
use crate::ops::abi;
use crate::runtime::Context;
use crate::runtime::prelude::*;

pub static INFO: OpInfo = OpInfo::new("gram", VARIANTS, cases);
const VARIANTS: Variants = &[
    &CudaVariant::new("tiled", "gram_tiled", grid::<2>),
    &CudaVariant::new("shared", "gram_shared", grid::<1>),
    &CudaVariant::new("plain", "gram_plain", grid::<1>),
];

/// A place in [`SHAPES`].
struct TileShape(usize);

/// A thread block takes one slice of one tile.
fn grid<const SHAPE: usize>(op: &Gram, _: &GpuInfo) -> Option<(Grid, TileShape)> {
    Some((Grid::blocks(op.tiles[SHAPE].len() * op.slices, 256), TileShape(SHAPE)))
}

/// The largest tile of the CPU, and then those of the CUDA variants.
const SHAPES: [(usize, usize); 3] = [(cpu::PANEL, usize::MAX), (16, 16), (64, 64)];

impl Gram {
    /// There is at least one chunk, and one listed column. The weights start at zero.
    pub fn new(device: &Device, x: &Columns, blocks: &[Vec<usize>]) -> Result<Self> {
        Self::on(device, x.buffer.clone(), x.chunks, blocks)
    }

    fn on(device: &Device, x: Buffer<f64>, chunks: usize, blocks: &[Vec<usize>]) -> Result<Self> {
        let listed = blocks.concat().into_iter().map(to_u32).collect::<Result<Vec<_>>>()?;
        let order = listed.len();
        let columns = x.len() / (chunks * CHUNK);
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

    /// Makes the op on seeded numbers.
    fn sample(f: &mut Fixture<'_>, chunks: usize, blocks: &[Vec<usize>]) -> Result<Self> {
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
}

impl Op for Gram {
    fn info(&self) -> &'static OpInfo {
        &INFO
    }

    fn work(&self) -> Work {
        Work::new(&[self.weights.len(), self.matrix.len().isqrt()], 0)
    }

    fn cpu(&self, cpu: Cpu<'_>) {
        cpu::run(self, cpu);
    }

    fn cuda(&self, launch: &Launch<'_>) -> Result<()> {
        let args = args!(abi::gram::GramArgs {
            x: self.x,
            listed: self.listed,
            weights: self.weights,
            tiles: self.tiles[launch.settings::<TileShape>().expect("`grid` gives one").0],
            partial: self.partial,
            sources: self.sources,
            matrix: self.matrix,
            chunks: self.chunks,
            columns: self.columns(),
            pairs: self.pairs(),
            order: self.order(),
            slices: self.slices,
        });
        // SAFETY: `on` held the listed columns to `x`, and made the tiles, the sources and the
        // other buffers for these blocks. The tiles are no larger than this variant's.
        unsafe {
            launch.queue(&args)?;
            launch.gpu.launch("gram_add_slices", Grid::covering(self.matrix.len()), &args)
        }
    }

    fn reference(&self, device: &Device, _: Precision) -> Result<Vec<Expected>> {
        let x = device.read(&self.x)?;
        let weights = device.read(&self.weights)?;
        let columns = self.columns();
        let pairs = self.pairs();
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
}

/// Blocks that each take the first so many columns.
pub fn nested(widths: &[usize]) -> Vec<Vec<usize>> {
    widths.iter().map(|&width| (0..width).collect()).collect()
}

fn cases(shapes: &Shapes) -> Vec<Case> {
    let case = |name: &str, chunks: usize, blocks: Vec<Vec<usize>>| {
        Case::new(name, move |f| Gram::sample(f, chunks, &blocks))
    };
    // One iteration's matrix, for a cascade whose gates have these widths. It computes one
    // triangle.
    let benchmark = |name, rows: usize, widths: [usize; 3]| {
        let chunks = rows.min(shapes.rows).div_ceil(CHUNK);
        let rows = chunks * CHUNK;
        let order: usize = widths.iter().sum();
        let doubles = rows * (widths[2] + pair(0, 3)) + order * order;
        let sizes = [&[rows], &widths[..]].concat();
        let cost = Cost::with_twin(&sizes, rows * order * (order + 1), 2 * doubles);
        case(name, chunks, nested(&widths)).benchmark(cost)
    };
    let with_last = |(width, last): (usize, usize)| (0..width).chain([last]).collect();
    vec![
        case("one", 1, nested(&[1])),
        case("many-slices", 19, nested(&[2, 5])),
        case("own-columns", 2, [(9, 17), (17, 18)].map(with_last).into()),
        case("unordered", 1, vec![vec![4, 2, 9, 0, 7], vec![], vec![4, 2, 1], vec![3]]),
        case("past-one-tile", 1, nested(&[17, 71])).tuned(true),
        case("landsat", 3, nested(&[10, 19, 28])).tuned(true),
        benchmark("landsat", 4_435, [10, 19, 28]),
        benchmark("mnist", 60_000, [17, 64, (shapes.width / 4).max(64)]),
    ]
}
