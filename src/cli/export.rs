//! `engine export`

use std::path::PathBuf;

use super::common::Common;
use crate::error::Result;
use crate::policy::{HeaderOptions, Policy, Prefix};
use crate::progress::note;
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
    /// Leave out the names of the columns, the classes and the sensors
    #[arg(long)]
    no_names: bool,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let policy = Policy::load(&args.policy)?;
    let options = HeaderOptions { prefix: args.prefix.clone(), without_names: args.no_names };
    let header = match args.to {
        Language::C => policy.to_c_with(&options),
    };
    let size = policy.footprint();
    let json = serde_json::json!({
        "format": FORMAT,
        "version": VERSION,
        "header": header.text,
        "flash_bytes": size.bytes,
        "name_bytes": header.name_bytes,
        "stack_bytes": header.stack_bytes,
        "multiply_adds": size.multiply_adds,
    });
    let names = match header.name_bytes {
        0 => String::new(),
        bytes => format!(" Its names take {bytes} bytes more, if they are used."),
    };
    note(format_args!(
        "The header needs {} bytes of flash beside its code, about {} bytes of stack, and {} \
         multiply-adds for a row.{names}",
        size.bytes, header.stack_bytes, size.multiply_adds
    ));
    common.print(&json, || header.text)
}
