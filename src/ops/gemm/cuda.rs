//! Launches `kernels/gemm.cu`, `kernels/gemm_padded.cu` and `kernels/gemm_tensor.cu`.

use super::{Gemm, Pass};
use crate::device::{Gpu, Grid, ptx};
use crate::error::{Result, to_u32};
use crate::ops::shortcut::EpilogueArgs;
use crate::runtime::{Op, Precision, TILE, kernel_struct};

pub(super) const VARIANTS: &[&str] =
    &["tiled", "tiled-8x8", "tensor-tf32", "tensor-bf16", "tensor-f16", "shared", "plain"];
pub(super) const PADDED_VARIANTS: &[&str] =
    &["tiled", "tiled-wide", "tensor-tf32", "tensor-bf16", "tensor-f16", "plain"];

/// Whether this build has the kernels of a precision. `kernels/tensor.cuh` has the same limits.
pub fn is_built(precision: Precision) -> bool {
    let needs = match precision {
        Precision::F32 => 0,
        Precision::F16 => 70,
        Precision::Tf32 | Precision::Bf16 => 80,
    };
    ptx::build().is_some_and(|build| build.arch >= needs)
}

/// The rows and columns of the product that one block takes, and its threads.
fn block_of(variant: &str) -> Option<(usize, usize, u32)> {
    match variant {
        "shared" => Some((16, 16, 256)),
        "tiled" => Some((16, 64, 64)),
        "tiled-wide" => Some((32, 128, 64)),
        "tiled-8x8" => Some((128, 128, 256)),
        "tensor-tf32" | "tensor-bf16" | "tensor-f16" => Some((64, 128, 256)),
        _ => None,
    }
}

kernel_struct! {
    /// Division by `value`, as `(umulhi(n, magic) + n) >> shift`.
    struct Divisor { value: u32, magic: u32, shift: u32 }
}

fn divisor(value: usize) -> Result<Divisor> {
    let value = to_u32(value)?;
    let shift = value.next_power_of_two().ilog2();
    let magic = (((1_u64 << shift) - u64::from(value)) << 32) / u64::from(value) + 1;
    Ok(Divisor { value, magic: u32::try_from(magic).expect("2^shift < 2 * value"), shift })
}

kernel_struct! {
    struct Args {
        x: u64, weights: u64, bias: u64, dy: u64, out: u64, bias_out: u64,
        models: u32, sharing: u32, tiles: u32, channels: u32, out_height: u32, taps: u32,
        slices: u32, slice_length: u32,
        filters: Divisor, window: Divisor, window_area: Divisor, width: Divisor, pixels: Divisor,
        out_width: Divisor, positions: Divisor,
        unused: u32,
    }
}

kernel_struct! {
    struct PaddedArgs {
        unpadded: Args, finish: EpilogueArgs, stride: Divisor, height: u32, padding: u32, biased: u32,
    }
}

kernel_struct! {
    struct SumSlicesArgs {
        weight_slices: u64, bias_slices: u64, dw: u64, db: u64,
        weights: u64, biases: u64, slices: u64,
    }
}

/// The sizes m, n and k of the product for one copy of `x`.
fn product(op: &Gemm) -> [usize; 3] {
    let (geometry, rows) = (op.geometry, op.y.tiles * TILE);
    let columns = rows * op.y.shape.pixels();
    match op.pass {
        Pass::Forward => [op.wide_filters(), columns, geometry.taps()],
        Pass::InputGradient => {
            let k = geometry.filters * geometry.window * geometry.window;
            [geometry.input.channels, rows * geometry.input.pixels(), k]
        }
        Pass::WeightGradient => {
            [op.wide_filters(), geometry.taps() + usize::from(geometry.bias), columns]
        }
    }
}

/// How much of k one block takes. A weight gradient is a small matrix with a
/// long sum, so it is cut into up to 128 slices to fill the card. The cuts depend on one model's
/// shapes alone, so that a model's bits do not depend on what shares its launch.
fn slice_length(op: &Gemm) -> usize {
    let k = product(op)[2];
    match op.pass {
        Pass::WeightGradient => k.div_ceil(128).next_multiple_of(TILE).max(8 * TILE),
        _ => k,
    }
}

