//! Finds the batches in a folder, and reads them in order.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::Path;

use super::batch::{self, COPY_AGAIN, RECORD};
use super::official::Edition;
use crate::data::Images;
use crate::data::download::sources::CIFAR_FOLDER;
use crate::error::{Error, Result};

/// The test batch's index, after the training batches'.
pub const TEST: usize = 5;

/// The training and test images.
pub fn read(folder: &Path, edition: &Edition) -> Result<[Images; 2]> {
    if folder.is_file() && folder.extension().is_some_and(|end| end == "gz" || end == "tgz") {
        return read_archive(folder, edition);
    }
    let unlisted = |error: io::Error| {
        let fix = "Give --data-dir the folder that holds CIFAR-10's .bin files.";
        Error::file(folder, format!("cannot be listed: {error}"), fix)
    };
    let names = fs::read_dir(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    });
    let names: BTreeSet<String> = names.map_err(unlisted)?;
    let present = edition.batches.each_ref().map(|batch| names.contains(batch.name));
    let archive = edition.archive.file.name;
    if present.contains(&true) {
        read_batches(folder, present, edition)
    } else if names.contains(CIFAR_FOLDER) {
        read(&folder.join(CIFAR_FOLDER), edition)
    } else if names.contains(archive) {
        read_archive(&folder.join(archive), edition)
    } else {
        let other = names.iter().find_map(|name| other_edition(name));
        let problem = other.unwrap_or(format!("no data_batch_1.bin, {CIFAR_FOLDER} or {archive}"));
        Err(Error::file(folder, format!("holds {problem}"), edition.download_it()))
    }
}

/// What a file of this name belongs to, if that is often mistaken for the binary CIFAR-10.
pub fn other_edition(name: &str) -> Option<String> {
    let python = ["cifar-10-python", "cifar-10-batches-py"].iter().any(|it| name.starts_with(it));
    let edition = match name.trim_end_matches(['1', '2', '3', '4', '5']) {
        "data_batch_" | "test_batch" => "CIFAR-10's Python edition",
        _ if python => "CIFAR-10's Python edition",
        "cifar-10-matlab.tar.gz" | "cifar-10-batches-mat" | "test_batch.mat" => {
            "CIFAR-10's Matlab edition"
        }
        "fine_label_names.txt" | "train.bin" => "CIFAR-100",
        _ if name.starts_with("cifar-100") => "CIFAR-100",
        _ => return None,
    };
    Some(format!("{name}, which is of {edition}"))
}

fn read_batches(folder: &Path, present: [bool; 6], edition: &Edition) -> Result<[Images; 2]> {
    let (mut parts, mut sizes) = (<[Images; 2]>::default(), [0; 6]);
    for index in (0..=TEST).filter(|&index| present[index]) {
        let path = folder.join(edition.batches[index].name);
        let opened = File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (size, file) = opened.map_err(|error| {
            Error::file(&path, format!("cannot be opened: {error}"), "Check its permissions.")
        })?;
        let source = BufReader::with_capacity(1 << 16, file);
        batch::read(&path, source, size, &mut parts[usize::from(index == TEST)])?;
        sizes[index] = size;
    }

    // A subset's files may be few and of any length. Beside an official one, they may not.
    let official = edition.batches.iter().filter(|batch| batch.is_in(folder).unwrap_or(false));
    let short = (0..=TEST).find(|&index| sizes[index] < edition.batches[index].size);
    let incomplete = short.and_then(|index| Some((index, official.into_iter().next()?.name)));
    let missing = |index: usize| {
        let fix = "Copy that file into it, or leave out --data-dir to download CIFAR-10.";
        Error::file(folder, format!("has no {}", edition.batches[index].name), fix)
    };
    if let Some((index, beside)) = incomplete {
        let batch = &edition.batches[index];
        let [held, all] = [sizes[index], batch.size].map(|size| size / RECORD as u64);
        let problem =
            format!("is truncated: it has {held} records of {all}, beside the official {beside}");
        let truncated = Error::file(&folder.join(batch.name), problem, COPY_AGAIN);
        return Err(if present[index] { truncated } else { missing(index) });
    }
    let last = present[..TEST].iter().rposition(|&present| present).unwrap_or(0);
    (0..=last).chain([TEST]).find(|&index| !present[index]).map(missing).map_or(Ok(parts), Err)
}

fn read_archive(archive: &Path, edition: &Edition) -> Result<[Images; 2]> {
    // The archive has its own order. Each batch is freed as soon as it has been added.
    let mut batches = <[Vec<u8>; 6]>::default();
    edition.unpack(archive, |index, bytes| {
        batches[index] = bytes;
        Ok(())
    })?;
    let mut parts = <[Images; 2]>::default();
    for (index, bytes) in batches.into_iter().enumerate() {
        let part = &mut parts[usize::from(index == TEST)];
        batch::read(archive, &bytes[..], bytes.len() as u64, part)?;
    }
    Ok(parts)
}
