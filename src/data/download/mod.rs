//! The cache of published files. A file gets its name there only once its SHA-256 is right.

pub mod sources;
#[cfg(test)]
mod tests;
mod transfer;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use indicatif::DecimalBytes;

use self::transfer::Fault;
use crate::error::{Error, Result};
use crate::progress::note;
use crate::store::{cache_dir, sha256_of_file};

pub const MAKE_ROOM: &str =
    "Make room on its disk, or set ENGINE_CACHE_DIR to a folder that can be written.";
/// Tries in a row that get no further, and tries in all.
const FRUITLESS_TRIES: u32 = 5;
const TRIES: u32 = 50;

/// A file whose contents are known.
pub struct Pinned {
    pub name: &'static str,
    pub size: u64,
    pub sha256: &'static str,
}

impl Pinned {
    pub fn is_in(&self, folder: &Path) -> io::Result<bool> {
        let path = folder.join(self.name);
        Ok(fs::metadata(&path)?.len() == self.size && sha256_of_file(&path)? == self.sha256)
    }

    /// [`Self::is_in`], but anything else under its name is removed.
    pub fn keep_if_sound(&self, folder: &Path) -> Result<bool> {
        let path = folder.join(self.name);
        let refused = |action: &str, error: io::Error| {
            Error::file(&path, format!("{action}: {error}"), "Check its permissions, or remove it.")
        };
        match self.is_in(folder) {
            Ok(true) => return Ok(true),
            Ok(false) => {
                fs::remove_file(&path)
                    .map_err(|error| refused("fails its checksum and cannot be removed", error))?;
                note(format_args!("{} failed its checksum, and was removed.", path.display()));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(refused("cannot be read", error)),
        }
        Ok(false)
    }
}

/// A file, and the URL of the folder where it is published.
pub struct Remote {
    pub base: &'static str,
    pub file: Pinned,
}

impl Remote {
    pub fn url(&self) -> String {
        format!("{}/{}", self.base, self.file.name)
    }
}

/// The sole right to fetch one file. It ends when dropped, or with its process.
pub struct Lock {
    _file: File,
}

pub struct Cache {
    pub folder: PathBuf,
    mirror: Option<String>,
    proxy: Option<ureq::Proxy>,
    /// How long a server may be silent.
    patience: Duration,
    /// The pause before a second try. It doubles with each one that gets no further.
    pause: Duration,
    /// Opens a partial file to add to it.
    append: fn(&Path) -> io::Result<Box<dyn Write>>,
}

impl Cache {
    pub fn from_env() -> Result<Self> {
        let root = cache_dir().ok_or_else(|| {
            Error::Failed("there is no cache folder to download to. Set ENGINE_CACHE_DIR.".into())
        })?;
        let mirror = env::var_os("ENGINE_MIRROR").filter(|url| !url.is_empty());
        Ok(Self {
            folder: root.join("data"),
            mirror: mirror.map(|url| url.to_string_lossy().into_owned()),
            proxy: ureq::Proxy::try_from_env(),
            patience: Duration::from_secs(30),
            pause: Duration::from_millis(500),
            append,
        })
    }

    /// The verified file, downloaded if need be.
    pub fn obtain(&self, remote: &Remote) -> Result<PathBuf> {
        // Without the lock first, so that a full cache may be read-only.
        if !remote.file.is_in(&self.folder).unwrap_or(false) {
            let lock = self.lock(remote)?;
            if !remote.file.keep_if_sound(&self.folder)? {
                self.download(remote, &lock)?;
            }
        }
        Ok(self.folder.join(remote.file.name))
    }

    /// Waits for any other process that is fetching the file. The lock's own file stays, since
    /// removing it would let two processes each lock one.
    pub fn lock(&self, remote: &Remote) -> Result<Lock> {
        let path = self.folder.join(format!("{}.lock", remote.file.name));
        let file = fs::create_dir_all(&self.folder)
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .map_err(|error| unwritable(&path, &error))?;
        let locked = file.try_lock().or_else(|refusal| match refusal {
            TryLockError::Error(error) => Err(error),
            TryLockError::WouldBlock => {
                note(format_args!("Waiting for another process to fetch {}.", remote.file.name));
                file.lock()
            }
        });
        locked.map(|()| Lock { _file: file }).map_err(|error| {
            let fix = "Set ENGINE_CACHE_DIR to a folder on a file system that has locks.";
            Error::file(&path, format!("cannot be locked: {error}"), fix)
        })
    }

