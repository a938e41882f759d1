//! `bench`, `compare`, `tune` and `--profile` on the CPU. No test here depends on how long anything
//! takes.

use std::fs;

use approx::assert_relative_eq;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::sandbox::{Outcomes, SMALL, Sandbox, assert_has};

pub fn cases(results: &Value) -> &[Value] {
    results["cases"].as_array().unwrap()
}

#[test]
fn bench_times_every_kind_of_case_and_writes_its_file_and_page() {
    let sandbox = Sandbox::new();
    let results = sandbox.cpu("bench --quick --batch 19 --conv 3x9x7x5x3 --linear 33x7").json();
    assert_eq!(
        [&results["format"], &results["meaningful"], &results["refused"]],
        [&json!(1), &json!(true), &json!([])]
    );
    let case = |name: &str| cases(&results).iter().find(|case| case["name"] == name).expect(name);
    for name in [
        "step/lenet",
        "step/linear-sweep-dense",
        "select/bracket",
        "scaling/linear-sweep/4",
        "op/matmul/64",
    ] {
        assert!(
            case(name)["seconds"].as_f64().unwrap() > 0.0 && case(name)["samples"] == 3,
            "{name}"
        );
    }
    assert_eq!(case("step/linear-sweep")["variant"], "fused");
    assert_eq!(case("op/linear-forward/33x7")["flops"], 2 * 19 * 33 * 7);
    let conv = case("op/conv-input-gradient/3x9x7x5x3");
    let [flops, seconds, share] =
        ["flops", "seconds", "peak_share"].map(|field| conv[field].as_f64().unwrap());
    assert_eq!(flops, f64::from(2 * 19 * (5 * 7 * 5) * 27));
    assert_relative_eq!(share, flops / seconds / 1e9 / results["peak"]["gflops"].as_f64().unwrap());

    let stored: Value =
        serde_json::from_slice(&fs::read(sandbox.path("runs/bench/bench.json")).unwrap()).unwrap();
    assert_eq!(stored, results);
    let page = fs::read_to_string(sandbox.path("runs/bench/bench.html")).unwrap();
    assert_has(&page, &["Roofline", "against the number of models", "op/matmul/64"]);
    assert!(page.matches("<svg").count() == 2 && !page.contains("http") && !page.contains("NaN"));

    assert_eq!(sandbox.cpu("bench op/sgd --quick --cold").json()["settings"]["cold"], true);
    assert_has(&sandbox.cpu("bench step/ --quick --once").outputs(0).0, &["step/lenet autograd"]);
    for (words, hint) in
        [("nothing", "step/"), ("--conv 1x4x4x1x5", "must fit"), ("--linear 3", "2 sizes")]
    {
        sandbox.cpu(&format!("bench {words}")).says(2, &[hint]);
    }
}

#[test]
fn with_no_libtorch_the_message_says_how_to_get_one() {
    let sandbox = Sandbox::new();
    let words = "bench --quick --against libtorch";
    sandbox
        .cpu(words)
        .env("LIBTORCH", "nowhere")
        .says(1, &["nowhere", "pip install torch", "LIBTORCH"]);
    sandbox
        .cpu(words)
        .env_remove("LIBTORCH")
        .env("PATH", "")
        .says(1, &["no libtorch", "pip install torch"]);
}

#[test]
#[cfg_attr(not(libtorch), ignore = "NOT RUN: built without LIBTORCH set")]
fn every_rung_of_libtorch_runs_and_ends_where_the_engine_does() {
    std::env::var_os("LIBTORCH").expect("set LIBTORCH to a folder with include/ and lib/");
    let results =
        Sandbox::new().cpu("bench --quick --steps 10 --threads 2 --against libtorch").json();
    for (name, rungs) in [
        ("step/linear-sweep", &["batched", "by-hand", "by-hand-transposed", "looped"][..]),
        ("step/lenet", &["batched", "batched-channels-last", "looped"]),
        ("step/narrow-sweep", &["batched", "batched-channels-last", "looped"]),
        ("step/conv-sweep", &["batched", "batched-channels-last", "looped"]),
        ("select/bracket", &["bmm", "scatter"]),
        ("infer/resnet32", &["channels-last", "contiguous", "onednn", "onednn-fused"]),
    ] {
        let case = cases(&results).iter().find(|case| case["name"] == name).unwrap();
        let times = case["libtorch"].as_object().unwrap();
        assert_eq!(Vec::from_iter(times.keys()), rungs);
        assert!(
            rungs.iter().all(|rung| case["rungs"][rung]["gap"].as_f64().unwrap() < 1e-3),
            "{case}"
        );
        let fastest =
            times.values().map(|time| time.as_f64().unwrap()).fold(f64::INFINITY, f64::min);
        assert_relative_eq!(
            case["ratio"].as_f64().unwrap(),
            fastest / case["seconds"].as_f64().unwrap()
        );
    }
    assert!(cases(&results).iter().filter(|case| case["ratio"].is_f64()).count() > 30);
}

