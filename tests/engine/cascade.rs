//! `engine run cascade-*`

use std::collections::BTreeMap;
use std::fs;

use approx::assert_relative_eq;
use serde_json::Value;

use crate::sandbox::{Outcomes, Sandbox, assert_has, rows};

#[path = "../../benches/common/clarabel.rs"]
mod clarabel;

const PIMA: &str = "run cascade-pima --data-dir data --grid 3";

fn budget(report: &Value, method: &str) -> f64 {
    rows(report).iter().find(|row| row["method"] == method).unwrap()["budget"].as_f64().unwrap()
}

fn each(report: &Value, list: &str, field: &str) -> Vec<f64> {
    report[list].as_array().unwrap().iter().map(|item| item[field].as_f64().unwrap()).collect()
}

/// Made-up rows under pima's header. `label` gets a row's numbers.
fn with_table(label: impl Fn(&[u64]) -> bool) -> Sandbox {
    let mut text = "pregnant,glucose,pressure,triceps,insulin,mass,pedigree,age,label\n".to_owned();
    let mut state = 1_u64;
    for _ in 0..150 {
        let numbers = [(); 8].map(|()| {
            state = state * 48_271 % 0x7fff_ffff;
            state % 100
        });
        text.extend(numbers.map(|number| format!("{number},")));
        text += if label(&numbers) { "pos\n" } else { "neg\n" };
    }
    let sandbox = Sandbox::new();
    sandbox.write("data/pima.csv", text.as_bytes());
    sandbox
}

fn learnable() -> Sandbox {
    with_table(|x| x[0] + x[1] + x[4] > 150)
}

