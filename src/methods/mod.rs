//! The ways to train local models, and the one pipeline that makes policies of them.

pub mod bracketing;
mod budget;
pub mod cascade;
pub mod examples;
pub mod families;
mod pipeline;
pub mod search;
mod ship;

pub use budget::Budget;
pub use pipeline::{Outcome, Pipeline, Training};
pub use ship::{Features, Group, HeldOut, RawRows, Shipped, Shipper};
