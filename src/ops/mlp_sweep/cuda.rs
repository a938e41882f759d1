//! Launches `kernels/mlp_sweep_tensor.cu` and `kernels/mlp_sweep.cu`.

use std::fmt::Debug;

use bytemuck::Pod;

use super::layout::{MlpSweep, Tables, Workspaces};
use super::{planes, workspace};
use crate::ops::abi::mlp_sweep::THREADS;
use crate::ops::net_sweep::Job;
use crate::ops::net_sweep::launch::made_once;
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
    let Tables { workspaces, planes: by_count, .. } = &op.on_gpu;
    let device = launch.device;
    if launch.settings::<OnTensorCores>().is_some() {
        let count = launch.precision.planes();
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

/// Takes these models through the epoch: on the variant's kernel with so much shared memory, or
/// with none on that of `global`.
fn queue<M: Pod + Debug>(
    op: &MlpSweep,
    launch: &Launch<'_>,
    models: &Buffer<M>,
    shared_bytes: Option<usize>,
) -> Result<()> {
    let grid =
        Grid { blocks: models.len(), shared_bytes: shared_bytes.unwrap_or(0), ..launch.grid };
    for (grid, args) in op.launches(models, (grid, launch.gpu.info()), LAUNCH_WORK, ROW_OVERHEAD) {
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
