//! Finds a libtorch, and builds the baseline against it. The sources are in the binary, so this
//! works from an installed engine too.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use crate::error::{Error, Result};
use crate::progress::{Bar, note};
use crate::store::{cache_dir, sha256, unwritable, write_atomically};

macro_rules! sources {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../benches/libtorch/", $name)))),*]
    };
}

const SOURCES: [(&str, &str); 9] = sources!(
    "main.cpp",
    "baseline.h",
    "mlp.h",
    "narrow.h",
    "ops.h",
    "resnet.h",
    "select.h",
    "steps.h",
    "compiled.py"
);

const HOW_TO_GET_ONE: &str = "Run `pip install torch`, so that python3 imports it; or set LIBTORCH to a \
    folder with libtorch's include/ and lib/, such as the one that `micromamba create -p DIR -c \
    conda-forge pytorch-cpu` makes.";

/// A header that every libtorch has, and which changes with its version.
const MARKER: &str = "include/torch/csrc/api/include/torch/version.h";

pub(super) fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(path, bytes).map_err(unwritable(path, "Set TMPDIR to a folder with room."))
}

fn find() -> Result<PathBuf> {
    let whole = |root: &PathBuf| root.join(MARKER).is_file() && root.join("lib").is_dir();
    if let Some(named) = env::var_os("LIBTORCH").filter(|name| !name.is_empty()).map(PathBuf::from)
    {
        let root = named.canonicalize().ok().filter(whole);
        return root.ok_or_else(|| {
            Error::file(&named, format!("is LIBTORCH, but has no {MARKER}"), HOW_TO_GET_ONE)
        });
    }
    // A wheel keeps the headers inside the package, and conda keeps them under the prefix.
    let script = "import sys, importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0]); print(sys.prefix)";
    let said = Command::new("python3").args(["-c", script]).output().map(|output| output.stdout);
    let root =
        String::from_utf8_lossy(&said.unwrap_or_default()).lines().map(PathBuf::from).find(whole);
    root.ok_or_else(|| Error::Failed(format!("no libtorch was found. {HOW_TO_GET_ONE}")))
}

/// Where the CUDA runtime's headers may be. The wheels beside PyTorch's come first, as they are of
/// its own version. They lack `crt/`, which a toolkit has, and so does the Triton that PyTorch
/// needs.
fn cuda_folders(root: &Path) -> Vec<PathBuf> {
    let wheels = fs::read_dir(root.join("../nvidia")).into_iter().flatten().flatten();
    let mut homes = Vec::from_iter(wheels.map(|entry| entry.path()));
    // The order is part of the cache's key.
    homes.sort();
    homes.push(root.join("../triton/backends/nvidia"));
    homes.extend(env::var_os("CUDA_HOME").map(PathBuf::from));
    homes.extend(which::which("nvcc").ok().and_then(|nvcc| Some(nvcc.parent()?.join(".."))));
    homes.push("/usr/local/cuda".into());
    homes.retain(|home| home.join("include").is_dir());
    homes
}

fn arguments(root: &Path, cuda: bool, graphs: bool) -> Vec<String> {
    let words = |text: &str| Vec::from_iter(text.split(' ').map(String::from));
    let mut all = words("-std=c++20 -O2 main.cpp -o baseline -rdynamic");
    // The last is for the libraries that libtorch loads too, which a RUNPATH would not be.
    let folders = [
        ("-I", "include"),
        ("-I", "include/torch/csrc/api/include"),
        ("-L", "lib"),
        ("-Wl,--disable-new-dtags,-rpath,", "lib"),
    ];
    all.extend(folders.map(|(flag, folder)| format!("{flag}{}", root.join(folder).display())));
    all.extend(words("-Wl,--no-as-needed,--allow-shlib-undefined -ltorch -ltorch_cpu -lc10"));
    let config = fs::read_to_string(root.join("share/cmake/Torch/TorchConfig.cmake"));
    if config.is_ok_and(|text| text.contains("_GLIBCXX_USE_CXX11_ABI=0")) {
        all.push("-D_GLIBCXX_USE_CXX11_ABI=0".into());
    }
    if cuda {
        all.extend(words("-ltorch_cuda -lc10_cuda"));
    }
    if graphs {
        all.push("-DWITH_CUDA_GRAPHS".into());
        all.extend(cuda_folders(root).iter().map(|home| format!("-I{}/include", home.display())));
    }
    all
}

pub(super) struct Program {
    pub path: PathBuf,
    /// Set if it is for CUDA, and could be built only without its graph rungs.
    pub why_no_graphs: Option<String>,
}

