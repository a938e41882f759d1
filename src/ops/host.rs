//! The host's threads beside either back end, for the f64 work between one op and the next.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;

use crate::device::simd::prefetch;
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
        const SOUND: &str = "the pool runs each task once, and passes a panic on";
        let slots = Vec::from_iter(items.into_iter().map(|item| Mutex::new((Some(item), None))));
        self.each(slots.len(), task_work, &|index| {
            let mut slot = slots[index].lock().expect(SOUND);
            slot.1 = slot.0.take().map(&task);
        });
        slots.into_iter().map(|slot| slot.into_inner().expect(SOUND).1.expect(SOUND)).collect()
    }

    /// [`Self::map`] of numbered items that are too large together for the caches. `memory` has the
    /// [`lines`] that each reads, which [`fetch_ahead`] asks for during the turn before.
    pub fn map_ahead<T: Send, R: Send>(
        &self,
        (items, memory): (impl IntoIterator<Item = T>, &[[Range<usize>; 2]]),
        task_work: usize,
        task: impl Fn(usize, T) -> R + Sync,
    ) -> Vec<R> {
        let step = if self.downward.get() { -1 } else { 1 };
        self.map(items.into_iter().enumerate(), task_work, |(number, item)| {
            AHEAD.set(memory.get(number.wrapping_add_signed(step)).cloned().unwrap_or_default());
            let result = task(number, item);
            AHEAD.take();
            result
        })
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

const LINE: usize = 64;

thread_local! {
    /// What this thread's next task will read, and has not been asked for yet.
    static AHEAD: Cell<[Range<usize>; 2]> = const { Cell::new([0..0, 0..0]) };
}

/// The numbers of the cache lines that hold these values.
pub fn lines<T>(values: &[T]) -> Range<usize> {
    let ends = values.as_ptr_range();
    ends.start.addr() / LINE..ends.end.addr() / LINE
}

/// Under [`Host::map_ahead`], asks for this many more cache lines. Call it little and often: a
/// core waits once some twenty are under way, and the arithmetic is meant to hide them.
#[inline(always)]
pub fn fetch_ahead(count: usize) {
    let mut ahead = AHEAD.take();
    let rest = &mut ahead[usize::from(ahead[0].is_empty())];
    let end = rest.end.min(rest.start + count);
    (rest.start..end).for_each(|line| prefetch(std::ptr::without_provenance::<u8>(line * LINE)));
    rest.start = end;
    AHEAD.set(ahead);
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
