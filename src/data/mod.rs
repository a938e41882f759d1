//! Data sets, and the files that they come in.

mod idx;
pub mod mnist;
