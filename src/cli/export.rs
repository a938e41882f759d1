//! `engine export`

use std::path::PathBuf;

use super::common::Common;
use crate::error::Result;
use crate::policy::{Policy, Prefix};
use crate::report::{FORMAT, VERSION};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    /// One C99 header, with no allocation and no dependency
    C,
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy.safetensors
    policy: PathBuf,
    /// What to write on standard output
    #[arg(long, default_value = "c")]
    to: Language,
    /// What every name in the header starts with, so that a program can hold several policies
    #[arg(long, default_value = "policy")]
    prefix: Prefix,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let header = match args.to {
        Language::C => Policy::load(&args.policy)?.to_c_with(&args.prefix),
    };
    common
        .print(&serde_json::json!({"format": FORMAT, "version": VERSION, "header": header}), || {
            header
        })
}
