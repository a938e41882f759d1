//! Where a command's results go. Earlier results are replaced only under `--force`.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::store::{check_writable, write_atomically};

const FIX: &str = "Give --out a folder that can be written.";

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
        let path = chosen.unwrap_or(Path::new("runs")).join(results);
        if chosen.is_some() && !force && path.exists() {
            return Err(Error::file(
                &path,
                "already exists",
                "Add --force to replace it, or choose another --out.",
            ));
        }
        check_writable(&path, FIX)?;
        Ok(Self { chosen, name, results, force })
    }

    /// Making the folder claims it, so two runs that end together get one each.
    fn claim(&self) -> PathBuf {
        let taken = |folder: &Path| {
            std::fs::create_dir(folder)
                .is_err_and(|e| e.kind() == std::io::ErrorKind::AlreadyExists)
        };
        let (mut folder, mut number) = (Path::new("runs").join(&self.name), 1);
        while !self.force && taken(&folder) {
            number += 1;
            folder.set_file_name(format!("{}.{number}", self.name));
        }
        folder
    }

    /// Writes the results, and other files beside them. Returns the results' path.
    pub(super) fn write(&self, json: &str, others: &[(&str, &str)]) -> Result<PathBuf> {
        let folder = self.chosen.map_or_else(|| self.claim(), PathBuf::from);
        for (name, text) in [(self.results, json)].iter().chain(others) {
            write_atomically(&folder.join(name), text.as_bytes(), FIX)?;
        }
        Ok(folder.join(self.results))
    }
}
