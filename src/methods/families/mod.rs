//! The families of nets. A family gives bodies: models with every layer but the last linear one,
//! and no weights yet. The loss decides that last layer.

mod convolutions;
mod family;
mod images;
mod linear;
pub mod mlp;
pub mod narrow_lenet;
mod windows;

pub use family::Family;

/// The families that the search tries.
pub static SEARCHED: &[Family] = &[linear::FAMILY, mlp::FAMILY, images::FAMILY, windows::FAMILY];
