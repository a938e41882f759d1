//! Good rows from any format. A bad row is refused, or dropped and counted.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::categories::is_missing;
use super::dialect::Dialect;
use super::labels::{check_label, is_spreadsheet_error};
use super::limits::{MOST_CELLS, MOST_ROWS, too_large};
use super::message::{EMPTY, as_argument, or_ignore, quoted};
use super::names::Names;
use super::sparse::SparseRows;
use super::spelling::{identity, loose_key};
use crate::error::{Parsed, Refusal};
use crate::note::{Note, NoteKind};

/// A note describes so many of the dropped rows.
const SHOWN: usize = 3;
/// What a column holds that is [`Stored::Nested`].
pub const NESTED: &str = "structures, or lists that are not equally many numbers";

/// The columns that are read, by their indices in the file.
#[derive(Clone, Default)]
pub struct Chosen {
    /// The features that are numbers.
    pub features: Vec<usize>,
    /// The features that are read as text.
    pub texts: Vec<usize>,
    pub labels: Vec<usize>,
    /// These are read as text, and any cell will do.
    pub ids: Vec<usize>,
    /// One of `ids`. Only the rows that it marks are read, and the others may have any fault.
    pub marker: Option<usize>,
    /// This is set if an infinity is a value.
    pub keeps_infinities: bool,
    /// This is set if a feature may be missing.
    pub fills: bool,
    /// This is set if the caller can leave a feature out by name.
    pub can_ignore: bool,
    /// This is set if every row will be held in memory, so that the limits on size apply.
    pub held: bool,
}

impl Chosen {
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.labels.iter().chain(&self.features).chain(&self.texts).chain(&self.ids).copied()
    }

    /// Adds the advice to leave out the column at `place`, if that would help.
    pub fn or_ignore(&self, refusal: Refusal, place: usize, name: &str, when: &str) -> Refusal {
        let helps = self.can_ignore && !self.labels.contains(&place);
        if helps { or_ignore(refusal, name, when) } else { refusal }
    }

    pub fn check_size(&self, rows: usize) -> Parsed<()> {
        let cells = rows.saturating_mul(self.features.len() + self.texts.len());
        let limits = [(rows, MOST_ROWS, "rows"), (cells, MOST_CELLS, "cells")];
        let passed = limits.into_iter().find(|&(count, most, _)| self.held && count > most);
        passed.map_or(Ok(()), |(_, most, unit)| Err(too_large(most, unit)))
    }
}

#[derive(Default)]
pub struct ParsedRow {
    /// Each value is finite as an f32 too, or else NaN for a missing one.
    pub values: Vec<f64>,
    /// These and the labels are trimmed.
    pub texts: Vec<String>,
    pub labels: Vec<String>,
    pub ids: Vec<String>,
    /// A good row has none.
    pub faults: Vec<Fault>,
}

impl ParsedRow {
    pub fn new(chosen: &Chosen) -> Self {
        let [texts, labels, ids] =
            [&chosen.texts, &chosen.labels, &chosen.ids].map(|all| vec![String::new(); all.len()]);
        Self { values: vec![0.0; chosen.features.len()], texts, labels, ids, faults: Vec::new() }
    }

