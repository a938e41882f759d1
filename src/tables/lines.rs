//! Bytes as numbered lines of text, with a way to look ahead.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::rc::Rc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::limits::MOST_ROW_BYTES;
use super::message::Tally;
use super::record::Record;
use crate::error::{Parsed, Refusal};

/// Fills in the cells of a sheet's row, from 0, and says whether there is such a row.
pub type Sheet = Rc<dyn Fn(u64, &mut Record) -> bool>;

#[derive(Default)]
pub struct Lines {
    /// A sheet's rows stand in for the lines.
    pub sheet: Option<Sheet>,
    /// A sheet has none.
    input: Option<BufReader<Box<dyn Read>>>,
    bytes: Vec<u8>,
    /// A line ends at its CR, so that nothing waits to see whether an LF follows.
    after_cr: bool,
    /// This is the number of the line that `next` last gave, counted from 1.
    pub number: u64,
    /// This is the number of the line last read from the input. It is higher after a look ahead.
    taken: u64,
    /// These lines, of which `taken` is the last, can be given again.
    kept: Vec<String>,
    kept_bytes: usize,
    /// While this is set, `number` may be set back to any value that it has had since.
    pub keeping: bool,
    pub undecoded: Tally,
}

impl Lines {
    /// The text is UTF-8, unless it starts with a byte order mark or an encoding is given.
    pub fn new(input: Box<dyn Read>, encoding: Option<&'static Encoding>) -> Self {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding).bom_override(true).utf8_passthru(encoding.is_none());
        let input: Box<dyn Read> = Box::new(decoder.build(input));
        Self { input: Some(BufReader::with_capacity(1 << 16, input)), ..Self::default() }
    }

    /// Replaces `line` by the next one, without its end. Returns false if there is none.
    pub fn next(&mut self, line: &mut String) -> Parsed<bool> {
        line.clear();
        if let Some(sheet) = &self.sheet {
            self.number += 1;
            return Ok(sheet(self.number - 1, &mut Record::default()));
        } else if self.number < self.taken {
            line.push_str(&self.kept[self.kept.len() - (self.taken - self.number) as usize]);
            self.number += 1;
            return Ok(true);
        }
        if !self.take()? {
            return Ok(false);
        }
        self.taken += 1;
        self.number += 1;
        let text = str::from_utf8(&self.bytes).map_err(|_| not_text(self.number, &self.bytes))?;
        // UTF-16 with no byte order mark is valid UTF-8, with a zero byte between its letters.
        if self.keeping && text.trim_matches('\0').contains('\0') {
            return Err(not_text(self.number, &self.bytes));
        }
        line.push_str(text.trim_start_matches('\u{feff}'));
        if !line.is_ascii() && line.contains(char::REPLACEMENT_CHARACTER) {
            self.undecoded.add(self.number);
        }
        if self.keeping {
            self.kept_bytes += line.len();
            self.kept.push(line.clone());
        } else {
            self.kept.clear();
            self.kept_bytes = 0;
        }
        Ok(true)
    }

    /// Tells whether looking further ahead would take too much memory.
    pub fn is_full(&self) -> bool {
        self.keeping && self.number == self.taken && self.kept_bytes > MOST_ROW_BYTES
    }

    fn take(&mut self) -> Parsed<bool> {
        let Some(input) = &mut self.input else { return Ok(false) };
        self.bytes.clear();
        loop {
            let chunk = match input.fill_buf() {
                Ok([]) => return Ok(!self.bytes.is_empty()),
                Ok(chunk) => chunk,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error.into()),
            };
            let after_cr = std::mem::take(&mut self.after_cr);
            if after_cr && chunk[0] == b'\n' {
                input.consume(1);
                continue;
            } else if after_cr && chunk[0] == b'\r' {
                // Python's csv module ends a line in CR CR LF on Windows.
                input.consume(1);
                self.after_cr = true;
                if input.fill_buf()?.starts_with(b"\n") {
                    continue;
                }
                return Ok(true);
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let length = end.unwrap_or(chunk.len());
            if self.bytes.len() + length > MOST_ROW_BYTES {
                return Err(too_long(self.taken + 1));
            }
            self.bytes.extend_from_slice(&chunk[..length]);
            self.after_cr = chunk.get(length) == Some(&b'\r');
            input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}

pub fn too_long(row: u64) -> Refusal {
    Refusal::new(
        format!("row {row} is over the limit of {} MiB", MOST_ROW_BYTES >> 20),
        "Check that the file is a table with a row on each line, and that its quotes are closed",
    )
}

/// A zero byte is in no text but UTF-16.
pub fn not_text(row: u64, bytes: &[u8]) -> Refusal {
    let (problem, fix, example) = match bytes.contains(&0) {
        true => (
            "is neither UTF-8 text nor Parquet, xlsx, npy or npz".into(),
            "Save it as one of those, and unpack any archive but gzip",
            "utf-16le",
        ),
        false => (format!("row {row} is not UTF-8"), "Save it as UTF-8", "windows-1252"),
    };
    Refusal::new(problem, fix)
        .or_use(format!("--encoding if it is text in another encoding, as in --encoding {example}"))
        .or_use_in_rust("the dialect's `encoding` if it is text in another encoding")
}
