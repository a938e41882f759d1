//! Lines as rows of cells.

use csv_core::{ReadRecordResult, ReaderBuilder, Terminator};

use super::limits::{MOST_COLUMNS, MOST_ROW_BYTES, too_large};
use super::lines::{Lines, too_long};
use super::names::trimmed;
use super::record::Record;
use crate::device::simd::{ones, pack_flags};
use crate::error::Parsed;

#[derive(Default)]
pub struct Splitter {
    pub delimiter: u8,
    /// If single spaces part a row into so many cells, the empty ones among them count.
    pub single_spaces: Option<usize>,
    csv: csv_core::Reader,
    line: String,
    output: Vec<u8>,
    ends: Vec<usize>,
}

/// Adds each place of a byte. Cells are too short to pay for a search each.
fn find_all(wanted: u8, line: &[u8], places: &mut Vec<usize>) {
    let (whole, rest) = line.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    for (first, bytes) in (0..).step_by(64).zip(whole.iter().chain([&last])) {
        let flags = std::array::from_fn(|at| u8::from(bytes[at] == wanted));
        places.extend(ones(pack_flags(&flags)).map(|at| first + at).filter(|&at| at < line.len()));
    }
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        let csv =
            ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(b'\n')).build();
        Self { delimiter, csv, ..Self::default() }
    }

    /// Replaces `record` by the next row, which may be blank. Returns false if there is none.
    pub fn read(
        &mut self,
        lines: &mut Lines,
        record: &mut Record,
        most_lines: u64,
    ) -> Parsed<bool> {
        if let Some(sheet) = &lines.sheet {
            lines.number += 1;
            (record.first_line, record.last_line) = (lines.number, lines.number);
            return Ok(sheet(lines.number - 1, record));
        } else if !lines.next(&mut self.line)? {
            return Ok(false);
        }
        let first = lines.number;
        let mut bytes = 0;
        let mut cells = 0;
        record.open = !self.line.is_empty();
        record.is_empty_line = trimmed(&self.line).is_empty()
            && (self.delimiter == b' ' || !self.line.contains(char::from(self.delimiter)));
        // With no quote to take out, the line is the record's text.
        record.gap = usize::from(
            record.open
                && self.delimiter != b' '
                && self.line.len() < MOST_COLUMNS
                && memchr::memchr(b'"', self.line.as_bytes()).is_none(),
        );
        if record.gap == 1 {
            record.ends.clear();
            find_all(self.delimiter, self.line.as_bytes(), &mut record.ends);
            record.ends.push(self.line.len());
            std::mem::swap(&mut record.text, &mut self.line);
            (record.open, record.first_line, record.last_line) = (false, first, first);
            return Ok(true);
        }
        while record.open {
            if self.delimiter == b' ' && self.line.contains('\t') {
                self.line = self.line.replace('\t', " ");
            }
            self.line.push('\n');
            let room = bytes + self.line.len() + 1;
            let ends = cells + self.line.len() + 1;
            self.output.resize(room.max(self.output.len()), 0);
            self.ends.resize(ends.min(MOST_COLUMNS + 1).max(self.ends.len()), 0);
            let output = &mut self.output[bytes..];
            let ends = &mut self.ends[cells..];
            let (result, _, written, ended) =
                self.csv.read_record(self.line.as_bytes(), output, ends);
            bytes += written;
            cells += ended;
            if cells > MOST_COLUMNS {
                return Err(too_large(MOST_COLUMNS, &format!("columns, in row {first}")));
            } else if bytes > MOST_ROW_BYTES {
                return Err(too_long(first));
            }
            record.open = result != ReadRecordResult::Record;
            let stop = lines.number - first >= most_lines || lines.is_full();
            if record.open && (stop || !lines.next(&mut self.line)?) {
                break;
            }
        }
        record.first_line = first;
        record.last_line = lines.number;
        record.text.clear();
        record.ends.clear();
        // Only ASCII was taken out of valid text, so this is valid, and so is each cell.
        if let Ok(text) = str::from_utf8(&self.output[..bytes]) {
            record.text.push_str(text);
            record.ends.extend_from_slice(&self.ends[..cells]);
        }
        if record.open {
            *self = Self { single_spaces: self.single_spaces, ..Self::new(self.delimiter) };
        } else if self.delimiter == b' ' && self.single_spaces != Some(record.width()) {
            record.close_gaps();
        }
        Ok(true)
    }
}
