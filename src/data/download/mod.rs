//! The cache of published files. A file gets its name there only once its SHA-256 is right.

pub mod sources;
#[cfg(test)]
mod tests;
mod transfer;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use indicatif::DecimalBytes;

use self::sources::{Pinned, Remote};
use self::transfer::{Client, Fault, length};
use crate::error::{Error, Result};
use crate::progress::note;
use crate::store::{cache_dir, unwritable};

pub const MAKE_ROOM: &str =
    "Make room on its disk, or set ENGINE_CACHE_DIR to a folder that can be written.";
/// A download fails after so many tries in a row that get no further, or so many in all.
const FRUITLESS_TRIES: u32 = 5;
const TRIES: u32 = 50;

/// The sole right to fetch one file. It ends when dropped, or with its process.
pub struct Lock {
    _file: File,
}

pub struct Cache {
    pub folder: PathBuf,
    mirror: Option<String>,
    client: Client,
    /// The pause before a second try. It doubles with each one that gets no further.
    pause: Duration,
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
            client: Client::new(ureq::Proxy::try_from_env()),
            pause: Duration::from_millis(500),
        })
    }

    /// Returns the verified file, downloaded if need be.
    pub fn obtain(&self, remote: &Remote) -> Result<PathBuf> {
        // Check without the lock first, so that a full cache may be read-only.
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
            .map_err(unwritable(&path, MAKE_ROOM))?;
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
        let path = self.folder.join(name);
        let part = self.folder.join(format!("{name}.part"));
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
            Fault::Disk(error) => return Err(unwritable(&path, MAKE_ROOM)(error)),
            Fault::Wrong(how) => format!("was not kept, because {shown} {how}"),
            Fault::Passing(why) | Fault::Lasting(why) => {
                format!("cannot be downloaded from {shown}: {why}")
            }
        };
        Err(Error::file(&path, problem, self.by_hand(remote)))
    }

    /// Says where to put this file, and any other that an offline machine would miss next.
    fn by_hand(&self, failed: &Remote) -> String {
        let directions = |remote: &Remote| {
            let Pinned { name, size, sha256 } = remote.file;
            let url = remote.url();
            let path = self.folder.join(name);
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
        let mut furthest = length(part);
        let mut fruitless = 0;
        let mut tries = 0;
        loop {
            let why = match self.client.transfer(url, file, part) {
                Err(Fault::Passing(why)) => why,
                outcome => return outcome,
            };
            fruitless = if length(part) > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(length(part));
            tries += 1;
            if fruitless == FRUITLESS_TRIES || tries == TRIES {
                return Err(Fault::Passing(format!("{why}, on the last of {tries} tries")));
            }
            note(format_args!("{}: {why}. Trying again.", file.name));
            thread::sleep(self.pause * (1 << fruitless.saturating_sub(1)));
        }
    }
}

/// Returns a URL that is fit for a log.
fn without_password(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let user = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    format!("{scheme}://{}", &rest[user.map_or(0, |at| at + 1)..])
}
