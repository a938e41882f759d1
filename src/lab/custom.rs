//! A user's own kernels, from a PTX file or a CUDA source.
//!
//! An entry point that has the name of one of ours takes its place, with the same argument. It
//! gets our grid, unless a companion states its own. Each variant that launches it gains a twin, named `custom-` and its own name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;

use crate::device::{GpuInfo, LAUNCH_SUFFIX, built_kernels, ptx};
use crate::error::{Error, Result};
use crate::ops;
use crate::runtime::Context;
use crate::store::unreadable;

/// The names of the entry points in `text` that stand for ours.
fn replacements<'a>(path: &Path, text: &'a str) -> Result<Vec<&'a str>> {
    if text.contains('\0') || !text.lines().any(|line| line.trim_start().starts_with(".version")) {
        let fix = "Give --ptx a .cu file, or what `nvcc --ptx -arch=compute_80` makes of one.";
        return Err(Error::file(path, "is not PTX: it has no .version line, or is not text", fix));
    }
    let sizes = |text| ptx::entries(text).map(|entry| (entry.name, entry.argument_size()));
    let ours = BTreeMap::from_iter(built_kernels()?.modules.iter().flat_map(|m| sizes(m.ptx)));
    let mut names = Vec::new();
    for (name, size) in sizes(text) {
        let Some(&wanted) = ours.get(name) else { continue };
        if size != wanted {
            let takes =
                size.map_or("other parameters".into(), |size| format!("a struct of {size} bytes"));
            let ours = wanted.unwrap_or(0);
            let problem =
                format!("{name} takes {takes}, and ours takes one struct of {ours} bytes");
            let fix = "Take the same struct as our kernel does, by value.";
            return Err(Error::file(path, problem, fix));
        }
        names.push(name);
    }
    for entry @ ptx::Entry { name: companion, parameters, .. } in ptx::entries(text) {
        let Some(name) = companion.strip_suffix(LAUNCH_SUFFIX) else { continue };
        let fits = |(_, second): (&str, &str)| {
            names.contains(&name) && entry.struct_size() == ours[name] && second.contains(".u64")
        };
        if !parameters.split(',').collect_tuple().is_some_and(fits) {
            let problem =
                format!("{companion} is not the companion of a kernel {name} in this file");
            let fix = "It takes that kernel's struct by value, and then a Launch*.";
            return Err(Error::file(path, problem, fix));
        }
    }
    if names.is_empty() {
        let found = ptx::entries(text).map(|entry| entry.name).join(", ");
        let problem = format!("has no entry point with the name of one of ours; it has [{found}]");
        let fix = "Declare it extern \"C\", with a name from `engine kernels`.";
        return Err(Error::file(path, problem, fix));
    }
    Ok(names)
}

/// The PTX of a CUDA source, which may include any file of `kernels/`.
fn compile(path: &Path, gpu: &GpuInfo) -> Result<Vec<u8>> {
    let build = built_kernels()?;
    let unwritable =
        |error| Error::Failed(format!("no temporary file can be written: {error}. Set TMPDIR."));
    let folder = tempfile::tempdir().map_err(unwritable)?;
    std::fs::create_dir(folder.path().join("args")).map_err(unwritable)?;
    for (name, text) in build.sources {
        std::fs::write(folder.path().join(name), text).map_err(unwritable)?;
    }
    let named = std::env::var_os("NVCC").filter(|name| !name.is_empty() && name != "none");
    let home = std::env::var_os("CUDA_HOME").map(|home| Path::new(&home).join("bin/nvcc"));
    let known = [home, Some(build.nvcc.into())].into_iter().flatten().find(|nvcc| nvcc.is_file());
    let nvcc = named.map(PathBuf::from).or(known).unwrap_or("nvcc".into());
    // A copy of one of our files for Hopper must compile too.
    let arch = if gpu.arch >= 90 { build.arch.max(90) } else { build.arch };
    let suffix = if (arch, gpu.arch) == (90, 90) { "a" } else { "" };
    let out = folder.path().join("out.ptx");
    let mut command = Command::new(&nvcc);
    command.args([
        "--ptx",
        "-std=c++17",
        "-O3",
        "-lineinfo",
        &format!("-arch=compute_{arch}{suffix}"),
    ]);
    let source = Path::new(".").join(path);
    let output = command.arg("-I").arg(folder.path()).arg(source).arg("-o").arg(&out).output();
    let output = output.map_err(|error| {
        let problem =
            format!("cannot be compiled, since {} does not start: {error}", nvcc.display());
        Error::file(path, problem, "Set NVCC or CUDA_HOME, or give --ptx a PTX file.")
    })?;
    let said = String::from_utf8_lossy(&output.stderr);
    let refused =
        |_| Error::file(path, format!("does not compile:\n{}\n", said.trim()), "Mend it.");
    std::fs::read(out).map_err(refused)
}

/// Enters the kernels of a file, if there is one, as more variants to check and time.
pub fn with_custom(mut context: Context, path: Option<&Path>) -> Result<Context> {
    let Some(path) = path else { return Ok(context) };
    let no_gpu = || Error::Failed("--ptx needs a GPU. Use --device cuda.".into());
    let gpu = context.device.gpu().ok_or_else(no_gpu)?;
    let mut bytes =
        std::fs::read(path).map_err(unreadable(path, "Give --ptx a PTX or .cu file."))?;
    if path.extension().is_some_and(|kind| kind == "cu") {
        bytes = compile(path, gpu.info())?;
    }
    let text = String::from_utf8_lossy(&bytes);
    let names = replacements(path, &text)?;
    gpu.load_custom(&text).map_err(|status| {
        let fix = "Compile it with an nvcc no newer than the driver, for this GPU or an older one.";
        Error::file(path, format!("was refused by the CUDA driver ({status})"), fix)
    })?;

    let mut replaced = Vec::new();
    for info in ops::all() {
        let cases = info.cases().filter(|case| case.checked);
        let ops: Vec<_> = cases.map(|case| case.build(&context.device)).try_collect()?;
        for variant in context.variants(info) {
            let mut fitting = ops.iter().filter(|op| context.fits(op.as_ref(), variant));
            let launch_all = || fitting.try_for_each(|op| context.run_variant(&**op, variant));
            if gpu.entries_of(launch_all)?.iter().any(|entry| names.contains(&entry.as_str())) {
                replaced.push((info, variant));
            }
        }
    }
    replaced.into_iter().for_each(|(info, variant)| context.add_custom(info, variant));
    Ok(context)
}
