//! A policy for a user's own table: `engine fit` and `engine fit-cascade`.

pub mod cascade;
mod oddities;
mod options;
pub mod prepare;
mod search;
mod source;
mod sweep;
mod table;

pub use options::{FitOptions, LocalModel};
pub use source::Source;
pub use table::run;
