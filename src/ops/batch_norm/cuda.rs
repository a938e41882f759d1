//! Launches `kernels/batch_norm.cu`.

use super::{BatchNorm, BatchNormBackward, Measured};
use crate::device::{Gpu, Grid};
use crate::error::{Result, to_u32};
use crate::ops::shortcut::EpilogueArgs;
use crate::runtime::{Tensor, kernel_struct};

kernel_struct! {
    struct Planes {
        x: u64, moments: u64, partial: u64,
        tiles: u32, channels: u32, width: u32, pixels: u32, rows: u32, unused: u32,
    }
}

/// Also gives the grid: a block for each plane.
fn planes(x: &Tensor, measured: Option<&Measured>) -> Result<(Planes, Grid)> {
    let planes = Planes {
        x: x.data.address(),
        moments: measured.map_or(0, |measured| measured.moments.address()),
        partial: measured.map_or(0, |measured| measured.partial.address()),
        tiles: to_u32(x.tiles)?,
        channels: to_u32(x.shape.channels)?,
        width: to_u32(x.shape.width)?,
        pixels: to_u32(x.shape.pixels())?,
        rows: to_u32(measured.map_or(0, |measured| measured.rows))?,
        unused: 0,
    };
    // A thread takes four rows, of about four pixels if the plane has enough.
    let threads = planes.pixels.next_multiple_of(32).min(512);
    Ok((planes, Grid::blocks(x.planes(), threads)))
}

pub(super) fn forward(op: &BatchNorm, gpu: &Gpu) -> Result<()> {
    kernel_struct! {
        struct Args {
            planes: Planes, finish: EpilogueArgs, scales: u64, shifts: u64, running: u64, y: u64,
        }
    }
    let (planes, grid) = planes(&op.x, op.measured.as_ref())?;
    let args = Args {
        planes,
        finish: op.finish.args(op.y.shape)?,
        scales: op.parameters.weights.address(),
        shifts: op.parameters.bias.address(),
        running: op.running.address(),
        y: op.y.data.address(),
    };
    // SAFETY: `BatchNorm::new` held every buffer to the planes of `x`.
    unsafe {
        if op.measured.is_some() {
            gpu.launch("norm_moments_vector", grid, planes)?;
        }
        gpu.launch("norm_forward_vector", grid, args)
    }
}

pub(super) fn backward(op: &BatchNormBackward, gpu: &Gpu) -> Result<()> {
    kernel_struct! {
        struct Args {
            planes: Planes, slopes: [u64; 2], scales: u64, dscales: u64, dshifts: u64, dx: u64,
        }
    }
    let (planes, grid) = planes(&op.x, Some(&op.measured))?;
    let args = Args {
        planes,
        slopes: op.slopes.args(),
        scales: op.scales.address(),
        dscales: op.gradients.weights.address(),
        dshifts: op.gradients.bias.address(),
        dx: op.dx.data.address(),
    };
    // SAFETY: `BatchNormBackward::new` held every buffer to the planes of `x`.
    unsafe {
        gpu.launch("norm_sums_vector", grid, args)?;
        gpu.launch("norm_backward_vector", grid, args)
    }
}
