//! `fit`, `fit-cascade`, `predict` and `export`, on tables of a user's own.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use approx::assert_relative_eq;
use assert_cmd::Command;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::sandbox::{Outcomes, ROOT, Sandbox, assert_has, cells, rows};

/// Reads rows of numbers, and prints the header's decision for each.
const MAIN: &str = r#"#include <stdio.h>
#include "policy.h"
int main(void) {
  static float x[POLICY_COLUMNS];
  for (;;) {
    for (int i = 0; i < POLICY_COLUMNS; ++i) if (scanf("%f", &x[i]) != 1) return 0;
    printf("%d\n", policy_decide(x));
  }
}
"#;

fn quoted(cell: &str) -> String {
    format!("\"{}\"", cell.replace('"', "\"\""))
}

/// Columns c0, c1, ... of noise, and the answer that `label` gives each row.
pub fn table(rows: usize, width: usize, label: impl Fn(&[f32]) -> &'static str) -> String {
    drawn(0, rows, width, label)
}

/// The same from another seed.
pub fn drawn(
    seed: u64,
    rows: usize,
    width: usize,
    label: impl Fn(&[f32]) -> &'static str,
) -> String {
    let (mut random, mut text) = (
        ChaCha8Rng::seed_from_u64(seed),
        String::from_iter((0..width).map(|c| format!("c{c},"))) + "answer\n",
    );
    for _ in 0..rows {
        let row = Vec::from_iter(
            (0..width).map(|_| f32::from(random.random_range(-999..1000_i16)) / 1000.0),
        );
        text +=
            &(String::from_iter(row.iter().map(|x| format!("{x},"))) + &quoted(label(&row)) + "\n");
    }
    text
}

fn half_plane(row: &[f32]) -> &'static str {
    if row[0] + 0.3 * row[1] * row[1] > row[2] { "yes" } else { "no" }
}

