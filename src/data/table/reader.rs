//! Good rows from any format. A bad row is refused, or dropped and counted.

use itertools::Itertools;

use super::dialect::Dialect;
use super::labels::check_label;
use super::limits::{MOST_CELLS, MOST_ROWS, too_large};
use super::message::{EMPTY, or_ignore, quoted};
use super::names::Names;
use crate::error::{Caller, Parsed, Refusal};

/// A note describes so many of the dropped rows.
const SHOWN: usize = 3;

/// The columns that are read, by their indices in the file.
pub struct Chosen {
    pub features: Vec<usize>,
    pub labels: Vec<usize>,
    /// This is set if the caller can leave a feature out by name.
    pub can_ignore: bool,
    /// This is set if every row will be held in memory, so that the limits on size apply.
    pub held: bool,
}

impl Chosen {
    /// Adds the advice to leave out the column at `place`, if that would help.
    pub fn or_ignore(&self, refusal: Refusal, place: usize, name: &str, when: &str) -> Refusal {
        if self.can_ignore && !self.labels.contains(&place) {
            or_ignore(refusal, name, when)
        } else {
            refusal
        }
    }

    pub fn check_size(&self, rows: usize) -> Parsed<()> {
        if self.held && rows > MOST_ROWS {
            Err(too_large(MOST_ROWS, "rows"))
        } else if self.held && rows.saturating_mul(self.features.len()) > MOST_CELLS {
            Err(too_large(MOST_CELLS, "cells"))
        } else {
            Ok(())
        }
    }
}

pub struct Row {
    /// Each value is finite as an f32 too.
    pub values: Vec<f64>,
    /// Each label is trimmed.
    pub labels: Vec<String>,
}

pub enum Step {
    Good,
    Bad(Fault),
    End,
}

pub enum Fault {
    /// The row has so many cells, and the header has another number.
    Ragged(usize),
    /// The cell in this column is bad, for this reason.
    Cell(usize, String),
    /// The cell in this column is a number with the other decimal mark.
    Mark(usize, String),
}

pub trait Source {
    /// Checks the chosen columns and gets them ready, once, before any row is read.
    fn prepare(&mut self, _names: &Names, _chosen: &Chosen) -> Parsed<()> {
        Ok(())
    }

    fn next(&mut self, names: &Names, chosen: &Chosen, row: &mut Row) -> Parsed<Step>;

    /// Returns where the last row is, for a message.
    fn row(&self) -> String;

    fn notes(&self, caller: Caller) -> Vec<String>;
}

/// Returns a feature's value, or what is wrong with its cell.
pub fn checked(number: Option<f64>, cell: impl FnOnce() -> String) -> Result<f64, String> {
    let cause = match number {
        Some(number) if (number as f32).is_finite() => return Ok(number),
        Some(number) if number.is_finite() => "is too large for a 32-bit float",
        Some(_) => "is not a finite number",
        None => "is not a number",
    };
    let cell = cell();
    Err(if cell.is_empty() { EMPTY.into() } else { format!("{} {cause}", quoted(&cell)) })
}

pub struct Reader {
    pub names: Names,
    pub chosen: Chosen,
    pub row: Row,
    /// So many rows of data have been read, good or bad.
    pub rows: usize,
    source: Box<dyn Source>,
    dialect: Dialect,
    dropped: usize,
    first_dropped: Vec<Refusal>,
}

impl Reader {
    pub fn new(
        names: Names,
        mut source: Box<dyn Source>,
        chosen: Chosen,
        dialect: &Dialect,
    ) -> Parsed<Self> {
        source.prepare(&names, &chosen)?;
        let values = vec![0.0; chosen.features.len()];
        let row = Row { values, labels: vec![String::new(); chosen.labels.len()] };
        let dialect = dialect.clone();
        let first_dropped = Vec::new();
        Ok(Self { names, chosen, row, rows: 0, source, dialect, dropped: 0, first_dropped })
    }

    /// Moves to the next row, and says whether it is good. Returns `None` at the end.
    pub fn advance(&mut self) -> Parsed<Option<bool>> {
        let fault = match self.source.next(&self.names, &self.chosen, &mut self.row)? {
            Step::End if self.rows == 0 => {
                return Err(Refusal::new("has no rows", "Give it rows of data"));
            }
            Step::End => return Ok(None),
            Step::Bad(fault) => Some(fault),
            Step::Good => (self.row.labels.iter().zip(&self.chosen.labels))
                .find_map(|(label, &place)| Some(Fault::Cell(place, check_label(label).err()?))),
        };
        self.rows = self.rows.saturating_add(1);
        self.chosen.check_size(self.rows)?;
        let Some(fault) = fault else { return Ok(Some(true)) };
        if !self.dialect.drop_bad_rows {
            return Err(self.refusal(fault));
        }
        self.dropped = self.dropped.saturating_add(1);
        if self.dropped <= SHOWN {
            self.first_dropped.push(self.refusal(fault));
        }
        Ok(Some(false))
    }

    /// Names a cell of the last row, for a message.
    pub fn cell(&self, place: usize) -> String {
        format!("{}, {}", self.source.row(), self.names.describe(place))
    }

    /// Refuses a table of which every row was dropped.
    pub fn check_any_kept(&self) -> Parsed<()> {
        let Some(first) = self.first_dropped.first().filter(|_| self.dropped == self.rows) else {
            return Ok(());
        };
        let mut refusal = first.clone();
        refusal.problem = format!("has only bad rows, such as {}", first.problem);
        Err(refusal)
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.source.notes(self.dialect.caller);
        if self.dropped > 0 {
            let shown = self.first_dropped.iter().map(|first| &first.problem).join("; ");
            let more = if self.dropped > SHOWN { "; ..." } else { "" };
            let Self { dropped, rows, .. } = self;
            notes.push(format!("dropped {dropped} of {rows} rows as bad: {shown}{more}"));
        }
        notes
    }

    fn refusal(&self, fault: Fault) -> Refusal {
        let refuse = |problem: String, fix: &str| {
            let refusal = Refusal::new(problem, fix);
            if self.dialect.drop_bad_rows { refusal } else { refusal.or_use("--drop-bad-rows") }
        };
        match fault {
            Fault::Ragged(found) => {
                let row = self.source.row();
                let width = self.names.columns.len();
                let cells = if found == 1 { "cell" } else { "cells" };
                let model = if self.names.line.is_some() { "the header" } else { "the first row" };
                refuse(
                    format!("{row} has {found} {cells}, and {model} {width}"),
                    "Give it one cell for each column, with quotes around any that holds the \
                     delimiter, or remove the row",
                )
            }
            Fault::Cell(place, cause) => {
                let problem = format!("{}: {cause}", self.cell(place));
                let refusal = refuse(problem, "Correct the cell or remove the row");
                let name = &self.names.columns[place];
                self.chosen.or_ignore(refusal, place, name, " if the column is no feature")
            }
            Fault::Mark(place, cause) => {
                let problem = format!("{}: {cause}", self.cell(place));
                refuse(problem, "Write every number with the same mark")
                    .or_use("--decimal to say which mark is right")
            }
        }
    }
}
