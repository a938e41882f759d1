//! The CUDA back end, through the real cudarc code, on the emulator.

use std::collections::BTreeSet;
use std::fs;

use itertools::Itertools;
use serde_json::Value;

use crate::run::assert_diverged_models_are_left_out;
use crate::sandbox::{
    Outcomes, SMALL, Sandbox, assert_close, assert_has, figure, is_exhaustive,
    require_pinned_build, script,
};

fn with_status<'a>(summary: &'a Value, status: &str) -> Vec<&'a str> {
    let checks = summary["checks"].as_array().unwrap().iter();
    checks
        .filter(|check| check["status"] == status)
        .map(|check| check["name"].as_str().unwrap())
        .collect()
}

/// [`SMALL`] with a third of its cloud model's epochs, which take most of the time here. The checks on
/// first use have tests of their own.
const SHORT: &str =
    "run mnist-odd-even --data-dir data --cloud-epochs 2 --epochs 4 --grid 3 --no-tune";

/// The linear sweep's cases of over 1,024 columns, which only `cluster` and `plain` can take.
const WIDE: [&str; 5] =
    ["eight-blocks", "colour-images", "embeddings", "widest-cluster", "too-wide-for-a-cluster"];

const TOO_LARGE: [&str; 8] = [
    "op/linear-sweep/too-wide-for-a-cluster/cluster",
    "op/linear-sweep/too-wide/staged",
    "op/linear-sweep/wide-floats/staged",
    "op/linear-sweep/too-wide/tensor-tf32",
    "op/linear-sweep/too-wide/tensor-bf16",
    "op/linear-sweep/too-wide/tensor-f16",
    "op/threshold-sweep/beyond-shared/halves",
    "op/threshold-sweep/beyond-shared/shared",
];

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn every_kernel_runs_and_matches_its_reference_with_no_race() {
    let mut entries = BTreeSet::from(["(graph)".to_owned()]);
    let files =
        fs::read_dir(concat!(env!("OUT_DIR"), "/ptx")).unwrap().map(|file| file.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|kind| kind == "ptx")) {
        let ptx = fs::read_to_string(file).unwrap();
        entries.extend(
            ptx.split(".entry ").skip(1).map(|entry| entry.split('(').next().unwrap().into()),
        );
    }
    let orders = if is_exhaustive() { "forward backward shuffled" } else { "shuffled" };
    let summaries = orders.split(' ').map(|order| {
        let sandbox = Sandbox::new();
        let mut check = sandbox.emulated("check --device cuda");
        let summary =
            check.env("EMULATOR_ORDER", order).env("EMULATOR_LOG", sandbox.path("log")).json();
        assert_eq!(summary["device"], "emulator");
        // `integer` and `mma` take only bytes and `tiled` only floats, and each case suits one of them.
        let mut skipped = with_status(&summary, "skipped");
        skipped.retain(|name| {
            let (case, variant) = name.rsplit_once('/').unwrap();
            !WIDE.iter().any(|wide| case.ends_with(wide)) || ["cluster", "plain"].contains(&variant)
        });
        // `wgmma` takes only the convolutions of many filters, of which each op has a case.
        let op_and_variant = |name: &str| {
            let parts = name.split('/').collect_vec();
            format!("{} {}", parts[1], parts[parts.len() - 1])
        };
        let passed =
            BTreeSet::from_iter(with_status(&summary, "passed").into_iter().map(op_and_variant));
        skipped.retain(|name| {
            let pair = op_and_variant(name);
            !(pair.contains("conv-") && pair.contains(" wgmma") && passed.contains(&pair))
        });
        let (by_type, by_size): (Vec<_>, Vec<_>) = skipped.into_iter().partition(|name| {
            name.starts_with("op/linear-sweep/")
                && (name.ends_with("/integer") || name.ends_with("/tiled"))
                || ["op/narrow-sweep/floats-sgd/mma", "op/narrow-score/pairs/mma"].contains(name)
        });
        assert!(by_type.iter().map(|name| name.rsplit_once('/').unwrap().0).all_unique());
        assert_eq!(by_size, TOO_LARGE);
        let ran = fs::read_to_string(sandbox.path("log")).unwrap();
        assert_eq!(ran.lines().map(String::from).collect::<BTreeSet<_>>(), entries);
        summary
    });
    assert!(summaries.collect_vec().iter().all_equal(), "errors depend on the order");
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_module_is_loaded_on_first_use_from_the_cards_machine_code_or_else_from_ptx() {
    let sandbox = Sandbox::new();
    let loads = |card: &str, words: &str| {
        let mut command = sandbox.emulated(&format!("{words} --device cuda"));
        sandbox.write("calls", b"");
        let log = command
            .env("EMULATOR_CARD", card)
            .env("EMULATOR_CALLS", sandbox.path("calls"))
            .outputs(0)
            .1;
        (
            Vec::from_iter(
                sandbox
                    .read("calls")
                    .lines()
                    .filter_map(|line| Some(line.strip_prefix("  ")?.to_owned())),
            ),
            log,
        )
    };
    assert_eq!(loads("sm_90", "devices").0, [""; 0]);
    // The emulator refuses all machine code, as a driver may.
    for (card, arch) in [("sm_80", 80), ("sm_86", 80), ("sm_89", 80), ("sm_90", 90)] {
        let (loaded, log) = loads(card, "check op/sgd/");
        assert_eq!(
            loaded,
            [&format!("machine code for sm_{arch}"), "PTX of update", "PTX of momentum"]
        );
        assert_eq!(log.matches("The driver is compiling").count(), 1, "{log}");
    }
    let (loaded, log) = loads("sm_120", "check op/sgd/");
    assert!(loaded.iter().all(|what| what.starts_with("PTX")) && loaded.len() <= 3, "{loaded:?}");
    assert_has(&log, &["The driver is compiling optimizer.cu from PTX for sm_120"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_quick_run_agrees_with_the_cpu() {
    let sandbox = Sandbox::with_images(1_000, 1_000);
    let quick = "run mnist-odd-even --quick --data-dir data --cloud-epochs 4 --grid 4";
    // The other tests look for races in the same kernels, and that takes a fifth of the time.
    let emulated =
        sandbox.emulated(quick).args(["--device", "cuda"]).env("EMULATOR_RACES", "off").json();
    let cpu = sandbox.cpu(quick).json();
    assert_eq!([&emulated["device"], &cpu["device"]], ["emulator", "cpu"]);
    assert_eq!([&emulated["cloud"]["cached"], &cpu["cloud"]["cached"]], [false, false]);
    assert_close(&emulated, &cpu, 0.02);
    assert!(figure(&emulated, "bracketing", 0.98, "usage") < 0.9);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_run_gives_the_same_bits_in_any_thread_order() {
    let [forward, shuffled] = ["forward", "shuffled"].map(|order| {
        let sandbox = Sandbox::with_small_data();
        ["", "--no-fuse"].map(|path| {
            let report =
                sandbox.emulated(&format!("{SHORT} {path}")).env("EMULATOR_ORDER", order).json();
            assert_eq!(report["device"], "emulator", "auto takes a GPU where there is one");
            report["results"].clone()
        })
    });
    assert_eq!(forward, shuffled);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_smaller_card_gets_the_variant_that_fits_and_a_diverged_model_is_left_out() {
    let sandbox = Sandbox::with_small_data();
    let on = |card, flags: &str| {
        let mut command = sandbox.emulated(&format!("{SMALL} --device cuda --no-tune {flags}"));
        command.env("EMULATOR_CARD", card).env("EMULATOR_RACES", "off");
        command
    };
    for (card, flags, variant) in [
        ("sm_86", "--batch 64", ["integer", "fused"]),
        ("sm_86", "--batch 200", ["integer", "fused"]),
        ("sm_90", "--batch 200", ["cluster", "cluster"]),
        ("sm_90", "--batch 200 --variant linear-sweep=staged", ["staged", "cluster"]),
    ] {
        // A cached cloud model would not be trained at all.
        let _ = fs::remove_dir_all(sandbox.path("cache/clouds"));
        let variants = &on(card, flags).json()["variants"];
        assert_eq!([&variants["linear-sweep"][0], &variants["lenet-step"][0]], variant);
    }
    on("sm_86", "--batch 200 --variant linear-sweep=staged")
        .says(1, &["cannot take these shapes", "--batch"]);
    for path in ["", "--no-fuse"] {
        assert_diverged_models_are_left_out(|flags| on("sm_90", &format!("{flags} {path}")).json());
    }
}

/// The smaller card stages half a batch at a time.
#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_reduced_precision_takes_the_tensor_variants_and_gives_the_same_bits_on_a_smaller_card() {
    let [large, small] = ["sm_90", "sm_86"].map(|card| {
        let sandbox = Sandbox::with_small_data();
        let mut run =
            sandbox.emulated(&format!("{SHORT} --device cuda --precision bf16 --batch 64"));
        let report = run.env("EMULATOR_CARD", card).env("EMULATOR_RACES", "off").json();
        for op in ["linear-sweep", "linear-forward", "conv-forward", "conv-weight-gradient"] {
            assert_eq!(report["variants"][op], serde_json::json!(["tensor-bf16"]), "{op}");
        }
        report["results"].clone()
    });
    assert_eq!(large, small);
}

/// The build's own PTX and machine code, so that nothing is compiled twice.
#[test]
#[cfg_attr(not(pinned_kernels), ignore = "NOT RUN: needs the pinned nvcc; use scripts/test")]
fn the_machine_code_that_ships_is_as_the_docs_say() {
    require_pinned_build();
    let table =
        script("check-kernels").args(["--built", concat!(env!("OUT_DIR"), "/ptx")]).outputs(0).0;
    assert_has(&table, &["linear_sweep_staged_bytes", "sm_80", "sm_90"]);
}
