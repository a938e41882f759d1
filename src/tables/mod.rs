//! A user's table: delimited text, Parquet, xlsx, npy, npz, or columns in memory. `docs/tables.md`
//! says what is read, and how.

mod arrays;
#[cfg(feature = "tables")]
mod arrow;
mod beside;
mod blocks;
mod categories;
#[cfg(feature = "tables")]
mod cells;
mod choose;
pub mod copies;
mod dialect;
#[cfg(feature = "tables")]
mod frame;
mod groups;
mod header;
mod identifiers;
mod input;
mod labelled;
mod labels;
mod likeness;
mod limits;
mod lines;
mod load;
mod loader;
mod message;
mod names;
pub mod npy;
mod number;
#[cfg(feature = "tables")]
mod parquet;
mod probabilities;
mod reader;
mod record;
mod rows;
mod schema;
mod scipy;
mod scores;
mod sparse;
mod spelling;
mod splitter;
mod spool;
mod stream;
mod survey;
#[cfg(test)]
mod tests;
mod text;
#[cfg(feature = "tables")]
mod workbook;

pub use self::blocks::blocks;
pub use self::categories::{Categories, MISSING, is_missing};
pub use self::choose::Wanted;
pub use self::dialect::{Decimal, Dialect, Encoding, HeaderRow, Missing};
#[cfg(feature = "tables")]
pub use self::frame::Frame;
pub use self::groups::{NO_GROUP, id_key, if_independent};
pub use self::input::Origin;
pub use self::labelled::{Labelled, UNKNOWN};
pub use self::limits::{MOST_CELLS, MOST_CLASSES, MOST_COLUMNS};
pub use self::load::load;
pub use self::message::{listed, quoted};
pub use self::rows::{Table, class_bytes};
pub use self::schema::{Described, Schema};
pub use self::sparse::{Entry, Row, SparseRows};
pub use self::spelling::{ClassType, identity};
pub use self::stream::Layout;
