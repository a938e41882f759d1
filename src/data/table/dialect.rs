//! What the caller says about a file.

use encoding_rs::Encoding;

use crate::error::Caller;

/// How a file was saved. What is not given is found from the file.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// The delimiter must be an ASCII character.
    pub delimiter: Option<u8>,
    pub decimal: Option<Decimal>,
    /// A byte order mark overrules this encoding.
    pub encoding: Option<&'static Encoding>,
    pub header: HeaderRow,
    pub drop_bad_rows: bool,
    /// Errors and notes give only the advice that this caller can take.
    pub caller: Caller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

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
