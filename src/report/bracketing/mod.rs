//! The results of the bracketing experiments, and of `engine fit`.

mod page;
mod results;
mod sizes;

pub use results::*;
