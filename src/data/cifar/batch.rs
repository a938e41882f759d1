//! A batch file: records of one label byte and one image, with no header.

use std::io::{self, Read, Write};
use std::path::Path;

use super::official::OFFICIAL;
use super::{CLASSES, PIXELS};
use crate::data::Images;
use crate::error::{Error, Result};

pub const RECORD: usize = 1 + PIXELS;
pub const COPY_AGAIN: &str = "Download or copy the file again.";

/// Adds the records of a file of `size` bytes to `images`.
pub fn read(path: &Path, mut source: impl Read, size: u64, images: &mut Images) -> Result<()> {
    let broken = |problem: String| Error::file(path, problem, COPY_AGAIN);
    let unreadable = |error: io::Error| {
        Error::file(path, format!("cannot be read: {error}"), "Check the file and its disk.")
    };
    let foreign = |what: &str| Error::file(path, format!("is {what}"), OFFICIAL.download_it());

    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start).map_err(unreadable)?;
    let (count, rest) = ((size / RECORD as u64) as usize, size % RECORD as u64);
    match start[..] {
        [] => return Err(broken("is empty".into())),
        [0x80, 2..=5, ..] | [b'(', b'd', b'p', _] | [b'}', b'q', ..] => {
            return Err(foreign("a pickle, as in CIFAR's Python edition"));
        }
        [0x1f, 0x8b, 8, _] => return Err(broken("is still gzipped".into())),
        // A coarse label, below 20, comes before each fine one.
        [..20, ..] if rest != 0 && size.is_multiple_of(RECORD as u64 + 1) && count >= 100 => {
            return Err(foreign("made of 3074-byte records, as CIFAR-100 is"));
        }
        [..10, ..] if rest != 0 => {
            return Err(broken(format!(
                "is truncated: it ends at byte {size}, after {count} whole records and {rest} of \
                 the next one's {RECORD} bytes"
            )));
        }
        _ => {}
    }
    images.pixels.try_reserve_exact(count * PIXELS).map_err(|_| {
        Error::file(path, format!("has {size} bytes, more than memory holds"), "Use fewer images.")
    })?;

    let (mut source, mut record) = (start.chain(source), [0; RECORD]);
    for index in 0..count.max(1) {
        source.read_exact(&mut record[..1]).map_err(unreadable)?;
        if usize::from(record[0]) >= CLASSES.len() {
            let (label, at) = (record[0], index * RECORD);
            let problem = format!("has the label {label} at byte {at}, and CIFAR-10's are 0 to 9");
            return Err(Error::file(path, problem, OFFICIAL.download_it()));
        }
        source.read_exact(&mut record[1..]).map_err(unreadable)?;
        images.labels.push(record[0]);
        images.pixels.extend_from_slice(&record[1..]);
    }
    Ok(())
}

/// The label and pixels of each image of `classes`, in order.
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
