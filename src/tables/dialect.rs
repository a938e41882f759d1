//! What the caller says about a file.

use std::path::PathBuf;

pub use encoding_rs::Encoding;

/// How a file was saved. What is not given is found from the file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Dialect {
    /// The delimiter must be an ASCII character.
    pub delimiter: Option<u8>,
    /// The decimal mark. The other may mark thousands.
    pub decimal: Option<Decimal>,
    /// By default text is UTF-8. A byte order mark overrules this.
    pub encoding: Option<&'static Encoding>,
    /// Where the columns' names are.
    pub header: HeaderRow,
    /// Whether a row with a bad cell, or too few or too many, is left out and not refused.
    pub drop_bad_rows: bool,
    /// By default a missing value is filled where that can be, unless bad rows are dropped.
    pub missing: Option<Missing>,
    /// A workbook's sheet, by its name.
    pub sheet: Option<String>,
    /// In a column of labels, the first of each pair is read as the second. So it is among
    /// categories, if the two differ only in case or spacing, or are equal numbers.
    pub merge: Vec<[String; 2]>,
    /// A file with a label for each row, for a table that has none. Its only column is the label, whatever that is
    /// called. If it has several, it may also hold the true labels and the groups.
    pub label_file: Option<PathBuf>,
    /// Whether an infinity is a value, at which a policy defers, and not a bad cell.
    pub(crate) keeps_infinities: bool,
    /// Whether the rows are read on the thread that decides them.
    pub(crate) one_thread: bool,
}

impl Dialect {
    /// Whether a feature may be missing, for a command in which it `usually` may.
    pub(super) fn fills(&self, usually: bool) -> bool {
        self.missing.map_or(usually && !self.drop_bad_rows, |missing| missing == Missing::Fill)
    }
}

/// What becomes of a feature's cell that is empty, or holds `NA`, `NaN` or `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Missing {
    /// Its row is a bad one
    Refuse,
    /// The policy learns what to make of it, or else defers
    Fill,
}

/// A decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1.5`
    Point,
    /// `1,5`
    Comma,
}

/// The line of a text that has the columns' names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderRow {
    /// The header is the early row with the most of the names that are asked for.
    #[default]
    Found,
    /// The header is on this line, counted from 1.
    At(u64),
    /// There is no header, and the columns are named 0, 1, and so on.
    Absent,
}
