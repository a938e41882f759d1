//! One table from parts: the class pairs and seeds of one run, or of runs that were made apart.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::published;
use crate::bracketing::methods::Method;
use crate::error::{Error, Result};
use crate::report::{self, Diverged, Figures, Part, Report, Row, Settings, Spread, ratio};
use crate::store::sha256;

/// In the order of their first appearance.
pub fn distinct<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    values.into_iter().fold(Vec::new(), |mut seen, value| {
        if !seen.contains(&value) {
            seen.push(value);
        }
        seen
    })
}

fn find<'a>(part: &'a Part, method: &str, target: f64) -> Option<&'a Row> {
    part.results.iter().find(|row| row.method == method && row.target == target)
}

/// Fills in all of a report that follows from its parts, of which there is at least one.
pub(super) fn summarise(mut report: Report, mut parts: Vec<Part>) -> Report {
    let all = || parts.iter().flat_map(|part| &part.results);
    let (targets, methods) =
        (distinct(all().map(|row| row.target)), distinct(all().map(|row| row.method.clone())));
    let places =
        || targets.iter().flat_map(|&target| methods.iter().map(move |method| (method, target)));
    for part in &mut parts {
        part.results = places()
            .filter_map(|(method, target)| completed(&report.experiment, part, method, target))
            .collect();
    }
    report.results = match &parts[..] {
        [part] => part.results.clone(),
        _ => places()
            .filter_map(|(method, target)| mean(&report.experiment, &parts, method, target))
            .collect(),
    };
    let notes = parts.iter().flat_map(|part| {
        let name = if parts.len() > 1 { part.name() + ": " } else { String::new() };
        notes(part, &report.settings).into_iter().map(move |note| name.clone() + &note)
    });
    report.notes.splice(0..0, notes);
    report.diverged = parts.iter().flat_map(|part| part.diverged.clone()).collect();
    report.cloud.accuracy =
        parts.iter().map(|part| part.cloud_accuracy).sum::<f64>() / parts.len() as f64;
    report.settings.data_sha256 = match &distinct(parts.iter().map(|part| &part.data_sha256))[..] {
        [one] => one.to_string(),
        several => sha256(&Vec::from_iter(several.iter().map(|sum| sum.as_bytes()))),
    };
    (report.settings.methods, report.settings.targets) = (methods, targets);
    if parts.len() > 1 || parts[0].pair.is_some() {
        report.parts = parts;
    }
    report
}

/// A part's row, with its gain and the paper's figures.
fn completed(experiment: &str, part: &Part, method: &str, target: f64) -> Option<Row> {
    let row = find(part, method, target)?;
    let rivals = Method::PAPER.into_iter().filter(|&rival| rival != Method::Bracketing);
    let best =
        rivals.filter_map(|rival| Some(find(part, rival.name(), target)?.usage)).reduce(f64::min);
    Some(Row {
        gain: [Method::Bracketing, Method::BracketingBounded]
            .map(Method::name)
            .contains(&method)
            .then(|| ratio(best?, row.usage)),
        published: published::look_up(experiment, &[part], method, target),
        ..row.clone()
    })
}

/// The spread is the sample standard deviation, and 0 for one value.
pub(super) fn mean_and_spread(values: &[f64]) -> [f64; 2] {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
    [mean, (squares / (count - 1.0).max(1.0)).sqrt()]
}

