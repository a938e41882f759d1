//! `engine check`

use serde::Serialize;

use super::common::Common;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::lab::check::{self, Check};
use crate::lab::custom::with_custom;
use crate::progress::Bar;
use crate::report::{FORMAT, VERSION, cells, plain_table};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only the checks whose names hold this text, such as conv-forward or gradient/
    filter: Option<String>,
    /// A PTX or .cu file whose kernels stand in for ours of the same names, as more variants
    #[arg(long, value_name = "FILE")]
    ptx: Option<std::path::PathBuf>,
    /// Leave out the guard zones around buffers, so that a sanitiser sees their exact ends
    #[arg(long)]
    no_guards: bool,
    /// Only print the checks' names
    #[arg(long)]
    list: bool,
}

#[derive(Serialize)]
struct Summary {
    format: u32,
    version: &'static str,
    device: String,
    hardware: String,
    threads: usize,
    filter: Option<String>,
    checks: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: String,
    /// `passed`, `failed` or `skipped`.
    status: &'static str,
    detail: String,
}

fn outcome(check: &Check<'_>, guards: Option<&Device>) -> Outcome {
    let (status, detail) = match guards.map_or_else(&check.run, |device| check.guarded(device)) {
        Ok(Some(Ok(0.0))) => ("passed", "exact".into()),
        Ok(Some(Ok(error))) => ("passed", format!("largest error {error:.1e}")),
        Ok(Some(Err(wrong))) => ("failed", wrong),
        Ok(None) => ("skipped", "the variant does not take these shapes on this GPU".into()),
        Err(error) => ("failed", error.to_string()),
    };
    Outcome { name: check.name.clone(), status, detail }
}

pub(super) fn run(args: &Args, common: &Common) -> Result<()> {
    let context = with_custom(common.open(false)?, args.ptx.as_deref())?;
    let filter = args.filter.as_deref().unwrap_or_default();
    let mut checks = check::all(&context);
    checks.retain(|check| check.name.contains(filter));
    if checks.is_empty() {
        let problem = format!("no check's name holds {filter:?}. Leave it out to see them all.");
        return Err(Error::Usage(problem));
    }
    if args.list {
        let names = Vec::from_iter(checks.iter().map(|check| check.name.as_str()));
        let listing = serde_json::json!({"format": FORMAT, "version": VERSION, "names": names});
        return common.print(&listing, || names.join("\n") + "\n");
    }
    let mut bar = Bar::new("Checking", checks.len());
    let guards = (!args.no_guards).then_some(&context.device);
    // A kernel that faults leaves the GPU's context unusable, which says nothing of the rest.
    let mut ruined_by: Option<&str> = None;
    let mut outcomes = Vec::new();
    for check in &checks {
        outcomes.push(match ruined_by {
            None => outcome(check, guards),
            Some(culprit) => {
                let detail = format!("not run, since {culprit} left the GPU unusable");
                Outcome { name: check.name.clone(), status: "skipped", detail }
            }
        });
        ruined_by = ruined_by.or(context.device.finish().is_err().then_some(&check.name));
        bar.advance(1);
    }
    bar.finish();
    let summary = Summary {
        format: FORMAT,
        version: VERSION,
        device: context.device.label(),
        hardware: context.device.description(),
        threads: common.threads(),
        filter: args.filter.clone(),
        checks: outcomes,
    };
    let [passed, failed, skipped] = ["passed", "failed", "skipped"]
        .map(|status| summary.checks.iter().filter(|c| c.status == status).count());
    common.print(&summary, || {
        let line = |check: &Outcome| cells![check.status, check.name, check.detail];
        let table = plain_table(summary.checks.iter().map(line), usize::MAX);
        let device = &summary.device;
        format!("{table}\n\n{device}: {passed} passed, {failed} failed, {skipped} skipped\n")
    })?;
    if passed + failed == 0 {
        let fix = "Choose checks or variants that this device can run.";
        return Err(Error::Failed(format!(
            "every check was skipped, so nothing was checked. {fix}"
        )));
    }
    let problem = format!("{failed} checks failed. --variant pins another variant of an op.");
    if failed == 0 { Ok(()) } else { Err(Error::Failed(problem)) }
}
