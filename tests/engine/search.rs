//! The search under a budget, and `fit`'s flags for sizes and splits.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::fit::{assert_one_policy, table};
use crate::sandbox::{Outcomes, Sandbox, assert_has};

const FIT: &str = "fit t.csv --label answer --target 0.95";

/// No line tells these classes apart.
fn rings() -> Sandbox {
    let sandbox = Sandbox::new();
    let ring = |row: &[f32]| ["in", "on", "out"][((row[0].hypot(row[1]) * 2.2) as usize).min(2)];
    sandbox.write("t.csv", table(3_000, 3, ring).as_bytes());
    sandbox
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn policy(sandbox: &Sandbox, out: &str) -> Vec<u8> {
    fs::read(sandbox.path(&format!("{out}/policy.safetensors"))).unwrap()
}

#[test]
fn the_default_is_a_search_that_beats_the_linear_model_and_plots_usage_against_size() {
    let sandbox = rings();
    let (text, _) = sandbox.cpu(&format!("{FIT} --quick --model linear --out linear")).outputs(0);
    assert_has(&text, &["trained again, on all 1920"]);
    let linear: Value = serde_json::from_str(&sandbox.read("linear/results.json")).unwrap();
    let report = sandbox.cpu(&format!("{FIT} --quick --max-bytes 700 --out run")).json();
    assert_one_policy(&sandbox, "run", &report);
    let row = &report["results"][0];
    assert_eq!(
        [&linear["fit"]["model"], &report["fit"]["model"], &row["method"]],
        ["linear", "search", "search"]
    );
    assert!(number(&row["usage"]) < 0.1 && number(&linear["results"][0]["usage"]) > 0.6);
    assert!(number(&row["size"]["bytes"]) <= 700.0 && row["certificate"].is_object());

    let front = report["front"].as_array().unwrap();
    let of = |field: &'static str| front.iter().map(move |point| number(&point[field]));
    assert!(front.len() > 2 && of("bytes").is_sorted() && of("usage").rev().is_sorted());
    assert!(
        of("bytes").all(|bytes| bytes <= 700.0) && of("multiply_adds").all(|count| count > 0.0)
    );
    assert_has(&sandbox.read("run/report.html"), &["Usage against size", "kilobytes"]);
    assert_has(
        &sandbox.read("run/front.svg"),
        &[&format!("{} parameters", front[0]["parameters"])],
    );

    let export = sandbox.engine("export run/policy.safetensors").json();
    assert_eq!(
        [&export["flash_bytes"], &export["multiply_adds"]],
        [&row["size"]["bytes"], &row["size"]["multiply_adds"]]
    );
    sandbox
        .engine("export run/policy.safetensors")
        .says(0, &["bytes of flash", "bytes of stack", "multiply-adds"]);
    sandbox.cpu(&format!("{FIT} --quick --out run --force")).outputs(0);
}

#[test]
fn any_number_of_threads_and_a_kill_give_the_same_policy() {
    let sandbox = rings();
    let fit = format!("{FIT} --max-parameters 200 --weights int8 --epochs 48 --device cpu");
    sandbox.engine(&format!("{fit} --threads 3 --out alone")).outputs(0);
    let checkpoints = || {
        let runs = fs::read_dir(sandbox.path("cache/checkpoints")).unwrap().flatten();
        let files = runs.flat_map(|run| fs::read_dir(run.path())).flatten().flatten();
        files
            .filter(|file| file.path().extension().is_some_and(|kind| kind == "safetensors"))
            .count()
    };
    assert_eq!(checkpoints(), 0);
    let again = format!("{fit} --threads 1 --out resumed");
    let mut command = sandbox.process(&again);
    command.env("ENGINE_CHECKPOINT_SECONDS", "0").stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    while checkpoints() < 2 && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success(), "it ended before it was killed");
    let log = sandbox.engine(&again).outputs(0).1;
    assert!(log.matches("Going on from a checkpoint").count() >= 2, "{log}");
    assert_has(&log, &["Search, round 4 of 4"]);
    assert!(policy(&sandbox, "alone") == policy(&sandbox, "resumed") && checkpoints() == 0);
}