/// The classes' indices from the exported header, for these columns of a table.
fn decisions_in_c(sandbox: &Sandbox, out: &str, text: &str, columns: &[usize]) -> Vec<i32> {
    sandbox.write(
        "policy.h",
        sandbox.engine(&format!("export {out}/policy.safetensors --to c")).outputs(0).0.as_bytes(),
    );
    sandbox.write("main.c", MAIN.as_bytes());
    let flags = "-std=c99 -Wall -Wextra -Werror -O1 main.c -o main".split(' ');
    Command::new("cc").current_dir(sandbox.path("")).args(flags).outputs(0);
    let numbers = String::from_iter(
        cells(text)[1..].iter().flat_map(|row| columns.iter().map(|&c| row[c].clone() + " ")),
    );
    Command::new(sandbox.path("main"))
        .write_stdin(numbers)
        .outputs(0)
        .0
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

/// The report's figures are `predict`'s on the test rows, and the header decides every row alike.
/// The label is the last column of `t.csv`.
#[track_caller]
pub fn assert_one_policy(sandbox: &Sandbox, out: &str, report: &Value) {
    let text = sandbox.read("t.csv");
    let predicted = cells(
        &sandbox.engine(&format!("predict {out}/policy.safetensors t.csv --verbatim")).outputs(0).0,
    );
    let (all, listed) = (cells(&text), cells(&sandbox.read(&format!("{out}/test-rows.csv"))));
    assert_eq!(
        (predicted.len(), &predicted[0][..]),
        (all.len(), &["defer".to_owned(), "answer".into()][..])
    );
    let tested =
        Vec::from_iter(listed[1..].iter().map(|line| line[0].parse::<usize>().unwrap() + 1));
    let share = |holds: &dyn Fn(usize) -> bool| {
        tested.iter().filter(|&&row| holds(row)).count() as f64 / tested.len() as f64
    };
    assert_eq!(report["settings"]["test_rows"], tested.len());
    assert_eq!(rows(report)[0]["usage"], share(&|row| predicted[row][0] == "1"));
    assert_eq!(
        rows(report)[0]["agreement"],
        share(&|row| predicted[row][0] == "1" || Some(&predicted[row][1]) == all[row].last())
    );

    let classes = report["fit"]["classes"].as_array().unwrap();
    let index = |line: &Vec<String>| {
        classes.iter().position(|class| *class == line[1]).map_or(-1, |at| at as i32)
    };
    let in_c = decisions_in_c(sandbox, out, &text, &Vec::from_iter(0..all[0].len() - 1));
    assert!(predicted[1..].iter().map(index).eq(in_c), "the header decides otherwise");
}

pub fn with_landsat() -> Sandbox {
    with_uci("landsat")
}

pub fn with_uci(name: &str) -> Sandbox {
    let (sandbox, mut bytes) = (Sandbox::new(), Vec::new());
    flate2::read::GzDecoder::new(fs::File::open(format!("{ROOT}/data/uci/{name}.csv.gz")).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    sandbox.write("t.csv", &bytes);
    sandbox
}

fn usage(report: &Value) -> f64 {
    rows(report)[0]["usage"].as_f64().unwrap()
}

#[test]
fn landsat_gets_a_certified_policy_that_predict_and_the_header_both_follow() {
    let (sandbox, fit) =
        (with_landsat(), "fit t.csv --label label --target 0.95 --quick --out run");
    let report = sandbox.cpu(fit).json();
    assert!(usage(&report) < 0.5, "{report}");
    assert_eq!(rows(&report)[0]["certificate"]["rows"], 1287);
    assert_one_policy(&sandbox, "run", &report);
    assert_has(
        report["fit"]["summary"].as_str().unwrap(),
        &["locally", "agreement", "95% confidence"],
    );

    let policy = fs::read(sandbox.path("run/policy.safetensors")).unwrap();
    sandbox.cpu(fit).args(["--seed", "1"]).says(1, &["already exists", "--force"]);
    fs::remove_file(sandbox.path("run/results.json")).unwrap();
    sandbox.cpu(fit).says(1, &["policy.safetensors", "already exists"]);
    let text = sandbox.cpu(fit).args(["--force", "--threads", "1"]).outputs(0).0;
    assert_eq!(text.lines().last(), report["fit"]["summary"].as_str());
    assert!(fs::read(sandbox.path("run/policy.safetensors")).unwrap() == policy);
    sandbox.engine("report run").outputs(0);

    // Another kind of run leaves nothing of this one, and takes nothing of the user's.
    sandbox.write("run/examples/mine.npy", b"precious");
    sandbox.engine("run constructions --quick --out run --force").outputs(0);
    assert!(
        !sandbox.path("run/policy.safetensors").exists()
            && sandbox.read("run/examples/mine.npy") == "precious"
    );
    assert_eq!(fs::read_dir(sandbox.path("run/examples")).unwrap().count(), 1);
    sandbox.write("own/curves.csv", b"precious");
    sandbox.cpu(&fit.replace("out run", "out own")).says(1, &["curves.csv", "already exists"]);

    sandbox.write("cut", &policy[..policy.len() - 9]);
    for words in ["predict cut t.csv", "export cut --to c"] {
        sandbox.engine(words).says(1, &["cut", "damaged"]);
    }
}

#[test]
fn every_method_and_model_ships_as_it_was_trained() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", table(1_500, 3, half_plane).as_bytes());
    let methods = "bracketing bracketing-bounded local-threshold adapt-lin adapt-lin-lp sum-relaxation selective-net";
    for (model, method) in
        methods.split(' ').flat_map(|method| [("linear", method), ("mlp", method)])
    {
        let flags =
            format!("--quick --target 0.97 --model {model} --methods {method} --out run --force");
        let report = sandbox.cpu(&format!("fit t.csv --label answer {flags}")).json();
        // The validation figure is the device's, and the test figure the shipped model's.
        let gap = usage(&report) - rows(&report)[0]["validation"]["usage"].as_f64().unwrap();
        assert!(usage(&report) < 0.8 && gap.abs() < 0.1, "{flags}: {report}");
        assert_one_policy(&sandbox, "run", &report);
    }
}

#[test]
fn a_narrow_lenet_takes_images_with_their_channels_last() {
    let (sandbox, mut random) = (Sandbox::new(), ChaCha8Rng::seed_from_u64(0));
    let mut text = String::from_iter((0..512).map(|c| format!("p{c},"))) + "answer\n";
    for row in 0..400 {
        // One of the two channels is the brighter.
        text.extend((0..512).map(|at| {
            format!("{},", random.random_range(0..99) + 40 * u8::from(at % 2 == row % 2))
        }));
        text += ["a\n", "b\n"][row % 2];
    }
    sandbox.write("t.csv", text.as_bytes());
    let fit =
        "fit t.csv --label answer --model narrow-lenet --target 0.9 --epochs 20 --grid 1 --out run";
    sandbox.cpu(fit).says(1, &["512 columns", "--image"]);
    let report = sandbox
        .cpu(fit)
        .args(["--image", "16x16x2", "--methods", "local-threshold,bracketing"])
        .json();
    assert!(usage(&report) < 0.2, "{report}");
    assert_one_policy(&sandbox, "run", &report);
}

#[test]
fn a_model_that_memorises_its_rows_still_gives_a_useful_policy() {
    let sandbox = Sandbox::new();
    // More columns than training rows, of which all but the first are noise.
    let text = table(600, 300, |row| if row[0] > 0.0 { "yes" } else { "no" });
    sandbox.write("t.csv", text.as_bytes());
    let report = sandbox.cpu("fit t.csv --label answer --target 0.9 --quick").json();
    assert!(report["settings"]["train_rows"].as_u64().unwrap() < 300);
    assert!(
        usage(&report) < 0.8 && rows(&report)[0]["agreement"].as_f64().unwrap() > 0.88,
        "{report}"
    );
}

#[test]
fn wild_values_lost_digits_and_repeated_rows_get_a_note() {
    let (sandbox, clean) = (Sandbox::new(), table(1_500, 3, half_plane));
    let fit = |text: &str| {
        sandbox.write("t.csv", text.as_bytes());
        sandbox.cpu("fit t.csv --label answer --target 0.95 --quick").json()
    };
    assert_eq!(fit(&clean)["notes"], json!([]));
    let wild = fit(&(clean.clone() + &"99999,0,0,no\n".repeat(6)));
    assert_has(&wild["notes"].to_string(), &["c0", "99999", "clipped"]);
    assert!(usage(&wild) < 0.3, "{wild}");
    let (header, body) = clean.split_once('\n').unwrap();
    let repeated = fit(&format!("{header}\n{}", body.repeat(4)));
    assert_has(&repeated["notes"].to_string(), &["copies", "1500 of 6000"]);
    let timed = String::from_iter(
        body.lines().zip(0..).map(|(line, at)| format!("{},{line}\n", 30_000_000 + at % 7)),
    );
    assert_has(
        &fit(&format!("tare,{header}\n{timed}"))["notes"].to_string(),
        &["tare", "Subtract an offset"],
    );
}

#[test]
fn awkward_names_stay_text_everywhere() {
    const CLASSES: [&str; 3] = ["=cmd(1)", "<script>\"a\", b", "*/ x"];
    let (sandbox, text) =
        (Sandbox::new(), table(900, 3, |row| CLASSES[((row[0] + 1.0) * 1.5) as usize]));
    let header = ["*/ <script>", "=a,\"b\"", "c"].map(quoted).join(",") + ",<script>";
    sandbox.write("t.csv", text.replacen("c0,c1,c2,answer", &header, 1).as_bytes());
    let fit = "fit t.csv --label <script> --target 0.9 --quick --hidden 8 --out run";
    let report = sandbox.cpu(fit).json();
    assert!(usage(&report) < 0.3);
    assert_one_policy(&sandbox, "run", &report);
    let page = sandbox.read("run/report.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    let predicted = sandbox.engine("predict run/policy.safetensors t.csv").outputs(0).0;
    for csv in [predicted, sandbox.read("run/test-rows.csv")] {
        let all = cells(&csv).concat();
        assert!(all.iter().all(|cell| !cell.starts_with('=')));
        assert!(
            ["'=cmd(1)", CLASSES[1], CLASSES[2]]
                .iter()
                .all(|name| all.iter().any(|cell| cell == name))
        );
    }
    let ignoring = sandbox
        .cpu("fit t.csv --label <script> --target 0.9 --quick")
        .args(["--ignore", "\"=a,\"\"b\"\"\",C"])
        .json();
    assert_eq!(ignoring["fit"]["columns"], json!(["*/ <script>"]));
}

#[test]
fn a_table_that_will_not_do_gets_the_place_and_the_way_out() {
    let (sandbox, clean) = (Sandbox::new(), table(800, 3, half_plane));
    let fit = |text: &str, flags: &str| {
        sandbox.write("t.csv", text.as_bytes());
        sandbox.cpu(&format!("fit t.csv --label answer --quick {flags}"))
    };
    for bad in ["1,,3,no", "1,NaN,3,no", "1,-inf,3,no", "1,abc,3,no"] {
        fit(&format!("{clean}{bad}\n"), "--missing refuse")
            .says(1, &["t.csv", "802", "c1", "--drop-bad-rows"]);
    }
    fit(&format!("{clean}1,2\n"), "").says(1, &["802", "--drop-bad-rows"]);
    fit(&clean.replacen("c1", "C0", 1), "").says(1, &["t.csv", "c0"]);
    fit(&clean, "--truth anser").says(1, &["anser", "answer"]);
    fit(&clean.replace("yes", "no"), "").says(1, &["t.csv", "class"]);
    fit(&clean, "--target 0.999")
        .says(1, &["2995 calibration rows", "7488 rows in all", "--target"]);
    fit(&table(9, 3, half_plane), "--select paper").says(1, &["9 rows", "10"]);
    fit(
        &table(800, 1, |row| ["a", "b", "c"][((row[0] + 1.0) * 1.5) as usize]),
        "--methods adapt-lin",
    )
    .says(2, &["two classes", "local-threshold"]);

    let dropped = fit(&format!("{clean}1,,3,no\n"), "--drop-bad-rows --out run").json();
    assert_has(&dropped["notes"].to_string(), &["802"]);
    assert_eq!(dropped["results"], fit(&clean, "").json()["results"]);
}

#[test]
fn predict_matches_columns_by_name_and_answers_a_pipe_row_by_row() {
    let (sandbox, text) = (Sandbox::new(), table(800, 3, half_plane));
    let with_truth = String::from_iter(
        text.lines().map(|line| format!("{line},{}\n", line.rsplit(',').next().unwrap())),
    );
    sandbox.write("t.csv", with_truth.replacen("answer\n", "truth\n", 1).as_bytes());
    let report = sandbox
        .cpu("fit t.csv --label answer --truth truth --target 0.95 --quick --out run")
        .json();
    assert_eq!(
        (&report["cloud"]["accuracy"], &rows(&report)[0]["accuracy"]),
        (&json!(1.0), &rows(&report)[0]["agreement"])
    );

    let predict = "predict run/policy.safetensors";
    let turned = String::from_iter(
        cells(&text).iter().map(|row| format!("{};junk;{};{}\r\n", row[2], row[0], row[1])),
    );
    let expected = sandbox.engine(&format!("{predict} t.csv")).outputs(0).0;
    assert_eq!(
        sandbox.engine(predict).write_stdin(turned.to_uppercase().replace('.', ",")).outputs(0).0,
        expected
    );
    sandbox.engine(predict).write_stdin("c0,c2\n1,2\n").says(1, &["c1"]);
    let bad = "c0,c1,c2\n0.9,0,-0.9\n0.9,,-0.9\n";
    let found = sandbox.engine(predict).arg("--drop-bad-rows").write_stdin(bad).json();
    assert_eq!(
        found["decisions"],
        json!([{"defer": 0, "answer": "yes"}, {"defer": 1, "answer": null}])
    );

    let cut = sandbox.engine(predict).arg("--json").write_stdin(bad).outputs(1).0;
    assert_has(
        serde_json::from_str::<Value>(&cut).unwrap()["error"].as_str().unwrap(),
        &["row 3", "c1"],
    );

    let mut child =
        sandbox.process(predict).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sender, answers) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap()))
    });
    let mut ask = |row: &str| {
        input.write_all(row.as_bytes()).unwrap();
        answers.recv_timeout(std::time::Duration::from_secs(60)).unwrap()
    };
    assert_eq!(
        [ask("c0,c1,c2\n0.9,0,-0.9\n"), ask(""), ask("-0.9,0,0.9\n")],
        ["defer,answer", "0,yes", "0,no"]
    );
    drop(input);
    assert!(child.wait().unwrap().success());
    assert_has(
        &sandbox.engine("completions bash").outputs(0).0,
        &["fit-cascade", "--drop-bad-rows"],
    );
}

