//! A user's table: delimited text, npy or npz. `docs/tables.md` says what is read, and how.

mod arrays;
mod dialect;
mod header;
mod input;
mod labels;
mod limits;
mod lines;
mod load;
mod message;
mod names;
mod number;
mod reader;
mod records;
mod rows;
mod schema;
mod stream;
#[cfg(test)]
mod tests;
mod text;

pub use self::dialect::{Decimal, Dialect, HeaderRow};
pub use self::load::{Labelled, Wanted, load};
pub use self::rows::Table;
pub use self::schema::Schema;
pub use self::stream::stream;
