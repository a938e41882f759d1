//! `bench`, `tune`, `kernels` and `--ptx` on the emulator.

use std::collections::HashSet;
use std::fs;

use assert_cmd::Command;
use serde_json::Value;

use crate::lab::cases;
use crate::sandbox::{Outcomes, ROOT, SMALL, Sandbox, assert_has, is_exhaustive, nvcc};

/// Plants a fault: without this barrier, the register-tiled variants are wrong. The race check
/// is off, since it would end the context, and a card would only give wrong results.
fn with_a_wrong_variant(mut command: Command) -> Command {
    let source = fs::read_to_string(format!("{ROOT}/kernels/gemm.cuh")).unwrap();
    let barriers = (1..).zip(source.lines()).filter(|(_, text)| text.contains("__syncthreads()"));
    command.env("EMULATOR_DROP_BARRIER", format!("gemm.cuh:{}", barriers.last().unwrap().0));
    command.env("EMULATOR_RACES", "off");
    command
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn bench_runs_there_and_marks_its_timings_as_meaningless() {
    let sandbox = Sandbox::with_small_data();
    let filters = ["step/lenet", "select/", "op/linear-sweep", "op/matmul"];
    let mut all_text = String::new();
    for filter in if is_exhaustive() { &[""][..] } else { &filters } {
        let mut bench = sandbox
            .emulated(&format!("bench {filter} --quick --samples 1 --device cuda --out b --force"));
        all_text += &bench.env("EMULATOR_RACES", "off").outputs(0).0;
        assert_has(&sandbox.read("b/bench.html"), &["MEANINGLESS"]);
        let results: Value = serde_json::from_str(&sandbox.read("b/bench.json")).unwrap();
        for case in cases(&results) {
            let is_op = case["name"].as_str().unwrap().starts_with("op/");
            assert_eq!(case["clock"], if is_op { "graph" } else { "wall" });
        }
        assert_eq!(results["peak"]["tensor_gflops"].as_object().unwrap().len(), 3);
    }
    assert_has(
        &all_text,
        &["MEANINGLESS", "step/lenet", "select/bracket", "tensor-bf16", "staged"],
    );
    sandbox.engine("compare b/bench.json b/bench.json").says(1, &["emulator"]);

    let mut once = sandbox.emulated("bench op/sgd --quick --once --device cuda");
    once.env("EMULATOR_LOG", sandbox.path("log")).outputs(0);
    assert_eq!(fs::read_to_string(sandbox.path("log")).unwrap(), "update\n");
    let profile = &sandbox.emulated(&format!("{SMALL} --profile --device cuda")).json()["profile"];
    assert!(profile.as_array().unwrap().iter().any(|kernel| kernel["op"] == "linear-sweep"
        && kernel["variant"] == "cluster"
        && kernel["calls"] == 3 * 4));
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_wrong_variant_is_refused_before_it_is_timed() {
    let sandbox = Sandbox::new();
    let failing = |words: &str| -> Value {
        let mut command =
            with_a_wrong_variant(sandbox.emulated(&format!("{words} --device cuda --json")));
        serde_json::from_str(&command.env("EMULATOR_RACES", "off").outputs(1).0).unwrap()
    };
    let results = failing("bench op/linear-forward/lenet-5 --quick");
    let variants = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|one| one["variant"].clone()))
    };
    assert_eq!(variants(&results["refused"]), ["tiled", "tiled-8x8", "warp-tiled"]);
    assert!(
        variants(&results["cases"]).contains(&"plain".into())
            && !variants(&results["cases"]).contains(&"tiled".into())
    );
    let steps = failing("bench step/lenet --quick");
    assert_eq!([variants(&steps["cases"]), variants(&steps["refused"])], [["fused"], ["autograd"]]);

    // A pinned op is not tuned, and these take the longest.
    let slow = "narrow-sweep narrow-score conv-input-gradient conv-weight-gradient padded-conv-forward \
                padded-conv-input-gradient padded-conv-weight-gradient";
    let pins =
        slow.split(' ').filter(|_| !is_exhaustive()).map(|op| format!(" --variant {op}=plain"));
    let tuning = failing(&format!("tune{}", String::from_iter(pins)));
    assert!(tuning["meaningful"] == false && !sandbox.path("cache").exists());
    for op in tuning["ops"].as_array().unwrap() {
        for trial in op["variants"].as_array().unwrap() {
            let own_kernels = ["narrow-sweep", "narrow-score", "gram", "linear-sweep"]
                .map(Value::from)
                .contains(&op["op"]);
            let wrong = trial["variant"].as_str().unwrap().contains("tiled") && !own_kernels;
            // These have no case to race on: `tiled` takes only floats, and `wgmma` only many filters.
            let untimed =
                ["lenet-step", "readout", "mlp-sweep", "conv-sweep", "resnet", "peak-tensor"]
                    .map(Value::from)
                    .contains(&op["op"])
                    || (op["op"] == "linear-sweep" && trial["variant"] == "tiled")
                    || (op["op"].as_str().unwrap().contains("conv-")
                        && trial["variant"].as_str().unwrap().starts_with("wgmma"));
            assert_eq!(
                [trial["fault"].is_string(), trial["seconds"].is_null()],
                [wrong, wrong || untimed],
                "{op}"
            );
        }
        assert!(op["variants"][0]["fault"].is_null());
        let is_gemm =
            ["forward", "gradient"].iter().any(|end| op["op"].as_str().unwrap().ends_with(end));
        if let Some(medium) = op["classes"]["medium"].as_array() {
            assert!(is_gemm && medium.len() == op["variants"].as_array().unwrap().len());
            assert!(medium[0]["seconds"].is_f64() && medium.last().unwrap()["fault"].is_string());
        } else {
            assert!(!(is_gemm && op["op"].as_str().unwrap().contains("conv-")), "{op}");
        }
    }
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn kernels_lists_resources_and_its_ptx_comes_back_as_a_variant() {
    let sandbox = Sandbox::new();
    let listing = sandbox.engine("kernels linear-forward").json();
    let tiled = listing["kernels"]
        .as_array()
        .unwrap()
        .iter()
        .find(|k| k["name"] == "linear_forward_tiled")
        .unwrap();
    assert!(
        tiled["registers"].as_u64().unwrap() > 32 && tiled["shared_bytes"].as_u64().unwrap() > 8192
    );
    assert_eq!(listing["ops"][0]["cuda_variants"][0], "tiled");
    sandbox.engine("kernels forward --show-ptx").says(2, &["Name one of"]);

    sandbox.write("mine.ptx", sandbox.engine("kernels update --show-ptx").outputs(0).0.as_bytes());
    let checks = sandbox.emulated("check custom --ptx mine.ptx --device cuda").json();
    let names: Vec<_> =
        checks["checks"].as_array().unwrap().iter().map(|check| &check["name"]).collect();
    assert_eq!((names.len(), names[0].as_str()), (12, Some("op/sgd/16/custom-plain")));
    let results = sandbox.emulated("bench op/adam --quick --ptx mine.ptx --device cuda").json();
    assert_eq!(
        Vec::from_iter(cases(&results).iter().map(|case| &case["variant"])),
        ["plain", "custom-plain"]
    );
    sandbox.cpu("check --ptx mine.ptx").says(1, &["--ptx needs a GPU"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn grep_finds_every_entry_in_the_kernels_source() {
    let files = fs::read_dir(format!("{ROOT}/kernels")).unwrap();
    let source =
        String::from_iter(files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok()));
    let words =
        HashSet::<&str>::from_iter(source.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let listing = Sandbox::new().engine("kernels").json();
    let entries = listing["kernels"].as_array().unwrap();
    assert!(entries.len() > 100);
    for entry in entries {
        assert!(words.contains(entry["name"].as_str().unwrap()), "{}", entry["name"]);
    }
}

/// Compiles `examples/my_kernel.cu`, after an edit, to `mine.ptx`, and returns that.
fn compile_example(sandbox: &Sandbox, edit: impl Fn(String) -> String) -> String {
    let source = fs::read_to_string(format!("{ROOT}/examples/my_kernel.cu")).unwrap();
    sandbox.write("mine.cu", edit(source).as_bytes());
    let mut nvcc = Command::new(nvcc());
    nvcc.args("--ptx -lineinfo -std=c++17 -arch=compute_80 mine.cu -o mine.ptx".split(' '));
    nvcc.arg(format!("-I{ROOT}/kernels")).current_dir(sandbox.path("")).outputs(0);
    sandbox.read("mine.ptx")
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn the_example_kernel_runs_and_a_wrong_twin_of_it_is_refused() {
    let sandbox = Sandbox::new();
    let run = |words: &str, status| {
        let (json, log) = sandbox
            .emulated(&format!("{words} --ptx mine.ptx --device cuda --json"))
            .outputs(status);
        (serde_json::from_str::<Value>(&json).unwrap(), log)
    };
    let statuses = |summary: &Value| {
        Vec::from_iter(
            summary["checks"].as_array().unwrap().iter().map(|check| check["status"].clone()),
        )
    };
    let bench = "bench op/linear-forward/lenet-5 --quick --variant linear-forward=plain";
    compile_example(&sandbox, |source| source);
    let passed = statuses(&run("check custom", 0).0);
    assert!(passed.len() >= 5 && passed.iter().all(|status| status == "passed"), "{passed:?}");
    assert_eq!(cases(&run(bench, 0).0)[1]["variant"], "custom-plain");

    compile_example(&sandbox, |source| source.replace("(sum[2] + sum[3])", "sum[2]"));
    assert!(statuses(&run("check custom", 1).0).contains(&"failed".into()));
    let results = run(bench, 1).0;
    assert_eq!(
        (cases(&results).len(), &results["refused"][0]["variant"]),
        (1, &"custom-plain".into())
    );

    // A fault is shown at its line, and the checks after it are not blamed for it.
    compile_example(&sandbox, |source| source.replace("if (k + i < a.taps) ", ""));
    let (summary, log) = run("check custom", 1);
    assert_has(
        &log,
        &["linear_forward_plain: an out-of-bounds read at mine.cu:21", "1 checks failed"],
    );
    assert_eq!(statuses(&summary).last().unwrap(), "skipped");
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_cuda_source_is_compiled_and_states_its_own_launch() {
    let sandbox = Sandbox::new();
    let source = fs::read_to_string(format!("{ROOT}/examples/my_launch.cu")).unwrap();
    let run = |words: &str, old: &str, new: &str| {
        sandbox.write("mine.cu", source.replace(old, new).as_bytes());
        sandbox.emulated(&format!("{words} --ptx mine.cu --device cuda"))
    };
    let bench = "bench op/linear-forward/lenet-4 --quick --variant linear-forward=plain";
    let results = run(bench, "", "").env("EMULATOR_COUNTS", sandbox.path("counts")).json();
    assert_eq!(cases(&results)[1]["variant"], "custom-plain");
    let launches = sandbox.read("counts");
    let launches = launches.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut own = launches.filter(|launch| launch["kernel"] == "linear_forward_plain");
    assert!(own.any(|launch| launch["blocks"] == 84 && launch["threads"] == 64));

    let check = "check one/custom";
    let refused = run(check, "threads = 64", "threads = 0").outputs(1).0;
    assert_has(&refused, &["linear_forward_plain_launch asks for", "0 threads"]);
    run(check, "a, Launch* launch", "a, Launch* launch, int")
        .says(1, &["mine.cu", "then a Launch*"]);
    run(check, "__syncthreads()", "wait_here()")
        .says(1, &["mine.cu", "does not compile", "wait_here"]);
    run(check, "", "").env("NVCC", "/no/nvcc").says(1, &["mine.cu", "/no/nvcc does not start"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn the_top_variants_fit_an_sm_86() {
    for filter in [
        "primes/pipelined",
        "op/resnet/full-size/on-chip-",
        "all-losses/mma",
        "op/mlp-sweep/wide-layers",
        "op/conv-sweep/mnist",
    ] {
        let sandbox = Sandbox::new();
        let mut check = sandbox.emulated(&format!("check {filter} --device cuda"));
        assert_has(&check.env("EMULATOR_CARD", "sm_86").outputs(0).0, &["0 failed, 0 skipped"]);
    }
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn the_large_convolutional_nets_fit_an_sm_80() {
    let sandbox = Sandbox::new();
    let mut check = sandbox.emulated("check op/conv-sweep/large --device cuda");
    assert_has(&check.env("EMULATOR_CARD", "sm_80").outputs(0).0, &["0 failed, 0 skipped"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_ptx_file_that_will_not_do_gets_a_clear_error() {
    let sandbox = Sandbox::new();
    let example = compile_example(&sandbox, |source| source);
    let faults: [(String, &[&str]); 6] = [
        (
            fs::read_to_string(format!("{ROOT}/examples/my_kernel.cu")).unwrap(),
            &["is not PTX", "nvcc --ptx"],
        ),
        (example.clone() + "\0", &["is not PTX"]),
        (
            example.replace("linear_forward_plain", "mine"),
            &["no entry point", "[mine]", "engine kernels"],
        ),
        (
            example.replacen("param_0[", "param_0[1", 1),
            &["linear_forward_plain takes a struct of 1", "by value"],
        ),
        (example.replacen("]\n)", "],\n.param .u32 more\n)", 1), &["takes other parameters"]),
        (
            example.replace("fma.rn", "fused.rn"),
            &["refused by the CUDA driver", "INVALID_PTX", "`fused.rn.f32"],
        ),
    ];
    for (text, says) in faults {
        sandbox.write("mine.ptx", text.as_bytes());
        sandbox
            .emulated("check --ptx mine.ptx --device cuda")
            .says(1, &[&["mine.ptx"], says].concat());
    }
    sandbox
        .emulated("bench --ptx absent.ptx --device cuda")
        .says(1, &["absent.ptx", "cannot be read"]);
}
