//! Compiles `kernels/*.cu` to PTX and machine code, which `src/lib.rs` embeds. With no nvcc
//! it builds the CPU back end alone. It never asks a GPU anything.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::{env, fs, thread};

use which::which;

const PTX_FLAGS: [&str; 4] = ["--ptx", "-std=c++17", "-O3", "-lineinfo"];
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
    println!("cargo::rustc-check-cfg=cfg(cuda_kernels, pinned_kernels)");
    find_test_tools();
    let commit = commit().unwrap_or_else(|| "unknown".into());
    let rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into())).arg("-V").output();
    let rustc = rustc.map(|output| output.stdout).unwrap_or_default();
    let rustc = String::from_utf8_lossy(&rustc).trim().to_owned();

    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let ptx_dir = out.join("ptx");
    let kernels = match find_nvcc() {
        Some(nvcc) => format!("Some({})", compile(&nvcc, &ptx_dir)?),
        None => {
            println!(
                "cargo::warning=building the CPU back end alone, without nvcc. For the GPU, run \
                 scripts/install-nvcc or set NVCC, and build again."
            );
            // Absent, unless an earlier build had a compiler.
            let _ = fs::remove_dir_all(&ptx_dir);
            "None".into()
        }
    };
    let fields = format!("commit: {commit:?}, rustc: {rustc:?}, kernels: {kernels}");
    write(&out.join("build.rs"), &format!("internal::Build {{ {fields} }}\n"))
}

/// Sets a cfg for each tool that is here, without which a test is marked as ignored. These
/// variables are not watched: `--include-ignored` runs such a test anyway.
fn find_test_tools() {
    let is_set = |name: &str| env::var_os(name).is_some();
    let browsers = ["chromium", "chromium-browser", "google-chrome"];
    let boards = ["avr-gcc", "simavr", "arm-none-eabi-gcc", "qemu-system-arm"];
    for (tool, found) in [
        ("libtorch", is_set("LIBTORCH")),
        ("chromium", is_set("CHROMIUM") || browsers.into_iter().any(|name| which(name).is_ok())),
        (
            "published_resnet",
            ["RESNET32_CHECKPOINT", "RESNET32_LOGITS", "CIFAR10_TEST_BATCH"]
                .into_iter()
                .all(is_set),
        ),
        ("microcontrollers", boards.into_iter().all(|name| which(name).is_ok())),
    ] {
        println!("cargo::rustc-check-cfg=cfg({tool})");
        if found {
            println!("cargo::rustc-cfg={tool}");
        }
    }
}

/// The commit of a git checkout, for benchmark files, with `-dirty` if the sources differ from it.
fn commit() -> Option<String> {
    let git = |words: &str| {
        Some(run(Command::new("git").args(words.split(' '))).ok()?.0.trim().to_owned())
    };
    fs::metadata(".git").ok()?;
    let log = git("rev-parse --git-path logs/HEAD")?;
    for watched in ["src", "benches", &log].into_iter().filter(|path| Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={watched}");
    }
    let dirty = !git("status --porcelain build.rs src kernels benches/libtorch")?.is_empty();
    Some(git("rev-parse --short=12 HEAD")? + if dirty { "-dirty" } else { "" })
}

