//! All of bracket-engine but its compiled kernels. lib.rs adds those, and exports [`api`].

// Each module uses only those below it. tests/layers reads the order from here.
mod cli;

pub mod api;

mod lab;

mod papers;

mod monitoring;

mod fit;

mod methods;

mod certify;

mod report;

mod policy;

mod datasets;

mod tables;

mod train;

mod nn;

mod ops;

mod runtime;

mod device;

mod cache;

mod store;

mod build_info;

mod parse;

mod progress;

mod note;

mod error;

mod caller;

#[cfg(test)]
#[path = "../benches/common/clarabel.rs"]
mod clarabel;
#[cfg(test)]
mod testing;

/// For the binary, the benchmarks, the tests and build.rs. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::build_info::{Build, Kernels, Module};
    pub use crate::cli::main;
    pub use crate::lab::bench::{Workload, for_each_workload};
    pub use crate::lab::lp_case::LpCase;

    /// A ResNet-32 checkpoint's logits, and whether they came from the kernel that stays on the chip.
    pub fn resnet32_logits(
        engine: &crate::api::Engine,
        checkpoint: &std::path::Path,
        pixels: &[u8],
    ) -> crate::api::Result<(Vec<f32>, bool)> {
        let logits = crate::papers::cifar_cloud::logits(&engine.context, checkpoint, pixels)?;
        Ok((logits, engine.context.variants_used().contains_key("resnet")))
    }
}