/// Over the parts that have the row. A ratio that one of them lacks has no mean.
fn mean(experiment: &str, parts: &[Part], method: &str, target: f64) -> Option<Row> {
    let having = parts.iter().filter_map(|part| Some((part, find(part, method, target)?)));
    let (parts, rows): (Vec<_>, Vec<_>) = having.unzip();
    let first = rows.first()?;
    let moments = |of: &dyn Fn(&Row) -> Option<f64>| {
        Some(mean_and_spread(&rows.iter().map(|row| of(row)).collect::<Option<Vec<_>>>()?))
    };
    let always = |of: fn(&Row) -> f64| moments(&|row| Some(of(row)));
    let (usage, agreement, accuracy) =
        (always(|row| row.usage)?, always(|row| row.agreement)?, always(|row| row.accuracy)?);
    let (rol, gain, equal) =
        (moments(&|row| row.rol), moments(&|row| row.gain?), moments(&|row| row.equal_usage));
    Some(Row {
        method: method.into(),
        target,
        usage: usage[0],
        agreement: agreement[0],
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
        published: published::look_up(experiment, &parts, method, target),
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

pub(super) fn diverged_notes(diverged: &[Diverged]) -> Vec<String> {
    let note = |models: &[Diverged]| {
        let list: Vec<_> =
            models.iter().map(|model| format!("{} (epoch {})", model.knob, model.epoch)).collect();
        format!(
            "{}: the loss stopped being finite, so these models were left out of selection: {}. Lower --rate.",
            models[0].method,
            list.join("; "),
        )
    };
    diverged.chunk_by(|a, b| a.method == b.method).map(note).collect()
}

/// What a reader of the table must know about models left out, and policies that always defer.
fn notes(part: &Part, settings: &Settings) -> Vec<String> {
    let mut notes = diverged_notes(&part.diverged);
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

/// A report's parts, and its notes that do not follow from them.
fn take_apart(report: &mut Report) -> (Vec<Part>, Vec<String>) {
    let mut parts = std::mem::take(&mut report.parts);
    if parts.is_empty() {
        parts.push(Part {
            pair: None,
            seed: report.seed,
            data_sha256: report.settings.data_sha256.clone(),
            canonical: report.results.iter().any(|row| row.published.is_some()),
            cloud_accuracy: report.cloud.accuracy,
            results: report.results.clone(),
            diverged: report.diverged.clone(),
        });
    }
    let (derived, mut own) = (
        Vec::from_iter(parts.iter().flat_map(|part| notes(part, &report.settings))),
        std::mem::take(&mut report.notes),
    );
    own.retain(|note| !derived.iter().any(|derived| note.ends_with(derived)));
    (parts, own)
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
    if let Some(row) =
        part.results.iter().find(|row| find(known, &row.method, row.target).is_some())
    {
        return refuse(format!(
            "has {} for {}, and so has an earlier run",
            row.method,
            part.name()
        ));
    }
    known.results.extend(part.results);
    known.diverged = distinct(known.diverged.drain(..).chain(part.diverged));
    known.canonical |= part.canonical;
    Ok(())
}

/// The settings in which the reports differ, other than those that a merge is for.
fn differences(reports: &[(PathBuf, Report)]) -> Vec<String> {
    let fields = |(_, report): &(PathBuf, Report)| match serde_json::to_value(&report.settings) {
        Ok(Value::Object(fields)) => fields,
        _ => Default::default(),
    };
    let all = Vec::from_iter(reports.iter().map(fields));
    let names = distinct(all.iter().flat_map(|fields| fields.keys())).into_iter();
    let names = names
        .filter(|name| !["methods", "targets", "data_dir", "data_sha256"].contains(&name.as_str()));
    let differing = names.filter_map(|name| {
        let values = distinct(all.iter().filter_map(|fields| Some(fields.get(name)?.to_string())));
        (values.len() > 1).then(|| format!("{name} ({})", values.join(", ")))
    });
    differing.collect()
}

/// Runs of one experiment, each with the file that it came from. There is at least one.
pub fn merge(mut reports: Vec<(PathBuf, Report)>) -> Result<Report> {
    let (mut parts, mut notes, experiment) =
        (Vec::new(), Vec::new(), reports[0].1.experiment.clone());
    for (path, report) in &mut reports {
        if report.experiment != experiment {
            let problem =
                format!("is a run of {}, and the first is of {experiment}", report.experiment);
            return Err(Error::file(path, problem, "Report each experiment on its own."));
        }
        if report.fit.is_some() {
            return Err(Error::file(
                path,
                "is from `engine fit`",
                "Give only the folders of `engine run`.",
            ));
        }
        let (own_parts, own_notes) = take_apart(report);
        own_parts.into_iter().try_for_each(|part| join(&mut parts, part, path))?;
        notes.extend(own_notes);
    }
    let differing = differences(&reports);
    if !differing.is_empty() {
        notes.push(format!(
            "the runs differ in {}. The settings given are the first's.",
            differing.join(", ")
        ));
    }
    let listed =
        |of: fn(&Report) -> &str| distinct(reports.iter().map(|(_, report)| of(report))).join("; ");
    let (device, hardware) = (listed(|report| &report.device), listed(|report| &report.hardware));

    let (_, mut merged) = reports.remove(0);
    for (_, report) in reports {
        report
            .seconds
            .into_iter()
            .for_each(|(stage, seconds)| *merged.seconds.entry(stage).or_default() += seconds);
        for (op, names) in report.variants {
            let known = merged.variants.entry(op).or_default();
            *known = distinct(known.drain(..).chain(names));
        }
        merged.settings.quick |= report.settings.quick;
        merged.curves.extend(report.curves);
        merged.command =
            merged.command.zip(report.command).map(|(these, more)| these + "\n" + &more);
    }
    let (version, notes, profile) = (report::VERSION.into(), distinct(notes), Vec::new());
    Ok(summarise(Report { version, device, hardware, notes, profile, ..merged }, parts))
}
