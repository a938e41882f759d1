//! The host's threads beside either back end, for the f64 work between one op and the next.

use std::cell::Cell;
use std::sync::Mutex;

use super::Context;
use crate::device::{Backend, Pool};
use crate::error::Result;

pub struct Host<'a> {
    pub context: &'a Context,
    /// Beside a GPU. The CPU back end lends its own.
    pool: Pool,
    /// Passes run up and down in turn, so that each starts on what the last left in the cache.
    downward: Cell<bool>,
}

impl<'a> Host<'a> {
    pub fn new(context: &'a Context, threads: usize) -> Result<Self> {
        let threads = if context.device.gpu().is_some() { threads } else { 1 };
        Ok(Self { context, pool: Pool::new(threads)?, downward: Cell::new(false) })
    }

    /// `task` of each item, in the items' order. Each is about `task_work` multiply-adds.
    pub fn map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        task_work: usize,
        task: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        const SOUND: &str = "the pool runs each task once, and passes a panic on";
        let slots = Vec::from_iter(items.into_iter().map(|item| Mutex::new((Some(item), None))));
        self.each(slots.len(), task_work, &|index| {
            let mut slot = slots[index].lock().expect(SOUND);
            slot.1 = slot.0.take().map(&task);
        });
        slots.into_iter().map(|slot| slot.into_inner().expect(SOUND).1.expect(SOUND)).collect()
    }

    fn each(&self, tasks: usize, task_work: usize, task: &(dyn Fn(usize) + Sync)) {
        let pool = match self.context.device.backend() {
            Backend::Cpu(pool) => pool,
            Backend::Cuda(_) => &self.pool,
        };
        let downward = self.downward.replace(!self.downward.get());
        pool.split(tasks, task_work, |range| match downward {
            true => range.rev().for_each(task),
            false => range.for_each(task),
        });
    }
}

/// Runs `work`, which must be `#[inline(always)]`, with its plain loops compiled for AVX2 if the
/// processor has it. Rust neither fuses nor reorders floats, so the bits stay the same.
#[inline(always)]
pub fn widely<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return avx2.vectorize(work);
    }
    work()
}