pub(super) fn scratch_len(op: &Gemm) -> usize {
    match product(op)[2].div_ceil(slice_length(op)) {
        1 => 0,
        slices => slices * (op.parameters.weights.len() + op.parameters.bias.len()),
    }
}

pub(super) fn run(op: &Gemm, gpu: &Gpu, variant: &str) -> Result<()> {
    let ([m, n, k], geometry) = (product(op), op.geometry);
    let (weights, bias) = (&op.parameters.weights, &op.parameters.bias);
    let (slices, grid) = if let Some((rows, columns, threads)) = block_of(variant) {
        let slices = k.div_ceil(slice_length(op));
        let blocks = op.x.models * slices * m.div_ceil(rows) * n.div_ceil(columns);
        (slices, Grid::blocks(blocks, threads))
    } else {
        (1, Grid::covering(op.x.models * m * n))
    };
    let (out, bias_out) = match op.pass {
        Pass::Forward => (op.y.data.address(), 0),
        Pass::InputGradient => (op.x.data.address(), 0),
        Pass::WeightGradient if slices == 1 => (weights.address(), bias.address()),
        Pass::WeightGradient => {
            let biases = op.scratch.view(slices * weights.len(), slices * bias.len());
            (op.scratch.address(), biases.address())
        }
    };
    to_u32(m)?;
    let args = Args {
        x: op.x.data.address(),
        weights: weights.address(),
        bias: bias.address(),
        dy: op.y.data.address(),
        out,
        bias_out,
        models: to_u32(op.y.models)?,
        sharing: to_u32(op.y.models / op.x.models)?,
        tiles: to_u32(op.y.tiles)?,
        channels: to_u32(geometry.input.channels)?,
        out_height: to_u32(op.y.shape.height)?,
        taps: to_u32(geometry.taps())?,
        slices: to_u32(slices)?,
        slice_length: to_u32(slice_length(op))?,
        filters: divisor(geometry.filters)?,
        window: divisor(geometry.window)?,
        window_area: divisor(geometry.window * geometry.window)?,
        width: divisor(geometry.input.width)?,
        pixels: divisor(geometry.input.pixels())?,
        out_width: divisor(op.y.shape.width)?,
        positions: divisor(op.y.shape.pixels())?,
        unused: 0,
    };
    let entry = format!("{}_{variant}", op.info().name).replace('-', "_");
    let padded = || -> Result<_> {
        Ok(PaddedArgs {
            unpadded: args,
            finish: op.finish.args(op.y.shape)?,
            stride: divisor(geometry.stride)?,
            height: to_u32(geometry.input.height)?,
            padding: to_u32(geometry.padding)?,
            biased: geometry.bias.into(),
        })
    };
    // SAFETY: `Gemm::new` held the three operands to the geometry, and sized the scratch for
    // these slices. `Tensor::zeros` keeps offsets within a model below 2^31.
    unsafe {
        match geometry.is_padded() {
            true => gpu.launch(&entry, grid, padded()?),
            false => gpu.launch(&entry, grid, args),
        }
    }?;
    if slices == 1 {
        return Ok(());
    }
    let args = SumSlicesArgs {
        weight_slices: out,
        bias_slices: bias_out,
        dw: weights.address(),
        db: bias.address(),
        weights: weights.len() as u64,
        biases: bias.len() as u64,
        slices: slices as u64,
    };
    // SAFETY: the scratch holds `slices` copies of both gradients.
    unsafe { gpu.launch("sum_slices", Grid::covering(weights.len() + bias.len()), args) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn magic_division_is_exact(bits in 0_u32..31, value in 1_u32..1 << 31, n in 0_u32..1 << 31) {
            let by = super::divisor((value >> bits).max(1) as usize).unwrap();
            for n in [n, n / by.value * by.value, (n / by.value * by.value).saturating_sub(1)] {
                let high = ((u64::from(n) * u64::from(by.magic)) >> 32) as u32;
                prop_assert_eq!((high + n) >> by.shift, n / by.value);
            }
        }
    }
}
