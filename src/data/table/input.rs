//! Tells a file's format from its first bytes.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::arrays::Arrays;
use super::header::Sought;
use super::lines::Lines;
use super::message::{Parsed, Refusal};
use super::names::Names;
use super::reader::Source;
use super::text::Text;
use super::{Dialect, MOST_BYTES};
use crate::data::npy::MAGIC;

pub struct Input {
    bytes: Box<dyn Read>,
    /// The same bytes, if they can be read in any order.
    file: Option<File>,
}

impl Input {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Parsed<Self> {
        if path == Path::new("-") {
            return Ok(Self::of(io::stdin()));
        }
        let file = File::open(path).map_err(Refusal::unreadable)?;
        let is_file = file.metadata().is_ok_and(|metadata| metadata.is_file());
        Ok(Self { file: file.try_clone().ok().filter(|_| is_file), bytes: Box::new(file) })
    }

    pub fn of(bytes: impl Read + 'static) -> Self {
        Self { bytes: Box::new(bytes), file: None }
    }

    pub fn source(self, dialect: &Dialect, sought: &Sought) -> Parsed<(Names, Box<dyn Source>)> {
        let ((mut start, mut bytes), mut file) = (peek(self.bytes)?, self.file);
        if start.starts_with(&[0x1f, 0x8b]) {
            ((start, bytes), file) = (peek(Box::new(MultiGzDecoder::new(bytes)))?, None);
        }
        let (names, arrays) = match (&start[..], file) {
            (b"PK\x03\x04" | b"PK\x05\x06", Some(file)) => {
                Arrays::npz(Box::new(BufReader::new(file)))?
            }
            (b"PK\x03\x04" | b"PK\x05\x06", None) => {
                let mut all = Vec::new();
                bytes.take(MOST_BYTES + 1).read_to_end(&mut all).map_err(Refusal::unreadable)?;
                if all.len() as u64 > MOST_BYTES {
                    return Err(Refusal::too_large(format_args!("{} GiB", MOST_BYTES >> 30)));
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

/// The first four bytes, and all the bytes.
fn peek(mut bytes: Box<dyn Read>) -> Parsed<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut start).map_err(Refusal::unreadable)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}
