//! `engine report`

use std::path::PathBuf;

use super::common::Common;
use super::out_dir::{Destination, Kind};
use crate::api::Result;
use crate::papers::merge_runs;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Folders that `run`, `fit`, `fit-cascade` or `recalibrate` wrote, or their results.json
    #[arg(value_name = "RUN_DIR", required = true)]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    out: Destination,
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let results = merge_runs(&args.runs)?;
    common.deliver(&args.out.open("report".into(), Kind::Report)?, results)
}
