//! The public interface, which the command line and the Python package call too.

mod cascade;
mod devices;
mod engine;
#[cfg(feature = "tables")]
mod frame;
mod policy;
pub mod sweep;
mod table;

pub use cascade::FittedCascade;
pub use devices::{DeviceEntry, Devices};
pub use engine::{Engine, EngineOptions};
pub use policy::Audit;
pub use table::Table;

pub use crate::certify::Select;
pub use crate::error::{Error, Result};
pub use crate::fit::{CascadeOptions, FitOptions, Fitted, LocalModel, Prices, ReadOptions, Sensor};
pub(crate) use crate::methods::Budget;
pub use crate::methods::bracketing::Method;
pub use crate::methods::cascade::Method as CascadeMethod;
pub use crate::monitoring::{
    AuditOptions, Evidence, Gate, GateAudit, GateOptions, RecalibrateOptions,
};
pub use crate::note::{Note, NoteKind, Severity};
pub use crate::papers::theory::two_stage;
pub use crate::policy::{
    CHeader, Certificate, Decision, Footprint, HeaderOptions, Policy, Prefix, Rows, Score,
    TargetOf, Weights,
};
pub use crate::progress::show_progress;
pub use crate::report::Results;
pub use crate::report::audit::Verdict;
pub use crate::runtime::Precision;
#[cfg(feature = "tables")]
pub use crate::tables::Frame;
pub use crate::tables::{ClassType, Decimal, Dialect, Encoding, HeaderRow, Missing, SparseRows};
