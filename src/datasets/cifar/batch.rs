//! A batch file: records of one label byte and one image, with no header.

use std::io::{self, Read, Write};
use std::path::Path;

use super::official::OFFICIAL;
use crate::datasets::Images;
use crate::error::{Error, Parsed, Refusal};

const SIDE: usize = 32;
/// An image is its red, green and blue planes, each row by row.
pub const PIXELS: usize = 3 * SIDE * SIDE;
pub const CLASSES: [&str; 10] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];
pub const RECORD: usize = 1 + PIXELS;
/// The test batch's index, after the training batches'.
pub const TEST: usize = 5;

/// A subset needs the test batch, and every training batch up to its last.
pub fn first_gap(present: [bool; 6]) -> Option<usize> {
    let last = present[..TEST].iter().rposition(|&present| present).unwrap_or(0);
    (0..=last).chain([TEST]).find(|&index| !present[index])
}

pub fn missing(folder: &Path, name: &str) -> Error {
    let fix = "Copy that file into it, or leave out --data-dir to download CIFAR-10.";
    Error::file(folder, format!("has no {name}"), fix)
}

/// Adds the records of a file of `size` bytes to `images`.
pub fn read(mut source: impl Read, size: u64, images: &mut Images) -> Parsed<()> {
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start)?;
    let (count, rest) = ((size / RECORD as u64) as usize, size % RECORD as u64);
    match start[..] {
        [] => return Err(Refusal::damaged("is empty")),
        [0x80, 2..=5, ..] | [b'(', b'd', b'p', _] | [b'}', b'q', ..] => {
            let problem = "is a pickle, as in CIFAR's Python edition";
            return Err(Refusal::new(problem, "Take the .bin off its name"));
        }
        [0x1f, 0x8b, 8, _] => return Err(Refusal::damaged("is still gzipped")),
        // A coarse label, below 20, comes before each fine one.
        [..20, ..] if rest != 0 && size.is_multiple_of(RECORD as u64 + 1) && count >= 100 => {
            return Err(OFFICIAL.refusal("is made of 3074-byte records, as CIFAR-100 is"));
        }
        [..10, ..] if rest != 0 => {
            return Err(Refusal::damaged(format!(
                "is truncated: it ends at byte {size}, after {count} whole records and {rest} of \
                 the next one's {RECORD} bytes"
            )));
        }
        _ => {}
    }
    images.pixels.try_reserve_exact(count * PIXELS).map_err(|_| {
        Refusal::new(format!("has {size} bytes, more than memory holds"), "Use fewer images")
    })?;

    let mut source = start.chain(source);
    let mut record = [0; RECORD];
    for index in 0..count.max(1) {
        source.read_exact(&mut record[..1])?;
        if usize::from(record[0]) >= CLASSES.len() {
            let (label, at) = (record[0], index * RECORD);
            let problem = format!("has the label {label} at byte {at}, and CIFAR-10's are 0 to 9");
            return Err(OFFICIAL.refusal(problem));
        }
        source.read_exact(&mut record[1..])?;
        images.labels.push(record[0]);
        images.pixels.extend_from_slice(&record[1..]);
    }
    Ok(())
}

/// Returns the label and pixels of each image of `classes`, in order.
pub fn records<'a>(images: &'a Images, classes: &[u8]) -> impl Iterator<Item = (&'a u8, &'a [u8])> {
    let all = images.labels.iter().zip(images.pixels.chunks_exact(PIXELS));
    all.filter(|(label, _)| classes.contains(label))
}

pub fn write(file: &mut dyn Write, images: &Images, classes: &[u8]) -> io::Result<()> {
    let mut file = io::BufWriter::with_capacity(1 << 16, file);
    for (&label, pixels) in records(images, classes) {
        file.write_all(&[label])?;
        file.write_all(pixels)?;
    }
    file.flush()
}
