//! Launches the kernels of `kernels/gemm*.cu`.

use std::fmt::Debug;

use super::divisor::divisor;
use super::layer::{Gemm, Parameters, Pass};
use super::rounded;
use crate::ops::abi;
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("tiled", "{op}_tiled", tiles::<16, 64, 64>),
    &CudaVariant::new("tiled-8x8", "{op}_tiled_8x8", tiles::<128, 128, 256>),
    &CudaVariant::new("warp-tiled", "{op}_warp_tiled", tiles::<128, 128, 128>).first_for(&[LARGE]),
    &CudaVariant::new("tensor-tf32", "{op}_tensor_tf32", TENSOR).at(Precision::Tf32),
    &CudaVariant::new("tensor-bf16", "{op}_tensor_bf16", TENSOR).at(Precision::Bf16),
    &CudaVariant::new("tensor-f16", "{op}_tensor_f16", TENSOR).at(Precision::F16),
    &pipelined("pipelined-tf32", "{op}_pipelined_tf32").at(Precision::Tf32),
    &pipelined("pipelined-bf16", "{op}_pipelined_bf16").at(Precision::Bf16),
    &pipelined("pipelined-f16", "{op}_pipelined_f16").at(Precision::F16),
    &CudaVariant::new("shared", "{op}_shared", tiles::<16, 16, 256>),
    &CudaVariant::new("plain", "{op}_plain", elements),
];
pub(super) const PADDED_VARIANTS: Variants = &[
    &CudaVariant::new("tiled", "{op}_tiled", tiles::<16, 64, 64>),
    &CudaVariant::new("tiled-wide", "{op}_tiled_wide", tiles::<32, 128, 64>),
    &CudaVariant::new("tensor-tf32", "{op}_tensor_tf32", TENSOR).at(Precision::Tf32),
    &CudaVariant::new("tensor-bf16", "{op}_tensor_bf16", TENSOR).at(Precision::Bf16),
    &CudaVariant::new("tensor-f16", "{op}_tensor_f16", TENSOR).at(Precision::F16),
    &pipelined("pipelined-tf32", "{op}_pipelined_tf32").at(Precision::Tf32),
    &pipelined("pipelined-bf16", "{op}_pipelined_bf16").at(Precision::Bf16),
    &pipelined("pipelined-f16", "{op}_pipelined_f16").at(Precision::F16),
    &CudaVariant::new("plain", "{op}_plain", elements),
];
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
    CudaVariant::new(name, entry, plan).first_for(&[MEDIUM, LARGE])
}

const MEDIUM: &str = "medium";
const LARGE: &str = "large";
/// The classes of shapes. A medium GEMM fills a tile of 128 x 128, and a large one fills a GPU with them.
pub const CLASSES: [&str; 3] = ["", MEDIUM, LARGE];

/// It goes by one model's sizes, so that a model's bits do not depend on what shares its launch.
pub(super) fn class(op: &Gemm) -> &'static str {
    let [m, n, k] = op.sizes();
    let m = if op.pass == Pass::InputGradient { m } else { op.geometry.filters };
    match m.min(n) >= 128 && k >= 64 {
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

/// How much of k one block takes. A weight gradient is a small matrix with a
/// long sum, so it is cut into up to 128 slices to fill the GPU. The cuts depend on one model's
/// shapes alone, so that a model's bits do not depend on what shares its launch.
fn slice_length(op: &Gemm) -> usize {
    let k = op.sizes()[2];
    match op.pass {
        Pass::WeightGradient => k.div_ceil(128).next_multiple_of(TILE).max(8 * TILE),
        _ => k,
    }
}

fn slices(op: &Gemm) -> usize {
    op.sizes()[2].div_ceil(slice_length(op))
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
    if geometry.is_padded() {
        let padded = args!(abi::gemm_padded::PaddedArgs {
            base,
            epilogue: op.epilogue.args(y.shape),
            stride: divisor(geometry.stride),
            height: x.shape.height,
            padding: geometry.padding,
            biased: geometry.bias,
        });
        queue(op, launch, padded)?;
    } else {
        queue(op, launch, base)?;
    }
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
