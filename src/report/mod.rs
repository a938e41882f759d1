//! Results: the stored form of each kind, and the document that a person reads.

pub mod bracketing;
pub mod cascade;
pub mod constructions;
pub mod csv;
mod document;
pub mod fit_cascade;
mod header;
pub mod hull;
mod pictures;
mod plot;

pub(crate) use document::cells;
pub use document::{Block, Document, Table, duration, plain_table};
pub use header::{FORMAT, Files, Header, Report, Results, VERSION, to_json};
pub use pictures::regions;
pub use plot::{Mark, Plot, Series};
