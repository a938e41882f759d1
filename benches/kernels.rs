//! `cargo bench [FILTER]`: the cases of `engine bench`, through criterion, by a synchronised wall
//! clock. FILTER is part of a case's name. `ENGINE_BENCH_DEVICE` (default `cpu`) and
//! `ENGINE_BENCH_THREADS` (default 1) say where. Throughput is in FLOPs.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use bracket_engine::internal::{Workload, for_each_workload};
use criterion::{Criterion, SamplingMode, Throughput};

fn main() -> ExitCode {
    let device = env::var("ENGINE_BENCH_DEVICE").unwrap_or_else(|_| "cpu".into());
    let Ok(threads) = env::var("ENGINE_BENCH_THREADS").map_or(Ok(1), |text| text.parse()) else {
        eprintln!("error: ENGINE_BENCH_THREADS must be a whole number");
        return ExitCode::from(2);
    };
    // Criterion filters too, but only after a case has been set up and checked.
    let filter = env::args().nth(1).filter(|word| !word.starts_with('-')).unwrap_or_default();
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let outcome = for_each_workload(&device, threads, &filter, |Workload { name, flops, time }| {
        let mut group = criterion.benchmark_group(format!("{device}-{threads}"));
        group.sampling_mode(SamplingMode::Flat);
        if flops > 0 {
            group.throughput(Throughput::Elements(flops));
        }
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|times| {
                Duration::from_secs_f64(time(times).expect("the case failed"))
            });
        });
    });
    criterion.final_summary();
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
