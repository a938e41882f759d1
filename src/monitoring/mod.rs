//! A policy in use: whether its certificate still holds, and a new one if it does not.

mod audit;
mod drift;
mod labels;
mod recalibrate;
#[cfg(test)]
mod tests;
mod timeline;

pub use audit::{AuditOptions, audit};
pub use drift::drift_note;
pub use labels::Log;
pub use recalibrate::{RecalibrateOptions, recalibrate};
