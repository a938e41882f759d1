//! A first run on a GPU checks only what it launches, and survives a variant that is wrong there.

use std::collections::BTreeSet;
use std::fs;

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::sandbox::{Outcomes, Sandbox, assert_has, line_with};

const JOB: &str = "run mnist-odd-even --data-dir data --cloud-epochs 1 --epochs 2 --grid 2 --batch 4 \
                   --methods bracketing,local-threshold --device cuda --json --force";

fn sandbox() -> Sandbox {
    Sandbox::with_images(20, 10)
}

fn job(sandbox: &Sandbox, flags: &str) -> Command {
    sandbox.emulated(&format!("{JOB} {flags}"))
}

/// The results, and what was said on standard error.
fn outcome(command: &mut Command) -> (Value, String) {
    let (out, said) = command.outputs(0);
    (serde_json::from_str(&out).unwrap(), said)
}

/// Without this arrival, the `cluster` variants wait for a phase that never ends.
fn arrival() -> String {
    line_with("kernels/hopper.cuh", "\"r\"(bytes)")
}

/// The table of a run that is told to take these variants.
fn table_with(flags: &str) -> Value {
    outcome(&mut job(&sandbox(), &format!("--no-tune {flags}"))).0["results"].clone()
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn it_checks_the_kernels_that_it_launches_at_its_own_shapes_and_only_once() {
    let sandbox = sandbox();
    let launches = |flags: &str| {
        let _ = fs::remove_dir_all(sandbox.path("cache/clouds"));
        sandbox.write("counts", b"");
        let results =
            outcome(job(&sandbox, flags).env("EMULATOR_COUNTS", sandbox.path("counts"))).0;
        let kernel = |line| serde_json::from_str::<Value>(line).unwrap()["kernel"].to_string();
        (Vec::from_iter(sandbox.read("counts").lines().map(kernel)), results["results"].clone())
    };
    let [unchecked, first, second] = ["--no-tune", "", ""].map(launches);
    assert!(first.0.len() > unchecked.0.len());
    assert_eq!(BTreeSet::from_iter(&first.0), BTreeSet::from_iter(&unchecked.0));
    assert_eq!((&second, &first.1), (&unchecked, &unchecked.1));
    let file = fs::read_dir(sandbox.path("cache/tuning")).unwrap().next().unwrap().unwrap();
    let remembered = fs::read_to_string(file.path()).unwrap();
    assert_has(
        &remembered,
        &["x784-bytes-batch-4-sgd/cluster", "op/lenet-step/2-classes-21-rows-batch-20"],
    );
    assert_eq!(outcome(&mut job(&sandbox, "")).0["cloud"]["cached"], true);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_variant_that_faults_or_waits_for_ever_is_dropped_and_remembered() {
    let without_either = table_with("--variant lenet-step=fused --variant linear-sweep=integer");
    let sandbox = sandbox();
    let (results, said) = outcome(job(&sandbox, "").env("EMULATOR_DROP_BARRIER", arrival()));
    let dropped = ["lenet-step=cluster", "linear-sweep=cluster"];
    assert_has(&said, &["a wait that cannot end", "Starting again"]);
    dropped.iter().for_each(|name| assert_has(&said, &[&format!("dropping the variant {name}")]));
    assert_eq!(results["results"], without_either);

    let (results, said) = outcome(&mut job(&sandbox, ""));
    assert_has(&said, &["the variant linear-sweep=cluster stays dropped", "engine tune"]);
    assert!(!said.contains("Starting again"), "{said}");
    assert_eq!(results["results"], without_either);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_race_costs_its_variant_whether_it_shows_as_wrong_values_or_as_a_fault_in_the_run() {
    let (race, fused) = (
        line_with("kernels/lenet_step_sm90.cu", "__syncthreads()"),
        table_with("--variant lenet-step=fused"),
    );
    let with_race = |sandbox: &Sandbox, races: &str, says: &str| {
        let mut command = job(sandbox, "");
        let (results, said) =
            outcome(command.env("EMULATOR_DROP_BARRIER", &race).env("EMULATOR_RACES", races));
        assert_has(&said, &["dropping the variant lenet-step=cluster", says]);
        assert_eq!(
            (&results["results"], &results["variants"]["lenet-step"]),
            (&fused, &json!(["fused"]))
        );
        said.contains("Starting again")
    };
    assert!(!with_race(&sandbox(), "off", "it fails op/lenet-step/"));
    // Here the variant has passed its check, in an earlier run.
    let sandbox = sandbox();
    outcome(&mut job(&sandbox, ""));
    fs::remove_dir_all(sandbox.path("cache/clouds")).unwrap();
    assert!(with_race(&sandbox, "on", "it was running when a kernel faulted"));
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_launch_that_never_returns_is_given_up_even_with_no_cache_to_write() {
    let sandbox = sandbox();
    sandbox.write("cache", b"a file, and no folder");
    let (results, said) =
        outcome(job(&sandbox, "").env("EMULATOR_HANG", "linear_sweep_cluster_bytes"));
    assert_has(&said, &["dropping the variant linear-sweep=cluster", "no end within 5 s"]);
    assert_eq!(results["results"], table_with("--variant linear-sweep=integer"));
}

/// Under another name the emulator is taken for a card, where the variants that pass are raced.
#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_variant_that_fails_only_in_its_race_is_dropped_too() {
    let sandbox = sandbox();
    let on_a_card = || {
        let mut command = job(&sandbox, "");
        command.envs([("EMULATOR_NAME", "a card"), ("EMULATOR_RACES", "off")]);
        command
    };
    assert_eq!(outcome(&mut on_a_card()).0["device"], "cuda:0");
    let file = fs::read_dir(sandbox.path("cache/tuning")).unwrap().next().unwrap().unwrap().path();
    let mut memory: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert_has(
        &memory["winners"].to_string(),
        &["/cluster,fused\"", "/cluster,integer,staged,plain\""],
    );
    assert_eq!(memory["faults"], json!({}));

    memory["winners"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("linear-sweep"));
    fs::write(&file, memory.to_string()).unwrap();
    let (results, said) = outcome(on_a_card().env("EMULATOR_DROP_BARRIER", arrival()));
    assert_has(&said, &["dropping the variant linear-sweep=cluster", "Starting again"]);
    assert_ne!(results["variants"]["linear-sweep"], json!(["cluster"]));
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_command_that_has_read_a_pipe_ends_with_an_error_and_works_the_next_time() {
    let sandbox = Sandbox::new();
    let rows =
        (0..400).map(|row| format!("{},{},{}\n", row % 17, row % 29, u8::from(row % 17 > 8)));
    let table = String::from_iter(std::iter::once("a,b,answer\n".into()).chain(rows));
    let fit = || {
        let flags =
            "--label answer --target 0.8 --model linear --methods local-threshold --epochs 1";
        let mut command = sandbox.emulated(&format!("fit - {flags} --device cuda"));
        command.env("EMULATOR_HANG", "linear_sweep_cluster_floats").write_stdin(table.clone());
        command
    };
    fit().says(1, &["dropping the variant linear-sweep=cluster", "Start the program again"]);
    assert_has(&fit().outputs(0).1, &["stays dropped"]);
}