/// The test rows are known by their numbers, and so by elimination are the rest. Whatever labels the
/// rows outside training and validation have, the weights stay the same.
#[test]
fn the_search_learns_nothing_from_the_calibration_and_test_rows() {
    let sandbox = rings();
    let weights = |split: &str, out: &str| {
        let flags = format!("--quick --model search --split {split} --out {out}");
        sandbox.cpu(&format!("{FIT} {flags}")).outputs(0);
        let file = policy(&sandbox, out);
        file[8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize..].to_vec()
    };
    let first = weights("50,20,15,15", "first");
    // The sets are cut from the end of one order: test, validation, calibration. So the calibration
    // rows are those that test under a longer cut, and not under a shorter.
    let tested = |split: &str, out: &str| {
        weights(split, out);
        let lines = crate::sandbox::cells(&sandbox.read(&format!("{out}/test-rows.csv")));
        Vec::from_iter(lines[1..].iter().map(|line| line[0].parse::<usize>().unwrap()))
    };
    let [test, seen, all] = [("50,20,15,15", "a"), ("30,20,15,35", "b"), ("15,20,15,50", "c")]
        .map(|(split, out)| tested(split, out));
    let text = sandbox.read("t.csv");
    let lines = text.lines().enumerate().map(|(line, text)| {
        let row = line.wrapping_sub(1);
        let unseen = test.contains(&row) || all.contains(&row) && !seen.contains(&row);
        if unseen { text.replace("\"on\"", "\"in\"") + "\n" } else { format!("{text}\n") }
    });
    sandbox.write("t.csv", String::from_iter(lines).as_bytes());
    assert!(weights("50,20,15,15", "second") == first && !first.is_empty());
    assert!(policy(&sandbox, "second") != policy(&sandbox, "first"));
}

#[test]
fn another_model_is_bounded_or_quantised() {
    let sandbox = rings();
    let size = |flags: &str| {
        let report = sandbox.cpu(&format!("{FIT} --quick {flags} --out run --force")).json();
        assert_one_policy(&sandbox, "run", &report);
        let is_int8 = String::from_utf8_lossy(&policy(&sandbox, "run")).contains("\"I8\"");
        (report["results"][0]["size"]["parameters"].clone(), is_int8, report["variants"].clone())
    };
    let (parameters, is_int8, variants) = size("--hidden 8,5 --methods local-threshold");
    assert_eq!((parameters, is_int8), (json!(8 * 4 + 5 * 9 + 3 * 6), false));
    assert!(variants["mlp-sweep"].is_array());
    assert!(size("--model mlp --weights int8 --methods bracketing").1);
    assert_eq!(size("--model mlp --max-parameters 100").0, 13 * 4 + 3 * 14);
    assert!(size("--model search --no-fuse --epochs 2").2["mlp-sweep"].is_null());
}

/// A row is `[channel][sample]`. Its class is which way a step goes that comes at any time, in one channel
/// of three. The others are noise on scales of their own.
fn steps(rows: usize) -> Vec<(Vec<Vec<f32>>, usize)> {
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let row = |number: usize| {
        let (class, time) = (number % 2, random.random_range(3..20));
        let [before, after] = if class == 0 { [-1.0, 1.0] } else { [1.0, -1.0] };
        let signal = |at| {
            if at == time {
                before
            } else if at == time + 1 {
                after
            } else {
                0.0
            }
        };
        let mut channel = |(scale, gain): (f32, f32)| {
            Vec::from_iter(
                (0..24).map(|at| scale * (gain * signal(at) + random.random_range(-0.2..0.2))),
            )
        };
        ([(1000.0, 0.0), (0.01, 1.0), (1.0, 0.0)].map(&mut channel).into(), class)
    };
    (0..rows).map(row).collect()
}

