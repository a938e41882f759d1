//! `scripts/gpu-check`, rehearsed on the CPU and on the emulator.

use assert_cmd::Command;
use serde_json::Value;

use crate::sandbox::{LIBCUDA, Outcomes, ROOT, Sandbox, assert_has, script};

fn gpu_check(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = script("gpu-check");
    command
        .args(["--engine", env!("CARGO_BIN_EXE_engine"), "--quick"])
        .args(words.split_whitespace());
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    command.env("PATH", path).env("LIBTORCH", "nowhere").current_dir(sandbox.path(""));
    command
}

fn written(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.read("gpu-check.json")).unwrap()
}

#[test]
fn it_goes_on_past_parts_that_fail() {
    let sandbox = Sandbox::new();
    let sanitizer =
        "#!/bin/sh\ntool=$2; shift 4; echo \"========= $tool\"; \"$@\" && [ $tool = memcheck ]\n";
    sandbox.write_program("bin/compute-sanitizer", sanitizer);
    gpu_check(&sandbox, "--device cpu").says(1, &["racecheck: failed", "NOT RUN"]);

    let file = written(&sandbox);
    let parts = file["parts"].as_object().unwrap();
    assert_eq!(parts.len(), 14);
    for (name, part) in parts {
        let expected = match name.as_str() {
            "racecheck" | "baseline" | "compiled" => "failed",
            "lanes" | "latency" => "skipped",
            _ => "passed",
        };
        assert_eq!(part["status"], expected, "{name}: {}", part["log"]);
    }
    assert_has(parts["racecheck"]["log"].as_str().unwrap(), &["========= racecheck"]);
    assert_eq!(parts["run"]["result"]["results"].as_array().unwrap().len(), 21);
    assert_eq!(
        [&parts["cifar"]["images"], &parts["cifar"]["result"]["experiment"]],
        ["made up", "cifar-pair"]
    );
    assert!(file["commit"].is_string() && file["hardware"].is_string());
    let text = file.to_string();
    assert!(!text.contains(ROOT) && !text.contains("/.tmp") && !text.contains("/tmp/"));
    sandbox.engine("compare gpu-check.json gpu-check.json").outputs(0);
}

/// The sanitizer kills the script during its second case.
#[test]
fn parts_add_up_and_one_that_was_cut_short_goes_on_from_its_cases() {
    let sandbox = Sandbox::new();
    let here = sandbox.path("").display().to_string();
    let sanitizer = format!(
        "#!/bin/sh\nshift 4; echo \"$3\" >>{here}/ran\n\
         [ $(wc -l <{here}/ran) = 2 ] && kill -KILL $PPID && exit\n\"$@\"\n"
    );
    sandbox.write_program("bin/compute-sanitizer", &sanitizer);
    gpu_check(&sandbox, "--device cpu --part check").outputs(0);
    assert!(
        !gpu_check(&sandbox, "--device cpu --part memcheck").output().unwrap().status.success()
    );
    let parts = &written(&sandbox)["parts"];
    assert_eq!([&parts["check"]["status"], &parts["memcheck"]["status"]], ["passed", "unfinished"]);
    assert!(parts["memcheck"]["result"]["passed"].as_u64().unwrap() > 0 && parts["run"].is_null());

    gpu_check(&sandbox, "--device cpu --part memcheck --seconds 0")
        .says(1, &["memcheck: timed out"]);
    gpu_check(&sandbox, "--device cpu --part memcheck").outputs(0);
    let parts = &written(&sandbox)["parts"];
    assert_eq!(parts["memcheck"]["result"]["passed"], parts["check"]["result"]["passed"]);
    let ran = sandbox.read("ran");
    assert_eq!(ran.matches(ran.lines().next().unwrap()).count(), 1, "{ran}");

    gpu_check(&sandbox, "--part nothing").says(2, &["lanes", "cascade"]);
    sandbox.write("other.json", b"[1]");
    gpu_check(&sandbox, "--out other.json").says(1, &["other.json", "another --out"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn on_a_gpu_it_compares_lanes_and_is_no_success_without_libtorch() {
    let sandbox = Sandbox::new();
    let mut command = gpu_check(&sandbox, "--part lanes --part latency --part compiled");
    command.env("LD_LIBRARY_PATH", LIBCUDA.parent().unwrap());
    command.says(
        1,
        &[
            "lanes: passed",
            "latency: passed",
            "cluster barrier",
            "baseline: failed",
            "compiled: failed",
        ],
    );
    assert!(written(&sandbox)["parts"]["lanes"]["result"]["passed"].as_u64().unwrap() >= 60);
}
