//! Where a run's results go. Earlier results are replaced only under `--force`.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::store::{check_writable, write_atomically};

const RESULTS: &str = "results.json";
const FIX: &str = "Give --out a folder that can be written.";

pub(super) enum OutDir<'a> {
    Chosen(&'a Path),
    /// Under `runs/`. Without `force`, a number is added if the name is taken.
    Named {
        name: String,
        force: bool,
    },
}

impl<'a> OutDir<'a> {
    /// Fails now, rather than after the run.
    pub(super) fn new(chosen: Option<&'a Path>, name: String, force: bool) -> Result<Self> {
        let results = chosen.unwrap_or(Path::new("runs")).join(RESULTS);
        if chosen.is_some() && !force && results.exists() {
            return Err(Error::file(
                &results,
                "already exists",
                "Add --force to replace it, or choose another --out.",
            ));
        }
        check_writable(&results, FIX)?;
        Ok(chosen.map_or(Self::Named { name, force }, Self::Chosen))
    }

    /// Returns the file's path.
    pub(super) fn write_results(&self, json: &str) -> Result<PathBuf> {
        let folder = match self {
            Self::Chosen(folder) => folder.into(),
            Self::Named { name, force } => {
                let mut folder = Path::new("runs").join(name);
                // Making the folder claims it, so two runs that end together get one each.
                let taken = |folder: &Path| {
                    std::fs::create_dir(folder)
                        .is_err_and(|e| e.kind() == std::io::ErrorKind::AlreadyExists)
                };
                let mut number = 1;
                while !force && taken(&folder) {
                    number += 1;
                    folder.set_file_name(format!("{name}.{number}"));
                }
                folder
            }
        };
        let path = folder.join(RESULTS);
        write_atomically(&path, json.as_bytes(), FIX)?;
        Ok(path)
    }
}