/// Puts the sources in `scratch`, and returns the program: from the cache, or else built there.
pub(super) fn program(scratch: &Path, cuda: bool) -> Result<Program> {
    let root = find()?;
    if cuda && !root.join("lib/libtorch_cuda.so").is_file() {
        let fix = "Use one with CUDA, or --device cpu.";
        return Err(Error::file(&root, "is a libtorch without CUDA", fix));
    }
    for (name, text) in SOURCES {
        write_file(&scratch.join(name), text.as_bytes())?;
    }
    match compile(scratch, &root, &arguments(&root, cuda, cuda)) {
        // The other rungs' times are still worth having, though the benchmark fails.
        Err(error) if cuda => {
            let path = compile(scratch, &root, &arguments(&root, cuda, false))?;
            let why = "the graph rungs need CUDA's headers (set CUDA_HOME), and with them";
            Ok(Program { path, why_no_graphs: Some(format!("{why} {error}")) })
        }
        built => built.map(|path| Program { path, why_no_graphs: None }),
    }
}

/// Whether a build failed for want of memory or disk, or was killed, and so may work next time.
fn is_transient(output: &Output) -> bool {
    let said = String::from_utf8_lossy(&output.stderr);
    let signs = [
        "signal",
        "No space left",
        "quota",
        "out of memory",
        "memory exhausted",
        "Cannot allocate",
    ];
    output.status.code().is_none() || signs.iter().any(|sign| said.contains(sign))
}

fn compile(scratch: &Path, root: &Path, arguments: &[String]) -> Result<PathBuf> {
    let compiler = env::var("CXX").unwrap_or_else(|_| "c++".into());
    let run = |arguments: &[String]| {
        let output = Command::new(&compiler).args(arguments).current_dir(scratch).output();
        output.map_err(|e| {
            Error::Failed(format!("cannot start {compiler}: {e}. Install g++, or set CXX."))
        })
    };
    let version = fs::read(root.join(MARKER)).unwrap_or_default();
    let line = format!("{compiler} {arguments:?}");
    let inputs =
        SOURCES.iter().map(|(_, text)| text.as_bytes()).chain([&version[..], line.as_bytes()]);
    let name = format!("baseline-{}", &sha256(&inputs.collect::<Vec<_>>())[..32]);
    // The program is started in another folder.
    let cached =
        cache_dir().and_then(|dir| std::path::absolute(dir.join("libtorch").join(name)).ok());
    // With no arguments a sound program answers with its usage. A damaged one is built again.
    let sound = |path: &&PathBuf| {
        Command::new(path).output().is_ok_and(|said| said.stdout.starts_with(b"error usage"))
    };
    if let Some(path) = cached.as_ref().filter(sound) {
        return Ok(path.clone());
    }

    // A build takes a minute to fail, so a failure is remembered until the compiler changes too.
    let compiler_version = sha256(&[&run(&["--version".into()])?.stdout]);
    let failure = cached
        .as_ref()
        .map(|path| path.with_extension(format!("{}.failed", &compiler_version[..8])));
    let failed = |errors: &str, more: &str| {
        let problem = format!("the baseline does not build against this libtorch:\n{errors}\n");
        let fix = format!("It needs libtorch 2.4 or later, and a compiler with C++20.{more}");
        Error::file(root, problem, fix)
    };
    if let Some((path, Ok(errors))) = failure.as_ref().map(|path| (path, fs::read_to_string(path)))
    {
        let path = path.display();
        let more =
            format!(" This is remembered from an earlier build; delete {path} to try again.");
        return Err(failed(&errors, &more));
    }

    let not_cached =
        |error: &dyn Display| note(format_args!("warning: the build is not cached: {error}"));
    let bar = Bar::new("Building the libtorch baseline, once", 1);
    let output = run(arguments)?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let errors =
            said.lines().filter(|line| line.contains("error") || line.contains("undefined"));
        let errors = Vec::from_iter(errors.take(5)).join("\n");
        if let Some(path) = failure.filter(|_| !is_transient(&output)) {
            write_atomically(&path, errors.as_bytes(), "Set ENGINE_CACHE_DIR.")
                .unwrap_or_else(|e| not_cached(&e));
        }
        return Err(failed(&errors, ""));
    }
    bar.finish();
    let built = scratch.join("baseline");
    let keep = |path: PathBuf| {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let partial = path.with_extension(std::process::id().to_string());
        fs::copy(&built, &partial).and_then(|_| fs::rename(partial, &path)).map(|()| path)
    };
    let warn = |error: &std::io::Error| not_cached(&format_args!("{error}. Set ENGINE_CACHE_DIR."));
    Ok(cached.and_then(|path| keep(path).inspect_err(warn).ok()).unwrap_or(built))
}
