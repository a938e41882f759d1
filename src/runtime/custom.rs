//! A user's own kernels, from a PTX file.
//!
//! An entry point that has the name of one of ours takes its place, with the same argument and the
//! same grid. Each variant that launches it gains a twin, named `custom-` and its own name.

use std::collections::BTreeMap;
use std::path::Path;

use super::Context;
use crate::device::{built_kernels, ptx};
use crate::error::{Error, Result};

pub(super) const PREFIX: &str = "custom-";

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
            let problem = format!(
                "{name} takes {takes}, and ours takes one struct of {} bytes",
                wanted.unwrap_or(0)
            );
            return Err(Error::file(
                path,
                problem,
                "Take the same struct as our kernel does, by value.",
            ));
        }
        names.push(name);
    }
    if names.is_empty() {
        let found: Vec<_> = ptx::entries(text).map(|(name, _)| name).collect();
        let problem = format!(
            "has no entry point with the name of one of ours; it has [{}]",
            found.join(", ")
        );
        return Err(Error::file(
            path,
            problem,
            "Declare it extern \"C\", with a name from `engine kernels`.",
        ));
    }
    Ok(names)
}

impl Context {
    /// Enters the kernels of a PTX file, if there is one, as more variants to check and time.
    pub fn with_custom(mut self, path: Option<&Path>) -> Result<Self> {
        path.map_or(Ok(()), |path| self.add_custom(path))?;
        Ok(self)
    }

    fn add_custom(&mut self, path: &Path) -> Result<()> {
        let unreadable =
            |error| Error::file(path, format!("cannot be read: {error}"), "Give --ptx a PTX file.");
        let bytes = std::fs::read(path).map_err(unreadable)?;
        let text = String::from_utf8_lossy(&bytes);
        let names = replacements(path, &text)?;
        let gpu = self
            .device
            .gpu()
            .ok_or_else(|| Error::no_gpu("--ptx needs a GPU", "Use --device cuda."))?;
        gpu.load_custom(&text).map_err(|status| {
            let fix =
                "Compile it with an nvcc no newer than the driver, for this card or an older one.";
            Error::file(path, format!("was refused by the CUDA driver ({status})"), fix)
        })?;

        for info in crate::ops::all() {
            let cases = (info.cases)().into_iter().map(|case| case.build(&self.device));
            let ops = cases.collect::<Result<Vec<_>>>()?;
            for variant in info.cuda {
                let fitting = || ops.iter().filter(|op| op.fits(gpu, variant));
                let launched =
                    gpu.entries_of(|| fitting().try_for_each(|op| op.cuda(gpu, variant)))?;
                if launched.iter().any(|entry| names.contains(&entry.as_str())) {
                    // Variants' names are static, and a process makes only these few.
                    self.custom
                        .entry(info.name)
                        .or_default()
                        .push(format!("{PREFIX}{variant}").leak());
                }
            }
        }
        Ok(())
    }
}
