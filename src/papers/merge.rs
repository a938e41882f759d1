//! One table from parts: the class pairs and seeds of one run, or of runs that were made apart.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};

use super::published::LookUp;
use super::stored::Stored;
use crate::error::{Error, Result};
use crate::methods::bracketing::{Role, methods};
use crate::note::Note;
use crate::report::bracketing::{
    Bracketing, BracketingSettings, Diverged, Figures, Part, PolicyRow, Published, Spread, ratio,
};
use crate::report::{Body, Header, Report, VERSION};
use crate::store::sha256;

/// Fills in all of a report that follows from its parts, of which there is at least one. The notes
/// that follow from them go before the others.
pub(super) fn summarise(Report { header, body }: &mut Report<Bracketing>, look_up: LookUp) {
    let mut parts = std::mem::take(&mut body.parts);
    let all = || parts.iter().flat_map(|part| &part.results);
    let targets = all().map(|row| row.target).unique_by(|target| target.to_bits()).collect_vec();
    let methods = all().map(|row| row.method.clone()).unique().collect_vec();
    let places = || targets.iter().copied().cartesian_product(&methods);
    for part in &mut parts {
        part.results = places()
            .filter_map(|(target, method)| completed(part, method, target, look_up))
            .collect();
    }
    body.results = match &parts[..] {
        [part] => part.results.clone(),
        _ => {
            places().filter_map(|(target, method)| mean(&parts, method, target, look_up)).collect()
        }
    };
    let notes = parts.iter().flat_map(|part| {
        let name = if parts.len() > 1 { part.name() + ": " } else { String::new() };
        notes(part, &body.settings).into_iter().map(move |note| Note::of_run(name.clone() + &note))
    });
    header.notes.splice(0..0, notes);
    body.diverged = parts.iter().flat_map(|part| part.diverged.clone()).collect();
    body.cloud.accuracy =
        parts.iter().map(|part| part.cloud_accuracy).sum::<f64>() / parts.len() as f64;
    body.settings.data_sha256 =
        match parts.iter().map(|part| &part.data_sha256).unique().exactly_one() {
            Ok(one) => one.clone(),
            Err(several) => sha256(&several.map(String::as_bytes).collect_vec()),
        };
    body.settings.methods = methods;
    body.settings.targets = targets;
    if parts.len() > 1 || parts[0].pair.is_some() {
        body.parts = parts;
    }
}

/// The paper's figures are shown only beside runs on its own data.
fn published(parts: &[&Part], method: &str, target: f64, look_up: LookUp) -> Option<Published> {
    look_up(parts, method, target).filter(|_| parts.iter().all(|part| part.canonical))
}

/// A part's row, with its gain and the paper's figures.
fn completed(part: &Part, method: &str, target: f64, look_up: LookUp) -> Option<PolicyRow> {
    let row = part.row(method, target)?;
    let rivals = methods::ALL.iter().filter(|rival| rival.role == Role::Rival);
    let best =
        rivals.filter_map(|rival| Some(part.row(rival.name, target)?.usage)).reduce(f64::min);
    let gain = row.gain.map(|_| ratio(best?, row.usage));
    Some(PolicyRow { gain, published: published(&[part], method, target, look_up), ..row.clone() })
}

/// The spread is the sample standard deviation, and 0 for one value.
pub(super) fn mean_and_spread(values: &[f64]) -> [f64; 2] {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
    [mean, (squares / (count - 1.0).max(1.0)).sqrt()]
}

/// The mean over the parts that have the row. A ratio that one of them lacks has no mean.
fn mean(parts: &[Part], method: &str, target: f64, look_up: LookUp) -> Option<PolicyRow> {
    let having = parts.iter().filter_map(|part| Some((part, part.row(method, target)?)));
    let (parts, rows): (Vec<_>, Vec<_>) = having.unzip();
    let first = rows.first()?;
    let moments = |of: &dyn Fn(&PolicyRow) -> Option<f64>| {
        Some(mean_and_spread(&rows.iter().map(|row| of(row)).collect::<Option<Vec<_>>>()?))
    };
    let always = |of: fn(&PolicyRow) -> f64| moments(&|row| Some(of(row)));
    let usage = always(|row| row.usage)?;
    let agreement = always(|row| row.agreement)?;
    let accuracy = always(|row| row.accuracy)?;
    let rol = moments(&|row| row.rol);
    let gain = moments(&|row| row.gain?);
    let equal = moments(&|row| row.equal_usage);
    Some(PolicyRow {
        method: method.into(),
        target,
        usage: usage[0],
        agreement: agreement[0],
        local_agreement: moments(&|row| row.local_agreement).map(|moments| moments[0]),
        per_class: Vec::new(),
        accuracy: accuracy[0],
        rol: rol.map(|rol| rol[0]),
        gain: first.gain.map(|_| gain.map(|gain| gain[0])),
        equal_usage: equal.map(|usage| usage[0]),
        validation: Figures {
            usage: always(|row| row.validation.usage)?[0],
            agreement: always(|row| row.validation.agreement)?[0],
        },
        candidates: rows.iter().fold(0, |sum, row| row.candidates.saturating_add(sum)),
        models: Vec::new(),
        size: rows.iter().filter_map(|row| row.size).max_by_key(|size| size.parameters),
        certificate: None,
        published: published(&parts, method, target, look_up),
        spread: Some(Spread {
            parts: rows.len(),
            usage: usage[1],
            agreement: agreement[1],
            accuracy: Some(accuracy[1]),
            rol: rol.map(|rol| rol[1]),
            gain: gain.map(|gain| gain[1]),
            equal_usage: equal.map(|usage| usage[1]),
        }),
    })
}

