//! `engine recalibrate`

use std::path::PathBuf;

use super::common::Common;
use super::fit::with_policy;
use super::out_dir::{Destination, Kind};
use super::table_flags::{LabelFlags, TableFlags};
use crate::api::{Dialect, Policy, RecalibrateOptions, Result, TargetOf};
use crate::parse;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy.safetensors, which stays as it is
    policy: PathBuf,
    /// A random sample of fresh rows, deferred or not, on which it did not train; - is standard input
    table: PathBuf,
    #[command(flatten)]
    label: LabelFlags,
    /// The agreement to certify [default: the policy's]
    #[arg(long, value_parser = parse::target)]
    target: Option<f64>,
    /// The chance that the new certificate is false [default: the old one's, or 0.05]
    #[arg(long, value_parser = parse::delta)]
    delta: Option<f64>,
    /// The rows among which the target holds [default: as in the old certificate]
    #[arg(long, value_name = "ROWS", value_enum)]
    target_of: Option<TargetOf>,
    /// Certify the target within each class too [default: as the old certificate did]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    per_class: Option<bool>,
    /// Rows that share this column's value are not independent, so only one of them is used; none says that they are [default: the policy's group, and copies]
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// Draws the split
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    out: Destination,
    #[command(flatten)]
    flags: TableFlags,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let Args { target, target_of, delta, per_class, seed, .. } = *args;
    let policy = Policy::load(&args.policy)?;
    let out = args.out.open(format!("recalibrate-seed{seed}"), Kind::Run)?;
    let out = out.sparing(
        [args.policy.as_path(), &args.table].into_iter().chain(args.label.label_file.as_deref()),
    )?;
    let options =
        RecalibrateOptions { target, target_of, delta, per_class, group: args.group.clone(), seed };
    let new = policy.recalibrate_file(
        &args.table,
        &Dialect { one_thread: common.threads() == 1, ..args.label.dialect(&args.flags) },
        args.label.name(),
        &options,
    )?;
    common.deliver(&out, with_policy(new.results, &new.policy)?)
}
