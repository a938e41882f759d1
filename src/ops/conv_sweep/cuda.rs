//! Launches `kernels/conv_sweep.cu`.

use super::layout::ConvSweep;
use super::planes;
use crate::ops::abi::common::WARP;
use crate::ops::abi::conv_sweep::CONV_WARPS;
use crate::ops::net_sweep::launch::made_once;
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("tensor", "conv_sweep_tensor_3", grid::<3>),
    &CudaVariant::new("tensor-tf32", "conv_sweep_tensor_2", grid::<2>).at(Precision::Tf32),
    &CudaVariant::new("tensor-bf16", "conv_sweep_tensor_1", grid::<1>).at(Precision::Bf16),
    &CudaVariant::new("tensor-f16", "conv_sweep_tensor_2", grid::<2>).at(Precision::F16),
];

/// A multiprocessor does about this many multiply-adds in a launch, which keeps it short.
const LAUNCH_WORK: usize = 1 << 33;
/// The inputs, the loss, the barriers and the update cost a row about as much as this many more.
const ROW_OVERHEAD: usize = 30_000;

fn grid<const PLANES: usize>(op: &ConvSweep, info: &GpuInfo) -> Option<Grid> {
    let shared_bytes = planes::shared_bytes(op, PLANES, info)?;
    Some(Grid { shared_bytes, ..Grid::blocks(op.models.len(), (CONV_WARPS * WARP) as u32) })
}

pub(super) fn run(op: &ConvSweep, launch: &Launch<'_>) -> Result<()> {
    let (count, info) = (launch.precision.planes(), launch.gpu.info());
    let build = || planes::table(launch.device, op, count, info);
    let table = made_once(&op.on_gpu.planes[count - 1], build)?;
    for (grid, args) in op.launches(&table.models, (launch.grid, info), LAUNCH_WORK, ROW_OVERHEAD) {
        // SAFETY: the constructor held each model's parameters, rates, side data and rows to their
        // buffers, which the op keeps alive. The grid and the table come from the same plans.
        unsafe { launch.queue_on(grid, &args) }?;
    }
    Ok(())
}
