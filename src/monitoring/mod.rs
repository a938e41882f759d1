//! A policy in use: whether its certificate still holds, and a new one if it does not.

mod audit;
mod biases;
mod claims;
mod drift;
mod gate;
mod log;
mod recalibrate;
mod sample;
mod selection;
mod timeline;
mod units;

pub use audit::{AuditOptions, audit};
pub use drift::drift_note;
pub use gate::{Evidence, Gate, GateAudit, GateOptions};
pub use log::Log;
pub use recalibrate::{RecalibrateOptions, recalibrate};
