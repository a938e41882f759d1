//! Budget learning via bracketing, and the methods that the paper compares it with.

pub mod methods;
pub mod select;
