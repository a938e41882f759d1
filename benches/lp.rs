//! `cargo bench --bench lp [FILTER]`: our solver beside clarabel, both on one thread and to a gap of
//! 1e-7, and ours again on ten and a hundred times the rows. Before the timings it prints our objective,
//! iterations and peak memory. Every timed solve by clarabel must reach the same objective.

#[path = "common/clarabel.rs"]
mod clarabel;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bracket_engine::Result;
use bracket_engine::internal::LpCase;
use criterion::{Criterion, SamplingMode};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> Result<()> {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(3))
        .configure_from_args();
    for (savings, shifted) in [("lp", false), ("lp-shifted", true)] {
        let mut group = criterion.benchmark_group(savings);
        group.sampling_mode(SamplingMode::Flat);
        for rows in [4_000, 40_000, 400_000] {
            let case = LpCase::new(rows, shifted)?;
            let before = HELD.load(Relaxed);
            PEAK.store(before, Relaxed);
            let (objective, iterations) = case.solve()?;
            let megabytes = (PEAK.load(Relaxed) - before) as f64 / 1e6;
            println!(
                "{savings}/{rows}: objective {objective:.6}, {iterations} iterations, {megabytes:.2} MB"
            );
            group.bench_function(format!("{rows}/ours"), |b| {
                b.iter(|| case.solve().expect("it did before"))
            });
            for (form, program) in if rows == 4_000 { case.forms()?.into() } else { Vec::new() } {
                group.bench_function(format!("{rows}/clarabel-{form}"), |b| {
                    b.iter(|| {
                        let theirs = clarabel::minimum(&program, 1e-7);
                        approx::assert_relative_eq!(objective, theirs, max_relative = 1e-6);
                    });
                });
            }
        }
    }
    criterion.final_summary();
    Ok(())
}