/// Compiles into `ptx_dir` the kernels that have changed, and returns the Rust expression for
/// what it holds.
fn compile(nvcc: &Path, ptx_dir: &Path) -> Result<String, String> {
    println!("cargo::rerun-if-changed={}", nvcc.display());
    println!("cargo::rustc-cfg=cuda_kernels");
    let version = cuda_version(nvcc)?;
    let arch = architecture()?;
    let files = kernel_files().map_err(|e| format!("kernels/: {e}"))?;
    if arch < 75 && version >= 13000 {
        return Err(format!(
            "ENGINE_CUDA_ARCH is sm_{arch}, and CUDA 13 builds for sm_75 and later. Set NVCC to a \
             compiler from CUDA 12.0 to 12.9, or {CPU_ONLY}."
        ));
    }
    // The committed counts, and the docs' figures for the machine code, hold for this build alone.
    if arch == 80 && pinned_home().is_some_and(|home| nvcc.starts_with(home)) {
        println!("cargo::rustc-cfg=pinned_kernels");
    }
    // A file whose name ends in `_sm90` needs Hopper, whatever the build's architecture.
    let targets = |name: &str| match arch {
        _ if is_exact(name) => vec![90],
        _ if name.ends_with("_sm90") => vec![arch.max(90)],
        // Machine code for sm_80 also serves sm_86 and sm_89. Other GPUs take the PTX.
        80 => vec![80, 90],
        _ => vec![arch],
    };
    let mut names = Vec::from_iter(files.keys().filter_map(|file| file.strip_suffix(".cu")));
    // `st.async` came with CUDA 12.1.
    names.retain(|name| version >= 12010 || !name.contains("_sm90"));
    names.retain(|name| arch <= 90 || !is_exact(name));
    fs::create_dir_all(ptx_dir).map_err(|e| format!("{}: {e}", ptx_dir.display()))?;
    in_parallel(&names, |name| {
        let mut hasher = DefaultHasher::new();
        let sources = with_includes(&files, &format!("{name}.cu"));
        (nvcc, version, targets(name), PTX_FLAGS, sources).hash(&mut hasher);
        let (stamp, stamp_file) =
            (hasher.finish().to_string(), ptx_dir.join(format!("{name}.stamp")));
        if fs::read_to_string(&stamp_file).is_ok_and(|old| old == stamp) {
            return Ok(());
        }
        // A compilation that fails halfway must not leave the old stamp beside new files.
        write(&stamp_file, "")?;
        compile_file(nvcc, name, &targets(name), ptx_dir)?;
        write(&stamp_file, &stamp)
    })?;

    let mut modules = String::new();
    for name in names {
        let targets = targets(name);
        let path = |kind: &str| ptx_dir.join(format!("{name}.{kind}"));
        let cubin = |sm| format!("({sm}, include_bytes!({:?})),", path(&format!("{sm}.cubin")));
        let _ = write!(
            modules,
            "internal::Module {{ name: {name:?}, arch: {}, is_exact: {}, ptx: include_str!({:?}), report: include_str!({:?}), cubins: &[{}] }},",
            targets[0],
            is_exact(name),
            path("ptx"),
            path(&format!("{}.txt", targets[0])),
            String::from_iter(targets.iter().map(cubin)),
        );
    }
    // The tests compile the example kernel with this compiler.
    write(&ptx_dir.join("nvcc-path"), &nvcc.to_string_lossy())?;
    let source = |name: &String| {
        format!(
            "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/kernels/\", {name:?}))),"
        )
    };
    let sources = String::from_iter(files.keys().map(source));
    Ok(format!(
        "internal::Kernels {{ cuda: {version}, arch: {arch}, modules: &[{modules}], nvcc: {nvcc:?}, sources: &[{sources}] }}"
    ))
}

/// Whether a file uses instructions that Hopper has, and later GPUs lack.
fn is_exact(name: &str) -> bool {
    name.ends_with("_sm90a")
}

/// A file of `kernels/` and all that it includes from there, each with its contents.
fn with_includes<'a>(
    files: &'a BTreeMap<String, String>,
    name: &str,
) -> BTreeMap<&'a str, &'a str> {
    let (mut found, mut waiting) = (BTreeMap::new(), vec![name.to_owned()]);
    while let Some(name) = waiting.pop() {
        if let Some((name, text)) = files.get_key_value(&name)
            && found.insert(name.as_str(), text.as_str()).is_none()
        {
            let includes = text.lines().filter(|line| line.trim_start().starts_with("#include"));
            let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
            let included = includes.filter_map(|line| line.split('"').nth(1));
            waiting.extend(included.map(|file| format!("{folder}{file}")));
        }
    }
    found
}

