//! `engine report`, on stored results.

use approx::assert_relative_eq;
use serde_json::{Value, json};

use crate::sandbox::{Outcomes, Sandbox, assert_has, figure, rows};

const MNIST: &str = include_str!("../fixtures/results-format-1.json");
const CIFAR: &str = include_str!("../fixtures/results-format-1-pairs.json");

fn store(sandbox: &Sandbox, folder: &str, text: &str, change: impl FnOnce(&mut Value)) -> Value {
    let mut report = serde_json::from_str(text).unwrap();
    change(&mut report);
    sandbox.write(&format!("{folder}/results.json"), report.to_string().as_bytes());
    report
}

/// All that is stored is there, among any fields that have been added since.
#[track_caller]
fn assert_holds(found: &Value, stored: &Value) {
    match (found, stored) {
        (Value::Object(found), Value::Object(stored)) => {
            stored.iter().for_each(|(name, value)| assert_holds(&found[name], value))
        }
        (Value::Array(found), Value::Array(stored)) if found.len() == stored.len() => {
            found.iter().zip(stored).for_each(|(found, stored)| assert_holds(found, stored));
        }
        _ => assert_eq!(found, stored),
    }
}

#[test]
fn one_run_comes_back_whole_and_seeds_give_a_mean_and_a_spread() {
    let sandbox = Sandbox::new();
    for text in [CIFAR, MNIST] {
        let (stored, mut back) =
            (store(&sandbox, "a", text, |_| {}), sandbox.engine("report a").json());
        back["version"] = stored["version"].clone();
        assert_holds(&back, &stored);
    }
    let other = store(&sandbox, "b", MNIST, |report| {
        (report["seed"], report["settings"]["epochs"]) = (json!(1), json!(7));
        report["results"][0]["usage"] = json!(0.25);
        report["hardware"] = json!("<script>");
    });
    let (first, merged) =
        (serde_json::from_str(MNIST).unwrap(), sandbox.engine("report a b --out both").json());
    let target = other["results"][0]["target"].as_f64().unwrap();
    let [usage, gain] = ["usage", "gain"].map(|field| figure(&first, "bracketing", target, field));
    assert_relative_eq!(figure(&merged, "bracketing", target, "usage"), (usage + 0.25) / 2.0);
    assert_relative_eq!(
        figure(&merged, "bracketing", target, "gain"),
        (gain + gain * usage / 0.25) / 2.0
    );
    assert_relative_eq!(
        merged["results"][0]["spread"]["usage"].as_f64().unwrap(),
        (usage - 0.25).abs() / 2_f64.sqrt()
    );
    assert_has(&merged["notes"].to_string(), &["the runs differ in epochs"]);
    let page = std::fs::read_to_string(sandbox.path("both/report.html")).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"));
}

#[test]
fn the_papers_ten_pairs_get_both_of_its_tables() {
    let sandbox = Sandbox::new();
    store(&sandbox, "ten", CIFAR, |report| {
        let pairs = ["3-0", "6-4", "5-2", "6-1", "9-3", "8-1", "7-4", "8-7", "4-0", "6-7"];
        let part = |pair| {
            let mut part = report["parts"][0].clone();
            part["pair"] = json!(pair);
            part
        };
        report["parts"] = json!(pairs.map(part));
    });
    let merged = sandbox.engine("report ten").json();
    let bracketing = rows(&merged).iter().find(|row| row["target"] == 0.99).unwrap();
    assert_eq!(
        bracketing["published"],
        json!({"usage": 0.294, "agreement": 0.986, "gain": 1.265, "rol": 5.66})
    );
    assert_has(
        &sandbox.engine("report ten").outputs(0).0,
        &["means of 10 parts", "0.294", "0.754", "[0.304]", "[0.059]", "[0.179]"],
    );
}

#[test]
fn runs_that_do_not_belong_together_get_a_clear_error() {
    let sandbox = Sandbox::new();
    store(&sandbox, "a", MNIST, |_| {});
    store(&sandbox, "cifar", CIFAR, |_| {});
    store(&sandbox, "newer", MNIST, |report| report["format"] = json!(2));
    store(&sandbox, "own-data", MNIST, |report| {
        report["settings"]["data_sha256"] = json!("other");
        report["seed"] = json!(1);
    });
    store(&sandbox, "edited", MNIST, |report| report["results"][0]["usage"] = json!(-3));
    sandbox.write("cut/results.json", &MNIST.as_bytes()[..999]);
    for (runs, says) in [
        ("a a", ["has bracketing for seed 0", "Leave one"]),
        ("a own-data", ["own-data", "other images"]),
        ("a cifar", ["is a run of cifar-pair", "on its own"]),
        ("edited", ["outside 0 to 1", "bracketing"]),
        ("newer", ["format 2", "newer engine"]),
        ("cut", ["cut/results.json", "line"]),
        ("a absent", ["absent", "cannot be read"]),
    ] {
        sandbox.engine(&format!("report {runs}")).says(1, &says);
    }
}
