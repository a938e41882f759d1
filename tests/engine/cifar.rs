//! `engine run cifar-pair`, on made-up images and a ResNet-32 with random weights.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::sandbox::{Outcomes, Sandbox, assert_has, figure, rows};

const RUN: &str = "run cifar-pair --data-dir data --cloud-weights resnet --grid 2";

/// Airplanes are reddish, cats greenish and dogs bluish, under much noise.
fn batch(each: usize, seed: u64) -> Vec<u8> {
    let (mut random, mut bytes) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
    for (channel, class) in [0, 3, 5].into_iter().enumerate().cycle().take(3 * each) {
        let tint: u8 = random.random_range(20..100);
        bytes.push(class);
        let pixel = |at: usize| random.random_range(0..156) + tint * u8::from(at / 1024 == channel);
        bytes.extend((0..3072).map(pixel));
    }
    bytes
}

/// A ResNet with this many blocks in each stage, as safetensors.
fn resnet(blocks: usize) -> Vec<u8> {
    let (mut random, mut tensors, mut channels) = (ChaCha8Rng::seed_from_u64(0), Vec::new(), 3);
    let mut layer = |prefix: &str, number: usize, filters: usize| {
        let bound = (6.0 / (9 * channels) as f32).sqrt();
        let weights = (0..filters * channels * 9).map(|_| random.random_range(-bound..bound));
        tensors.push((
            format!("{prefix}conv{number}.weight"),
            vec![filters, channels, 3, 3],
            weights.collect(),
        ));
        let gain = if number == 2 { 0.2 } else { 1.0 };
        for (part, value) in
            [("weight", gain), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)]
        {
            tensors.push((
                format!("{prefix}bn{number}.{part}"),
                vec![filters],
                vec![value; filters],
            ));
        }
        channels = filters;
    };
    layer("", 1, 16);
    for (stage, block) in (0..3 * blocks).map(|at| (at / blocks + 1, at % blocks)) {
        (1..=2).for_each(|number| layer(&format!("layer{stage}.{block}."), number, 8 << stage));
    }
    tensors.push(("linear.weight".into(), vec![10, 64], vec![0.0_f32; 640]));
    tensors.push(("linear.bias".into(), vec![10], vec![0.0; 10]));
    let views = tensors.iter().map(|(name, shape, values)| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

/// With this many training and test images of each class.
fn sandbox_of(train: usize, test: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("data/data_batch_1.bin", &batch(train, 1));
    sandbox.write("data/test_batch.bin", &batch(test, 2));
    sandbox.write("resnet", &resnet(5));
    sandbox
}

/// The same models are chosen, at the same thresholds up to rounding.
#[track_caller]
fn assert_alike(one: &Value, other: &Value) {
    assert!(rows(one).len() == rows(other).len() && rows(one).len() >= 15);
    let mut compared = 0;
    for (a, b) in rows(one).iter().zip(rows(other)) {
        assert_eq!([&a["usage"], &a["agreement"]], [&b["usage"], &b["agreement"]], "{a}\n{b}");
        for (a, b) in a["models"].as_array().unwrap().iter().zip(b["models"].as_array().unwrap()) {
            let [x, y] = [a, b].map(|model| model["threshold"].as_f64().unwrap_or(0.0));
            assert!(a["knob"] == b["knob"] && (x - y).abs() < 2e-3, "{a}\n{b}");
            compared += usize::from(x != 0.0);
        }
    }
    assert!(compared >= 6, "too few policies answer anything: {one}");
}

#[test]
fn a_pair_is_learnt_and_a_folder_of_its_classes_alone_gives_the_same_bits() {
    let (sandbox, run) =
        (sandbox_of(60, 20), format!("{RUN} --epochs 12 --batch 16 --targets 0.95"));
    let report = sandbox.cpu(&format!("{run} --pair Dog-cat --threads 1")).json();
    assert_eq!(
        [&report["parts"][0]["pair"], &report["settings"]["train_rows"]],
        [&json!("5-3"), &json!(108)]
    );
    assert!(report["cloud"]["accuracy"].as_f64().unwrap() > 0.9, "{report}");
    assert_eq!(report["results"], report["parts"][0]["results"]);
    for row in rows(&report) {
        assert!(row["agreement"].as_f64().unwrap() > 0.85 && row["published"].is_null(), "{row}");
    }
    assert!(figure(&report, "bracketing", 0.95, "usage") < 0.5, "{report}");
    assert!(
        report["variants"]["narrow-sweep"].is_array()
            && report["variants"]["narrow-score"].is_array()
    );
    assert_has(&report["notes"].to_string(), &["not all of CIFAR-10's images"]);

    sandbox.cpu("run cifar-pair --pair 3-5 --data-dir data --extract two").says(0, &["two"]);
    assert_eq!(fs::metadata(sandbox.path("two/data_batch_1.bin")).unwrap().len(), 120 * 3073);
    let apart = run.replace("dir data", "dir two");
    let again = sandbox.cpu(&format!("{apart} --pair 5-3 --threads 3")).json();
    assert_eq!((&again["parts"], &again["cloud"]["cached"]), (&report["parts"], &json!(true)));
    sandbox.cpu(&apart).says(1, &["two", "no training images of class 0 (airplane)"]);
    assert_eq!(
        fs::read_dir(sandbox.path("cache/checkpoints")).unwrap().count(),
        1,
        "only the failed run's"
    );
}

/// Alone, its nets fill no more than half of an AVX-512 vector.
#[test]
fn selective_net_gives_the_same_results_alone_as_among_the_other_methods() {
    let sandbox = sandbox_of(60, 20);
    let [alone, among] = ["--methods selective-net", ""].map(|methods| {
        let report =
            sandbox.cpu(&format!("{RUN} --epochs 6 --batch 32 --pair 5-3 {methods}")).json();
        Vec::from_iter(rows(&report).iter().filter(|row| row["method"] == "selective-net").map(
            |row| ["usage", "equal_usage", "models"].map(|field| row.get(field).unwrap().clone()),
        ))
    });
    assert_eq!((alone.len(), alone), (3, among));
}

#[test]
fn pairs_that_ran_apart_merge_into_what_they_give_together() {
    let (sandbox, run) = (sandbox_of(12, 4), format!("{RUN} --epochs 2"));
    let together = sandbox.cpu(&format!("{run} --pair 0-3,5-3")).json();
    for (out, flags) in [("a", "--pair 0-3"), ("b", "--pair 5-3 --methods bracketing")] {
        sandbox.cpu(&format!("{run} {flags} --out {out}")).outputs(0);
    }
    let rest = Vec::from_iter(
        together["settings"]["methods"].as_array().unwrap()[1..]
            .iter()
            .map(|m| m.as_str().unwrap()),
    );
    sandbox.cpu(&format!("{run} --pair 5-3 --methods {} --out c", rest.join(","))).outputs(0);
    let merged = sandbox.engine("report a b c/results.json").json();
    for field in ["results", "parts", "settings", "notes"] {
        assert_eq!(merged[field], together[field], "{field}");
    }
    assert_eq!(merged["results"][0]["spread"]["parts"], 2);
    assert_has(
        &fs::read_to_string(sandbox.path("runs/report/report.html")).unwrap(),
        &["pair 5-3, seed 0"],
    );
    assert_alike(
        &sandbox.cpu(&format!("{run} --no-fuse")).json(),
        &sandbox.engine("report a").json(),
    );
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_small_run_on_the_emulator_agrees_with_the_cpu() {
    let (sandbox, run) = (sandbox_of(12, 4), format!("{RUN} --epochs 2 --batch 12"));
    let emulated = sandbox.emulated(&format!("{run} --device cuda")).json();
    assert_eq!(
        [&emulated["device"], &emulated["variants"]["narrow-sweep"][0]],
        ["emulator", "mma"]
    );
    assert_alike(&emulated, &sandbox.cpu(&run).json());
}

#[test]
fn a_run_that_is_killed_in_each_stage_ends_with_the_same_bits() {
    let (sandbox, run) = (sandbox_of(12, 4), format!("{RUN} --epochs 50 --device cpu --threads 1"));
    let alone = sandbox.engine(&run).json();
    let checkpoints = || {
        let runs = fs::read_dir(sandbox.path("cache/checkpoints")).unwrap().flatten();
        let files = runs.flat_map(|run| fs::read_dir(run.path())).flatten().flatten();
        files
            .filter(|file| file.path().extension().is_some_and(|kind| kind == "safetensors"))
            .count()
    };
    assert_eq!(checkpoints(), 0);
    for stage in 1..=3 {
        let mut command = sandbox.process(&run);
        command.env("ENGINE_CHECKPOINT_SECONDS", "0").stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        while checkpoints() < stage && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_millis(15));
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success(), "it ended before it was killed in stage {stage}");
    }
    let (resumed, log) = sandbox.engine(&format!("{run} --json")).outputs(0);
    assert_eq!(log.matches("Going on from a checkpoint").count(), 3, "{log}");
    assert_eq!(serde_json::from_str::<Value>(&resumed).unwrap()["parts"], alone["parts"]);
    assert_eq!(checkpoints(), 0);
}

