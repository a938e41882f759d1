//! A policy for a user's own table: `engine fit` and `engine fit-cascade`.

pub mod cascade;
mod classes;
mod encode;
mod fitted;
pub mod guard;
mod job;
mod oddities;
mod options;
pub mod prepare;
mod prices;
mod search;
mod shape;
mod source;
mod sparse;
mod split;
mod sweep;
mod table;
mod teacher;
mod trees;
mod views;

pub use fitted::Fitted;
pub use options::{CascadeOptions, FitOptions, LocalModel, ReadOptions, Sensor};
pub use prices::Prices;
pub use source::Source;
pub use split::Demand;
pub use sweep::adam;
pub use table::{run, training_rows};