#[test]
fn a_cascade_keeps_its_budget_and_predict_and_the_header_follow_it() {
    let sandbox = with_landsat();
    let fit = "fit-cascade t.csv --label label --sensor x.17:1 --sensor x.18,x.22:0.5 --sensor X.20,x.19:17 --quick";
    let report = sandbox.cpu(&format!("{fit} --budget 0.3 --out run")).json();
    let (row, text) = (&rows(&report)[0], sandbox.read("t.csv"));
    let figure = |value: &Value| value.as_f64().unwrap();
    assert!(figure(&row["validation"]["budget"]) <= 0.3 && figure(&row["budget"]) < 0.35, "{row}");
    assert!(
        figure(&row["error"]) < figure(&report["sensors"][0]["validation_error"]) - 0.1,
        "{report}"
    );

    let predicted = cells(&sandbox.engine("predict run/policy.safetensors t.csv").outputs(0).0);
    let listed = cells(&sandbox.read("run/test-rows.csv"));
    assert_eq!(predicted[0], ["answer", "stage", "cost"]);
    let (all, mut cost, mut wrong) = (cells(&text), 0.0, 0.0);
    for line in &listed[1..] {
        let at = line[0].parse::<usize>().unwrap() + 1;
        assert_eq!(line[2..], predicted[at]);
        (cost, wrong) =
            (cost + line[4].parse::<f64>().unwrap(), wrong + f64::from(line[2] != all[at][36]));
    }
    let count = (listed.len() - 1) as f64;
    assert_relative_eq!(
        [cost / count, wrong / count][..],
        [figure(&row["cost"]), figure(&row["error"])][..],
        epsilon = 1e-9
    );
    let classes =
        Vec::from_iter(std::collections::BTreeSet::from_iter(all[1..].iter().map(|row| &row[36])));
    let in_c = decisions_in_c(&sandbox, "run", &text, &[16, 17, 21, 19, 18]);
    assert!(
        in_c.iter()
            .map(|&class| classes[class as usize])
            .eq(predicted[1..].iter().map(|line| &line[0]))
    );

    assert_eq!(
        rows(&sandbox.cpu(&format!("{fit} --budget 0 --methods myopic")).json())[0]["cost"],
        1.0
    );
    sandbox.cpu(&format!("{fit} --budget 5")).says(2, &["from 0 to 1"]);
    sandbox.cpu(&format!("{fit} --budget 1 --sensor x.99:1")).says(1, &["x.99"]);
    sandbox.cpu("fit-cascade t.csv --label label --sensor x.1:1 --budget 1").says(2, &["--sensor"]);
}