#[test]
fn on_landsat_our_programs_beat_the_papers_budget_and_our_myopic_baseline() {
    let sandbox = Sandbox::new();
    let run =
        "run cascade-landsat --methods lp,lp-shifted,lp-confidence,myopic --grid 12 --out run";
    let report = sandbox.cpu(run).json();
    for (found, expected) in
        each(&report, "stages", "test_error").iter().zip([0.430, 0.198, 0.164, 0.164])
    {
        assert_relative_eq!(*found, expected, epsilon = 0.003);
    }
    assert!(budget(&report, "lp-confidence") <= 0.32 && budget(&report, "lp") <= 0.44);
    assert!((0.36..0.5).contains(&budget(&report, "myopic")));
    assert_eq!(
        (&rows(&report)[0]["published"], &rows(&report)[1]["published"]),
        (&0.44.into(), &Value::Null)
    );
    let gaps = each(&report, "solves", "gap");
    assert!(gaps.len() == 36 && gaps.iter().all(|&gap| gap <= 1e-7));
    assert_eq!(report["notes"], Value::Array(Vec::new()));

    let stored = fs::read(sandbox.path("run/results.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&stored).unwrap(), report);
    let page = fs::read_to_string(sandbox.path("run/report.html")).unwrap();
    assert_eq!(page.matches("<polyline").count(), 5);
    assert!(!page.contains("http") && !page.contains("NaN"));
    sandbox.cpu(run).says(1, &["already exists", "--force"]);
}

#[test]
fn threads_change_no_bit_and_the_seed_moves_only_the_random_starts() {
    let sandbox = Sandbox::new();
    let run = |flags: &str| sandbox.cpu(&format!("run cascade-letter --quick {flags}")).json();
    let (one, three) = (run("--threads 1"), run("--threads 3"));
    assert_eq!((&one["results"], &one["stages"]), (&three["results"], &three["stages"]));
    assert_eq!(each(&one, "solves", "objective"), each(&three, "solves", "objective"));
    let other = run("--seed 1 --methods alternating,lp");
    assert!(rows(&other)[0] != rows(&one)[4] && rows(&other)[1] == rows(&one)[0]);
    assert!(sandbox.path("runs/cascade-letter-alternating-lp-quick-seed1/report.html").exists());
}

#[test]
fn mnist_runs_on_fewer_images_than_features() {
    let sandbox = Sandbox::with_small_data();
    let (table, _) = sandbox.cpu("run cascade-mnist --data-dir data --grid 1 --profile").outputs(0);
    assert_has(&table, &["331 training", "784", "Solved 6 of 6", "not the paper's rows", "gram"]);
    assert!(!table.contains("converge"), "{table}");
}

#[test]
fn a_budget_that_no_cascade_reaches_is_null() {
    let sandbox = with_table(|x| (x[0] + x[1]) % 2 == 0);
    let report = sandbox.cpu(PIMA).json();
    assert!(rows(&report).len() == 6 && rows(&report).iter().all(|row| row["budget"].is_null()));
    assert_has(&sandbox.cpu(PIMA).outputs(0).0, &["not reached"]);
}

/// Reads the subset of MPS that we write, with no code of the engine's.
fn read_mps(text: &str) -> clarabel::Program {
    let (mut section, mut names) = ("", BTreeMap::new());
    let (mut costs, mut columns, mut floors) = clarabel::Program::default();
    let (mut constraints, mut bounded) = (BTreeMap::new(), Vec::new());
    for line in text.lines() {
        match (section, &Vec::from_iter(line.split(' '))[..]) {
            ("ROWS", ["", "N", "risk"]) => {}
            ("ROWS", &["", "G", name]) => {
                constraints.insert(name, floors.len());
                floors.push(0.0);
            }
            ("COLUMNS", &["", name, "risk", cost]) => {
                assert!(names.insert(name, costs.len()).is_none());
                costs.push(cost.parse().unwrap());
                columns.push(Vec::new());
                bounded.push(true);
            }
            ("COLUMNS", ["", name, row, value]) => {
                columns[names[name]].push((constraints[row], value.parse().unwrap()))
            }
            ("RHS", ["", _, row, value]) => floors[constraints[row]] = value.parse().unwrap(),
            ("BOUNDS", ["", "FR", _, name]) => bounded[names[name]] = false,
            (_, &[word, ..]) if !word.is_empty() => section = word,
            _ => panic!("{line}"),
        }
    }
    assert_eq!(section, "ENDATA");
    for (column, _) in columns.iter_mut().zip(bounded).filter(|(_, bounded)| *bounded) {
        column.push((floors.len(), 1.0));
        floors.push(0.0);
    }
    (costs, columns, floors)
}

#[test]
fn each_exported_program_has_the_objective_that_is_reported() {
    let sandbox = learnable();
    let report = sandbox.cpu(PIMA).args(["--export-lp", "programs"]).json();
    let solves = report["solves"].as_array().unwrap();
    assert_eq!((solves.len(), fs::read_dir(sandbox.path("programs")).unwrap().count()), (15, 15));
    for solve in solves {
        let path = sandbox.path(&format!("programs/{}.mps", solve["name"].as_str().unwrap()));
        let theirs = clarabel::minimum(&read_mps(&fs::read_to_string(path).unwrap()), 1e-9);
        assert_relative_eq!(
            solve["objective"].as_f64().unwrap(),
            theirs,
            epsilon = 1e-8,
            max_relative = 1e-6
        );
    }
    sandbox
        .cpu(PIMA)
        .args(["--export-lp", "data/pima.csv"])
        .says(1, &["cannot be written", "--export-lp"]);
}

#[test]
fn a_flag_that_does_not_apply_is_wrong_usage() {
    let sandbox = Sandbox::new();
    for flag in [
        "--targets 0.9",
        "--epochs 2",
        "--batch 2",
        "--rate 1",
        "--cloud-epochs 2",
        "--no-fuse",
        "--precision f16",
        "--pair 8-7",
    ] {
        let name = flag.split(' ').next().unwrap();
        sandbox.cpu(&format!("run cascade-letter {flag}")).says(2, &[name]);
    }
    for (words, says) in [
        ("cascade-letter --methods bracketing", "Choose from: lp, lp-shifted"),
        ("cascade-letter --methods myopic --export-lp x", "no program to write"),
        ("cascade-pima", "needs --data-dir"),
        ("mnist-odd-even --methods lp", "only for cascade-"),
        ("cifar-pair --export-lp x", "only for cascade-"),
    ] {
        sandbox.cpu(&format!("run {words}")).says(2, &[says]);
    }
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_bad_table_is_named_with_its_place_and_the_fix() {
    let sandbox = learnable();
    let text = fs::read_to_string(sandbox.path("data/pima.csv")).unwrap();
    sandbox.write("data/pima.csv", format!("{text}1,2,?,4,5,6,7,8,pos\n").as_bytes());
    sandbox
        .cpu(PIMA)
        .says(1, &["data/pima.csv: row 152, column 3 (\"pressure\"): \"?\"", "remove the row"]);
    sandbox.write("data/pima.csv", Vec::from_iter(text.lines().take(9)).join("\n").as_bytes());
    sandbox.cpu(PIMA).says(1, &["holds 8 rows", "at least 10"]);
    sandbox
        .cpu("run cascade-letter --data-dir data")
        .says(1, &["data/letter.csv", "cannot be opened"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn the_cuda_back_end_solves_the_same_programs() {
    let (sandbox, run) = (learnable(), "run cascade-pima --data-dir data --grid 1");
    let (cpu, cuda) =
        (sandbox.cpu(run).json(), sandbox.emulated(&format!("{run} --device cuda")).json());
    assert_eq!(
        (&cuda["device"], &cuda["variants"]["gram"][0]),
        (&"emulator".into(), &"tiled".into())
    );
    assert_eq!(each(&cpu, "stages", "train_error"), each(&cuda, "stages", "train_error"));
    // lp-confidence's features carry the classifiers' rounding.
    let objectives =
        each(&cpu, "solves", "objective").into_iter().zip(each(&cuda, "solves", "objective"));
    for ((cpu, cuda), tolerance) in objectives.zip([1e-6, 1e-6, 1e-3]) {
        assert_relative_eq!(cpu, cuda, max_relative = tolerance);
    }
}

#[test]
fn seeds_and_methods_merge_and_each_method_has_a_policy_that_predict_takes() {
    let sandbox = crate::fit::with_landsat();
    let run = |flags: &str| sandbox.cpu(&format!("run cascade-landsat --grid 3 {flags}")).json();
    let both = run("--methods myopic,alternating --seeds 2 --out both");
    let parts = ["myopic --seeds 2 --out a", "alternating --out b", "alternating --seed 1 --out c"];
    parts.iter().for_each(|flags| drop(run(&format!("--methods {flags}"))));
    let merged = sandbox.engine("report a b c").json();
    for (ours, theirs) in rows(&both).iter().zip(rows(&merged)) {
        assert!(
            ours["budget"] == theirs["budget"]
                && ours["spread"] == theirs["spread"]
                && ours["spread"]["parts"] == 2
        );
        let saved = &ours["policy"];
        let predict = format!("predict both/{} t.csv", saved["file"].as_str().unwrap());
        let [table, predicted] = [sandbox.read("t.csv"), sandbox.engine(&predict).outputs(0).0]
            .map(|own| crate::sandbox::cells(&own));
        let wrong =
            table.iter().zip(&predicted).skip(4_436).filter(|(row, own)| row[36] != own[0]).count();
        assert_eq!(saved["error"], wrong as f64 / 2_000.0);
    }
    sandbox.engine("report both b").says(1, &["alternating for seed 0"]);
    run("--methods lp --quick --out both --force");
    assert_eq!(std::fs::read_dir(sandbox.path("both/policies")).unwrap().count(), 1);
}

#[test]
fn a_killed_run_of_mnist_goes_on_to_the_same_results() {
    let sandbox = Sandbox::with_small_data();
    let run = "run cascade-mnist --data-dir data --grid 2 --methods myopic,lp-stagewise --device cpu --threads 1";
    let saved = || {
        let folders = std::fs::read_dir(sandbox.path("cache/checkpoints")).into_iter().flatten();
        folders.flat_map(|own| std::fs::read_dir(own.unwrap().path())).flatten().count()
    };
    let mut child = sandbox.process(run).stderr(std::process::Stdio::null()).spawn().unwrap();
    while saved() < 4 {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it could be killed");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    let (out, err) = sandbox.engine(run).arg("--json").outputs(0);
    assert!(err.contains("Going on from a checkpoint") && saved() == 0, "{err}");
    assert_eq!(
        serde_json::from_str::<Value>(&out).unwrap()["results"],
        sandbox.engine(run).json()["results"]
    );
}
