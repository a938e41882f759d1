//! A program on a device, with the knobs and the targets that it reads.

use std::sync::Arc;

use super::program::{Program, Step, operand};
use crate::ops::abi::traced_loss::{Instruction, Operand, TracedLoss};
use crate::ops::batch::{Sample, Samples};
use crate::runtime::prelude::*;

#[derive(Clone)]
pub struct Traced {
    pub program: Arc<Program>,
    code: Buffer<Instruction>,
    constants: Buffer<f32>,
    /// `[model][knob]`
    pub(super) knobs: Buffer<f32>,
    /// `[position][target]`
    pub(super) targets: Buffer<f32>,
    /// On a GPU, each model's room for its values where shared memory has none.
    rooms: Buffer<f32>,
    pub(in crate::ops::loss) models: usize,
}

impl Traced {
    /// Each model has a list of knobs.
    pub fn new(
        device: &Device,
        program: &Arc<Program>,
        knobs: &[&[f32]],
        targets: &Buffer<f32>,
    ) -> Result<Self> {
        assert!(knobs.iter().all(|knobs| knobs.len() == program.sizes[2]));
        Ok(Self {
            program: program.clone(),
            code: device.upload(&Vec::from_iter(program.steps.iter().map(Step::instruction)))?,
            constants: device.upload(&program.constants)?,
            knobs: device.upload(&knobs.concat())?,
            targets: targets.clone(),
            rooms: device.zeros(device.gpu().map_or(0, |_| knobs.len() * program.room_floats))?,
            models: knobs.len(),
        })
    }

    pub(in crate::ops::loss) fn suits(&self, samples: &Samples) -> bool {
        self.targets.len() == samples.total * self.program.sizes[1]
    }

    pub(in crate::ops) fn room_bytes(&self) -> usize {
        4 * self.program.room_floats
    }

    pub(in crate::ops) fn args(&self, model: usize) -> Args<TracedLoss> {
        let Program { steps, room_floats, results, sizes: [.., knobs], .. } = &*self.program;
        let [loss, gradient] =
            results.map(operand).map(|Operand { start, step }| args!(Operand { start, step }));
        args!(TracedLoss {
            code: self.code,
            constants: self.constants,
            knobs: self.knobs.view(model * knobs, *knobs),
            targets: self.targets,
            room: self.rooms.view(model * room_floats, *room_floats),
            instructions: steps.len(),
            room_floats,
            loss,
            gradient,
        })
    }
}

/// The same on the host, in f64.
pub(in crate::ops::loss) struct Reference {
    program: Arc<Program>,
    knobs: Vec<f64>,
    targets: Vec<f64>,
}

impl Reference {
    pub fn read(device: &Device, of: &Traced) -> Result<Self> {
        Ok(Self {
            program: of.program.clone(),
            knobs: widen(device, &of.knobs)?,
            targets: widen(device, &of.targets)?,
        })
    }

    pub fn loss(&self, model: usize, sample: &Sample, outputs: &[f64]) -> f64 {
        let [_, targets, knobs] = self.program.sizes;
        let given =
            [&self.targets[sample.position as usize * targets..], &self.knobs[model * knobs..]];
        self.program.reference(outputs, sample.answer, given)
    }
}
