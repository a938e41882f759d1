//! Launches `kernels/mlp_sweep_tensor.cu` and `kernels/mlp_sweep.cu`.

use std::fmt::Debug;
use std::sync::OnceLock;

use bytemuck::Pod;

use super::layout::{Job, MlpSweep, Tables, Workspaces};
use super::{planes, workspace};
use crate::ops::abi::mlp_sweep::{ROWS, SweepArgs, THREADS};
use crate::runtime::prelude::*;

pub(super) const VARIANTS: Variants = &[
    &CudaVariant::new("tensor", "mlp_sweep_tensor_3", tensor),
    &CudaVariant::new("tensor-tf32", "mlp_sweep_tensor_2", tensor).at(Precision::Tf32),
    &CudaVariant::new("tensor-bf16", "mlp_sweep_tensor_1", tensor).at(Precision::Bf16),
    &CudaVariant::new("tensor-f16", "mlp_sweep_tensor_2", tensor).at(Precision::F16),
    &CudaVariant::new("shared", "mlp_sweep_shared", |_: &MlpSweep, _| Some((grid(), OnChip)))
        .first_for(&[TINY]),
    &CudaVariant::new("global", OFF_CHIP, |_: &MlpSweep, _| Some(grid())),
];
const OFF_CHIP: &str = "mlp_sweep_global";
const TINY: &str = "tiny";

/// Where no layer is larger than a tile, latency sets the cycles, and `shared` has up to a tenth
/// fewer. It loses that lead at its second wave.
pub(super) fn class(jobs: &[Job], models: usize, info: &GpuInfo) -> &'static str {
    let mut layers = jobs.iter().flat_map(|job| &job.nets.layers);
    let are_tiny = layers.all(|layer| layer.inputs.max(layer.outputs) <= TILE);
    if are_tiny && models <= info.multiprocessors { TINY } else { "" }
}

/// The variant keeps a model's workspace in shared memory, if it fits.
struct OnChip;
/// The variant keeps a model's bf16 planes in shared memory, if they fit.
struct OnTensorCores;

/// Each launch sets the blocks and the shared memory.
fn grid() -> Grid {
    Grid::blocks(0, THREADS as u32)
}

fn tensor(_: &MlpSweep, _: &GpuInfo) -> Option<(Grid, OnTensorCores)> {
    Some((grid(), OnTensorCores))
}

/// A multiprocessor does about this many multiply-adds in a launch, which keeps it short.
const LAUNCH_WORK: usize = 1 << 31;
/// The loss, the barriers and the update cost a row about as much as this many more.
const ROW_OVERHEAD: usize = 2_000;

/// A model that is too large for shared memory goes to the kernel of `global`.
pub(super) fn run(op: &MlpSweep, launch: &Launch<'_>) -> Result<()> {
    let Tables { workspaces, planes: by_count } = &op.on_gpu;
    let device = launch.device;
    if launch.settings::<OnTensorCores>().is_some() {
        let count = planes::count(launch.precision);
        let build = || planes::table(device, op, count, launch.gpu.info());
        let table = made_once(&by_count[count - 1], build)?;
        if let Some(models) = &table.models {
            queue(op, launch, models, Some(table.bytes))?;
        }
        return table.too_large.iter().try_for_each(|rest| queue(op, launch, &rest.models, None));
    }
    let Workspaces { models, bytes, .. } =
        made_once(workspaces, || workspace::table(device, op, &op.models))?;
    let room = launch.settings().map_or(0, |OnChip| launch.gpu.info().shared_limit);
    let fitting = bytes.partition_point(|&needed| needed <= room);
    if fitting > 0 {
        queue(op, launch, &models.view(0, fitting), Some(bytes[fitting - 1]))?;
    }
    if fitting < bytes.len() {
        queue(op, launch, &models.view(fitting, bytes.len() - fitting), None)?;
    }
    Ok(())
}

fn made_once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

/// Takes these models through the epoch: on the variant's kernel with so much shared memory, or
/// with none on that of `global`.
fn queue<M: Pod + Debug>(
    op: &MlpSweep,
    launch: &Launch<'_>,
    models: &Buffer<M>,
    shared_bytes: Option<usize>,
) -> Result<()> {
    let largest = op.jobs.iter().map(|job| job.nets.multiply_adds()).max().unwrap_or(0);
    let waves = op.models.len().div_ceil(launch.gpu.info().multiprocessors);
    let step_work = waves * op.batch.next_multiple_of(ROWS) * (largest + ROW_OVERHEAD);
    let rows = op.batch * (LAUNCH_WORK / step_work).max(1);
    let grid =
        Grid { blocks: models.len(), shared_bytes: shared_bytes.unwrap_or(0), ..launch.grid };
    for start in (0..op.samples.total).step_by(rows) {
        let end = op.samples.total.min(start + rows);
        let args = args!(SweepArgs { models, start, end, batch: op.batch });
        // SAFETY: the constructor held each model's parameters, rates, side data and rows to their
        // buffers, which the op keeps alive. The table is the kernel's, and has room for each model.
        unsafe {
            match shared_bytes {
                Some(_) => launch.queue_on(grid, &args),
                None => launch.gpu.launch(OFF_CHIP, grid, &args),
            }
        }?;
    }
    Ok(())
}
