//! A user's own kernels, from a PTX file.
//!
//! An entry point that has the name of one of ours takes its place, with the same argument and the
//! same grid. Each variant that launches it gains a twin, named `custom-` and its own name.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;

use crate::device::{built_kernels, ptx};
use crate::error::{Error, Result};
use crate::ops;
use crate::runtime::Context;

/// The names of the entry points in `text` that stand for ours.
fn replacements<'a>(path: &Path, text: &'a str) -> Result<Vec<&'a str>> {
    if text.contains('\0') || !text.lines().any(|line| line.trim_start().starts_with(".version")) {
        let fix =
            "Compile the kernel with `nvcc --ptx -arch=compute_80`, and give --ptx the result.";
        return Err(Error::file(path, "is not PTX: it has no .version line, or is not text", fix));
    }
    let ours: BTreeMap<_, _> =
        built_kernels()?.modules.iter().flat_map(|m| ptx::entries(m.ptx)).collect();
    let mut names = Vec::new();
    for (name, size) in ptx::entries(text) {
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
    if names.is_empty() {
        let found = ptx::entries(text).map(|(name, _)| name).join(", ");
        let problem = format!("has no entry point with the name of one of ours; it has [{found}]");
        let fix = "Declare it extern \"C\", with a name from `engine kernels`.";
        return Err(Error::file(path, problem, fix));
    }
    Ok(names)
}

/// Enters the kernels of a PTX file, if there is one, as more variants to check and time.
pub fn with_custom(mut context: Context, path: Option<&Path>) -> Result<Context> {
    let Some(path) = path else { return Ok(context) };
    let unreadable =
        |error| Error::file(path, format!("cannot be read: {error}"), "Give --ptx a PTX file.");
    let bytes = std::fs::read(path).map_err(unreadable)?;
    let text = String::from_utf8_lossy(&bytes);
    let names = replacements(path, &text)?;
    let no_gpu = || Error::Failed("--ptx needs a GPU. Use --device cuda.".into());
    let gpu = context.device.gpu().ok_or_else(no_gpu)?;
    gpu.load_custom(&text).map_err(|status| {
        let fix = "Compile it with an nvcc no newer than the driver, for this GPU or an older one.";
        Error::file(path, format!("was refused by the CUDA driver ({status})"), fix)
    })?;

    let mut replaced = Vec::new();
    for info in ops::all() {
        let ops: Vec<_> = info.cases().map(|case| case.build(&context.device)).try_collect()?;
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
