//! What the launches of both sweeps' kernels share.

use std::fmt::Debug;
use std::sync::OnceLock;

use bytemuck::Pod;

use super::layout::{Job, Model, NetSweep};
use crate::ops::abi::net_sweep::{ROWS, SweepArgs, Training};
use crate::runtime::prelude::*;

pub fn made_once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

impl<T> NetSweep<T> {
    pub(in crate::ops) fn training(&self, Model { job, index, group }: Model) -> Args<Training> {
        let Job { nets, inputs, rates, objective, optimizer } = &self.jobs[job];
        args!(Training {
            inputs: inputs.args(),
            optimizer: optimizer.args(0),
            traced: objective.traced.as_ref().map(|traced| traced.args(index)),
            parameters: optimizer.parameters,
            samples: self.samples.of_group(group).buffer,
            rates,
            knob: objective.knobs.view(index, 1).cast(),
            side: objective.side_of(index),
            total: objective.totals.view(index, 1),
            layer_count: nets.nets * nets.layers.len(),
            nets: nets.nets,
            is_softmax: objective.loss.code().is_none(),
            kind: objective.loss.code().unwrap_or(0),
            differences: nets.differences,
            unused: 0_u32,
        })
    }

    /// The launches that take these models through the epoch. A multiprocessor does about
    /// `launch_work` multiply-adds in each, and a row counts as `row_overhead` more than it has.
    /// A traced loss adds its room to the grid's shared memory, unless that would cost a wave.
    pub(in crate::ops) fn launches<M: Pod + Debug>(
        &self,
        models: &Buffer<M>,
        (grid, info): (Grid, &GpuInfo),
        launch_work: usize,
        row_overhead: usize,
    ) -> impl Iterator<Item = (Grid, Args<SweepArgs<M>>)> {
        let (total, batch) = (self.samples.total, self.batch);
        let largest = self.jobs.iter().map(|job| job.nets.multiply_adds()).max().unwrap_or(0);
        let waves = self.models.len().div_ceil(info.multiprocessors);
        let step_work = waves * batch.next_multiple_of(ROWS) * (largest + row_overhead);
        let rows = batch * (launch_work / step_work).max(1);
        let rooms = self.jobs.iter().filter_map(|job| job.objective.traced.as_ref());
        let start = grid.shared_bytes.next_multiple_of(128).max(128);
        // Of two blocks on a multiprocessor, each also has its static shared memory.
        let half = info.shared_limit / 2 - (2 << 10);
        let is_shared = start <= half && models.len() > info.multiprocessors;
        let limit = if is_shared { half } else { info.shared_limit };
        let end = rooms.map(|traced| start + traced.room_bytes()).max().filter(|&end| end <= limit);
        let (traced_room, shared_bytes) = end.map_or((0, grid.shared_bytes), |end| (start, end));
        (0..total).step_by(rows).map(move |start| {
            (
                Grid { shared_bytes, ..grid },
                args!(SweepArgs {
                    models,
                    start,
                    end: total.min(start + rows),
                    batch,
                    traced_room
                }),
            )
        })
    }
}
