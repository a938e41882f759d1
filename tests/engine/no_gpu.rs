//! Each reason for having no GPU: `--device cuda` fails with the cause and the fix, `auto` says why
//! it took the CPU, and `engine devices` explains.

use std::io::Write;

use assert_cmd::Command;

use crate::sandbox::{Outcomes, SMALL, Sandbox, assert_has};

#[track_caller]
fn assert_falls_back(engine: impl Fn(&str) -> Command, cause_and_fix: &[&str]) {
    engine(&format!("{SMALL} --device cuda")).says(1, cause_and_fix);
    let (json, log) = engine(&format!("{SMALL} --json")).outputs(0);
    assert_has(&json, &["\"device\": \"cpu\""]);
    assert_has(&log, &[&["the CPU, because"], cause_and_fix].concat());
}

#[track_caller]
fn assert_unavailable(engine: impl Fn(&str) -> Command, cause_and_fix: &[&str]) {
    assert_has(
        &engine("devices").outputs(0).0,
        &[&["unavailable", "auto takes cpu"], cause_and_fix].concat(),
    );
    assert_falls_back(engine, cause_and_fix);
}

#[test]
fn no_driver_or_no_kernels() {
    let sandbox = Sandbox::with_small_data();
    if !cfg!(cuda_kernels) {
        assert_unavailable(
            |words| sandbox.engine(words),
            &["built without nvcc", "scripts/install-nvcc"],
        );
    // SAFETY: this loads the system's libcuda, whose initialisers are safe to run.
    } else if unsafe { cudarc::driver::sys::is_culib_present() } {
        // Not `eprintln!`, which the test harness would hide.
        writeln!(
            std::io::stderr(),
            "NOT RUN: no_driver_or_no_kernels, as this machine has a driver"
        )
        .unwrap();
    } else {
        assert_unavailable(
            |words| sandbox.engine(words),
            &["no NVIDIA driver", "Install a driver"],
        );
    }
}

fn posing(sandbox: &Sandbox, setting: &str, value: &str) -> impl Fn(&str) -> Command {
    move |words| {
        let mut command = sandbox.emulated(words);
        command.env(setting, value);
        command
    }
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn an_old_driver_an_old_card_or_no_card() {
    let sandbox = Sandbox::with_small_data();
    assert_unavailable(
        posing(&sandbox, "EMULATOR_DRIVER", "11040"),
        &["too old", "CUDA 11.4", "Update the driver"],
    );
    assert_unavailable(
        posing(&sandbox, "EMULATOR_CARD", "sm_75"),
        &["is sm_75", "ENGINE_CUDA_ARCH=sm_75"],
    );
    assert_unavailable(posing(&sandbox, "EMULATOR_CARD", "none"), &["finds no card", "nvidia-smi"]);
    sandbox.emulated(&format!("{SMALL} --device cuda:3")).says(1, &["no cuda:3", "engine devices"]);
    assert_eq!(sandbox.emulated("devices").json()["device"], "emulator");
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_gpu_out_of_memory_at_the_start_or_midway() {
    let sandbox = Sandbox::with_small_data();
    for (megabytes, when) in [("0", "making a context"), ("2", "allocating")] {
        assert_falls_back(
            posing(&sandbox, "EMULATOR_MEMORY_MB", megabytes),
            &["out of memory", when, "--device cpu"],
        );
    }
}