#[test]
fn a_cloud_trained_from_scratch_is_saved_for_other_runs() {
    let (sandbox, flags) = (sandbox_of(5, 4), "--epochs 1 --methods local-threshold");
    let trained = RUN.replace("--cloud-weights resnet", "--train-cloud --cloud-epochs 2");
    let first = sandbox.cpu(&format!("{trained} {flags} --out first")).json();
    let given = RUN.replace("resnet", "first/resnet32.safetensors");
    let [trained, given] = [first, sandbox.cpu(&format!("{given} {flags}")).json()]
        .map(|report| report["settings"].clone());
    assert_eq!([&trained["cloud_weights"], &given["cloud_weights"]], ["trained", "file"]);
    assert_eq!([&trained["resnet_epochs"], &given["resnet_epochs"]], [&json!(2), &Value::Null]);
    assert_eq!(trained["cloud_sha256"].as_str().unwrap(), given["cloud_sha256"]);
}

#[test]
fn bad_input_gets_a_clear_error_and_leaves_nothing_in_the_cache() {
    let sandbox = sandbox_of(4, 1);
    sandbox.cpu(RUN).says(1, &["data", "has 8 training images of pair 0-3", "At least 10"]);
    for (flags, says) in [
        ("--pair 3-3", "two different classes"),
        ("--pair 3", "like 8-7"),
        ("--pair cat-10", "no class \"10\". Give 0 to 9, or: airplane"),
        ("--train-cloud", "cannot be used with"),
    ] {
        sandbox.cpu(&format!("{RUN} {flags}")).says(2, &[says]);
    }
    sandbox
        .cpu("run mnist-odd-even --pair 0-3")
        .says(2, &["--pair does not apply", "only for cifar-pair"]);

    let pickle = b"\x80\x02cposix\nsystem\nX\x07\x00\x00\x00touch x\x85R.";
    for (weights, says) in [(&resnet(3)[..], "is not a ResNet-32"), (pickle, "posix.system")] {
        sandbox.write("other", weights);
        sandbox.cpu(&RUN.replace("resnet", "other")).says(1, &["other", says]);
    }
    assert!(!sandbox.path("x").exists());
    sandbox.write("data/data_batch_1.bin", &batch(4, 1)[..10_000]);
    sandbox.cpu(RUN).says(1, &["data_batch_1.bin", "3073"]);
    sandbox.write("python/data_batch_1", b"\x80\x02}q\x01");
    sandbox.cpu(&RUN.replace("dir data", "dir python")).says(1, &["data_batch_1", "truncated"]);

    // A mirror that has a checkpoint of the right size, with other bytes.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mirror = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1890043\r\n\r\n";
            let reply = [&head[..], &vec![7; 1_890_043]].concat();
            let _ = client.read(&mut [0; 4096]).and_then(|_| client.write_all(&reply));
        }
    });
    sandbox.write("data/data_batch_1.bin", &batch(5, 1));
    let mut download = sandbox.cpu("run cifar-pair --data-dir data");
    download
        .env("ENGINE_MIRROR", &mirror)
        .envs(["NO_PROXY", "no_proxy"].map(|name| (name, "127.0.0.1")));
    download.says(1, &["resnet32-d509ac18.th", "SHA-256"]);
    let mut folders = vec![sandbox.path("cache")];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            match entry.metadata().unwrap() {
                kind if kind.is_dir() => folders.push(entry.path()),
                file => assert!(file.len() < 10, "{:?} was left", entry.path()),
            }
        }
    }
}
