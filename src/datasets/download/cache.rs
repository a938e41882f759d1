//! The cache of published files. A file gets its name there only once its SHA-256 is right.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use super::sources::{self, Pinned, Remote};
#[cfg(feature = "downloads")]
use super::transfer::Client;
use crate::error::{Error, Result};
use crate::progress::note;
use crate::store::{cache_dir, unwritable};

pub const MAKE_ROOM: &str =
    "Make room on its disk, or set ENGINE_CACHE_DIR to a folder that can be written.";

/// The sole right to fetch one file. It ends when dropped, or with its process.
pub struct Lock {
    _file: File,
}

pub struct Cache {
    pub folder: PathBuf,
    #[cfg(feature = "downloads")]
    pub(super) client: Client,
}

impl Cache {
    pub fn from_env() -> Result<Self> {
        let root = cache_dir().ok_or_else(|| {
            Error::Failed("there is no cache folder to download to. Set ENGINE_CACHE_DIR.".into())
        })?;
        Ok(Self {
            folder: root.join("data"),
            #[cfg(feature = "downloads")]
            client: Client::from_env(),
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

    pub fn download(&self, remote: &Remote, _: &Lock) -> Result<()> {
        let path = self.folder.join(remote.file.name);
        let problem = cfg_select! {
            feature = "downloads" => { self.client.fetch(remote, &path).map_err(unwritable(&path, MAKE_ROOM))? }
            _ => { Some("cannot be downloaded by an engine built without the feature `downloads`") }
        };
        problem.map_or(Ok(()), |problem| Err(Error::file(&path, problem, self.by_hand(remote))))
    }

    /// Says where to put this file, and any other that an offline machine would miss next.
    pub(super) fn by_hand(&self, failed: &Remote) -> String {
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
}