/// What a reader of the table must know about models left out, and policies that always defer.
fn notes(part: &Part, settings: &BracketingSettings) -> Vec<String> {
    let mut notes = Diverged::notes(&part.diverged);
    for row in part.results.iter().filter(|row| row.models.is_empty() && row.candidates > 0) {
        let why = match settings.delta {
            Some(_) => "even its most cautious policy could not be certified.",
            None => {
                "no candidate met that on validation data. Thresholds come from training scores, which \
                     mislead if a model memorises its rows."
            }
        };
        notes.push(format!("{} always defers at {}: {why}", row.method, row.target));
    }
    notes
}

/// Undoes [`summarise`]: it takes a report's parts out, and drops the notes that follow from them.
fn take_parts(Report { header, body }: &mut Report<Bracketing>) -> Vec<Part> {
    let mut parts = std::mem::take(&mut body.parts);
    if parts.is_empty() {
        parts.push(Part {
            pair: None,
            seed: header.seed,
            data_sha256: body.settings.data_sha256.clone(),
            canonical: body.results.iter().any(|row| row.published.is_some()),
            cloud_accuracy: body.cloud.accuracy,
            results: body.results.clone(),
            diverged: body.diverged.clone(),
        });
    }
    let derived: usize = parts.iter().map(|part| notes(part, &body.settings).len()).sum();
    header.notes.drain(..derived.min(header.notes.len()));
    parts
}

/// Adds a part to those so far. The same pair and seed may come again, with other methods or targets.
fn join(parts: &mut Vec<Part>, part: Part, path: &Path) -> Result<()> {
    let refuse = |problem: String| Err(Error::file(path, problem, "Leave one of the two out."));
    let mut same_task = parts.iter().filter(|known| known.pair == part.pair);
    if same_task.any(|known| known.data_sha256 != part.data_sha256) {
        return refuse(format!("has other images for {} than an earlier run", part.name()));
    }
    let same = |known: &&mut Part| (&known.pair, known.seed) == (&part.pair, part.seed);
    let Some(known) = parts.iter_mut().find(same) else {
        parts.push(part);
        return Ok(());
    };
    if let Some(PolicyRow { method, .. }) =
        part.results.iter().find(|row| known.row(&row.method, row.target).is_some())
    {
        return refuse(format!("has {method} for {}, and so has an earlier run", part.name()));
    }
    known.results.extend(part.results);
    known.diverged = known.diverged.drain(..).chain(part.diverged).unique().collect();
    known.canonical |= part.canonical;
    Ok(())
}

/// A note on the settings in which the reports differ, other than those that a merge is for.
fn differences(all: &[Value]) -> Option<String> {
    let names = all.iter().filter_map(|fields| fields.as_object()).flat_map(|fields| fields.keys());
    let merged = ["methods", "targets", "data_dir", "data_sha256"];
    let mut differing =
        names.unique().filter(|name| !merged.contains(&name.as_str())).filter_map(|name| {
            let values = all.iter().filter_map(|fields| fields.get(name)).unique().collect_vec();
            (values.len() > 1).then(|| format!("{name} ({})", values.iter().join(", ")))
        });
    let list = Some(differing.join(", ")).filter(|list| !list.is_empty())?;
    Some(format!("the runs differ in {list}. The settings given are the first's."))
}

/// The header of several runs together.
pub(super) fn merged_header<T: Body>(reports: &[Report<T>]) -> Header {
    let all = reports.iter().map(|report| &report.header).collect_vec();
    let settings = reports.iter().map(|report| json!(report.body)["settings"].take()).collect_vec();
    let commands = all.iter().map(|run| run.command.clone()).collect::<Option<Vec<_>>>();
    let mut header = Header {
        version: VERSION.into(),
        device: all.iter().map(|run| &run.device).unique().join("; "),
        hardware: all.iter().map(|run| &run.hardware).unique().join("; "),
        command: commands.map(|commands| commands.join("\n")),
        notes: all.iter().flat_map(|run| run.notes.clone()).unique().collect(),
        profile: Vec::new(),
        host_seconds: Default::default(),
        ..all[0].clone()
    };
    header.notes.extend(differences(&settings).map(Note::of_run));
    for other in &all[1..] {
        for (stage, seconds) in &other.seconds {
            *header.seconds.entry(stage.clone()).or_default() += seconds;
        }
        for (op, names) in &other.variants {
            let known = header.variants.entry(op.clone()).or_default();
            *known = known.drain(..).chain(names.clone()).unique().collect();
        }
    }
    header
}

/// Merges runs of one experiment, of which there is at least one.
pub fn merge(runs: &[Stored], look_up: LookUp) -> Result<Report<Bracketing>> {
    let mut reports: Vec<_> = runs.iter().map(Stored::bracketing).try_collect()?;
    let mut parts = Vec::new();
    for (run, report) in runs.iter().zip(&mut reports) {
        take_parts(report).into_iter().try_for_each(|part| join(&mut parts, part, &run.path))?;
    }
    let header = merged_header(&reports);
    let mut body = Bracketing { parts, ..reports.remove(0).body };
    for report in reports {
        body.settings.quick |= report.body.settings.quick;
        body.curves.extend(report.body.curves);
    }
    let mut merged = Report { header, body };
    summarise(&mut merged, look_up);
    Ok(merged)
}