#[test]
fn windows_get_convolutions_and_a_scaling_for_each_channel_in_either_order() {
    let (sandbox, rows) = (Sandbox::new(), steps(3_000));
    let header = (0..72).map(|column| format!("x{column}")).join(",");
    type Place = fn(usize) -> [usize; 2];
    let orders: [(_, Place); 2] =
        [("3x24", |at| [at / 24, at % 24]), ("24x3", |at| [at % 3, at / 3])];
    let sizes = orders.map(|(window, place)| {
        let line = |(row, class): &(Vec<Vec<f32>>, usize)| {
            format!(
                "{},{class}",
                (0..72).map(place).map(|[channel, at]| row[channel][at]).join(",")
            )
        };
        sandbox.write(
            "t.csv",
            format!("{header},answer\n{}\n", rows.iter().map(line).join("\n")).as_bytes(),
        );
        let fit = format!("{FIT} --window {window} --max-bytes 500 --quick --out run --force");
        let report = sandbox.cpu(&fit).json();
        let row = &report["results"][0];
        assert!(report["variants"]["conv-sweep"].is_array());
        assert_has(row["models"][0]["knob"].as_str().unwrap(), &["filters of 1 x "]);
        assert!(number(&row["usage"]) < 0.05 && number(&row["size"]["bytes"]) <= 500.0, "{row}");
        assert!(number(&row["size"]["ram_bytes"]) > 0.0 && row["certificate"].is_object());
        row["size"].clone()
    });
    assert_eq!(sizes[0]["parameters"], sizes[1]["parameters"]);
    sandbox.cpu(&format!("{FIT} --window 5x14")).says(1, &["72 columns", "--window 4x18."]);
    sandbox.cpu(&format!("{FIT} --window 25x3")).says(1, &["--window 24x3."]);
}

/// The answer follows narrow bands of a long-tailed amount, as a tax table's would. The other columns are noise.
#[test]
fn steps_find_odd_thresholds_and_a_small_budget_drops_columns() {
    let (sandbox, random) = (Sandbox::new(), &mut ChaCha8Rng::seed_from_u64(0));
    let mut text = (0..150).map(|column| format!("c{column},")).join("") + "answer\n";
    for _ in 0..2_500 {
        let amount = 50 * random.random_range(1..40_u32).pow(2);
        let noise = (1..150).map(|column| column * random.random_range(0..9)).join(",");
        let is_high = [4_000..5_200, 7_000..8_500, 18_000..20_100, 60_000..99_000]
            .iter()
            .any(|band| band.contains(&amount));
        text += &format!("{amount},{noise},{}\n", if is_high { "high" } else { "low" });
    }
    sandbox.write("t.csv", text.as_bytes());
    let report = sandbox
        .cpu("fit t.csv --label answer --target 0.98 --max-bytes 200 --epochs 40 --out run")
        .json();
    let row = &report["results"][0];
    assert!(number(&row["usage"]) < 0.02 && number(&row["size"]["bytes"]) <= 200.0, "{row}");
    assert_one_policy(&sandbox, "run", &report);
    let inputs = sandbox.engine("inspect run/policy.safetensors").json()["inputs"].take();
    let read = inputs.as_array().unwrap().iter().filter(|input| input["read"] == true).count();
    assert!(read < 20 && inputs[0]["steps"].as_array().unwrap().len() >= 7, "{inputs}");
}

#[test]
fn hundreds_of_classes_get_a_policy_and_a_short_report() {
    let (sandbox, random) = (Sandbox::new(), &mut ChaCha8Rng::seed_from_u64(0));
    let mut text = (0..9).map(|column| format!("c{column},")).join("") + "answer\n";
    for class in (0..300).cycle().take(3_600) {
        let bits =
            (0..9).map(|bit| (class >> bit & 1) as f32 + random.random_range(-0.2..0.2)).join(",");
        text += &format!("{bits},k{class}\n");
    }
    sandbox.write("t.csv", text.as_bytes());
    let text =
        sandbox.cpu(&format!("{FIT} --model linear --quick --group none --out run")).outputs(0).0;
    assert!(text.lines().count() < 50 && text.contains("Of 300 classes"), "{text}");
    let report: Value = serde_json::from_str(&sandbox.read("run/results.json")).unwrap();
    assert!(number(&report["results"][0]["usage"]) < 0.1, "{text}");
    assert_one_policy(&sandbox, "run", &report);
    assert_has(&sandbox.read("run/report.html"), &["k299"]);
    sandbox.cpu(&format!("{FIT} --methods bracketing")).says(1, &["over 255 classes", "--methods"]);
}