#[test]
fn compare_tells_a_slower_kernel_from_a_disturbed_or_slower_machine() {
    let sandbox = Sandbox::new();
    let sample: Value =
        serde_json::from_str(include_str!("../fixtures/bench-format-1.json")).unwrap();
    // The last `disturbed` of 21 samples take twice as long.
    let timing = |seconds: f64, disturbed: u8| {
        let all = Vec::from_iter((0..21).map(|at| {
            seconds * (1.0 + 0.001 * f64::from(at)) * if at + disturbed > 20 { 2.0 } else { 1.0 }
        }));
        json!({"seconds": all[10], "spread": (all[15] - all[5]) / all[10], "samples": 21, "sample_seconds": all})
    };
    let save = |name: &str, seconds: f64, disturbed: u8, control: f64| {
        let mut file = sample.clone();
        let mut case = sample["cases"][0].as_object().unwrap().clone();
        case.extend(timing(seconds, disturbed).as_object().unwrap().clone());
        case.insert("control".into(), timing(control, 0));
        file["cases"] = json!([case]);
        sandbox.write(name, file.to_string().as_bytes());
    };
    save("a.json", 1.0, 0, 1.0);
    for (seconds, disturbed, control, flags, status, verdict) in [
        (1.2, 0, 1.0, "", 1, "slower"),
        (1.2, 3, 1.0, "", 1, "slower"),
        (1.2, 0, 0.9, "", 1, "slower"),
        (1.2, 0, 1.0, "--tolerance 25%", 0, "same"),
        (1.04, 0, 1.0, "--tolerance 0.01", 1, "slower"),
        (1.0, 3, 1.0, "", 0, "same"),
        (1.0, 14, 1.0, "", 0, "too noisy"),
        (1.3, 0, 1.3, "", 0, "too noisy"),
        (3.0, 0, 1.3, "", 1, "slower"),
    ] {
        save("b.json", seconds, disturbed, control);
        assert_has(
            &sandbox.engine(&format!("compare a.json b.json {flags}")).outputs(status).0,
            &[verdict],
        );
    }
    sandbox.engine("compare a.json b.json --tolerance 5").says(2, &["0.05 or 5%"]);
}

#[test]
fn bench_lists_its_cases_and_draws_a_curve_over_a_list_of_sizes() {
    let sandbox = Sandbox::new();
    let names = sandbox.cpu("bench --list --conv 2x7x7x3x5x2").outputs(0).0;
    assert_has(
        &names,
        &["step/mlp-sweep\n", "op/matmul/4096\n", "op/padded-conv-forward/2x7x7x3x5x2\n"],
    );
    assert!(!names.contains("op/resnet/") && !sandbox.path("runs").exists());

    let results =
        sandbox.cpu("bench x2 --quick --conv 2x7x7x3x5x2 --batch 16,48 --out curve").json();
    let forward =
        cases(&results).iter().filter(|case| case["name"].as_str().unwrap().contains("forward"));
    let found = Vec::from_iter(forward.map(|case| json!([case["name"], case["flops"]])).dedup());
    let point = |rows: u32| {
        json!([format!("op/padded-conv-forward/2x7x7x3x5x2@batch={rows}"), rows * 2 * 3 * 16 * 50])
    };
    assert_eq!(found, [point(16), point(48)]);
    assert_eq!(cases(&results)[0]["sample_seconds"].as_array().unwrap().len(), 3);
    assert_has(&sandbox.read("curve/bench.html"), &["2x7x7x3x5x2 against its size"]);
    let unchanged = sandbox.cpu("bench op/matmul --quick --batch 16,48").json();
    assert!(cases(&unchanged).iter().map(|case| &case["name"]).all_equal());
    sandbox.cpu("bench --batch 1,2 --models 3,4").says(2, &["one list at a time"]);
}