    /// Each cell that is read as text, with its column.
    pub fn strings<'a>(
        &'a mut self,
        chosen: &'a Chosen,
    ) -> impl Iterator<Item = (&'a mut String, usize)> {
        let places = chosen.labels.iter().chain(&chosen.texts).chain(&chosen.ids).copied();
        self.labels.iter_mut().chain(&mut self.texts).chain(&mut self.ids).zip(places)
    }

    /// Sets a feature that is a number, or notes what is wrong with its cell.
    #[inline]
    pub fn set(
        &mut self,
        chosen: &Chosen,
        at: usize,
        number: Option<f64>,
        cell: impl FnOnce() -> String,
    ) {
        match number {
            Some(number) if (number as f32).is_finite() => self.values[at] = number,
            Some(number) if chosen.keeps_infinities && !number.is_nan() => self.values[at] = number,
            _ => self.set_other(chosen, at, number, &cell()),
        }
    }

    fn set_other(&mut self, chosen: &Chosen, at: usize, number: Option<f64>, cell: &str) {
        self.values[at] = f64::NAN;
        let (cause, is) = match number {
            _ if is_missing(cell) && chosen.fills => return,
            None => (Cause::Text, "not a number"),
            Some(x) if x.is_finite() => (Cause::Other, "too large for a 32-bit float"),
            Some(_) => (Cause::Other, "not a finite number"),
        };
        let cause = if is_missing(cell) { Cause::Missing } else { cause };
        let text = if cell.is_empty() { EMPTY.into() } else { format!("{} is {is}", quoted(cell)) };
        self.faults.push(Fault::Cell(chosen.features[at], cause, text));
    }
}

pub enum Fault {
    /// The row has no value at all. It keeps its place among the rows, and is skipped.
    Blank,
    /// The row has so many cells, and the header has another number.
    Ragged(usize),
    /// A cell's column, and what is wrong with the cell.
    Cell(usize, Cause, String),
}

/// It decides the advice on a bad cell.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Missing,
    /// Text, where a number should be.
    Text,
    /// A number with the other decimal mark.
    Mark,
    Other,
}

/// What a file says of a column's type.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "tables"), expect(dead_code, reason = "only Arrow has some of them"))]
pub enum Stored {
    Booleans,
    Integers,
    Floats,
    /// Categories that are numbers.
    IntegerCodes,
    FloatCodes,
    /// Its cells may still be numbers or dates.
    Text,
    Dates,
    /// Structures, or lists that are not equally many numbers.
    Nested,
    /// Only its cells can tell.
    Unknown,
}

impl Stored {
    pub fn is_number(self) -> bool {
        matches!(self, Self::Booleans | Self::Integers | Self::Floats)
    }

    pub fn is_coded(self) -> bool {
        matches!(self, Self::IntegerCodes | Self::FloatCodes)
    }
}

pub trait Source {
    fn stored(&self, _place: usize) -> Stored {
        Stored::Unknown
    }

    /// Whether a column can be read in the same rows as another.
    fn can_read(&self, place: usize, _beside: usize) -> bool {
        self.stored(place) != Stored::Nested
    }

    /// How many rows it has, if that is known before they are read.
    fn rows(&self) -> Option<usize> {
        None
    }

    /// The rows, if it is a sparse matrix.
    fn sparse(&self) -> Option<Arc<SparseRows>> {
        None
    }

    /// Checks the chosen columns and gets them ready, once, before any row is read.
    fn prepare(&mut self, _names: &Names, _chosen: &Chosen) -> Parsed<()> {
        Ok(())
    }

    /// Fills in a row that has no faults yet. Returns false if there is none left.
    fn next(&mut self, names: &Names, chosen: &Chosen, row: &mut ParsedRow) -> Parsed<bool>;

    /// The last row's line, in a format that has lines. Other rows are counted from 0.
    fn line(&self) -> Option<u64> {
        None
    }

    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

pub type Opened = (Names, Box<dyn Source>);

pub struct Reader {
    pub names: Names,
    pub chosen: Chosen,
    pub row: ParsedRow,
    /// So many rows of data have been read, good or bad.
    pub rows: usize,
    drop_bad_rows: bool,
    source: Box<dyn Source>,
    /// The labels to merge, what each is read as, and whether a category is too.
    merged: Vec<(String, String, bool)>,
    /// So many rows were blank or unmarked.
    pub skipped: usize,
    dropped: usize,
    first_dropped: Vec<Refusal>,
    /// In a table that is held: each column's first fault, and how many more it has.
    faults: BTreeMap<Option<usize>, (Refusal, usize)>,
}

impl Reader {
    pub fn new(
        names: Names,
        mut source: Box<dyn Source>,
        mut chosen: Chosen,
        dialect: &Dialect,
    ) -> Parsed<Self> {
        chosen.keeps_infinities = dialect.keeps_infinities;
        let merged = |[from, to]: &[String; 2]| {
            (identity(from).into(), to.clone(), loose_key(from) == loose_key(to))
        };
        source.prepare(&names, &chosen)?;
        let row = ParsedRow::new(&chosen);
        Ok(Self {
            names,
            chosen,
            row,
            rows: 0,
            drop_bad_rows: dialect.drop_bad_rows,
            source,
            merged: dialect.merge.iter().map(merged).collect(),
            skipped: 0,
            dropped: 0,
            first_dropped: Vec::new(),
            faults: BTreeMap::new(),
        })
    }

