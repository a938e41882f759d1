//! `scripts/count`, and the committed counts of the default variants.

use serde_json::{Value, json};

use crate::lab::cases;
use crate::sandbox::{Outcomes, Sandbox, assert_has, require_pinned_build, script};

/// `scripts/count FLAGS --json` makes `benches/counts.json`.
const FLAGS: &str = "--default-only --steps 4 --images 16 --sizes 256";
const HELD: [&str; 7] = [
    "launches",
    "instructions",
    "busiest_block",
    "shared_wavefronts",
    "global_sectors",
    "barriers",
    "cycles",
];
const MOST_RISE: f64 = 1.02;

fn count(words: &str) -> Value {
    // The checks look for races in the same kernels.
    script("count").env("EMULATOR_RACES", "off").args(words.split(' ')).json()
}

/// What has risen too far, and any case that only one side has.
fn rises(committed: &Value, now: &Value) -> Vec<String> {
    let named =
        |all: &Value, name: &Value| cases(all).iter().find(|case| case["name"] == *name).cloned();
    let gone = cases(committed).iter().filter(|old| named(now, &old["name"]).is_none());
    let mut found = Vec::from_iter(gone.map(|old| format!("{} is gone", old["name"])));
    for new in cases(now) {
        let Some(old) = named(committed, &new["name"]) else {
            found.push(format!("{} has no committed counts", new["name"]));
            continue;
        };
        let holds =
            |field: &str| new[field].as_f64().unwrap() <= MOST_RISE * old[field].as_f64().unwrap();
        for field in HELD.into_iter().filter(|field| !holds(field)) {
            found.push(format!(
                "{}: {field} rose from {} to {}",
                new["name"], old[field], new[field]
            ));
        }
    }
    found
}

fn committed() -> Value {
    serde_json::from_str(include_str!("../../benches/counts.json")).unwrap()
}

#[test]
#[cfg_attr(not(pinned_kernels), ignore = "NOT RUN: needs the pinned nvcc; use scripts/test")]
fn no_default_variants_count_has_risen_by_more_than_two_percent() {
    require_pinned_build();
    let rises = rises(&committed(), &count(FLAGS));
    assert!(
        rises.is_empty(),
        "{}\nIf that is meant: scripts/count {FLAGS} --json >benches/counts.json",
        rises.join("\n")
    );
}

#[test]
fn a_rise_of_three_percent_is_caught_and_one_of_one_percent_is_not() {
    let mut now = committed();
    let committed = committed();
    for field in HELD {
        let old = committed["cases"][0][field].as_f64().unwrap();
        for (factor, caught) in [(1.03, 1), (1.01, 0), (0.5, 0)] {
            now["cases"][0][field] = (old * factor).into();
            assert_eq!(rises(&committed, &now).len(), caught, "{field} times {factor}");
        }
    }
    now["cases"][0]["name"] = "op/new".into();
    assert_eq!(rises(&committed, &now).len(), 2);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn count_gives_one_call_of_each_variant_and_marks_the_default() {
    let default_of = |counts: &Value| {
        let defaults = cases(counts).iter().filter(|case| case["default"] == true);
        Vec::from_iter(defaults.map(|case| json!([case["variant"], case["precision"]])))
    };
    let all = count("op/matmul --sizes 128");
    assert_eq!(default_of(&all), [json!(["tiled", "f32"])]);
    let of = |variant: &str| cases(&all).iter().find(|case| case["variant"] == variant).unwrap();
    // A warp's FMA does 32 of the product's multiply-adds, and its wmma 16 cubed.
    for variant in ["plain", "shared", "tiled", "tiled-8x8"] {
        assert_eq!(
            [&of(variant)["fma"], &of(variant)["launches"]],
            [128 * 128 * 128 / 32, 1],
            "{variant}"
        );
    }
    assert_eq!([&of("tensor-bf16")["mma"], &of("plain")["shared_wavefronts"]], [8 * 8 * 8, 0]);
    assert_eq!(
        default_of(&count("op/matmul --sizes 32 --precision bf16")),
        [json!(["tensor-bf16", "bf16"])]
    );
    assert_eq!(
        default_of(&count("op/matmul --sizes 32 --variant all=plain")),
        [json!(["plain", "f32"])]
    );
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn count_gives_one_step_with_the_kernels_of_its_graph_and_leaves_out_the_set_up() {
    let both = [2, 4].map(|steps| count(&format!("step/lenet --quick --steps {steps}")));
    // An epoch also has one launch that shuffles.
    assert_eq!(both.each_ref().map(|all| &all["cases"][0]["launches"]), [2.5, 2.25]);
    // The autograd's FMAs do not depend on the data, as the fused step's do.
    let [two, four] = both.each_ref().map(|all| &all["cases"][1]);
    assert_eq!(two["launches"].as_f64().unwrap() - 0.5, four["launches"].as_f64().unwrap() - 0.25);
    assert_eq!(two["fma"], four["fma"]);
    let update = two["kernels"].as_array().unwrap().iter().find(|one| one["kernel"] == "update");
    assert_eq!(update.unwrap()["launches"], 1);

    // The case first runs three other ops of the selector, to have something to sweep.
    let text = script("count").args(["op/threshold-sweep", "--quick"]).outputs(0).0;
    assert_has(&text, &["wavefronts", "halves *", "global"]);
    assert!(!text.contains("top_scores"), "{text}");
    Sandbox::new().cpu("bench --count").says(2, &["scripts/count"]);
}