#[test]
fn a_profile_gives_each_shape_and_its_rate() {
    let sandbox = Sandbox::with_small_data();
    let report = sandbox.cpu(&format!("{SMALL} --profile --no-fuse --out run")).json();
    let kernels = report["profile"].as_array().unwrap();
    let linear = kernels.iter().find(|kernel| kernel["op"] == "linear-forward").unwrap();
    // Bracketing's six models are one layer, on a batch of 64.
    let shapes = linear["shapes"].as_array().unwrap();
    let own = shapes.iter().find(|own| own["shape"] == "1x6x64x784").unwrap();
    let [calls, seconds, gflops] =
        ["calls", "seconds", "gflops"].map(|key| own[key].as_f64().unwrap());
    assert_relative_eq!(
        gflops * 1e9 * seconds / calls,
        2.0 * 6.0 * 64.0 * 784.0,
        max_relative = 1e-9
    );
    assert_eq!(
        json!(shapes.iter().map(|own| own["calls"].as_u64().unwrap()).sum::<u64>()),
        linear["calls"]
    );
    assert_has(&sandbox.read("run/report.html"), &["GFLOP/s", "1x6x64x784"]);
}

/// A profiler is a library that NVTX loads, and that fills in its table of functions.
#[test]
#[cfg(target_os = "linux")]
fn nvtx_ranges_mark_the_stages_and_the_epochs_within_them() {
    const PROFILER: &str = r#"#include <stdio.h>
        static int depth;
        static int push(const char *name) { fprintf(stderr, "range %d: %s\n", depth, name); return depth++; }
        static int pop(void) { return --depth; }
        typedef struct { size_t size; int (*get)(int, void ****, unsigned *); } Callbacks;
        int InitializeInjectionNvtx2(const Callbacks *(*exported)(unsigned)) {
            void ***table;
            unsigned size;
            exported(1)->get(1, &table, &size);
            *table[9] = push;
            *table[11] = pop;
            return 1;
        }"#;
    let sandbox = Sandbox::with_small_data();
    sandbox.write("profiler.c", PROFILER.as_bytes());
    let mut cc = assert_cmd::Command::new("cc");
    cc.current_dir(sandbox.path(""))
        .args("-shared -fPIC profiler.c -o profiler.so".split(' '))
        .outputs(0);
    let ranges = [
        "range 0: Training the cloud model\nrange 1: epoch 1\nrange 1: epoch 2",
        "range 0: Selecting",
    ];
    sandbox.cpu(SMALL).env("NVTX_INJECTION64_PATH", sandbox.path("profiler.so")).says(0, &ranges);
}

#[test]
fn compare_judges_each_case_and_fails_on_a_slowdown() {
    let sandbox = Sandbox::new();
    let sample: Value =
        serde_json::from_str(include_str!("../fixtures/bench-format-1.json")).unwrap();
    let save = |name: &str, seconds: f64, spread: f64, change: &dyn Fn(&mut Value)| {
        let mut file = sample.clone();
        file["cases"] = json!([sample["cases"][0]]);
        (file["cases"][0]["seconds"], file["cases"][0]["spread"]) = (seconds.into(), spread.into());
        change(&mut file);
        sandbox.write(name, file.to_string().as_bytes());
    };
    save("a.json", 1.0, 0.01, &|_| {});
    for (seconds, spread, status, verdict) in [
        (0.8, 0.01, 0, "faster"),
        (1.02, 0.01, 0, "same"),
        (1.2, 0.01, 1, "slower"),
        (1.2, 0.4, 0, "unclear"),
        (1.0, 0.4, 0, "unclear"),
    ] {
        save("b.json", seconds, spread, &|_| {});
        let judged: Value =
            serde_json::from_str(&sandbox.engine("compare a.json b.json --json").outputs(status).0)
                .unwrap();
        assert_eq!(judged["cases"][0]["verdict"], verdict);
    }
    let after = |change: &dyn Fn(&mut Value)| {
        save("b.json", 9.0, 0.01, change);
        sandbox.engine("compare a.json b.json")
    };
    for field in ["shape", "name"] {
        after(&|file| file["cases"][0][field] = "other".into()).says(1, &["no case in common"]);
    }
    let with_another =
        |file: &mut Value| file["cases"] = json!([sample["cases"][0], sample["cases"][1]]);
    assert_has(&after(&with_another).outputs(0).0, &["in one file only"]);
    after(&|file| *file = json!({"format": 1, "parts": {"bench": {"result": file}}}))
        .says(1, &["1 of 1 cases are slower"]);
    after(&|file| file["settings"]["cold"] = true.into()).says(1, &["cold", "hot"]);
    after(&|file| file["meaningful"] = false.into()).says(1, &["emulator"]);
    after(&|file| file["format"] = 2.into()).says(1, &["b.json", "format 2", "Update"]);
    after(&|file| *file = json!([1])).says(1, &["b.json", "not a benchmark file"]);
    sandbox.engine("compare a.json missing.json").says(1, &["missing.json", "cannot be read"]);
}

