//! Building the libtorch baseline for CUDA, with a compiler and a libtorch that only pretend.
//! `scripts/check-baseline-cuda` does it with the real ones.

use assert_cmd::Command;
use serde_json::Value;

use crate::lab::cases;
use crate::sandbox::{Outcomes, Sandbox, assert_has};

/// It fails as the file `failure` says, if asked for the graph rungs.
const COMPILER: &str = r#"#!/bin/sh
here="$(dirname "$0")"
[ "$1" = --version ] && exit
echo "$*" >>"$here/builds"
rungs=batched
case "$*" in *WITH_CUDA_GRAPHS*)
  [ -s "$here/failure" ] && { cat "$here/failure" >&2; exit 1; }
  rungs="batched graph-batched"
esac
sed "s/RUNGS/$rungs/; s#HERE#$here#" "$here/program" >baseline
chmod +x baseline
"#;

/// Each rung gives the result in the file `result`, and takes a second.
const PROGRAM: &str = r#"#!/bin/sh
[ $# = 0 ] && { echo "error usage"; exit 1; }
echo "ok 2.11.0"
while read -r command rest; do
  case $command in
    case) echo "ok RUNGS" ;;
    result) echo "ok $(cat HERE/result)" ;;
    time) echo "ok 1" ;;
  esac
done
"#;

fn with_a_cuda_wheel(failure: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in [
        "torch/include/torch/csrc/api/include/torch/version.h",
        "torch/lib/libtorch_cuda.so",
        "nvidia/cu13/include/cuda_runtime.h",
        "triton/backends/nvidia/include/crt/host_defines.h",
    ] {
        sandbox.write(&format!("packages/{file}"), b"");
    }
    sandbox.write_program("compiler", COMPILER);
    sandbox.write("program", PROGRAM.as_bytes());
    sandbox.write("failure", failure.as_bytes());
    sandbox.write("result", b"");
    sandbox
}

fn building(sandbox: &Sandbox, mut command: Command) -> Command {
    command.env("CXX", sandbox.path("compiler")).env("LIBTORCH", sandbox.path("packages/torch"));
    command
}

fn builds_with_graphs(sandbox: &Sandbox) -> usize {
    sandbox.read("builds").matches("WITH_CUDA_GRAPHS").count()
}

#[test]
fn a_failed_build_is_remembered_unless_the_machine_was_at_fault() {
    for (failure, builds) in
        [("main.cpp:1: error: no crt/", 1), ("c++: fatal error: Killed signal", 2)]
    {
        let sandbox = with_a_cuda_wheel(failure);
        let build = || building(&sandbox, sandbox.engine("bench --build-baseline cuda"));
        build().says(1, &["graph rungs", failure]);
        let again = build().outputs(1).1;
        assert_eq!(builds_with_graphs(&sandbox), builds);
        assert_eq!(
            again.contains("remembered from an earlier build; delete"),
            builds == 1,
            "{again}"
        );
    }

    let sandbox = with_a_cuda_wheel("");
    let built = [(); 2]
        .map(|()| building(&sandbox, sandbox.engine("bench --build-baseline cuda")).outputs(0).0);
    assert_eq!((&built[0], builds_with_graphs(&sandbox)), (&built[1], 1));
    assert_has(&sandbox.read("builds"), &["nvidia/cu13/include", "triton/backends/nvidia/include"]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn on_a_gpu_the_benchmark_fails_and_gives_no_ratio_without_the_graph_rung() {
    let bench = |sandbox: &Sandbox, case: &str, status| -> Value {
        let words =
            format!("bench {case} --quick --device cuda --against libtorch --no-compiled --json");
        let mut command = building(sandbox, sandbox.emulated(&words));
        serde_json::from_str(&command.env("EMULATOR_RACES", "off").outputs(status).0).unwrap()
    };
    let (whole, broken) = (with_a_cuda_wheel(""), with_a_cuda_wheel("error: no crt/"));
    bench(&whole, "op/sgd", 0);
    assert_has(&bench(&broken, "op/sgd", 1)["refused"].to_string(), &["libtorch graph", "no crt/"]);

    // Selection's result is how many of 100 rows stay local. The gap to a wrong one gives ours away.
    whole.write("result", b"103");
    let refused = bench(&whole, "select/", 1)["refused"].clone();
    assert_has(&refused.to_string(), &["libtorch graph-batched", "differs", "no such rung"]);
    let gap: f64 =
        refused[0]["reason"].as_str().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    for sandbox in [&whole, &broken] {
        sandbox.write("result", (103.0 / (1.0 + gap)).to_string().as_bytes());
    }
    assert!(cases(&bench(&whole, "select/", 0))[0]["ratio"].is_f64());
    let results = bench(&broken, "select/", 1);
    assert!(
        cases(&results)[0]["ratio"].is_null() && cases(&results)[0]["libtorch"]["batched"].is_f64()
    );
}
