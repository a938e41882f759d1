//! Launches the kernels of `kernels/gemm*.cu`.

use std::fmt::Debug;

use super::divisor::divisor;
use super::layer::{Gemm, Parameters, Pass};
use super::packed::{self, Packed};
use super::rounded;
use super::slices::{slice_length, slices};
use crate::ops::abi;
use crate::runtime::prelude::*;

/// A row for `wgmma`, with so many consumers.
macro_rules! wgmma {
    ($name:literal, $entry:literal, $precision:ident, $consumers:literal, $classes:expr) => {{
        let plan: PlanOf<Gemm, (Grid, Packed)> =
            |op, info| packed::plan(op, info, Precision::$precision, $consumers);
        CudaVariant::new($name, $entry, plan).at(Precision::$precision).first_for($classes)
    }};
}

/// A table has its first rows, those that all three share, and its last. Small tiles of `wgmma` go
/// first for these classes, in f32 and in reduced precision.
macro_rules! variants {
    ([$($first:expr,)*], $f32:expr, $reduced:expr, [$($last:expr,)*]) => {&[
        $(&$first,)*
        &CudaVariant::new("tensor-tf32", "{op}_tensor_tf32", TENSOR).at(Precision::Tf32),
        &CudaVariant::new("tensor-bf16", "{op}_tensor_bf16", TENSOR).at(Precision::Bf16),
        &CudaVariant::new("tensor-f16", "{op}_tensor_f16", TENSOR).at(Precision::F16),
        &wgmma!("wgmma-f32", "gemm_wgmma_f32", F32, 2, &[HUGE]),
        &wgmma!("wgmma-tf32", "gemm_wgmma_tf32", Tf32, 2, &[HUGE]),
        &wgmma!("wgmma-bf16", "gemm_wgmma_bf16", Bf16, 2, &[HUGE]),
        &wgmma!("wgmma-f16", "gemm_wgmma_f16", F16, 2, &[HUGE]),
        &wgmma!("wgmma-small-f32", "gemm_wgmma_small_f32", F32, 1, $f32),
        &wgmma!("wgmma-small-tf32", "gemm_wgmma_small_tf32", Tf32, 1, $reduced),
        &wgmma!("wgmma-small-bf16", "gemm_wgmma_small_bf16", Bf16, 1, $reduced),
        &wgmma!("wgmma-small-f16", "gemm_wgmma_small_f16", F16, 1, $reduced),
        &pipelined("pipelined-tf32", "{op}_pipelined_tf32").at(Precision::Tf32),
        &pipelined("pipelined-bf16", "{op}_pipelined_bf16").at(Precision::Bf16),
        &pipelined("pipelined-f16", "{op}_pipelined_f16").at(Precision::F16),
        $(&$last,)*
        &CudaVariant::new("plain", "{op}_plain", elements),
    ]};
}

pub(super) const LINEAR_VARIANTS: Variants =
    variants!([TILED, TILED_8X8,], &[LARGE], &[MEDIUM, LARGE], [WARP_TILED, SHARED,]);
// A convolution's input is unfolded for `wgmma`, which takes more filters to pay.
pub(super) const CONV_VARIANTS: Variants =
    variants!([TILED, TILED_8X8,], &[LARGE], &[], [WARP_TILED, SHARED,]);
pub(super) const PADDED_VARIANTS: Variants = variants!([TILED, TILED_WIDE,], &[LARGE], &[], []);

type Row = CudaVariant<PlanOf<Gemm>>;
const SHARED: Row = Row::new("shared", "{op}_shared", tiles::<16, 16, 256>);
const TILED: Row = Row::new("tiled", "{op}_tiled", tiles::<16, 64, 64>);
const TILED_WIDE: Row = Row::new("tiled-wide", "{op}_tiled_wide", tiles::<32, 128, 64>);
const TILED_8X8: Row = Row::new("tiled-8x8", "{op}_tiled_8x8", tiles::<128, 128, 256>);
const WARP_TILED: Row =
    Row::new("warp-tiled", "{op}_warp_tiled", tiles::<128, 128, 128>).first_for(&[LARGE, HUGE]);
const TENSOR: PlanOf<Gemm> = tiles::<64, 128, 256>;

/// A thread block takes `M` x `N` of the result, over one slice of k.
fn tiles<const M: usize, const N: usize, const THREADS: u32>(
    op: &Gemm,
    _: &GpuInfo,
) -> Option<Grid> {
    let [m, n, _] = op.sizes();
    Some(Grid::blocks(op.x.models * slices(op) * m.div_ceil(M) * n.div_ceil(N), THREADS))
}

/// The settings of the variants that differ from the usual.
enum Special {
    /// A thread takes the whole of k.
    Unsliced,
    /// The kernel reads rounded copies of its operands.
    Copies,
}

