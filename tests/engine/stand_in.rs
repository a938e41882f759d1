//! The stand-in driver catches what it is there to catch.

use std::fs;
use std::path::Path;

use assert_cmd::Command;

use crate::sandbox::{FAST_DRIVER, Outcomes, ROOT, SANITISED_DRIVER, Sandbox};

fn planted(driver: &Path, mistake: &str) -> Command {
    let mut command = Command::new(driver.join("planted"));
    command.arg(mistake).env("ASAN_OPTIONS", "detect_leaks=0");
    command
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn it_is_as_strict_as_a_card() {
    for order in ["forward", "backward", "shuffled"] {
        planted(&FAST_DRIVER, "none").env("EMULATOR_ORDER", order).outputs(0);
        planted(&FAST_DRIVER, "no-barrier").env("EMULATOR_ORDER", order).says(1, &["wrong result"]);
    }
    for (mistake, says) in [
        ("unwritten-shared", "nan"),
        ("divergent-shuffle", "divergent shuffle at common.cuh"),
        ("divergent-barrier", "divergent barrier at planted.cpp"),
        ("wmma-pointer", "does not start on 32 bytes at planted.cpp"),
        ("wmma-pitch", "leading dimension"),
        ("wmma-lanes-disagree", "different arguments"),
        ("wmma-divergent", "divergent shuffle at planted.cpp"),
        ("foreign-ptx", "not the PTX"),
        ("parameter-size", "parameters of another size"),
        ("registers", "too many registers"),
        ("launch-bounds", "__launch_bounds__"),
        ("empty-grid", "bad grid size"),
        ("no-opt-in", "opt-in"),
        ("opt-in-too-large", "more shared memory than the card has"),
        ("long-copy", "outside every allocation"),
        ("no-synchronisation", "wrong result"),
        ("allocate-in-capture", "during graph capture"),
    ] {
        planted(&FAST_DRIVER, mistake).says(1, &[says]);
    }
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn the_sanitised_build_catches_stray_accesses() {
    planted(&SANITISED_DRIVER, "none").outputs(0);
    for mistake in ["global-overrun", "shared-overrun", "dynamic-overrun"] {
        planted(&SANITISED_DRIVER, mistake).says(1, &["heap-buffer-overflow"]);
    }
    planted(&SANITISED_DRIVER, "misaligned").says(1, &["misaligned address"]);
}

/// So each barrier is needed, and the cases are large enough to show it.
#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn the_checks_fail_without_any_one_barrier_of_the_real_kernels() {
    let mut barriers = 0;
    for file in fs::read_dir(format!("{ROOT}/kernels")).unwrap().map(Result::unwrap) {
        let (name, source) =
            (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap());
        for (line, _) in
            (1..).zip(source.lines()).filter(|(_, text)| text.contains("__syncthreads()"))
        {
            let filters: &[&str] = match name.as_str() {
                "affine.cuh" | "affine_tensor.cu" => &["op/linear-forward"],
                "common.cuh" => &["op/assign"],
                "gram.cu" => &["op/gram/own-columns"],
                "linear_sweep.cu" | "linear_sweep_tensor.cu" => {
                    &["op/linear-sweep/mnist", "op/linear-sweep"]
                }
                "narrow_sweep.cu" => &["op/narrow-sweep/all-losses/tiled"],
                "select.cu" => &["op/top-scores", "op/threshold-sweep"],
                _ => panic!("say which checks run the barriers of {name}"),
            };
            let noticed = filters.iter().any(|filter| {
                let sandbox = Sandbox::new();
                let mut check = sandbox.emulated(&format!("check {filter} --device cuda"));
                let status = check
                    .env("EMULATOR_DROP_BARRIER", format!("{name}:{line}"))
                    .output()
                    .unwrap()
                    .status;
                assert_ne!(status.code(), Some(2), "{filter} names no check");
                !status.success()
            });
            assert!(noticed, "the checks pass without the barrier at {name}:{line}");
            barriers += 1;
        }
    }
    assert!(barriers > 20);
}
