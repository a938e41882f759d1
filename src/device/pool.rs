//! Fork and join for ops that last microseconds.
//!
//! A LeNet step forks about twenty times in under a millisecond. A work-stealing pool would sleep
//! between forks, and move a tile's activations from core to core. Here part `i` of every op goes
//! to thread `i`, and threads spin for a moment before they park.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle};

use crate::error::{Error, Result};

const IDLE: u8 = 0;
const POSTED: u8 = 1;
const RUNNING: u8 = 2;
const PANICKED: u8 = 3;
const STOP: u8 = 4;

/// A thread is worth waking for this much work, counted roughly in multiply-adds.
const WORK_FOR_A_THREAD: usize = 40_000;
const SPINS: u32 = 2_000;
const YIELDS: u32 = 500;

type Job = dyn Fn(usize) + Sync;

/// One worker's mailbox, on cache lines of its own.
#[repr(align(128))]
struct Slot {
    state: AtomicU8,
    job: UnsafeCell<Option<*const Job>>,
}

// SAFETY: the owner writes `job` only while the worker is not RUNNING and nothing is POSTED, and
// the worker reads it only while RUNNING. The job itself is `Sync`.
unsafe impl Sync for Slot {}
// SAFETY: as for `Sync`.
unsafe impl Send for Slot {}

/// The calling thread, and `threads - 1` workers.
pub struct Pool {
    workers: Vec<(Arc<Slot>, JoinHandle<()>)>,
    one_caller: PhantomData<*const ()>,
}

impl Pool {
    pub fn new(threads: usize) -> Result<Self> {
        let mut pool = Self { workers: Vec::new(), one_caller: PhantomData };
        for part in 1..threads {
            let slot = Arc::new(Slot { state: AtomicU8::new(IDLE), job: UnsafeCell::new(None) });
            let theirs = slot.clone();
            let handle =
                thread::Builder::new().spawn(move || serve(&theirs, part)).map_err(|e| {
                    Error::Failed(format!("cannot start thread {part}: {e}. Use fewer threads."))
                })?;
            pool.workers.push((slot, handle));
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Cuts `0..tasks` into one range for each thread that the work can keep busy, and returns
    /// when `run` has had them all. A result must never depend on where the cuts fall.
    pub fn split(&self, tasks: usize, task_work: usize, run: impl Fn(Range<usize>) + Sync) {
        let worthwhile = tasks.saturating_mul(task_work) / WORK_FOR_A_THREAD;
        let parts = self.threads().min(tasks).min(worthwhile);
        if parts <= 1 {
            return run(0..tasks);
        }
        let job = |part: usize| run(tasks * part / parts..tasks * (part + 1) / parts);
        let borrowed: &(dyn Fn(usize) + Sync) = &job;
        // SAFETY: only the lifetime is erased. Below, every posted part is taken back or waited
        // for before this function returns or unwinds.
        let erased: *const Job = unsafe { std::mem::transmute(borrowed) };
        let workers = &self.workers[..parts - 1];
        for (slot, handle) in workers {
            // SAFETY: the last `split` left this worker neither RUNNING nor POSTED.
            unsafe { *slot.job.get() = Some(erased) };
            slot.state.store(POSTED, Release);
            handle.thread().unpark();
        }
        let attempt = |part| catch_unwind(AssertUnwindSafe(|| job(part)));
        let mut outcome = attempt(0);
        for (index, (slot, _)) in workers.iter().enumerate() {
            // A worker that has not started may have no core to run on: do its part here.
            if slot.state.compare_exchange(POSTED, IDLE, Acquire, Relaxed).is_ok() {
                outcome = outcome.and(attempt(index + 1));
            }
            let mut waited = 0;
            while slot.state.load(Acquire) == RUNNING {
                pause(&mut waited);
            }
            if slot.state.load(Relaxed) == PANICKED {
                outcome = Err(Box::new("a worker thread panicked"));
            }
        }
        if let Err(panic) = outcome {
            resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for (slot, handle) in self.workers.drain(..) {
            slot.state.store(STOP, Release);
            handle.thread().unpark();
            // A worker catches its panics, so there is nothing to report.
            let _ = handle.join();
        }
    }
}

fn pause(waited: &mut u32) {
    *waited = waited.saturating_add(1);
    if *waited < SPINS { std::hint::spin_loop() } else { thread::yield_now() }
}

fn serve(slot: &Slot, part: usize) {
    let mut waited = 0;
    loop {
        match slot.state.load(Relaxed) {
            STOP => return,
            POSTED if slot.state.compare_exchange(POSTED, RUNNING, Acquire, Relaxed).is_ok() => {
                // SAFETY: while this slot is RUNNING, `split` keeps the job alive and unchanged.
                let job = unsafe { (*slot.job.get()).map(|job| &*job) };
                let done = catch_unwind(AssertUnwindSafe(|| job.map(|job| job(part))));
                slot.state.store(if done.is_ok() { IDLE } else { PANICKED }, Release);
                waited = 0;
            }
            _ if waited < SPINS + YIELDS => pause(&mut waited),
            _ => {
                thread::park();
                waited = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[test]
    fn every_task_runs_once_with_more_threads_than_cores() {
        let pool = Pool::new(7).unwrap();
        for tasks in (0..40).cycle().take(2_000) {
            let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            pool.split(tasks, usize::MAX, |range| {
                range.for_each(|task| _ = counts[task].fetch_add(1, Relaxed));
            });
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn a_panic_in_any_part_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(3).unwrap();
        for bad in 0..3 {
            let split = || pool.split(3, usize::MAX, |range| assert_ne!(range.start, bad));
            assert!(catch_unwind(AssertUnwindSafe(split)).is_err());
        }
        let total = AtomicUsize::new(0);
        pool.split(9, usize::MAX, |range| _ = total.fetch_add(range.len(), Relaxed));
        assert_eq!(total.into_inner(), 9);
    }
}
