//! `cargo bench [FILTER]`: each op at the experiment's shapes, and whole training steps, by a
//! synchronised wall clock. `ENGINE_BENCH_DEVICE` (default `cpu`) and `ENGINE_BENCH_THREADS`
//! (default 1) say where. Throughput is in FLOPs for `op/`, and in steps for `steps/`.

use std::env;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bracket_engine::internal::{Workload, for_each_workload};
use criterion::{Criterion, SamplingMode, Throughput};

fn main() -> ExitCode {
    let device = env::var("ENGINE_BENCH_DEVICE").unwrap_or_else(|_| "cpu".into());
    let Ok(threads) = env::var("ENGINE_BENCH_THREADS").map_or(Ok(1), |text| text.parse()) else {
        eprintln!("error: ENGINE_BENCH_THREADS must be a whole number");
        return ExitCode::from(2);
    };
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(3))
        .configure_from_args();
    let outcome = for_each_workload(&device, threads, |Workload { name, units, run }| {
        let mut group = criterion.benchmark_group(format!("{device}-{threads}"));
        group.sampling_mode(SamplingMode::Flat);
        if let Some(units) = units {
            group.throughput(Throughput::Elements(units));
        }
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|times| {
                let started = Instant::now();
                run(times).expect("the workload failed");
                started.elapsed()
            });
        });
    });
    criterion.final_summary();
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
