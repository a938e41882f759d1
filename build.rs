//! Compiles `kernels/*.cu` to PTX, which `src/device/ptx.rs` embeds. With no nvcc it builds the
//! CPU back end alone. It never asks a GPU anything.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const CPU_ONLY: &str = "set NVCC=none to build the CPU back end alone";

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), String> {
    // `scripts/install-nvcc` touches this file. Watching a compiler that is not there would
    // rebuild the crate on every `cargo run`.
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rustc-check-cfg=cfg(cuda_kernels)");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let ptx_dir = out.join("ptx");
    // Absent on a first build; otherwise it may hold the PTX of a kernel file that is gone.
    let _ = fs::remove_dir_all(&ptx_dir);

    let mut code = String::from("const BUILD: Option<Build> = ");
    match find_nvcc() {
        None => {
            println!(
                "cargo::warning=building the CPU back end alone, without nvcc. For the GPU, run \
                 scripts/install-nvcc or set NVCC, and build again."
            );
            code.push_str("None;\n");
        }
        Some(nvcc) => {
            println!("cargo::rerun-if-changed={}", nvcc.display());
            println!("cargo::rustc-cfg=cuda_kernels");
            let (version, arch) = (cuda_version(&nvcc)?, architecture()?);
            fs::create_dir_all(&ptx_dir).map_err(|e| format!("{}: {e}", ptx_dir.display()))?;
            let _ = write!(code, "Some(Build {{ cuda: {version}, arch: {arch}, modules: &[");
            for name in kernel_files()? {
                let ptx = ptx_dir.join(format!("{name}.ptx"));
                run(Command::new(&nvcc)
                    .args(["--ptx", "-std=c++17", "-O3", "-lineinfo"])
                    .arg(format!("-arch=compute_{arch}"))
                    .arg(format!("kernels/{name}.cu"))
                    .arg("-o")
                    .arg(&ptx))?;
                let _ = write!(code, "include_str!({ptx:?}), ");
            }
            code.push_str("] });\n");
            // The stand-in driver's build takes `ptxas` from beside this compiler.
            write(&ptx_dir.join("nvcc-path"), &nvcc.to_string_lossy())?;
        }
    }
    write(&out.join("ptx.rs"), &code)
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Tries `NVCC`, `CUDA_HOME`, the pinned install, then `PATH`.
fn find_nvcc() -> Option<PathBuf> {
    let on_path = |name: &str| {
        env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|p| p.is_file())
    };
    if let Some(nvcc) = variable("NVCC") {
        return (nvcc != "none").then(|| on_path(&nvcc).unwrap_or_else(|| nvcc.into()));
    }
    let program = if cfg!(windows) { "nvcc.exe" } else { "nvcc" };
    let pinned = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/nvcc/nvidia/cu13");
    (variable("CUDA_HOME").map(PathBuf::from).into_iter().chain([pinned]))
        .map(|home| home.join("bin").join(program))
        .find(|path| path.is_file())
        .or_else(|| on_path(program))
}

/// The compiler's release in the driver's notation: 13.0 is 13000.
fn cuda_version(nvcc: &Path) -> Result<u32, String> {
    let text = run(Command::new(nvcc).arg("--version"))?;
    let parse = || {
        let (major, minor) = text.split_once("release ")?.1.split_once(',')?.0.split_once('.')?;
        Some(major.parse::<u32>().ok()? * 1000 + minor.parse::<u32>().ok()? * 10)
    };
    match parse() {
        Some(version) if version >= 12000 => Ok(version),
        _ => Err(format!(
            "{} is not nvcc 12.0 or later. Run scripts/install-nvcc, or {CPU_ONLY}. It said:\n{text}",
            nvcc.display()
        )),
    }
}

fn architecture() -> Result<u32, String> {
    let arch = variable("ENGINE_CUDA_ARCH").unwrap_or_else(|| "sm_80".into());
    arch.strip_prefix("sm_")
        .and_then(|number| number.parse().ok())
        .ok_or(format!("ENGINE_CUDA_ARCH is {arch:?}; write it like sm_80"))
}

fn kernel_files() -> Result<Vec<String>, String> {
    let mut names: Vec<String> = fs::read_dir("kernels")
        .map_err(|e| format!("kernels/: {e}"))?
        .filter_map(|entry| Some(entry.ok()?.file_name().to_str()?.strip_suffix(".cu")?.into()))
        .collect();
    names.sort();
    Ok(names)
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command
        .output()
        .map_err(|e| format!("cannot start {command:?}: {e}. Correct NVCC, or {CPU_ONLY}."))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} failed:\n{said}\nMend that, or {CPU_ONLY}."));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn write(path: &Path, text: &str) -> Result<(), String> {
    fs::write(path, text).map_err(|e| format!("{}: {e}", path.display()))
}
