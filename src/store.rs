//! The cache folder, checksums, and writes that are whole or absent.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// `ENGINE_CACHE_DIR`, or else the user's cache folder, if there is one.
pub fn cache_dir() -> Option<PathBuf> {
    let chosen = env::var_os("ENGINE_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(directories::BaseDirs::new()?.cache_dir().join("bracket-engine")))
}

/// The SHA-256 of the parts one after another, in hexadecimal.
pub fn sha256(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A new file beside `path`, in a folder that is made if need be. It is removed when dropped.
fn temporary(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // `make_in`, unlike `new_in`, leaves the permissions to the user's umask.
    tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))
}

fn unwritable(path: &Path, fix: &str) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::file(path, format!("cannot be written: {error}"), fix)
}

/// Fails now if [`write_atomically`] would be refused later.
pub fn check_writable(path: &Path, fix: &str) -> Result<()> {
    temporary(path).map(drop).map_err(unwritable(path, fix))
}

/// Replaces `path` in one step, so that a crash or a full disk leaves the old file or the new.
pub fn write_atomically(path: &Path, bytes: &[u8], fix: &str) -> Result<()> {
    let write = || {
        let mut file = temporary(path)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(unwritable(path, fix))
}