    /// Moves to the next row, and says whether it is good. Returns `None` at the end. A stream is
    /// refused at its first bad row, and a table that is held at its end.
    pub fn advance(&mut self) -> Parsed<Option<bool>> {
        self.row.faults.clear();
        if !self.source.next(&self.names, &self.chosen, &mut self.row)? {
            if self.rows == 0 || (self.chosen.held && self.rows == self.skipped) {
                return Err(Refusal::new("has no rows", "Give it rows of data"));
            }
            return Refusal::all(self.take_faults()).map(|()| None);
        }
        self.rows = self.rows.saturating_add(1);
        self.chosen.check_size(self.rows)?;
        let is_ragged = matches!(self.row.faults[..], [Fault::Ragged(_)]);
        if matches!(self.row.faults[..], [Fault::Blank]) || !(is_ragged || self.is_marked()?) {
            self.skipped += 1;
            return Ok(Some(false));
        } else if !is_ragged {
            self.check_strings();
        }
        let Some(first) = self.row.faults.first() else { return Ok(Some(true)) };
        if self.drop_bad_rows {
            self.dropped = self.dropped.saturating_add(1);
            if self.dropped <= SHOWN {
                self.first_dropped.push(self.refusal(first));
            }
        } else if self.chosen.held {
            for fault in &self.row.faults {
                let place = if let Fault::Cell(place, ..) = *fault { Some(place) } else { None };
                match self.faults.get_mut(&place) {
                    Some((_, more)) => *more += 1,
                    None => _ = self.faults.insert(place, (self.refusal(fault), 0)),
                }
            }
        } else {
            Refusal::all(self.row.faults.iter().map(|fault| self.refusal(fault)))?;
        }
        Ok(Some(false))
    }

    fn is_marked(&self) -> Parsed<bool> {
        let Some(marker) = self.chosen.marker else { return Ok(true) };
        let cell = &self.row.ids[marker];
        match if cell.len() == 1 { cell.clone() } else { loose_key(cell) }.as_str() {
            "1" | "true" => Ok(true),
            "0" | "false" | "" => Ok(false),
            _ => {
                let place = self.cell(self.chosen.ids[marker]);
                Err(Refusal::new(
                    format!("{place}: {} is neither 1 nor 0", quoted(cell)),
                    "Mark the random sample with 1 in that column, or else rename the column",
                ))
            }
        }
    }

    fn check_strings(&mut self) {
        let ParsedRow { texts, labels, faults, .. } = &mut self.row;
        let merge = |cell: &mut String, is_label: bool| {
            let mut merged =
                self.merged.iter().filter(|(.., in_categories)| is_label || *in_categories);
            if let Some((_, to, _)) = merged.find(|(from, ..)| *from == identity(cell)) {
                cell.clone_from(to);
            }
        };
        for (text, &place) in texts.iter_mut().zip(&self.chosen.texts) {
            merge(text, false);
            let (cause, problem) = match is_missing(text) {
                true if self.chosen.fills => continue,
                true if text.is_empty() => (Cause::Missing, EMPTY.into()),
                true => (Cause::Missing, format!("{} is a missing value", quoted(text))),
                false if self.chosen.held && is_spreadsheet_error(text) => {
                    (Cause::Other, format!("{} is an error, not a category", quoted(text)))
                }
                false => continue,
            };
            faults.push(Fault::Cell(place, cause, problem));
        }
        for (label, &place) in labels.iter_mut().zip(&self.chosen.labels) {
            merge(label, true);
            faults
                .extend(check_label(label).err().map(|why| Fault::Cell(place, Cause::Other, why)));
        }
    }

