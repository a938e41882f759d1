//! Where a command's results go. Earlier results are replaced only under `--force`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::progress::note;
use crate::store::{check_writable, write_atomically};

const FIX: &str = "Give --out a folder that can be written.";
/// What else of a run must not be replaced.
const BESIDE_RESULTS: [&str; 3] = ["policy.safetensors", "policies", "report.html"];

pub(super) struct OutDir<'a> {
    chosen: Option<&'a Path>,
    /// Otherwise, the folder under `runs/`. Without `force`, a number is added if it is taken.
    name: String,
    results: &'static str,
    force: bool,
}

impl<'a> OutDir<'a> {
    /// Fails now, rather than after the work.
    pub(super) fn new(
        chosen: Option<&'a Path>,
        name: String,
        results: &'static str,
        force: bool,
    ) -> Result<Self> {
        let out = Self { chosen, name, results, force };
        out.check_free()?;
        check_writable(&chosen.unwrap_or(Path::new("runs")).join(results), FIX)?;
        Ok(out)
    }

    fn check_free(&self) -> Result<()> {
        let Some(folder) = self.chosen.filter(|_| !self.force) else { return Ok(()) };
        let others = if self.results == "results.json" { &BESIDE_RESULTS[..] } else { &[] };
        match [self.results]
            .iter()
            .chain(others)
            .map(|name| folder.join(name))
            .find(|path| path.exists())
        {
            Some(path) => Err(Error::file(
                &path,
                "already exists",
                "Add --force to replace it, or choose another --out.",
            )),
            None => Ok(()),
        }
    }

    /// Making the folder claims it, so two runs that end together get one each.
    fn claim(&self) -> PathBuf {
        let taken = |folder: &Path| {
            fs::create_dir(folder).is_err_and(|e| e.kind() == std::io::ErrorKind::AlreadyExists)
        };
        let (mut folder, mut number) = (Path::new("runs").join(&self.name), 1);
        // If this fails so will the write, which says why.
        let _ = fs::create_dir_all("runs");
        while !self.force && taken(&folder) {
            number += 1;
            folder.set_file_name(format!("{}.{number}", self.name));
        }
        folder
    }

    /// Writes other files, and then the results, whose path it returns. So a folder that has the
    /// results has the rest.
    pub(super) fn write(&self, json: &str, others: &[(String, Vec<u8>)]) -> Result<PathBuf> {
        // Another run may have ended there meanwhile. This one's work is not lost for that.
        let chosen = self.chosen.filter(|_| {
            let warn =
                |error: &Error| note(format_args!("warning: {error} This run goes under runs/."));
            self.check_free().inspect_err(warn).is_ok()
        });
        let folder = chosen.map_or_else(|| self.claim(), PathBuf::from);
        let results = folder.join(self.results);
        let replacing = results.exists();
        for (name, bytes) in others {
            write_atomically(&folder.join(name), bytes, FIX)?;
        }
        write_atomically(&results, json.as_bytes(), FIX)?;
        if replacing && others.iter().any(|(name, _)| name.contains('/')) {
            remove_stale(&folder, others);
        }
        Ok(results)
    }
}

/// An earlier run's policies and examples would pass for this run's.
fn remove_stale(folder: &Path, kept: &[(String, Vec<u8>)]) {
    for (inner, extension) in [("policies", "safetensors"), ("examples", "npy")] {
        for path in fs::read_dir(folder.join(inner))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            let stale = !kept.iter().any(|(name, _)| folder.join(name) == path);
            if stale && path.extension().is_some_and(|own| own == extension) {
                // What cannot be removed is only in the way.
                let _ = fs::remove_file(path);
            }
        }
    }
}
