//! CIFAR-10's Python edition, which torchvision downloads. Each batch is a pickled dictionary, with
//! an array of bytes as `data` and a list as `labels`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

use super::batch::{CLASSES, PIXELS, TEST, first_gap, missing};
use crate::datasets::Images;
use crate::datasets::pickle::{Cursor, Holds, Id, Pickle, Value};
use crate::error::{Parsed, Refusal, Result};
use crate::store::read_limited;

pub const FOLDER: &str = "cifar-10-batches-py";
pub const ARCHIVE: &str = "cifar-10-python.tar.gz";
pub const BATCHES: [&str; 6] =
    ["data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5", "test_batch"];
/// An official batch has 31 MB.
const LARGEST_BATCH: u64 = 256 << 20;

/// The bytes of an array of rows of pixels, from its state or from the arguments that make it.
fn pixels(pickle: &Pickle<'_>, array: Id) -> Option<Vec<u8>> {
    let Value::Numpy(parts) = pickle.values[array] else { return None };
    let (shape, is_fortran, data) = match *pickle.list(parts)? {
        [_, shape, _, order, data] => {
            (shape, matches!(pickle.values[order], Value::Truth(true) | Value::Int(1)), data)
        }
        [data, _, shape, order] => (shape, pickle.text(order)? != b"C", data),
        _ => return None,
    };
    let &[rows, width] = pickle.list(shape)? else { return None };
    let bytes = pickle.bytes(data)?;
    let fits =
        pickle.size(width)? == PIXELS && pickle.size(rows)?.checked_mul(PIXELS)? == bytes.len();
    (fits && !is_fortran).then(|| bytes.into())
}

fn parse(source: impl Read) -> Parsed<Images> {
    let refusal = |problem| Holds::Arrays.refusal(problem);
    let file = read_limited(source, LARGEST_BATCH)?;
    if file.len() as u64 > LARGEST_BATCH {
        return Err(refusal("is too large for a batch of CIFAR-10"));
    }
    let pickle = Cursor::new(&file, Holds::Arrays).pickle()?;
    let entries = pickle.dict(pickle.root).unwrap_or_default();
    let entry = |name: &str| {
        let is_named = |key: Id| pickle.bytes(key).as_deref() == Some(name.as_bytes());
        entries.iter().find_map(|&[key, value]| is_named(key).then_some(value))
    };
    let label = |&id: &Id| Some(pickle.size(id).filter(|&class| class < CLASSES.len())? as u8);
    let labels = entry("labels")
        .and_then(|list| pickle.list(list)?.iter().map(label).collect::<Option<Vec<_>>>());
    let labels = labels
        .ok_or_else(|| refusal("has no list of labels from 0 to 9, as a batch of CIFAR-10 has"))?;
    let pixels = entry("data")
        .and_then(|array| pixels(&pickle, array))
        .filter(|all| all.len() == labels.len() * PIXELS);
    let pixels = pixels.ok_or_else(|| {
        refusal("has no array of 3072 bytes for each label, as a batch of CIFAR-10 has")
    })?;
    Ok(Images { pixels, labels })
}

/// The training and the test images. Every training batch up to the last must be there.
fn joined(batches: [Option<Images>; 6], place: &Path) -> Result<[Images; 2]> {
    let is_official = batches.iter().flatten().any(|batch| batch.labels.len() == 10_000);
    let present = batches.each_ref().map(Option::is_some);
    let gap = if is_official { present.iter().position(|has| !has) } else { first_gap(present) };
    if let Some(index) = gap {
        return Err(missing(place, BATCHES[index]));
    }
    let mut parts = <[Images; 2]>::default();
    for (index, batch) in batches.into_iter().map(Option::unwrap_or_default).enumerate() {
        let part = &mut parts[usize::from(index == TEST)];
        part.pixels.extend(batch.pixels);
        part.labels.extend(batch.labels);
    }
    Ok(parts)
}

pub fn read_folder(folder: &Path) -> Result<[Images; 2]> {
    let mut batches = <[Option<Images>; 6]>::default();
    let paths = BATCHES.map(|name| folder.join(name));
    for (batch, path) in batches.iter_mut().zip(paths).filter(|(_, path)| path.exists()) {
        let read = || parse(File::open(&path)?);
        *batch = Some(read().map_err(|refusal| refusal.error(&path))?);
    }
    joined(batches, folder)
}

/// `None` if its first batch is not one of this edition. Names in it are never used as paths.
pub fn read_archive(archive: &Path) -> Result<Option<[Images; 2]>> {
    let unreadable =
        |error: io::Error| Refusal::damaged(format!("cannot be unpacked: {error}")).error(archive);
    let mut tar = tar::Archive::new(GzDecoder::new(File::open(archive).map_err(unreadable)?));
    let mut batches = <[Option<Images>; 6]>::default();
    for entry in tar.entries().map_err(unreadable)?.raw(true) {
        let entry = match entry {
            Err(_) if batches.iter().all(Option::is_none) && !archive.ends_with(ARCHIVE) => break,
            entry => entry.map_err(unreadable)?,
        };
        let path = PathBuf::from(&*String::from_utf8_lossy(&entry.path_bytes()));
        if path.extension().is_some_and(|end| end == "bin" || end == "mat") {
            break;
        } else if let Some(index) = BATCHES.iter().position(|name| path.ends_with(name)) {
            batches[index] =
                Some(parse(entry).map_err(|refusal| refusal.error(&archive.join(BATCHES[index])))?);
        }
    }
    batches.iter().any(Option::is_some).then(|| joined(batches, archive)).transpose()
}
