//! The cache folder, checksums, and writes that are whole or absent.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, io};

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// Returns `ENGINE_CACHE_DIR`, or else the user's cache folder, if there is one.
pub fn cache_dir() -> Option<PathBuf> {
    let chosen = env::var_os("ENGINE_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(directories::BaseDirs::new()?.cache_dir().join("bracket-engine")))
}

/// Tells this build from any other, by the contents of its program, which has the kernels too.
pub fn build() -> &'static str {
    static BUILD: LazyLock<String> = LazyLock::new(|| {
        let program = env::current_exe().and_then(|path| sha256_of_file(&path)).unwrap_or_default();
        format!("{} {} {program}", env!("CARGO_PKG_VERSION"), crate::build_info::BUILD.commit)
    });
    &BUILD
}

/// Reads at most `limit + 1` bytes, which is enough to tell that an input is over the limit.
pub fn read_limited(input: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns the SHA-256 of the parts one after another, in hexadecimal.
pub fn sha256(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    parts.iter().for_each(|part| hasher.update(part));
    hexadecimal(hasher)
}

/// Returns the SHA-256 of a file, which is never held whole.
pub fn sha256_of_file(path: &Path) -> io::Result<String> {
    let mut file = fs::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut chunk = vec![0; 1 << 16];
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hexadecimal(hasher)),
            count => hasher.update(&chunk[..count]),
        }
    }
}

fn hexadecimal(hasher: Sha256) -> String {
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Makes a new file beside `path`, in a folder that is made if need be. It is removed when dropped.
fn temporary(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // `make_in`, unlike `new_in`, leaves the permissions to the user's umask.
    tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))
}

pub fn unreadable(path: &Path, fix: &str) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::file(path, format!("cannot be read: {error}"), fix)
}

pub fn unwritable(path: &Path, fix: &str) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::file(path, format!("cannot be written: {error}"), fix)
}

/// Fails now if [`write_atomically`] would be refused later.
pub fn check_writable(path: &Path, fix: &str) -> Result<()> {
    temporary(path).map(drop).map_err(unwritable(path, fix))
}

/// Replaces `path` in one step, so that a crash or a full disk leaves the old file or the new. The
/// file keeps its permissions, and a symbolic link still leads to it.
pub fn write_atomically(path: &Path, bytes: &[u8], fix: &str) -> Result<()> {
    stream_atomically(path, fix, |file| file.write_all(bytes))
}

/// Does what [`write_atomically`] does, with whatever `fill` writes.
pub fn stream_atomically(
    path: &Path,
    fix: &str,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let write = || {
        // A pipe or a device is written to, and never replaced.
        if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
            return fill(&mut fs::File::options().write(true).open(path)?);
        }
        let dangling = || fs::read_link(path).map(|target| path.with_file_name("").join(target));
        let path = &path.canonicalize().or_else(|_| dangling()).unwrap_or_else(|_| path.into());
        let mut file = temporary(path)?;
        if let Ok(old) = fs::metadata(path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(unwritable(path, fix))
}
