//! Where a command's results go. Earlier results are replaced only under `--force`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::progress::note;
use crate::store::{check_writable, write_atomically};

const FIX: &str = "Give --out a folder that can be written.";

/// The files in a folder that have the names which a run gives those beside its `results.json`.
fn beside_results(folder: &Path) -> Vec<PathBuf> {
    let inside = |inner: &str, ours: fn(&str) -> Option<bool>| {
        let all = fs::read_dir(folder.join(inner)).into_iter().flatten().flatten();
        all.filter(move |file| file.file_name().to_str().and_then(ours) == Some(true))
            .map(|file| file.path())
    };
    let policies = inside("policies", |name| {
        let target = name.strip_suffix(".safetensors")?.rsplit_once('-')?.1;
        Some(target == "1" || target.starts_with("0."))
    });
    let examples = inside("examples", |name| {
        let kind = name.strip_suffix(".npy")?.rsplit('-').next()?;
        Some(["rows", "cloud", "labels", "scores", "decisions"].contains(&kind))
    });
    let names = ["policy.safetensors", "test-rows.csv", "report.html", "curves.csv", "curves.svg"];
    names
        .into_iter()
        .map(|name| folder.join(name))
        .filter(|path| path.exists())
        .chain(policies)
        .chain(examples)
        .collect()
}

pub(super) struct OutDir<'a> {
    chosen: Option<&'a Path>,
    /// Otherwise, the folder under `runs/`. Without `force`, a number is added if it is taken.
    name: String,
    results: &'static str,
    force: bool,
    /// Whether it is a run's, in which an earlier run's policies would pass for its own.
    pub of_a_run: bool,
}

impl<'a> OutDir<'a> {
    /// Fails now, rather than after the work.
    pub(super) fn new(
        chosen: Option<&'a Path>,
        name: String,
        results: &'static str,
        force: bool,
    ) -> Result<Self> {
        let out = Self { chosen, name, results, force, of_a_run: results == "results.json" };
        out.check_free()?;
        check_writable(&chosen.unwrap_or(Path::new("runs")).join(results), FIX)?;
        Ok(out)
    }

    /// The results first.
    fn earlier(&self, folder: &Path) -> Vec<PathBuf> {
        let others = if self.of_a_run { beside_results(folder) } else { Vec::new() };
        Some(folder.join(self.results))
            .filter(|path| path.exists())
            .into_iter()
            .chain(others)
            .collect()
    }

    fn check_free(&self) -> Result<()> {
        match self
            .chosen
            .filter(|_| !self.force)
            .and_then(|folder| self.earlier(folder).into_iter().next())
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

    /// Writes other files, and then the results, whose path it returns. Earlier results go first,
    /// so even after a kill a folder that has results has the rest of their run, and of no other.
    pub(super) fn write(&self, json: &str, others: &[(String, Vec<u8>)]) -> Result<PathBuf> {
        // Another run may have ended there meanwhile. This one's work is not lost for that.
        let chosen = self.chosen.filter(|_| {
            let warn =
                |error: &Error| note(format_args!("warning: {error} This run goes under runs/."));
            self.check_free().inspect_err(warn).is_ok()
        });
        let folder = chosen.map_or_else(|| self.claim(), PathBuf::from);
        let results = folder.join(self.results);
        if self.of_a_run && results.exists() {
            for path in self.earlier(&folder) {
                fs::remove_file(&path).map_err(|error| {
                    Error::file(&path, format!("cannot be replaced: {error}"), FIX)
                })?;
            }
        }
        for (name, bytes) in others {
            write_atomically(&folder.join(name), bytes, FIX)?;
        }
        write_atomically(&results, json.as_bytes(), FIX).map(|()| results)
    }
}
