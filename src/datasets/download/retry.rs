//! A download that tries again, and goes on from where it stopped.

use std::fs::{self, File};
use std::path::Path;
use std::{io, thread};

use indicatif::DecimalBytes;

use super::sources::{Pinned, Remote};
use super::transfer::{Client, Fault, length};
use crate::progress::note;

/// A download fails after so many tries in a row that get no further, or so many in all.
const FRUITLESS_TRIES: u32 = 5;
const TRIES: u32 = 50;

impl Client {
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
        match fault {
            Fault::Disk(error) => Err(error),
            Fault::Wrong(how) => Ok(Some(format!("was not kept, because {shown} {how}"))),
            Fault::Passing(why) | Fault::Lasting(why) => {
                Ok(Some(format!("cannot be downloaded from {shown}: {why}")))
            }
        }
    }

    fn retry(&self, url: &str, file: &Pinned, part: &Path) -> Result<(), Fault> {
        let mut furthest = length(part);
        let mut fruitless = 0;
        let mut tries = 0;
        loop {
            let why = match self.transfer(url, file, part) {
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
