//! The emulator runs PTX as a card does, and catches what it is there to catch. Its own tests
//! are in `tests/emulator/tests`, where Triton and NumPy are at hand.

use std::fs;

use assert_cmd::Command;

use crate::sandbox::{LIBCUDA, Outcomes, ROOT, Sandbox, nvcc, script};

fn run_python_tests(module: &str) {
    script("install-triton").outputs(0);
    let mut python = Command::new("python3");
    python.args(["-m", "unittest", module]).current_dir(format!("{ROOT}/tests/emulator/tests"));
    python.env("PYTHONPATH", format!("{ROOT}/scripts:{ROOT}/target/triton"));
    python
        .env("LIBCUDA", &*LIBCUDA)
        .env("ENGINE", env!("CARGO_BIN_EXE_engine"))
        .env("NVCC", nvcc())
        .env("EMULATOR_PTXAS", nvcc().with_file_name("ptxas"));
    let said = python.outputs(0).1;
    assert!(said.ends_with("\nOK\n") && !said.contains("Ran 0"), "{said}");
}

macro_rules! python_tests {
    ($($name:ident: $module:literal,)*) => {$(
        #[test]
        #[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
        fn $name() {
            run_python_tests($module);
        }
    )*};
}

python_tests! {
    tritons_kernels_match_f64: "test_triton",
    our_top_gemm_counts_no_more_than_tritons: "test_matmul",
    scalar_instructions_match_the_hosts: "test_instructions",
    kernels_in_other_styles_run: "test_programs",
    planted_faults_are_caught_at_their_lines: "test_faults",
    the_api_is_as_strict_as_a_cards: "test_driver",
    hoppers_mistakes_are_caught_at_their_lines: "test_hopper",
    cycles_match_cases_worked_by_hand: "test_cycles",
    counts_match_cases_worked_by_hand: "test_counts",
    the_recorded_tensor_lanes_are_the_interpreters: "test_lanes",
}

/// So each barrier is needed, and the cases are large enough to show it.
#[test]
#[cfg_attr(not(cuda_kernels), ignore = "NOT RUN: built without nvcc; use scripts/test")]
fn the_checks_fail_without_any_one_barrier_of_the_real_kernels() {
    let mut barriers = 0;
    let files = fs::read_dir(format!("{ROOT}/kernels")).unwrap().map(Result::unwrap);
    for file in files.filter(|file| file.path().is_file()) {
        let name = file.file_name().into_string().unwrap();
        let source = fs::read_to_string(file.path()).unwrap();
        for (line, _) in
            (1..).zip(source.lines()).filter(|(_, text)| text.contains("__syncthreads()"))
        {
            let filters: &[&str] = match name.as_str() {
                "gemm.cuh" | "gemm_tensor.cu" => &["op/linear-forward"],
                "common.cuh" => &["op/assign"],
                "gemm_pipelined.cu" => &["op/linear-forward/past-one-block/pipelined-bf16"],
                "resnet.cuh" => &["op/resnet/primes"],
                "sparse_linear.cu" => &["op/sparse-linear"],
                "gram.cu" => &["op/gram/own-columns"],
                "linear_sweep.cu" | "linear_sweep_tensor.cu" => {
                    &["op/linear-sweep/mnist", "op/linear-sweep"]
                }
                "linear_sweep_packed.cuh" => &["op/linear-sweep/mnist/integer"],
                "lenet_step.cu" => &["op/lenet-step/one/fused"],
                "lenet_step_sm90.cu" => &["op/lenet-step/one/cluster"],
                "mlp_sweep.cu" => &["op/mlp-sweep/shapes/shared"],
                "mlp_sweep_tensor.cu" => &["op/mlp-sweep/shapes/tensor"],
                "conv_sweep.cu" => &["op/conv-sweep/windows/tensor"],
                "narrow_sweep.cu" => &["op/narrow-sweep/all-losses/tiled"],
                "select.cu" => &["op/top-scores", "op/threshold-sweep"],
                _ => panic!("say which checks run the barriers of {name}"),
            };
            let noticed = filters.iter().any(|filter| {
                let sandbox = Sandbox::new();
                let mut check = sandbox.emulated(&format!("check {filter} --device cuda"));
                let output =
                    check.env("EMULATOR_DROP_BARRIER", format!("{name}:{line}")).output().unwrap();
                assert_ne!(output.status.code(), Some(2), "{filter} names no check");
                !output.status.success()
            });
            assert!(noticed, "the checks pass without the barrier at {name}:{line}");
            barriers += 1;
        }
    }
    assert!(barriers > 20);
}
