//! The host's threads beside either back end, for the f64 work between one op and the next.

use std::cell::Cell;
use std::sync::Mutex;

use crate::device::{Backend, Pool};
use crate::error::Result;
use crate::runtime::Context;

pub struct Host<'a> {
    pub context: &'a Context,
    /// These threads serve beside a GPU. The CPU back end has its own.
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
        in_order(items, task, |tasks, task| self.each(tasks, task_work, task))
    }

    /// The same for long tasks of uneven length. On the CPU each has one thread and a host of its own, and so waits
    /// for no other. The last start first.
    pub fn deal<T: Send, R: Send>(
        &self,
        items: Vec<T>,
        task: impl Fn(&Host<'_>, T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let Some(open) = self.context.for_a_thread().filter(|_| items.len() > 1) else {
            return items.into_iter().map(|item| task(self, item)).collect();
        };
        let alone = |item| task(&Host::new(&open()?, 1)?, item);
        let results = in_order(items, alone, |tasks, task| {
            let left = Mutex::new((0..tasks).rev());
            let next = || left.lock().expect(SOUND).next();
            self.pool().split(tasks, usize::MAX, |_| std::iter::from_fn(next).for_each(task));
        });
        results.into_iter().collect()
    }

    fn pool(&self) -> &Pool {
        match self.context.device.backend() {
            Backend::Cpu(pool) => pool,
            Backend::Cuda(_) => &self.pool,
        }
    }

    pub fn threads(&self) -> usize {
        self.pool().threads()
    }

    fn each(&self, tasks: usize, task_work: usize, task: &(dyn Fn(usize) + Sync)) {
        let downward = self.downward.replace(!self.downward.get());
        self.pool().split(tasks, task_work, |range| match downward {
            true => range.rev().for_each(task),
            false => range.for_each(task),
        });
    }
}

const SOUND: &str = "the pool runs each task once, and passes a panic on";

/// `task` of each item. `run` gets their count, and must call its function once with each number under that.
fn in_order<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> R + Sync,
    run: impl FnOnce(usize, &(dyn Fn(usize) + Sync)),
) -> Vec<R> {
    let slots = Vec::from_iter(items.into_iter().map(|item| Mutex::new((Some(item), None))));
    run(slots.len(), &|index| {
        let mut slot = slots[index].lock().expect(SOUND);
        slot.1 = slot.0.take().map(&task);
    });
    slots.into_iter().map(|slot| slot.into_inner().expect(SOUND).1.expect(SOUND)).collect()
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