/// Makes the PTX for the first target, and from it each target's machine code and report.
fn compile_file(nvcc: &Path, name: &str, targets: &[u32], ptx_dir: &Path) -> Result<(), String> {
    let path = |kind: &str| ptx_dir.join(format!("{name}.{kind}"));
    let suffix = if is_exact(name) { "a" } else { "" };
    run(Command::new(nvcc)
        .args(PTX_FLAGS)
        .arg(format!("-arch=compute_{}{suffix}", targets[0]))
        .arg(format!("kernels/{name}.cu"))
        .arg("-o")
        .arg(path("ptx")))?;
    targets.iter().try_for_each(|sm| {
        let flags = ["--cubin", "-Xptxas=-v", &format!("-arch=sm_{sm}{suffix}")];
        let cubin = path(&format!("{sm}.cubin"));
        let (out, err) = run(Command::new(nvcc).args(flags).arg(path("ptx")).arg("-o").arg(cubin))?;
        write(&path(&format!("{sm}.txt")), &(out + &err).replace('\r', ""))
    })
}

/// On as many threads as cargo has jobs.
fn in_parallel(
    names: &[&str],
    work: impl Fn(&str) -> Result<(), String> + Sync,
) -> Result<(), String> {
    let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok()).unwrap_or(1);
    let rest = Mutex::new(names.iter());
    let worker = || std::iter::from_fn(|| rest.lock().ok()?.next()).try_for_each(|name| work(name));
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..jobs).map(|_| scope.spawn(worker)));
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a thread panicked")?)
    })
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where `scripts/install-nvcc` puts its toolkit.
fn pinned_home() -> Option<PathBuf> {
    // Not `env!`: checkouts that share a target folder also share this script's binary.
    Some(PathBuf::from(env::var_os("CARGO_MANIFEST_DIR")?).join("target/nvcc/nvidia/cu13"))
}

/// Tries `NVCC`, `CUDA_HOME`, the pinned install, then `PATH`.
fn find_nvcc() -> Option<PathBuf> {
    if let Some(nvcc) = variable("NVCC") {
        return (nvcc != "none").then(|| which(&nvcc).unwrap_or_else(|_| nvcc.into()));
    }
    let program = if cfg!(windows) { "nvcc.exe" } else { "nvcc" };

    (variable("CUDA_HOME").map(PathBuf::from).into_iter().chain(pinned_home()))
        .map(|home| home.join("bin").join(program))
        .find(|path| path.is_file())
        .or_else(|| which(program).ok())
}

/// The compiler's release in the driver's notation: 13.0 is 13000.
fn cuda_version(nvcc: &Path) -> Result<u32, String> {
    let text = run(Command::new(nvcc).arg("--version"))?.0;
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

/// The contents of each CUDA source, by its path within `kernels/`.
fn kernel_files() -> std::io::Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    for folder in ["", "args/"] {
        for entry in fs::read_dir(format!("kernels/{folder}"))? {
            let name = format!("{folder}{}", entry?.file_name().display());
            if name.ends_with(".cu") || name.ends_with(".cuh") {
                files.insert(name.clone(), fs::read_to_string(format!("kernels/{name}"))?);
            }
        }
    }
    Ok(files)
}

/// Standard output and standard error.
fn run(command: &mut Command) -> Result<(String, String), String> {
    let output = command
        .output()
        .map_err(|e| format!("cannot start {command:?}: {e}. Correct NVCC, or {CPU_ONLY}."))?;
    let [out, err] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    match output.status.success() {
        true => Ok((out, err)),
        false => Err(format!("{command:?} failed:\n{err}\nMend that, or {CPU_ONLY}.")),
    }
}

fn write(path: &Path, text: &str) -> Result<(), String> {
    fs::write(path, text).map_err(|e| format!("{}: {e}", path.display()))
}
