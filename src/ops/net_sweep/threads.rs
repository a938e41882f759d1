//! Deals the models to the CPU's threads. Each takes its own through the whole epoch, a pack at a time.
//! A pack reads the same rows, so it shares the gathering, and its state stays in the cache.

use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;

use super::layout::{Job, Model, NetSweep, Nets};
use crate::ops::fused::split_off;
use crate::runtime::prelude::*;

/// The loss costs a row about as much as this many multiply-adds for each head.
const HEAD_WORK: usize = 60;

/// An op's CPU form.
pub trait Train: Sized + Sync {
    /// The room in a pack.
    const PACK: usize;

    fn share_of_pack(nets: &Nets) -> usize;

    /// # Safety
    /// No other thread touches these models' parameters, moments and totals, or writes what they read.
    unsafe fn epoch<S: Simd>(simd: S, op: &NetSweep<Self>, pack: &[Model]);
}

struct Threads<'a, T> {
    op: &'a NetSweep<T>,
    /// Each thread's models, with those that read the same rows side by side.
    models: Vec<Vec<Model>>,
    interrupt: &'a AtomicBool,
}

pub fn run<T: Train>(op: &NetSweep<T>, cpu: Cpu<'_>) {
    let work = |model: &Model| {
        let Job { nets, objective, .. } = &op.jobs[model.job];
        nets.multiply_adds() + HEAD_WORK * objective.loss.heads()
    };
    // The largest go first, each to the thread that has the least.
    let mut threads = vec![(0, Vec::new()); cpu.pool.threads().min(op.models.len())];
    for model in op.models.iter().sorted_by_key(|model| work(model)).rev() {
        let least = threads.iter_mut().min_by_key(|thread| thread.0).expect("a pool has a thread");
        least.0 += work(model);
        least.1.push(*model);
    }
    let each = op.samples.total * threads[0].0;
    let mut models = threads.into_iter().map(|thread| thread.1).collect_vec();
    models.iter_mut().for_each(|dealt| dealt.sort_by_key(|model| rows_of(op, model)));
    let tasks = models.len();
    cpu.launch(&Threads { op, models, interrupt: cpu.interrupt }, tasks, each);
}

/// Models with the same of these see the same values.
fn rows_of<T>(op: &NetSweep<T>, model: &Model) -> [usize; 4] {
    let Job { inputs, nets, .. } = &op.jobs[model.job];
    [inputs.words.pointer().addr(), model.group, nets.input().height, nets.input().width]
}

impl<T: Train> TaskKernel for Threads<'_, T> {
    /// A task is one thread's models.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, task: usize) {
        let op = self.op;
        let share = |model: &Model| T::share_of_pack(&op.jobs[model.job].nets).min(T::PACK);
        for mut alike in self.models[task].chunk_by(|a, b| rows_of(op, a) == rows_of(op, b)) {
            while !alike.is_empty() && !self.interrupt.load(Ordering::Relaxed) {
                // SAFETY: these models belong to this task.
                unsafe { T::epoch(simd, op, split_off(&mut alike, T::PACK, share)) };
            }
        }
    }
}