    /// The faults that have been put off until the end.
    pub fn take_faults(&mut self) -> Vec<Refusal> {
        let counted = |(mut first, more): (Refusal, usize)| {
            if more > 0 {
                first.problem +=
                    &format!(", as in {more} more {}", if more == 1 { "row" } else { "rows" });
            }
            first
        };
        std::mem::take(&mut self.faults).into_values().map(counted).collect()
    }

    /// Names the last row, for a message.
    fn row_name(&self) -> String {
        let counted = || format!("row {} (from 0)", self.rows.saturating_sub(1));
        self.source.line().map_or_else(counted, |line| format!("row {line}"))
    }

    /// Names a cell of the last row, for a message.
    pub fn cell(&self, place: usize) -> String {
        format!("{}, {}", self.row_name(), self.names.describe(place))
    }

    /// Refuses a table of which every row was dropped.
    pub fn check_any_kept(&self) -> Parsed<()> {
        let is_empty = self.dropped + self.skipped == self.rows;
        let Some(first) = self.first_dropped.first().filter(|_| is_empty) else { return Ok(()) };
        let mut refusal = first.clone();
        refusal.problem = format!("has only bad rows, such as {}", first.problem);
        Err(refusal)
    }

    pub fn notes(&self) -> Vec<Note> {
        let notes = self.source.notes().into_iter();
        let mut notes = Vec::from_iter(notes.map(|text| NoteKind::Reading.says(text)));
        if self.dropped > 0 {
            let shown = self.first_dropped.iter().map(|first| &first.problem).join("; ");
            let more = if self.dropped > SHOWN { "; ..." } else { "" };
            let (dropped, rows) = (self.dropped, self.rows - self.skipped);
            let text = format!("dropped {dropped} of {rows} rows as bad: {shown}{more}");
            notes.push(NoteKind::DroppedRows.says(text));
        }
        notes
    }

    fn refusal(&self, fault: &Fault) -> Refusal {
        let refuse = |problem: String, fix: &str| {
            let refusal = Refusal::new(problem, fix);
            if self.drop_bad_rows { refusal } else { refusal.or_use("--drop-bad-rows") }
        };
        match *fault {
            Fault::Blank => refuse(format!("{} is blank", self.row_name()), "Remove it"),
            Fault::Ragged(found) => {
                let row = self.row_name();
                let width = self.names.columns.len();
                let cells = if found == 1 { "cell" } else { "cells" };
                let model = if self.names.line.is_some() { "the header" } else { "the first row" };
                refuse(
                    format!("{row} has {found} {cells}, and {model} {width}"),
                    "Give it one cell for each column, with quotes around any that holds the \
                     delimiter, or remove the row",
                )
            }
            Fault::Cell(place, cause, ref problem) => {
                let problem = format!("{}: {problem}", self.cell(place));
                if cause == Cause::Mark {
                    return refuse(problem, "Write every number with the same mark")
                        .or_use("--decimal to say which mark is right");
                }
                let mut refusal = refuse(problem, "Correct the cell or remove the row");
                let name = &self.names.columns[place];
                if cause == Cause::Missing {
                    refusal = refusal.or_use("--missing fill");
                } else if cause == Cause::Text && self.chosen.can_ignore {
                    let flag =
                        format!("--categorical {} if it holds categories", as_argument(name));
                    let field = format!("{} in `categorical`", quoted(name));
                    refusal = refusal.or_use(flag).or_use_in_rust(field);
                }
                self.chosen.or_ignore(refusal, place, name, " if the column is no feature")
            }
        }
    }
}
