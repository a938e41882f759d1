//! A user's table: delimited text, npy or npz. `docs/tables.md` says what is read, and how.

mod arrays;
mod fixed;
mod header;
mod input;
mod labels;
mod lines;
mod load;
mod message;
mod names;
mod number;
mod reader;
mod records;
mod stream;
#[cfg(test)]
mod tests;
mod text;

use encoding_rs::Encoding;

pub use self::fixed::{Schema, Table};
pub use self::load::{Labelled, Wanted, load};
pub use self::stream::stream;

const MOST_CLASSES: usize = 255;
const MOST_COLUMNS: usize = 100_000;
/// Of a table that is held in memory.
const MOST_ROWS: usize = 20_000_000;
/// Rows times features, of a table that is held in memory.
const MOST_CELLS: usize = 500_000_000;
/// In bytes.
const LONGEST_ROW: usize = 16 << 20;
/// Of arrays that cannot be read a row at a time.
const MOST_BYTES: u64 = 4 << 30;

/// How a file was saved. What is not given is found from the file.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// An ASCII character.
    pub delimiter: Option<u8>,
    pub decimal: Option<Decimal>,
    /// A byte order mark overrules it.
    pub encoding: Option<&'static Encoding>,
    pub header: HeaderRow,
    pub drop_bad_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderRow {
    /// The early row with the most of the names that are asked for.
    #[default]
    Found,
    /// On this line, from 1.
    At(u64),
    /// The columns are named 0, 1, ...
    Absent,
}
