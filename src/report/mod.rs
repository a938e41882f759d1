//! Results: the stored form of each kind, and the document that a person reads.

pub mod audit;
pub mod bracketing;
pub mod cascade;
pub mod classes;
pub mod constructions;
pub mod csv;
mod document;
pub mod fit_cascade;
pub mod fits;
mod header;
pub mod hull;
pub mod inspection;
mod pictures;
mod plot;
pub mod recalibration;
mod results;
#[cfg(feature = "plots")]
mod svg;
#[cfg(test)]
mod tests;

pub(crate) use document::cells;
pub use document::{Block, Document, Table, duration, five_figures, headed, plain_table};
pub use header::{Body, FORMAT, Files, Header, Report, VERSION, to_json};
pub use pictures::regions;
pub use plot::{Mark, Plot, Series};
pub use results::Results;
