//! Each reason for having no GPU: `--device cuda` fails with the cause and the fix, `auto` says why
//! it took the CPU, and `engine devices` explains.

use std::collections::BTreeSet;

use assert_cmd::Command;

use crate::sandbox::{LIBCUDA, Outcomes, SMALL, Sandbox, assert_has};

#[track_caller]
fn assert_falls_back(engine: impl Fn(&str) -> Command, cause_and_fix: &[&str]) {
    engine(&format!("{SMALL} --device cuda")).says(1, cause_and_fix);
    let (json, log) = engine(&format!("{SMALL} --json")).outputs(0);
    assert_has(&json, &["\"device\": \"cpu\""]);
    assert_has(&log, &[&["the CPU, because"], cause_and_fix].concat());
}

#[track_caller]
fn assert_unavailable(engine: impl Fn(&str) -> Command, cause_and_fix: &[&str]) {
    assert_has(
        &engine("devices").outputs(0).0,
        &[&["unavailable", "auto takes cpu"], cause_and_fix].concat(),
    );
    assert_falls_back(engine, cause_and_fix);
}

#[test]
fn no_driver_or_no_kernels() {
    let sandbox = Sandbox::with_small_data();
    if !cfg!(cuda_kernels) {
        assert_unavailable(
            |words| sandbox.engine(words),
            &["built without nvcc", "scripts/install-nvcc"],
        );
    } else {
        // The loader stops at the first file of a name, so these hide any driver that the machine has.
        for name in ["libcuda.so", "libcuda.so.1"] {
            sandbox.write(name, b"not a library");
        }
        let engine = |words: &str| {
            let mut command = sandbox.engine(words);
            command.env("LD_LIBRARY_PATH", sandbox.path(""));
            command
        };
        assert_unavailable(engine, &["no NVIDIA driver", "Install a driver"]);
    }
}

