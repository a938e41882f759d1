//! `engine inspect`

use std::path::PathBuf;

use super::common::Common;
use crate::error::Result;
use crate::policy::Policy;
use crate::report::inspection::Inspection;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy.safetensors
    policy: PathBuf,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let policy = Policy::load(&args.policy)?;
    let inspection = Inspection::new(&policy);
    common.print(&inspection, || inspection.document().text())
}
