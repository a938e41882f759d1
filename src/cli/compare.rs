//! `engine compare`

use std::path::PathBuf;

use super::common::Common;
use crate::error::{Error, Result};
use crate::lab::bench::Results;
use crate::lab::compare::{Judged, TOLERANCE, TOO_NOISY, Verdict, compare};
use crate::progress::note;
use crate::report::{FORMAT, VERSION, cells, duration, plain_table};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The bench.json to judge against
    before: PathBuf,
    /// The bench.json to judge
    after: PathBuf,
    /// The share by which a case may be slower, as in 0.05 or 5%
    #[arg(long, value_name = "SHARE", default_value_t = TOLERANCE, value_parser = parse_tolerance)]
    tolerance: f64,
}

fn parse_tolerance(text: &str) -> std::result::Result<f64, &'static str> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.parse().ok().map(|percent: f64| percent / 100.0),
        // A bare 5 could mean 5% or 500%.
        None => text.parse().ok().filter(|share| *share <= 1.0),
    };
    let share = share.filter(|share| (0.0..f64::INFINITY).contains(share));
    share.ok_or("give a share from 0 to 1, or a percentage, as in 0.05 or 5%")
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let (before, after) = (Results::open(&args.before)?, Results::open(&args.after)?);
    let cases = compare(&before, &after, args.tolerance)?;
    let [one, other] =
        [&before, &after].map(|run| format!("{} in {}", run.hardware, run.settings.precision));
    if one != other {
        note(format_args!("warning: the first file is from {one}, and the second from {other}"));
    }
    let line = |case: &Judged| {
        let [before, after] =
            [case.before, case.after].map(|seconds| seconds.map(duration).unwrap_or_default());
        let change =
            |(before, after): (f64, f64)| format!("{:+.1}%", 100.0 * (after / before - 1.0));
        let change = case.before.zip(case.after).map(change).unwrap_or_default();
        let colon = if case.reason.is_empty() { "" } else { ": " };
        let verdict = format!("{:?}{colon}{}", case.verdict, case.reason).to_lowercase();
        cells![case.name, case.variant, verdict, before, after, change]
    };
    let header = cells!["case", "variant", "verdict", "before", "after", "change"];
    let result = serde_json::json!({"format": FORMAT, "version": VERSION, "before": before.commit, "after": after.commit, "tolerance": args.tolerance, "cases": cases});
    common.print(&result, || {
        plain_table(std::iter::once(header).chain(cases.iter().map(line)), 3) + "\n"
    })?;
    let noisy = cases.iter().filter(|case| case.reason == TOO_NOISY).count();
    if noisy > 0 {
        note(format_args!(
            "warning: {noisy} of {} cases are too noisy to judge. Run them on a quieter machine, or raise --tolerance.",
            cases.len()
        ));
    }
    match cases.iter().filter(|case| case.verdict == Verdict::Slower).count() {
        0 => Ok(()),
        slower => Err(Error::Failed(format!("{slower} of {} cases are slower", cases.len()))),
    }
}