type SpecialPlan = PlanOf<Gemm, (Grid, Special)>;

const fn pipelined(name: &'static str, entry: &'static str) -> CudaVariant<SpecialPlan> {
    let plan: SpecialPlan = |op, info| Some((tiles::<128, 128, 128>(op, info)?, Special::Copies));
    CudaVariant::new(name, entry, plan).first_for(&[MEDIUM, LARGE, HUGE])
}

const MEDIUM: &str = "medium";
const LARGE: &str = "large";
const HUGE: &str = "huge";
/// The classes of shapes. A medium GEMM fills a tile of 128 x 128, a large one fills a GPU with tiles
/// of about that size, and a huge one with tiles of 128 x 256.
pub const CLASSES: [&str; 4] = ["", MEDIUM, LARGE, HUGE];

/// It goes by one model's sizes, so that a model's bits do not depend on what shares its launch.
pub(super) fn class(op: &Gemm) -> &'static str {
    let (m, [_, n, k]) = (op.rows_of_a_model(), op.sizes());
    match m.min(n) >= 128 && k >= 64 {
        true if m * n * k >= 1 << 30 && m >= 512 && m * n >= 1 << 22 => HUGE,
        true if m * n * k >= 1 << 30 => LARGE,
        true => MEDIUM,
        false => "",
    }
}

/// A thread takes one element of the result.
fn elements(op: &Gemm, _: &GpuInfo) -> Option<(Grid, Special)> {
    let [m, n, _] = op.sizes();
    Some((Grid::covering(op.x.models * m * n), Special::Unsliced))
}

pub(super) fn scratch_len(op: &Gemm) -> usize {
    match slices(op) {
        1 => 0,
        slices => slices * (op.parameters.weights.len() + op.parameters.bias.len()),
    }
}

fn queue<S: Copy + Debug + 'static>(op: &Gemm, launch: &Launch<'_>, args: Args<S>) -> Result<()> {
    // SAFETY: `Gemm::new` held the three operands to the geometry, and sized the scratch for
    // these slices. `Tensor::zeros` keeps offsets within a model below 2^31.
    unsafe {
        match launch.settings() {
            Some(Special::Copies) => launch.queue(&rounded::copy_operands(op, launch, args)?),
            _ => launch.queue(&args),
        }
    }
}

pub(super) fn run(op: &Gemm, launch: &Launch<'_>) -> Result<()> {
    let Gemm { geometry, x, y, parameters: Parameters { weights, bias }, .. } = op;
    let slices = if let Some(Special::Unsliced) = launch.settings() { 1 } else { slices(op) };
    let (out, bias_out) = match op.pass {
        Pass::Forward => (y.data.clone(), None),
        Pass::InputGradient => (x.data.clone(), None),
        Pass::WeightGradient if slices == 1 => (weights.clone(), Some(bias.clone())),
        Pass::WeightGradient => {
            let biases = op.scratch.view(slices * weights.len(), slices * bias.len());
            (op.scratch.clone(), Some(biases))
        }
    };
    to_u32(op.sizes()[0])?;
    let base = args!(abi::gemm::GemmArgs {
        x,
        weights,
        bias,
        dy: y,
        out,
        bias_out,
        models: y.models,
        sharing: y.models / x.models,
        tiles: y.tiles,
        channels: x.shape.channels,
        out_height: y.shape.height,
        taps: geometry.taps(),
        slices,
        slice_length: slice_length(op),
        filters: divisor(geometry.filters),
        window: divisor(geometry.window),
        window_area: divisor(geometry.window_area()),
        width: divisor(x.shape.width),
        pixels: divisor(x.shape.pixels()),
        out_width: divisor(y.shape.width),
        positions: divisor(y.shape.pixels()),
    });
    let padded = args!(abi::gemm_padded::PaddedArgs {
        base,
        epilogue: op.epilogue.args(y.shape),
        stride: divisor(geometry.stride),
        height: x.shape.height,
        padding: geometry.padding,
        biased: geometry.bias,
    });
    match launch.settings() {
        Some(packed) => queue(op, launch, packed::copy_operands(op, launch, packed, padded)?),
        None if geometry.is_padded() => queue(op, launch, padded),
        None => queue(op, launch, base),
    }?;
    if slices == 1 {
        return Ok(());
    }
    let args = args!(abi::gemm::SumSlicesArgs {
        weight_slices: out,
        bias_slices: bias_out,
        dw: weights,
        db: bias,
        weights: weights.len(),
        biases: bias.len(),
        slices,
    });
    // SAFETY: the scratch holds `slices` copies of both gradients.
    unsafe { launch.gpu.launch("sum_slices", Grid::covering(weights.len() + bias.len()), &args) }
}
