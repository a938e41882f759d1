//! `engine report`

use std::path::{Path, PathBuf};

use super::common::Common;
use super::out_dir::{Kind, OutDir};
use crate::error::{Error, Result};
use crate::experiments::merge::merge;
use crate::experiments::{Output, published_for};
use crate::report::bracketing::{Bracketing, Row};
use crate::report::{FORMAT, Report};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Folders that `engine run` wrote, or their results.json
    #[arg(value_name = "RUN_DIR", required = true)]
    runs: Vec<PathBuf>,
    /// Where results.json and report.html go [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace earlier results in that folder
    #[arg(long)]
    force: bool,
}

fn read(run: &Path) -> Result<(PathBuf, Report<Bracketing>)> {
    const FIX: &str = "Give the folder of a finished `engine run` of a bracketing experiment.";
    let path = if run.is_dir() { run.join("results.json") } else { run.into() };
    let bytes = std::fs::read(&path)
        .map_err(|error| Error::file(&path, format!("cannot be read: {error}"), FIX))?;
    let unfit = |error| Error::file(&path, format!("does not hold a run's results: {error}"), FIX);
    let format =
        serde_json::from_slice::<serde_json::Value>(&bytes).map_err(unfit)?["format"].as_u64();
    if let Some(newer) = format.filter(|&format| format > FORMAT.into()) {
        let problem = format!("has format {newer}, and this engine reads up to {FORMAT}");
        return Err(Error::file(&path, problem, "Install a newer engine."));
    }
    let report: Report<Bracketing> = serde_json::from_slice(&bytes).map_err(unfit)?;
    let Bracketing { results, parts, .. } = &report.body;
    let mut rows = results.iter().chain(parts.iter().flat_map(|part| &part.results));
    let shares = |row: &Row| {
        [row.usage, row.agreement, row.accuracy].iter().all(|share| (0.0..=1.0).contains(share))
    };
    if let Some(row) = rows.find(|row| !shares(row)) {
        let problem = format!("has a share outside 0 to 1, for {} at {}", row.method, row.target);
        return Err(Error::file(&path, problem, FIX));
    }
    Ok((path, report))
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let runs = args.runs.iter().map(|run| read(run)).collect::<Result<Vec<_>>>()?;
    let look_up = published_for(&runs[0].1.header.experiment);
    let Report { header, body } = merge(runs, look_up)?;
    let out = OutDir::new(args.out.as_deref(), "report".into(), Kind::Report, args.force)?;
    common.deliver(&out, Output::new(header, body, Vec::new())).map(drop)
}
