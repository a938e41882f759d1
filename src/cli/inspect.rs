//! `engine inspect`

use std::path::PathBuf;

use super::common::{Common, write};
use crate::api::{Policy, Result};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy.safetensors
    policy: PathBuf,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let policy = Policy::load(&args.policy)?;
    write(if common.json { policy.inspect()? } else { policy.describe() })
}
