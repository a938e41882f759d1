//! Tells a file's format from its first bytes.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::arrays::Arrays;
use super::dialect::Dialect;
use super::header::Sought;
use super::limits::{MOST_BYTES, too_large};
use super::lines::Lines;
use super::names::Names;
use super::reader::Source;
use super::text::Text;
use crate::data::npy::MAGIC;
use crate::error::Parsed;
use crate::store::read_limited;

pub struct Input {
    bytes: Box<dyn Read>,
    /// A regular file is kept too, since a zip archive needs to seek.
    file: Option<File>,
}

impl Input {
    /// Opens a file, or standard input for the path `-`.
    pub fn open(path: &Path) -> Parsed<Self> {
        if path == Path::new("-") {
            return Ok(Self::of(io::stdin()));
        }
        let file = File::open(path)?;
        let is_file = file.metadata().is_ok_and(|metadata| metadata.is_file());
        Ok(Self { file: file.try_clone().ok().filter(|_| is_file), bytes: Box::new(file) })
    }

    pub fn of(bytes: impl Read + 'static) -> Self {
        Self { bytes: Box::new(bytes), file: None }
    }

    pub fn source(self, dialect: &Dialect, sought: &Sought) -> Parsed<(Names, Box<dyn Source>)> {
        let (mut start, mut bytes) = peek(self.bytes)?;
        let gzipped = start.starts_with(&[0x1f, 0x8b]);
        if gzipped {
            (start, bytes) = peek(Box::new(MultiGzDecoder::new(bytes)))?;
        }
        let (names, arrays) = match (&start[..], self.file.filter(|_| !gzipped)) {
            (b"PK\x03\x04" | b"PK\x05\x06", Some(file)) => {
                Arrays::npz(Box::new(BufReader::new(file)))?
            }
            (b"PK\x03\x04" | b"PK\x05\x06", None) => {
                let all = read_limited(bytes, MOST_BYTES)?;
                if all.len() as u64 > MOST_BYTES {
                    return Err(too_large(MOST_BYTES >> 30, "GiB"));
                }
                Arrays::npz(Box::new(Cursor::new(all)))?
            }
            (start, _) if start == &MAGIC[..4] => Arrays::npy(Box::new(BufReader::new(bytes)))?,
            (start, _) => {
                let lines = Lines::new(start, bytes, dialect.encoding);
                let (names, text) = Text::open(lines, dialect, sought)?;
                return Ok((names, Box::new(text)));
            }
        };
        Ok((names, Box::new(arrays)))
    }
}

/// Returns the first four bytes, and all the bytes.
fn peek(mut bytes: Box<dyn Read>) -> Parsed<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}
