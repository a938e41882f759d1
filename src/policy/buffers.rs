//! The arrays that the C header keeps on the stack: which each layer uses, and how long they are.

use super::model::{Model, Step, size};
use crate::nn::Layer;

/// A net's input is in `Odd`. Its layers write to `Even` and `Odd` in turn, and the last to `Heads`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Buffer {
    Even,
    Odd,
    Heads,
}

impl Model {
    /// How many partial sums a first layer keeps in `Odd` if it reads the row itself. It does so if
    /// it is linear, and they take less room than the scaled row would.
    pub(super) fn partial_sums(&self) -> Option<usize> {
        let Some(Layer::Linear { outputs }) = self.layers.first() else { return None };
        Some(outputs.saturating_mul(8)).filter(|&sums| self.pool.is_none() && sums < self.width())
    }

    /// Each layer, with the array that it writes. It reads what the one before it wrote.
    pub(super) fn destinations(&self) -> impl Iterator<Item = (Step, Buffer)> {
        self.steps().enumerate().scan(Buffer::Odd, |buffer, (at, step)| {
            *buffer = match (step.layer, *buffer) {
                _ if at + 1 == self.layers.len() => Buffer::Heads,
                (Layer::Relu, same) => same,
                (_, Buffer::Even) => Buffer::Odd,
                _ => Buffer::Even,
            };
            Some((step, *buffer))
        })
    }
}

/// The floats in each [`Buffer`], which all of a policy's models share.
#[derive(Default)]
pub(super) struct Buffers([usize; 3]);

impl Buffers {
    /// Makes room for a model.
    pub fn reserve(&mut self, model: &Model) {
        let mut grow = |buffer: Buffer, floats: usize| {
            self.0[buffer as usize] = self.floats(buffer).max(floats);
        };
        grow(Buffer::Odd, model.partial_sums().unwrap_or(model.width()));
        for (step, buffer) in model.destinations() {
            let nets = if buffer == Buffer::Heads { model.nets.len() } else { 1 };
            grow(buffer, nets * size(step.output));
        }
    }

    pub fn floats(&self, buffer: Buffer) -> usize {
        self.0[buffer as usize]
    }

    pub fn bytes(&self) -> usize {
        4 * self.0.iter().sum::<usize>()
    }
}
