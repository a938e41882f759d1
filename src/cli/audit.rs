//! `engine audit`

use std::path::PathBuf;

use super::common::Common;
use super::out_dir::{Kind, OutDir};
use super::table_flags::{LabelFlags, TableFlags};
use crate::api::{AuditOptions, Dialect, Error, Policy, Result, Verdict};
use crate::parse;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy.safetensors
    policy: PathBuf,
    /// A random sample of new rows, deferred or not, from old to new, or a log whose column `audit` marks one; - is standard input
    table: PathBuf,
    #[command(flatten)]
    label: LabelFlags,
    /// Rows that share this column's value count once; none says that rows are independent [default: the policy's group, or else copies and runs of like rows]
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// Test only the last N rows
    #[arg(long, value_name = "N", value_parser = parse::up_to(100_000_000))]
    window: Option<usize>,
    /// The agreement to test for [default: the policy's]
    #[arg(long, value_parser = parse::target)]
    target: Option<f64>,
    /// The chance of a false alarm, however often the growing table is audited [default: the certificate's]
    #[arg(long, value_parser = parse::delta)]
    delta: Option<f64>,
    /// Where audit.json goes, with audit.html, which draws the agreement over time [default: nowhere]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace an earlier audit in that folder
    #[arg(long, requires = "out")]
    force: bool,
    #[command(flatten)]
    flags: TableFlags,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let policy = Policy::load(&args.policy)?;
    let open = |folder| OutDir::new(Some(folder), "audit".into(), Kind::Audit, args.force);
    let out = args.out.as_deref().map(open).transpose()?;
    let Args { target, delta, window, .. } = *args;
    let options = AuditOptions { target, delta, window, group: args.group.clone() };
    let mut audit = policy.audit_file(
        &args.table,
        &Dialect { one_thread: common.threads() == 1, ..args.label.dialect(&args.flags) },
        args.label.name(),
        &options,
    )?;
    let saved = out.map_or(Ok(()), |out| out.save(&mut audit.results));
    common.show(&audit.results).and(saved)?;
    match audit.verdict {
        Verdict::Broken => Err(Error::Failed("the certificate is broken on these rows.".into())),
        Verdict::Holds | Verdict::Undecided => Ok(()),
    }
}
