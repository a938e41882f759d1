//! Plans and launches the `wgmma` variants, which read packed copies of a pass's operands.

use super::divisor::divisor;
use super::layer::{Gemm, Pass};
use super::slices::{slice_length, slices};
use crate::ops::abi::gemm_padded::PaddedArgs;
use crate::ops::abi::gemm_wgmma::{
    FORWARD, INPUT_GRADIENT, PackedOperand, WEIGHT_GRADIENT, WgmmaArgs,
};
use crate::runtime::prelude::*;

/// A convolution with fewer rows in its result never earns back the unfolding of its input.
const LEAST_UNFOLDED_ROWS: usize = 32;
/// The copies of one pass may take this share of the GPU's memory.
const MEMORY_SHARE: usize = 16;

/// The sizes of the copies. `kernels/gemm_packed.cuh` has the layout.
pub(super) struct Packed {
    products: usize,
    steps: usize,
    /// The rows of A and the columns of B, in whole tiles.
    lines: [usize; 2],
    /// The bytes of k in one step of a line, and its planes.
    line_bytes: usize,
    planes: usize,
}

impl Packed {
    fn bytes(&self) -> [usize; 2] {
        self.lines.map(|lines| self.products * self.steps * lines * self.planes * self.line_bytes)
    }
}

/// A block has a warpgroup that produces, and one for each 64 rows of its tile that consumes.
pub(super) fn plan(
    op: &Gemm,
    info: &GpuInfo,
    precision: Precision,
    consumers: usize,
) -> Option<(Grid, Packed)> {
    let (planes, line_bytes, depth) = match precision {
        Precision::F32 => (3, 64, 32),
        Precision::Tf32 => (1, 128, 32),
        Precision::Bf16 | Precision::F16 => (1, 128, 64),
    };
    let tile = [64 * consumers, if planes == 1 { 128 * consumers } else { 128 }];
    let [m, n, k] = op.sizes();
    let [down, across] = [m.div_ceil(tile[0]), n.div_ceil(tile[1])];
    let packed = Packed {
        products: op.x.models * slices(op),
        steps: slice_length(op).min(k).div_ceil(depth),
        lines: [down * tile[0], across * tile[1]],
        line_bytes,
        planes,
    };
    let pays = op.geometry.is_linear() || op.rows_of_a_model() >= LEAST_UNFOLDED_ROWS;
    let fits = packed.bytes().iter().sum::<usize>() <= info.memory / MEMORY_SHARE;

    let cluster = 2 - down % 2;
    let resident = op.multiprocessors.unwrap_or(info.multiprocessors) * (2 / consumers);
    let blocks = (packed.products * down * across).min((resident / cluster).max(1) * cluster);
    let grid = Grid::blocks(blocks, 128 * (consumers as u32 + 1));
    (pays && fits).then_some((Grid { cluster: cluster as u32, overlaps: true, ..grid }, packed))
}

/// Queues the packing, and extends the GEMM's argument by where the copies are.
pub(super) fn copy_operands(
    op: &Gemm,
    launch: &Launch<'_>,
    packed: &Packed,
    base: Args<PaddedArgs>,
) -> Result<Args<WgmmaArgs>> {
    let [left, right] = packed.bytes();
    let room = op.copies.room(launch.device, left + right)?;
    // A thread takes 16 bytes of a line.
    let blocks = packed.lines.map(|lines| lines * packed.line_bytes / 16 / 256);
    let operand = |side: usize, bytes: Buffer<u8>| {
        args!(PackedOperand { bytes, lines: packed.lines[side], blocks: divisor(blocks[side]) })
    };
    let args = args!(WgmmaArgs {
        base,
        left: operand(0, room.view(0, left)),
        right: operand(1, room.view(left, right)),
        steps: divisor(packed.steps),
        products: packed.products,
        pass: match op.pass {
            Pass::Forward => FORWARD,
            Pass::InputGradient => INPUT_GRADIENT,
            Pass::WeightGradient => WEIGHT_GRADIENT,
        },
        is_linear: op.geometry.is_linear(),
    });
    let grid = Grid::blocks(packed.products * (blocks[0] + blocks[1]) * packed.steps, 256);
    // SAFETY: `Gemm::new` held the operands to the geometry, and the copies have room for both.
    unsafe { op.copies.make(launch, "gemm_pack", grid, &args) }?;
    Ok(args)
}