    /// Downloads by way of `NAME.part`, which outlives a failure only if it is worth resuming.
    pub fn download(&self, remote: &Remote, _: &Lock) -> Result<()> {
        let Pinned { name, size, .. } = remote.file;
        let (path, part) = (self.folder.join(name), self.folder.join(format!("{name}.part")));
        let base = self.mirror.as_deref().unwrap_or(remote.base);
        let url = format!("{}/{name}", base.trim_end_matches('/'));
        let shown = without_password(&url);
        note(format_args!("Downloading {shown} ({}) to {}", DecimalBytes(size), path.display()));

        let outcome = self.retry(&url, &remote.file, &part).and_then(|()| {
            let synced = File::options().append(true).open(&part).and_then(|file| file.sync_all());
            synced.and_then(|()| fs::rename(&part, &path)).map_err(Fault::Disk)
        });
        let Err(fault) = outcome else { return Ok(()) };
        if matches!(fault, Fault::Wrong(_) | Fault::Disk(_)) || length(&part) == 0 {
            let _ = fs::remove_file(&part);
        }
        let problem = match fault {
            Fault::Disk(error) => return Err(unwritable(&path, &error)),
            Fault::Wrong(how) => format!("was not kept, because {shown} {how}"),
            Fault::Passing(why) | Fault::Lasting(why) => {
                format!("cannot be downloaded from {shown}: {why}")
            }
        };
        Err(Error::file(&path, problem, self.by_hand(remote)))
    }

    /// What to put where: this file, and any other that an offline machine would miss next.
    fn by_hand(&self, failed: &Remote) -> String {
        let directions = |remote: &Remote| {
            let Pinned { name, size, sha256 } = remote.file;
            let (url, path) = (remote.url(), self.folder.join(name));
            let path = path.display();
            format!(
                "\n  from     {url}\n  to       {path}\n  size     {size} bytes\n  SHA-256  {sha256}"
            )
        };
        let name = failed.file.name;
        let mut text = format!(
            "Try again, set ENGINE_MIRROR to a URL that has {name} under it, or fetch it by hand:{}",
            directions(failed)
        );
        for (other, result) in sources::ALL.iter().filter(|(other, _)| other.file.name != name) {
            if ![other.file.name, result].iter().any(|name| self.folder.join(name).exists()) {
                text += "\nThe cache also lacks this file, which a run may need:";
                text += &directions(other);
            }
        }
        text
    }

    fn retry(&self, url: &str, file: &Pinned, part: &Path) -> std::result::Result<(), Fault> {
        let (mut furthest, mut fruitless, mut tries) = (length(part), 0, 0);
        loop {
            let why = match self.transfer(url, file, part) {
                Err(Fault::Passing(why)) => why,
                outcome => return outcome,
            };
            fruitless = if length(part) > furthest { 0 } else { fruitless + 1 };
            (furthest, tries) = (furthest.max(length(part)), tries + 1);
            if fruitless == FRUITLESS_TRIES || tries == TRIES {
                return Err(Fault::Passing(format!("{why}, on the last of {tries} tries")));
            }
            note(format_args!("{}: {why}. Trying again.", file.name));
            thread::sleep(self.pause * (1 << fruitless.saturating_sub(1)));
        }
    }
}

fn append(path: &Path) -> io::Result<Box<dyn Write>> {
    Ok(Box::new(File::options().create(true).append(true).open(path)?))
}

fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::file(path, format!("cannot be written: {error}"), MAKE_ROOM)
}

/// A URL that is fit for a log.
fn without_password(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let user = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    format!("{scheme}://{}", &rest[user.map_or(0, |at| at + 1)..])
}
