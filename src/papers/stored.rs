//! Results as `engine report` finds them in their folders.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::note::Note;
use crate::progress::Progress;
use crate::report::bracketing::{Bracketing, PolicyRow};
use crate::report::fit_cascade::FittedCascade;
use crate::report::fits::Fits;
use crate::report::recalibration::Recalibration;
use crate::report::{FORMAT, Header, Report, Results};
use crate::store::unreadable;

const FIX: &str =
    "Give the folder of a finished `engine run`, `fit`, `fit-cascade` or `recalibrate`.";

/// A `results.json` of any kind.
pub struct Stored {
    /// As the user named it.
    run: String,
    pub path: PathBuf,
    json: Value,
}

impl Stored {
    /// Fails unless all are of one experiment, or all are fits.
    pub fn read_alike(folders: &[PathBuf]) -> Result<Vec<Self>> {
        let runs = folders.iter().map(|folder| Self::read(folder)).collect::<Result<Vec<_>>>()?;
        let first = &runs[0];
        let is_foreign = |run: &&Self| {
            run.experiment() != first.experiment() && !(run.is_a_fit() && first.is_a_fit())
        };
        let Some(other) = runs.iter().find(is_foreign) else { return Ok(runs) };
        other.parse::<Value>()?;
        let [this, first] = [other, first].map(Self::experiment);
        let problem = format!("is a run of {this}, and the first is of {first}");
        Err(Error::file(&other.path, problem, "Report each experiment on its own."))
    }

    /// The error for results that are of no kind that can be merged.
    pub fn unmergeable(&self) -> Error {
        let problem = format!(
            "does not hold a run's results that can be merged, but those of {:?}",
            self.experiment()
        );
        self.parse::<Value>().err().unwrap_or_else(|| Error::file(&self.path, problem, FIX))
    }

    fn read(run: &Path) -> Result<Self> {
        let path = if run.is_dir() { run.join("results.json") } else { run.into() };
        let bytes = std::fs::read(&path).map_err(unreadable(&path, FIX))?;
        let json: Value = serde_json::from_slice(&bytes).map_err(|error| unfit(&path, error))?;
        if let Some(newer) = json["format"].as_u64().filter(|&format| format > FORMAT.into()) {
            let problem = format!("has format {newer}, and this engine reads up to {FORMAT}");
            return Err(Error::file(&path, problem, "Install a newer engine."));
        }
        Ok(Self { run: run.display().to_string(), path, json })
    }

    pub fn experiment(&self) -> &str {
        self.json["experiment"].as_str().unwrap_or_default()
    }

    fn is_a_fit(&self) -> bool {
        ["fit", "fit-cascade", "recalibrate"].contains(&self.experiment())
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<Report<T>> {
        Report::deserialize(&self.json).map_err(|error| unfit(&self.path, error))
    }

    pub fn bracketing(&self) -> Result<Report<Bracketing>> {
        let report: Report<Bracketing> = self.parse()?;
        let Bracketing { results, parts, .. } = &report.body;
        let mut rows = results.iter().chain(parts.iter().flat_map(|part| &part.results));
        let shares = |row: &PolicyRow| {
            [row.usage, row.agreement, row.accuracy].iter().all(|share| (0.0..=1.0).contains(share))
        };
        if let Some(row) = rows.find(|row| !shares(row)) {
            let problem =
                format!("has a share outside 0 to 1, for {} at {}", row.method, row.target);
            return Err(Error::file(&self.path, problem, FIX));
        }
        Ok(report)
    }
}

fn unfit(path: &Path, error: serde_json::Error) -> Error {
    Error::file(path, format!("does not hold a run's results: {error}"), FIX)
}

/// One fit is shown as it was, and several side by side.
pub fn merge_fits(runs: &[Stored]) -> Result<Results> {
    match (runs[0].experiment(), runs) {
        ("fit", [only]) => return Ok(only.bracketing()?.into()),
        ("fit-cascade", [only]) => return Ok(only.parse::<FittedCascade>()?.into()),
        ("recalibrate", [only]) => return Ok(only.parse::<Recalibration>()?.into()),
        _ if runs[0].is_a_fit() => {}
        _ => return Err(runs[0].unmergeable()),
    }
    let mut body = Fits::default();
    let mut notes = Vec::new();
    for stored @ Stored { run, .. } in runs {
        match stored.experiment() {
            "fit" => body.add_fit(run, stored.bracketing()?),
            "fit-cascade" => body.add_cascade(run, stored.parse()?),
            _ => body.add_recalibration(run, stored.parse()?),
        }
        let warnings = stored.parse::<Value>()?.header.notes.into_iter().filter(Note::is_warning);
        notes.extend(warnings.map(|note| note.kind.says(format!("in {run}, {}", note.text))));
    }
    let header = Header { notes, ..Header::on_host("fits", 1, 0, &Progress::start()) };
    Ok(Report { header, body }.into())
}
