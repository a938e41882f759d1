//! Budget learning on hand-written CUDA kernels: sweeps of tiny local models that answer when they
//! can, and defer to a large cloud model when they cannot.
//!
//! The product is the `engine` command; see the README. This library has no stable items yet.

// Each module uses only those below it.
mod cli;

mod lab;

mod experiments;

mod report;

mod methods;

mod select;

mod policy;

mod train;

mod nn;

mod autograd;

mod lp;

mod data;

mod ops;

mod device;

mod cache;
mod error;
mod progress;
mod store;

pub use error::{Error, Result};
pub use policy::{Certificate, Decision, Policy};
pub use select::two_stage;

#[cfg(test)]
#[path = "../benches/common/clarabel.rs"]
mod clarabel;

/// For this package's own binary and benchmarks. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::main;
    pub use crate::error::{Error, Result};
    pub use crate::lab::bench::{Workload, for_each_workload};
    pub use crate::lab::lp_case::LpCase;
}
