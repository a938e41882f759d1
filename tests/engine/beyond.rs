//! What `engine run` does beyond the paper's table: seeds, certificates, ten classes, the small
//! experiments, and the files for other tools.

use std::fs;

use approx::assert_relative_eq;
use bracket_engine::Policy;
use serde_json::{Value, json};

use crate::sandbox::{Outcomes, SMALL, SMALL_FILES, Sandbox, assert_has, cells, figure, rows};

/// The values of an npy file, after its header.
fn array<T: bytemuck::Pod>(sandbox: &Sandbox, name: &str) -> Vec<T> {
    let bytes = fs::read(sandbox.path(&format!("out/examples/{name}.npy"))).unwrap();
    bytemuck::pod_collect_to_vec(
        &bytes[10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]))..],
    )
}

#[test]
fn seeds_that_train_together_give_what_they_give_apart() {
    let sandbox = Sandbox::with_small_data();
    let together = sandbox.cpu(&format!("{SMALL} --seed 4 --seeds 2 --out both")).json();
    for seed in [4, 5] {
        sandbox.cpu(&format!("{SMALL} --seed {seed} --out {seed}")).outputs(0);
    }
    let merged = sandbox.engine("report 4 5").json();
    for field in ["results", "parts", "settings"] {
        assert_eq!(merged[field], together[field], "{field}");
    }
    let spread = &rows(&together)[0]["spread"];
    assert!(
        ["usage", "agreement", "accuracy", "rol", "gain", "equal_usage"]
            .iter()
            .all(|field| spread[field].is_f64()),
        "{spread}"
    );
    let policy = |name| fs::read(sandbox.path(name)).unwrap();
    assert!(
        policy("both/policies/seed5-bracketing-0.98.safetensors")
            == policy("5/policies/bracketing-0.98.safetensors")
    );
}

#[test]
fn each_rows_figures_are_those_of_its_policy_and_of_its_arrays() {
    let (sandbox, images) = (
        Sandbox::with_small_data(),
        Vec::from_iter(SMALL_FILES[2][16..].iter().map(|&pixel| f32::from(pixel))),
    );
    for run in [SMALL.to_owned(), SMALL.replace("odd-even", "digits")] {
        let report = sandbox.cpu(&format!("{run} --targets 0.9 --out out --force")).json();
        assert_eq!(
            fs::read_dir(sandbox.path("out/policies")).unwrap().count(),
            rows(&report).len()
        );
        let cloud = array::<i16>(&sandbox, "cloud");
        for row in rows(&report) {
            let name = format!("{}-0.9", row["method"].as_str().unwrap());
            let policy =
                Policy::load(sandbox.path(&format!("out/policies/{name}.safetensors"))).unwrap();
            let decide =
                |image| policy.decide(image).unwrap().answer.map_or(-1, |class| class as i16);
            let decisions = Vec::from_iter(images.chunks(784).map(decide));
            assert_eq!(decisions, array::<i16>(&sandbox, &format!("{name}-decisions")), "{name}");
            assert_eq!(
                array::<f32>(&sandbox, &format!("{name}-scores")).len(),
                101 * row["models"].as_array().unwrap().len()
            );
            let agreeing =
                decisions.iter().zip(&cloud).filter(|(ours, theirs)| [-1, **theirs].contains(ours));
            assert_eq!(row["agreement"], agreeing.count() as f64 / 101.0);
            assert_eq!(
                row["usage"],
                decisions.iter().filter(|&&answer| answer < 0).count() as f64 / 101.0
            );
        }
        assert!(figure(&report, "local-threshold", 0.9, "usage") < 1.0);
    }
    sandbox
        .cpu("run mnist-digits --methods selective-net")
        .says(2, &["two classes", "bracketing-bounded"]);
    sandbox
        .cpu(&format!("{SMALL} --select certified --targets 0.99"))
        .arg("--json")
        .says(0, &["at least 299 calibration rows, and there are 50"]);
}

#[test]
fn on_the_synthetic_task_bracketing_leads_and_certified_policies_truly_meet_their_targets() {
    let sandbox = Sandbox::new();
    let report = sandbox.cpu("run synthetic --quick --out out").json();
    assert_eq!(
        (rows(&report).len(), sandbox.read("out/report.html").matches("<figure>").count()),
        (21, 7)
    );
    let inside =
        array::<i16>(&sandbox, "cloud").iter().map(|&answer| f64::from(answer)).sum::<f64>();
    assert_relative_eq!(inside / 22_500.0, 1.0 / 3.0, epsilon = 0.04);
    for target in [0.995, 0.99, 0.98] {
        assert!(
            figure(&report, "bracketing", target, "equal_usage")
                < figure(&report, "local-threshold", target, "equal_usage")
        );
    }
    let corners: usize = report["curves"]
        .as_array()
        .unwrap()
        .iter()
        .map(|curve| curve["corners"].as_array().unwrap().len())
        .sum();
    assert_eq!(cells(&sandbox.read("out/curves.csv")).len(), 1 + corners);
    assert_eq!(report["command"], "engine run synthetic --quick --device cpu");

    let certified = sandbox.cpu("run synthetic --quick --select certified --delta 0.001").json();
    assert_eq!(
        [&certified["settings"]["calibration_rows"], &certified["settings"]["test_rows"]],
        [11_250; 2]
    );
    for (row, paper) in rows(&certified).iter().zip(rows(&report)) {
        let [usage, agreement, target] =
            ["usage", "agreement", "target"].map(|field| row[field].as_f64().unwrap());
        assert!(
            agreement >= target && usage < paper["usage"].as_f64().unwrap() + 0.2,
            "{row}\n{paper}"
        );
        assert_eq!(row["certificate"]["delta"], 0.001);
    }
    sandbox.cpu("run synthetic --delta 0.1").says(2, &["--select certified"]);
}

#[test]
fn the_constructions_leak_nothing_and_keep_their_bounds() {
    let sandbox = Sandbox::new();
    let report = sandbox.engine("run constructions --quick --seeds 2 --out out").json();
    let sound = |row: &Value| {
        row["agreement"] == json!(1.0)
            && row["usage"].as_f64().unwrap() <= row["bound"].as_f64().unwrap() + 1e-12
    };
    assert!(rows(&report).len() == 24 && rows(&report).iter().all(sound));
    assert_has(&sandbox.read("out/report.html"), &["engine run constructions --quick --seeds 2"]);
    sandbox.engine("run constructions --epochs 3").says(2, &["--epochs does not apply"]);
}
