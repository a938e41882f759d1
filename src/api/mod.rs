//! The public Rust interface for training: a device, a table, and sweeps of a user's own loss.

mod cascade;
mod dual;
mod engine;
mod policy;
pub mod sweep;
mod table;

pub use cascade::{CascadeOptions, FittedCascade, Sensor};
pub use engine::{Engine, Fitted};
pub use policy::Audit;
pub use table::{ReadOptions, Table};
