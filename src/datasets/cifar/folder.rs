//! Finds the batches in a folder, and reads them in order.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use super::batch::{self, RECORD, TEST};
use super::official::{Edition, other_edition};
use super::python;
use crate::datasets::download::sources::CIFAR_FOLDER;
use crate::datasets::{Images, list};
use crate::error::{Refusal, Result};

/// Returns the training and test images.
pub fn read(folder: &Path, edition: &Edition) -> Result<[Images; 2]> {
    if folder.is_file() && folder.extension().is_some_and(|end| end == "gz" || end == "tgz") {
        return read_archive(folder, edition);
    }
    let paths = list(folder, "CIFAR-10's batches")?;
    let holds = |name: &str| paths.contains(&folder.join(name));
    let present = edition.batches.each_ref().map(|batch| holds(batch.name));
    let archive = edition.archive.file.name;
    if present.contains(&true) {
        read_batches(folder, present, edition)
    } else if holds(CIFAR_FOLDER) {
        read(&folder.join(CIFAR_FOLDER), edition)
    } else if holds(archive) {
        read_archive(&folder.join(archive), edition)
    } else if python::BATCHES.into_iter().any(holds) {
        python::read_folder(folder)
    } else if holds(python::FOLDER) {
        python::read_folder(&folder.join(python::FOLDER))
    } else if holds(python::ARCHIVE) {
        read_archive(&folder.join(python::ARCHIVE), edition)
    } else {
        let other =
            paths.iter().find_map(|path| other_edition(&path.file_name()?.to_string_lossy()));
        let problem = other.unwrap_or(format!("no data_batch_1.bin, {CIFAR_FOLDER} or {archive}"));
        Err(edition.refusal(format!("holds {problem}")).error(folder))
    }
}

fn read_batches(folder: &Path, present: [bool; 6], edition: &Edition) -> Result<[Images; 2]> {
    let mut parts = <[Images; 2]>::default();
    let mut sizes = [0; 6];
    for index in (0..=TEST).filter(|&index| present[index]) {
        let path = folder.join(edition.batches[index].name);
        let mut read = || {
            let file = File::open(&path)?;
            sizes[index] = file.metadata()?.len();
            let source = BufReader::with_capacity(1 << 16, file);
            batch::read(source, sizes[index], &mut parts[usize::from(index == TEST)])
        };
        read().map_err(|refusal| refusal.error(&path))?;
    }

    // A subset's files may be few and of any length. Beside an official one, they may not.
    let mut official = edition.batches.iter().filter(|batch| batch.is_in(folder).unwrap_or(false));
    let short = (0..=TEST).find(|&index| sizes[index] < edition.batches[index].size);
    let missing = |index: usize| batch::missing(folder, edition.batches[index].name);
    if let Some((index, beside)) = short.and_then(|index| Some((index, official.next()?.name))) {
        let batch = &edition.batches[index];
        let [held, all] = [sizes[index], batch.size].map(|size| size / RECORD as u64);
        let problem =
            format!("is truncated: it has {held} records of {all}, beside the official {beside}");
        let truncated = Refusal::damaged(problem).error(&folder.join(batch.name));
        return Err(if present[index] { truncated } else { missing(index) });
    }
    batch::first_gap(present).map(missing).map_or(Ok(parts), Err)
}

fn read_archive(archive: &Path, edition: &Edition) -> Result<[Images; 2]> {
    if let Some(parts) = python::read_archive(archive)? {
        return Ok(parts);
    }
    // The archive has its own order. Each batch is freed as soon as it has been added.
    let mut batches = <[Vec<u8>; 6]>::default();
    edition.unpack(archive, |index, bytes| {
        batches[index] = bytes;
        Ok(())
    })?;
    let mut parts = <[Images; 2]>::default();
    for (index, bytes) in batches.into_iter().enumerate() {
        let part = &mut parts[usize::from(index == TEST)];
        batch::read(&bytes[..], bytes.len() as u64, part).map_err(|it| it.error(archive))?;
    }
    Ok(parts)
}