#[test]
fn a_split_gives_each_set_its_share() {
    let sandbox = rings();
    let counts = |flags: &str| {
        let report = sandbox.cpu(&format!("{FIT} --quick {flags} --out run --force")).json();
        let fields =
            ["train_rows", "validation_rows", "calibration_rows", "test_rows", "refit_rows"];
        assert!(report["results"][0]["usage"].is_f64());
        (
            json!(fields.map(|field| &report["settings"][field])),
            report["fit"]["summary"].to_string(),
        )
    };
    assert_eq!(counts("--split 70,10,15,5 --model linear").0, json!([2100, 300, 450, 150, 2400]));
    let (rows, summary) = counts("--split 62.5,12.5,25,0 --model search");
    assert_eq!(rows, json!([1875, 375, 750, 0, 2250]));
    assert_has(&summary, &["of 750 calibration rows"]);
    assert!(!sandbox.path("run/test-rows.csv").exists());
    let paper = counts("--split 70,20,10,0 --model search --select paper").0;
    assert_eq!(paper, json!([2400, 600, null, 0, 2700]));
}

#[test]
fn flags_that_will_not_do_are_refused_with_the_fix() {
    let sandbox = rings();
    for (flags, status, says) in [
        ("--max-parameters 5", 2, "The least that would do is --max-parameters 6."),
        ("--max-bytes 0 --model linear", 2, "The least that would do is --max-bytes "),
        ("--max-bytes 8k", 2, "such as 8192"),
        ("--hidden 8 --model linear", 2, "--hidden needs --model mlp"),
        ("--hidden 8,0", 2, "one or two widths"),
        ("--hidden 4,4,4", 2, "one or two widths"),
        ("--model search --grid 3", 2, "--grid does not apply to the search"),
        ("--model search --image 2x2", 1, "not an image of [2, 2]"),
        ("--window 1x4", 1, "The nearest that would do is --window 1x3."),
        ("--window 3 --model mlp", 2, "--window needs --model search"),
        ("--window 3 --image 1x3", 2, "cannot go with --image"),
        ("--split 70,10,20", 2, "four percentages"),
        ("--split 70,10,15,15", 2, "add up to 100"),
        ("--split 80,10,0,10", 2, "only the last may be 0"),
        ("--split 80,10,nan,10", 2, "add up to 100"),
        ("--split 80,10,1,9", 1, "at least 59 calibration rows, and there are 30"),
        ("--split 0.01,50,49.99,0", 1, "0 would train"),
    ] {
        sandbox.cpu(&format!("{FIT} {flags}")).says(status, &[says]);
    }
    sandbox.cpu("run mnist-odd-even --max-bytes 9").says(2, &["--max-bytes does not apply"]);
    sandbox.cpu("run mnist-budget --max-parameters 3").says(2, &["--max-parameters 10."]);
    sandbox.cpu("run mnist-budget --methods bracketing").says(2, &["does not apply"]);
    let diverged = sandbox.cpu(&format!("{FIT} --quick --model search --rate 1e38")).json();
    assert_eq!(diverged["results"][0]["usage"], 1.0);
}

#[test]
fn mnist_budget_stands_beside_the_paper_and_says_what_it_added() {
    let sandbox = Sandbox::new();
    let (text, _) = sandbox.cpu("run mnist-budget --quick --seeds 2 --out run").outputs(0);
    assert_has(
        &text,
        &["selective-net", "0.387", "Unlike the paper, it used", "For seed 1 it chose"],
    );
    let report: Value = serde_json::from_str(&sandbox.read("run/results.json")).unwrap();
    let row = &report["results"][1];
    assert_eq!(
        [&row["method"], &row["target"], &row["published"]["usage"]],
        [&json!("search"), &json!(0.99), &json!(0.387)]
    );
    assert!(number(&row["usage"]) < 0.25 && number(&row["agreement"]) > 0.98);
    assert!(
        number(&row["size"]["parameters"]) <= 1570.0
            && report["front"].as_array().unwrap().len() > 2
    );
    assert!(sandbox.path("run/policies/seed1-search-0.99.safetensors").exists());
    assert_eq!(sandbox.engine("report run").json()["front"], report["front"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_search_on_the_emulator_agrees_with_the_cpu() {
    let sandbox = rings();
    let fit = format!("{FIT} --quick --max-parameters 80 --epochs 4");
    let emulated = sandbox.emulated(&format!("{fit} --device cuda")).json();
    let on_cpu = sandbox.cpu(&fit).json();
    assert_eq!(emulated["variants"]["mlp-sweep"], json!(["shared", "tensor"]));
    let [one, other] = [&emulated, &on_cpu].map(|report| &report["results"][0]);
    assert_eq!(one["models"][0]["knob"], other["models"][0]["knob"]);
    assert!((number(&one["usage"]) - number(&other["usage"])).abs() < 0.01);
}
