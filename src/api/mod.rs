//! The public Rust interface for training: a device, a table, and sweeps of a user's own loss.

mod dual;
mod engine;
pub mod sweep;
mod table;

pub use engine::{Engine, Fitted};
pub use table::Table;
