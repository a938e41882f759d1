//! The rows of a delimited text, or of a sheet.

use super::dialect::Dialect;
use super::header::{self, Sought};
use super::lines::Lines;
use super::message::Tally;
use super::names::Names;
use super::number::{Numbers, Reading};
use super::reader::{Cause, Chosen, Fault, Opened, ParsedRow, Source};
use super::record::Record;
use super::splitter::Splitter;
use crate::error::{Parsed, Refusal};

/// So many lines are searched for the decimal mark, after a number like 1,234.
const LOOK_AHEAD: u64 = 1000;
/// So many blank rows may follow each other. A spreadsheet may pad a table to its full million
/// rows.
const MOST_BLANK_ROWS: u64 = 2_000_000;

#[derive(Default)]
pub struct Text {
    lines: Lines,
    splitter: Splitter,
    record: Record,
    numbers: Numbers,
    looked_ahead: bool,
    blank: Tally,
    /// So many empty lines came before `record`, and are still to be given as blank rows. Only then
    /// is `record` given, if it is `waiting`.
    empty_lines: u64,
    waiting: bool,
    /// So many rows on end have had no value.
    blank_rows: u64,
    spanning: Tally,
    notes: Vec<String>,
}

impl Text {
    pub fn open(mut lines: Lines, dialect: &Dialect, sought: &Sought) -> Parsed<Opened> {
        let (names, splitter, notes) = header::find(&mut lines, dialect, sought)?;
        let numbers = Numbers::new(dialect.decimal);
        Ok((names, Box::new(Self { lines, splitter, numbers, notes, ..Self::default() })))
    }

    /// Moves to the next line that is not empty, and counts those before it. So empty lines at the end
    /// are no rows.
    fn advance(&mut self) -> Parsed<bool> {
        while self.splitter.read(&mut self.lines, &mut self.record, u64::MAX)? {
            if self.record.open {
                let (row, column) = (self.record.first_line, self.record.width() + 1);
                let problem = format!("row {row}, column {column}: a quote is never closed");
                return Err(Refusal::new(problem, "Close or remove it"));
            }
            self.blank_rows = if self.record.filled() == 0 { self.blank_rows + 1 } else { 0 };
            if self.blank_rows > MOST_BLANK_ROWS {
                let problem = format!("has over {MOST_BLANK_ROWS} blank rows on end");
                return Err(Refusal::new(problem, "Remove them"));
            } else if !self.record.is_empty_line {
                return Ok(true);
            }
            self.empty_lines += 1;
        }
        Ok(false)
    }

    /// If only later rows can tell what this row's numbers mean, looks at them.
    fn settle_mark(&mut self, width: usize, places: &[usize]) -> Parsed<()> {
        let row = self.record.first_line;
        let mut unclear = false;
        for cell in places.iter().map(|&place| self.record.cell(place)) {
            if cell.contains(['.', ','])
                && let Reading::Ambiguous(_) = self.numbers.observe(row, cell)?
            {
                unclear |= self.splitter.delimiter != b',' || cell.contains(',');
            }
        }
        if !unclear {
            return Ok(());
        }
        let here = self.lines.number;
        let mut later = Record::default();
        self.looked_ahead = true;
        self.lines.keeping = true;
        while !self.numbers.knows_mark()
            && self.lines.number < here + LOOK_AHEAD
            && !self.lines.is_full()
            && self.splitter.read(&mut self.lines, &mut later, LOOK_AHEAD)?
            && !later.open
        {
            for &place in places.iter().filter(|_| fits(&later, width)) {
                self.numbers.observe(later.first_line, later.cell(place))?;
            }
        }
        self.lines.keeping = false;
        self.lines.number = here;
        Ok(())
    }
}

fn fits(record: &Record, width: usize) -> bool {
    record.width() >= width && record.filled() <= width
}

impl Source for Text {
    fn next(&mut self, names: &Names, chosen: &Chosen, row: &mut ParsedRow) -> Parsed<bool> {
        if !self.waiting && !self.advance()? {
            return Ok(false);
        }
        let line = self.record.first_line;
        let width = names.columns.len();
        self.waiting = self.empty_lines > 0;
        // To a policy that fills gaps, a row of empty cells is a row like any other.
        let is_filled = chosen.fills && chosen.labels.is_empty() && fits(&self.record, width);
        if self.waiting || (self.blank_rows > 0 && !is_filled) {
            self.blank.add(line - self.empty_lines);
            self.empty_lines = self.empty_lines.saturating_sub(1);
            row.faults.push(Fault::Blank);
            return Ok(true);
        }
        if self.record.last_line > line {
            self.spanning.add(line);
        }
        if !fits(&self.record, width) {
            let found = self.record.width().min(self.record.filled().max(width));
            row.faults.push(Fault::Ragged(found));
            return Ok(true);
        }
        if !self.numbers.knows_mark() && !self.looked_ahead {
            self.settle_mark(width, &chosen.features)?;
        }
        for (at, &place) in chosen.features.iter().enumerate() {
            let cell = self.record.cell(place);
            let number = match self.record.numbers.get(place) {
                Some(&Some(number)) => Some(number),
                _ => self.numbers.read(line, cell, || names.describe(place))?,
            };
            if number.is_none()
                && let Some(clash) = self.numbers.clash(cell)
            {
                row.faults.push(Fault::Cell(place, Cause::Mark, clash));
            } else {
                row.set(chosen, at, number, || cell.into());
            }
        }
        for (label, place) in row.strings(chosen) {
            self.record.cell(place).clone_into(label);
        }
        Ok(true)
    }

    fn line(&self) -> Option<u64> {
        Some(self.record.first_line)
    }

    fn notes(&self) -> Vec<String> {
        let undecoded = "holds U+FFFD, the mark of a character that could not be decoded";
        (self.notes.iter().cloned().chain(self.lines.undecoded.note(undecoded)))
            .chain(self.numbers.notes(self.splitter.delimiter))
            .chain(self.blank.note("blank, so it is not learnt from, and a policy defers it"))
            .chain(self.spanning.note("a quoted cell spans several lines, which make one row"))
            .collect()
    }
}