fn posing(sandbox: &Sandbox, setting: &str, value: &str) -> impl Fn(&str) -> Command {
    move |words| {
        let mut command = sandbox.emulated(words);
        command.env(setting, value);
        command
    }
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn an_old_driver_an_old_card_or_no_card() {
    let sandbox = Sandbox::with_small_data();
    assert_unavailable(
        posing(&sandbox, "EMULATOR_DRIVER", "11040"),
        &["too old", "CUDA 11.4", "Update the driver"],
    );
    assert_unavailable(
        posing(&sandbox, "EMULATOR_CARD", "sm_75"),
        &["is sm_75", "ENGINE_CUDA_ARCH=sm_75"],
    );
    let cuda_13 =
        sandbox.engine("kernels update").json()["build"].as_str().unwrap().contains("CUDA 13");
    let compiler =
        if cuda_13 { "NVCC set to a compiler from CUDA 12.0 to 12.9" } else { "Build again" };
    assert_unavailable(
        posing(&sandbox, "EMULATOR_CARD", "sm_70"),
        &["is sm_70", compiler, "ENGINE_CUDA_ARCH=sm_70"],
    );
    assert_unavailable(posing(&sandbox, "EMULATOR_CARD", "sm_35"), &["is sm_35", "No compiler"]);
    assert_unavailable(posing(&sandbox, "EMULATOR_CARD", "none"), &["finds no GPU", "nvidia-smi"]);
    sandbox.emulated(&format!("{SMALL} --device cuda:3")).says(1, &["no cuda:3", "engine devices"]);
    assert_eq!(sandbox.emulated("devices").json()["device"], "emulator");
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_gpu_out_of_memory_at_the_start_or_midway() {
    let sandbox = Sandbox::with_small_data();
    for (megabytes, when) in [("0", "making a context"), ("2", "allocating")] {
        assert_falls_back(
            posing(&sandbox, "EMULATOR_MEMORY_MB", megabytes),
            &["out of memory", when, "--device cpu"],
        );
    }
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn each_error_of_the_machine_gets_its_own_advice() {
    let sandbox = Sandbox::with_small_data();
    for (planted, says) in [
        ("cuInit=803", ["error 803", "version mismatch", "reboot"]),
        ("cuDriverGetVersion=803", ["error 803", "version mismatch", "reboot"]),
        ("cuInit=804", ["error 804", "forward-compatibility", "cuda-compat"]),
        ("cuDriverGetVersion=34", ["error 34", "stub", "LD_LIBRARY_PATH"]),
        ("cuDevicePrimaryCtxRetain=46", ["error 46", "busy", "exclusive mode"]),
        ("cuInit=46", ["error 46", "busy", "exclusive mode"]),
        // No release has this status.
        ("cuDevicePrimaryCtxRetain=77", ["error 77", "making a context", "dmesg"]),
    ] {
        let engine = posing(&sandbox, "EMULATOR_ERRORS", planted);
        assert_unavailable(&engine, &says);
        let log = engine("check --device cuda").outputs(1).1;
        assert!(!log.contains("CUDA_VISIBLE_DEVICES") && !log.contains("engine check"), "{log}");
    }
    let without_a_compiler = |words: &str| {
        let mut command = posing(&sandbox, "EMULATOR_CARD", "sm_120")(words);
        command.env("EMULATOR_ERRORS", "cuModuleLoadData=221");
        command
    };
    assert_unavailable(without_a_compiler, &["PTX compiler", "ENGINE_CUDA_ARCH"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn auto_takes_the_first_card_that_can_be_used() {
    let sandbox = Sandbox::new();
    for (cards, errors, why) in [
        ("sm_70,sm_86,sm_90", "", "is sm_70"),
        ("sm_90,sm_86", "cuDevicePrimaryCtxRetain:0=46", "busy"),
        ("sm_90,sm_86", "cuDevicePrimaryCtxRetain:0=2", "out of memory"),
        ("sm_90,sm_86", "cuDeviceGet:0=999", "error 999"),
    ] {
        let engine = |words: &str| {
            let mut command = posing(&sandbox, "EMULATOR_CARD", cards)(words);
            command.env("EMULATOR_ERRORS", errors);
            command
        };
        engine("check op/sgd/").says(0, &["Passing over cuda:0", why, "posing as sm_86"]);
        engine("check op/sgd/ --device cuda:0").says(1, &[why]);
        let listing = engine("devices").json();
        assert_eq!(listing["device"], "emulator");
        assert_eq!(
            [&listing["devices"][1]["usable"], &listing["devices"][2]["usable"]],
            [false, true]
        );
    }
    posing(&sandbox, "EMULATOR_CARD", "sm_70,sm_75")("check op/sgd/")
        .says(0, &["cuda:0", "cuda:1", "the CPU, because"]);
}

/// Makes the sandbox's own libcuda, which has only these functions of the emulator.
fn write_partial_driver<'a>(sandbox: &Sandbox, functions: impl IntoIterator<Item = &'a str>) {
    // No function takes more than eleven arguments, or any that is a float.
    let mut source = format!(
        "#include <dlfcn.h>\n#define EACH(x) x a, x b, x c, x d, x e, x f, x g, x h, x i, x j, x k\n\
         #define PASS(name) int name(EACH(long)) {{ \
         return ((int (*)(EACH(long)))dlsym(dlopen({:?}, RTLD_NOW), #name))(EACH()); }}\n",
        *LIBCUDA
    );
    source.extend(functions.into_iter().map(|function| format!("PASS({function})\n")));
    sandbox.write("partial.c", source.as_bytes());
    let mut compiler = Command::new("cc");
    compiler.args("-shared -fPIC partial.c -o libcuda.so -ldl".split(' '));
    compiler.current_dir(sandbox.path("")).outputs(0);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn a_libcuda_that_lacks_any_function_we_call_is_a_stub_and_no_panic() {
    let sandbox = Sandbox::with_small_data();
    let rows = String::from_iter((0..80).map(|row| format!("{row}.5,{}\n", row / 40)));
    sandbox.write("rows.csv", format!("x,y\n{rows}").as_bytes());
    // Between them, these time by events and replay graphs, with and without an opt-in.
    for words in [
        "bench op/linear-sweep --quick --variant linear-sweep=tensor-tf32",
        "bench step/lenet --quick --once",
        "fit rows.csv --label y --keep x --quick --epochs 1 --methods local-threshold --target 0.8 --profile",
    ] {
        let mut command = sandbox.emulated(&format!("{words} --device cuda"));
        command.env("EMULATOR_CALLS", sandbox.path("calls")).outputs(0);
    }
    let calls = sandbox.read("calls");
    let mut called = BTreeSet::from_iter(calls.lines().filter(|line| line.starts_with("cu")));
    // Only Python calls this one, when it frees an array that it has lent.
    called.insert("cuCtxSynchronize");
    assert!(
        ["cuFuncSetAttribute", "cuGraphLaunch", "cuEventRecord"]
            .iter()
            .all(|name| called.contains(name))
    );

    let engine = |words: &str| {
        let mut command = sandbox.engine(words);
        command.env("LD_LIBRARY_PATH", sandbox.path(""));
        command
    };
    write_partial_driver(&sandbox, []);
    assert_unavailable(engine, &["libcuda lacks", "stub", "LD_LIBRARY_PATH"]);
    for missing in &called {
        write_partial_driver(&sandbox, called.iter().copied().filter(|name| name != missing));
        engine("check op/sgd/ --device cuda").says(1, &["libcuda lacks", missing]);
        engine("check op/sgd/").says(0, &["the CPU, because", missing]);
    }
    write_partial_driver(&sandbox, called.iter().copied());
    engine("check op/sgd/ --device cuda").outputs(0);
    // It need not even be able to name its errors.
    engine("check --device cuda").env("EMULATOR_ERRORS", "cuInit=803").says(1, &["error 803"]);
}