#[test]
fn a_run_takes_the_remembered_tuning_unless_told_not_to_or_it_is_damaged() {
    let sandbox = Sandbox::with_small_data();
    let sweep = |flags: &str| {
        sandbox.cpu(&format!("{SMALL} {flags}")).json()["variants"]["linear-sweep"][0].clone()
    };
    let default = sweep("");
    let mut tuning = sandbox.cpu("tune").json();
    let file = fs::read_dir(sandbox.path("cache/tuning")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap(), tuning);
    let tuned = tuning["ops"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|op| op["op"] == "linear-sweep")
        .unwrap();
    assert!(tuned["variants"][0]["seconds"].is_f64());
    tuned["variants"].as_array_mut().unwrap().sort_by_key(|trial| trial["variant"] != "scalar");
    fs::write(&file, tuning.to_string()).unwrap();
    assert_eq!([sweep(""), sweep("--no-tune")], ["scalar".into(), default.clone()]);
    fs::write(&file, "{").unwrap();
    assert_eq!(sweep(""), default);
}

#[test]
fn a_profile_counts_every_call_and_changes_no_result() {
    let sandbox = Sandbox::with_small_data();
    let profiled = sandbox.cpu(SMALL).arg("--profile").json();
    let calls = |report: &Value, op: &str| {
        let kernels = report["profile"].as_array().unwrap();
        kernels.iter().find(|kernel| kernel["op"] == op).map(|kernel| kernel["calls"].clone())
    };
    assert_eq!([calls(&profiled, "lenet-step"), calls(&profiled, "adam")], [Some(6.into()), None]);
    // A pinned op of the autograd must be seen to train.
    let pinned = sandbox.cpu(&format!("{SMALL} --profile --variant adam=scalar")).json();
    assert_eq!(calls(&pinned, "adam"), Some((6 * 331_u32.div_ceil(64)).into()));

    // The kernels and the host account for the whole run between them.
    let kernels = profiled["profile"].as_array().unwrap().iter().map(|kernel| &kernel["seconds"]);
    let host = profiled["host_seconds"].as_object().unwrap();
    assert!(host["data"].as_f64().unwrap() > 0.0 && host["startup"].as_f64().unwrap() > 0.0);
    let parts: f64 = kernels.chain(host.values()).map(|seconds| seconds.as_f64().unwrap()).sum();
    let whole = profiled["seconds"]["total"].as_f64().unwrap() + host["startup"].as_f64().unwrap();
    assert!((parts - whole).abs() < 1e-6, "{parts} of {whole}");
    assert_eq!(profiled["results"], Sandbox::with_small_data().cpu(SMALL).json()["results"]);
    assert_has(
        &sandbox.cpu(SMALL).arg("--profile").outputs(0).0,
        &["linear-sweep", "calls", "share", "(host)"],
    );
    sandbox
        .cpu(SMALL)
        .args(["--precision", "bf16"])
        .says(1, &["CPU back end has no bf16", "--precision f32"]);
}

#[test]
fn bench_goes_on_from_the_cases_that_it_has_kept() {
    let sandbox = Sandbox::new();
    let words = "bench op/relu-pool --quick --resume kept.json";
    let whole = sandbox.cpu(words).json();
    let mut kept: Value = serde_json::from_str(&sandbox.read("kept.json")).unwrap();
    assert_eq!(kept, whole);
    kept["cases"].as_array_mut().unwrap().retain(|case| case["name"] == whole["cases"][0]["name"]);
    kept["cases"][0]["seconds"] = 123.0.into();
    sandbox.write("kept.json", kept.to_string().as_bytes());
    let resumed = sandbox.cpu(words).json();
    assert_eq!(
        (cases(&resumed).len(), &resumed["cases"][0]["seconds"]),
        (cases(&whole).len(), &json!(123.0))
    );
    sandbox.cpu(&format!("{words} --batch 3")).says(1, &["kept.json", "set of flags"]);
}
