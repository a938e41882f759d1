//! A download that tries again, and goes on from where it stopped.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;
use std::{env, io, thread};

use indicatif::DecimalBytes;

use super::sources::{Pinned, Remote};
use super::transfer::{Client, Fault, length};
use crate::progress::note;

/// A download fails after so many tries in a row that get no further, or so many in all.
const FRUITLESS_TRIES: u32 = 5;
const TRIES: u32 = 50;

pub(super) struct Downloader {
    pub mirror: Option<String>,
    pub client: Client,
    /// The pause before a second try. It doubles with each one that gets no further.
    pub pause: Duration,
}

impl Downloader {
    pub fn from_env() -> Self {
        let mirror = env::var_os("ENGINE_MIRROR").filter(|url| !url.is_empty());
        let mirror = mirror.map(|url| url.to_string_lossy().into_owned());
        Self {
            mirror,
            client: Client::new(ureq::Proxy::try_from_env()),
            pause: Duration::from_millis(500),
        }
    }

    /// Downloads by way of `NAME.part`, which outlives a failure only if it is worth resuming.
    /// Returns what went wrong, unless that was the disk.
    pub fn fetch(&self, remote: &Remote, path: &Path) -> io::Result<Option<String>> {
        let Pinned { name, size, .. } = remote.file;
        let part = path.with_file_name(format!("{name}.part"));
        let base = self.mirror.as_deref().unwrap_or(remote.base);
        let url = format!("{}/{name}", base.trim_end_matches('/'));
        let shown = without_password(&url);
        note(format_args!("Downloading {shown} ({}) to {}", DecimalBytes(size), path.display()));

        let outcome = self.retry(&url, &remote.file, &part).and_then(|()| {
            let synced = File::options().append(true).open(&part).and_then(|file| file.sync_all());
            synced.and_then(|()| fs::rename(&part, path)).map_err(Fault::Disk)
        });
        let Err(fault) = outcome else { return Ok(None) };
        if matches!(fault, Fault::Wrong(_) | Fault::Disk(_)) || length(&part) == 0 {
            let _ = fs::remove_file(&part);
        }
        let problem = match fault {
            Fault::Disk(error) => return Err(error),
            Fault::Wrong(how) => format!("was not kept, because {shown} {how}"),
            Fault::Passing(why) | Fault::Lasting(why) => {
                format!("cannot be downloaded from {shown}: {why}")
            }
        };
        Ok(Some(problem))
    }

    fn retry(&self, url: &str, file: &Pinned, part: &Path) -> Result<(), Fault> {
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
pub(super) fn without_password(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let user = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    format!("{scheme}://{}", &rest[user.map_or(0, |at| at + 1)..])
}
