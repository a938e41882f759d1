//! Good rows from any format. A bad row is refused, or dropped and counted.

use super::labels::check_label;
use super::message::{Parsed, Refusal, ignore_flag, quoted};
use super::names::Names;
use super::{MOST_CELLS, MOST_ROWS};

/// How many dropped rows a note describes.
const SHOWN: usize = 3;

/// The places of the columns that are read.
pub struct Chosen {
    pub features: Vec<usize>,
    pub labels: Vec<usize>,
    /// Whether `--ignore` would leave a feature out.
    pub can_ignore: bool,
    /// Whether every row will be held in memory.
    pub held: bool,
}

impl Chosen {
    pub fn check_size(&self, rows: usize) -> Parsed<()> {
        if self.held && rows > MOST_ROWS {
            Err(Refusal::too_large(format_args!("{MOST_ROWS} rows")))
        } else if self.held && rows.saturating_mul(self.features.len()) > MOST_CELLS {
            Err(Refusal::too_large(format_args!("{MOST_CELLS} cells")))
        } else {
            Ok(())
        }
    }
}

pub struct Row {
    /// Each is finite as an f32 too.
    pub values: Vec<f64>,
    /// Trimmed.
    pub labels: Vec<String>,
}

pub enum Step {
    Good,
    Bad(Fault),
    End,
}

pub enum Fault {
    /// So many cells.
    Ragged(usize),
    /// A place, and what is wrong there.
    Cell(usize, String),
    /// As `Cell`, for a number with the other decimal mark.
    Mark(usize, String),
}

pub trait Source {
    /// Called once, before any row.
    fn prepare(&mut self, _names: &Names, _chosen: &Chosen) -> Parsed<()> {
        Ok(())
    }

    fn next(&mut self, names: &Names, chosen: &Chosen, row: &mut Row) -> Parsed<Step>;

    /// Where the last row is, for a message.
    fn row(&self) -> String;

    fn notes(&self) -> Vec<String>;
}

/// A feature's value, or what is wrong with its cell.
pub fn checked(number: Option<f64>, cell: impl FnOnce() -> String) -> Result<f64, String> {
    let cause = match number {
        Some(number) if (number as f32).is_finite() => return Ok(number),
        Some(number) if number.is_finite() => "is too large for a 32-bit float",
        Some(_) => "is not a finite number",
        None => "is not a number",
    };
    let cell = cell();
    Err(if cell.is_empty() {
        "the cell is empty".into()
    } else {
        format!("{} {cause}", quoted(&cell))
    })
}

pub struct Reader {
    pub names: Names,
    pub chosen: Chosen,
    pub row: Row,
    /// Of data, good or bad, so far.
    pub rows: usize,
    source: Box<dyn Source>,
    drop_bad_rows: bool,
    dropped: usize,
    first_dropped: Vec<Refusal>,
}

impl Reader {
    pub fn new(
        names: Names,
        mut source: Box<dyn Source>,
        chosen: Chosen,
        drop_bad_rows: bool,
    ) -> Parsed<Self> {
        source.prepare(&names, &chosen)?;
        let values = vec![0.0; chosen.features.len()];
        let row = Row { values, labels: vec![String::new(); chosen.labels.len()] };
        let first_dropped = Vec::new();
        Ok(Self { names, chosen, row, rows: 0, source, drop_bad_rows, dropped: 0, first_dropped })
    }

    /// Moves to the next row, and says whether it is good. `None` at the end.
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
        if !self.drop_bad_rows {
            return Err(self.refusal(fault));
        }
        self.dropped = self.dropped.saturating_add(1);
        if self.dropped <= SHOWN {
            self.first_dropped.push(self.refusal(fault));
        }
        Ok(Some(false))
    }

    /// A cell of the last row, for a message.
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
        let mut notes = self.source.notes();
        if self.dropped > 0 {
            let shown = Vec::from_iter(self.first_dropped.iter().map(|first| &*first.problem));
            let more = if self.dropped > SHOWN { "; ..." } else { "" };
            let (dropped, rows, shown) = (self.dropped, self.rows, shown.join("; "));
            notes.push(format!("dropped {dropped} of {rows} rows as bad: {shown}{more}"));
        }
        notes
    }

    fn refusal(&self, fault: Fault) -> Refusal {
        let mut flags = Vec::from_iter((!self.drop_bad_rows).then(|| "--drop-bad-rows".to_owned()));
        let refusal = match fault {
            Fault::Ragged(found) => {
                let (row, width) = (self.source.row(), self.names.columns.len());
                let cells = if found == 1 { "cell" } else { "cells" };
                let model = if self.names.line.is_some() { "the header" } else { "the first row" };
                Refusal::new(
                    format!("{row} has {found} {cells}, and {model} {width}"),
                    "Give it one cell for each column, with quotes around any that holds the \
                     delimiter, or remove the row",
                )
            }
            Fault::Cell(place, cause) => {
                if self.chosen.can_ignore && !self.chosen.labels.contains(&place) {
                    let flag = ignore_flag(&self.names.columns[place]);
                    flags.push(format!("{flag} if the column is no feature"));
                }
                let problem = format!("{}: {cause}", self.cell(place));
                Refusal::new(problem, "Correct the cell or remove the row")
            }
            Fault::Mark(place, cause) => {
                flags.push("--decimal to say which mark is right".into());
                let problem = format!("{}: {cause}", self.cell(place));
                Refusal::new(problem, "Write every number with the same mark")
            }
        };
        if flags.is_empty() { refusal } else { refusal.or_use(flags.join(", or ")) }
    }
}
