//! `engine fit`: it trains on one set of rows, chooses on validation rows, certifies on calibration
//! rows, and reports on test rows.

use clap::ValueEnum;

use super::options::{FitOptions, LocalModel};
use super::source::{Sets, Source};
use super::{search, sweep};
use crate::bracketing::{Goal, Group, HeldOut, Outcome};
use crate::data::table::Labelled;
use crate::error::Result;
use crate::experiments::merge::diverged_notes;
use crate::experiments::output::{Output, decision_files, row_files};
use crate::ops::host::Host;
use crate::policy::Policy;
use crate::progress::Progress;
use crate::report::bracketing::{Bracketing, Cloud, Fit, Row, Settings, Tradeoff};
use crate::report::{Header, cells, csv};
use crate::runtime::Context;
use crate::train::Checkpoints;

const QUICK_ROWS: usize = 5_000;

/// What both ways of fitting start from.
pub(super) struct Job<'a> {
    pub host: &'a Host<'a>,
    pub progress: &'a Progress,
    pub source: &'a Source<'a>,
    pub options: &'a FitOptions,
    pub goal: &'a Goal,
    pub sets: &'a Sets,
    pub group: &'a Group,
    pub checkpoints: Option<&'a Checkpoints>,
}

/// A share as a person would write it, with no digit lost.
fn percent(share: f64) -> String {
    format!("{}%", (share * 1e12).round() / 1e10)
}

fn summary(row: &Row, rows: &str, options: &FitOptions) -> String {
    if row.models.is_empty() {
        let target = percent(row.target);
        return format!(
            "The policy answers 0% of the rows locally: no local model could be shown to keep {target} agreement. \
             Try more rows, a lower --target, or another --model."
        );
    }
    let promise = match row.certificate {
        Some(_) => format!(
            "with {} confidence, its agreement on new rows like these is at least {}",
            percent(1.0 - options.delta),
            percent(row.target)
        ),
        None => "it is not certified, so it comes with no confidence of meeting the target".into(),
    };
    let [local, agreement] = [1.0 - row.usage, row.agreement].map(|share| 100.0 * share);
    format!(
        "The policy answers {local:.1}% of {rows} rows locally, with {agreement:.2}% agreement; {promise}."
    )
}

/// What `predict` gives for each test row, beside the big model's answer.
fn test_rows(table: &Labelled, test: &HeldOut, decisions: &[Option<u8>]) -> Vec<u8> {
    let name = |class: u8| table.classes[usize::from(class)].as_str();
    let lines = test.rows.iter().zip(&test.cloud).zip(decisions).map(|((row, &label), answer)| {
        cells![row, name(label), u8::from(answer.is_none()), answer.map_or("", name)]
    });
    csv::table("row,label,defer,answer", lines)
}

/// Only a search keeps checkpoints.
pub fn run(
    context: &Context,
    source: &Source<'_>,
    options: &FitOptions,
    threads: usize,
    checkpoints: Option<&Checkpoints>,
) -> Result<(Policy, Output<Bracketing>)> {
    let &Source { wanted, table, .. } = source;
    let &FitOptions { seed, quick, .. } = options;
    let progress = &Progress::start();
    let goal = &options.goal()?;
    let mut notes = table.notes.clone();
    let mut sets = source.split(goal.promise(options.target), options.split, seed)?;
    if quick && sets.train.len() > QUICK_ROWS {
        notes.push(format!(
            "--quick trains on {QUICK_ROWS} of the {} training rows.",
            sets.train.len()
        ));
        sets.train.truncate(QUICK_ROWS);
    }
    let mut group = source.group(&sets, seed, goal.select.name());
    let figures_on = sets.test.is_empty().then(|| {
        let (name, rows) = match goal.is_certified() {
            true => ("calibration", &sets.calibration),
            false => ("validation", &sets.validation),
        };
        group.test = source.held_out(rows);
        notes.push(format!(
            "there are no test rows, so the figures are on the {name} rows. Those set the threshold, \
             so the agreement on them is no estimate for new rows."
        ));
        name
    });

    let host = &Host::new(context, threads)?;
    let job =
        &Job { host, progress, source, options, goal, sets: &sets, group: &group, checkpoints };
    let (outcome, search) = match options.model {
        LocalModel::Search => search::run(job, &mut notes).map(|(all, own)| (all, Some(own)))?,
        _ => (sweep::run(job, &mut notes)?, None),
    };
    let Outcome { settings, mut parts, mut shipped, curves, contest, sizes } = outcome;
    let part = parts.remove(0);
    let shipped = shipped.remove(0).remove(0);
    let mut files = Vec::new();
    if figures_on.is_none() {
        // The files number the rows as the table's own file does.
        let rows = sets.test.iter().map(|&at| table.rows[at]).collect();
        let test = HeldOut { rows, ..source.held_out(&sets.test) };
        files = [row_files("", &test), decision_files("", &shipped)].concat();
        files.push(("test-rows.csv".into(), test_rows(table, &test, &shipped.decisions)));
    }
    let rows = format!("{} {}", group.test.rows.len(), figures_on.unwrap_or("test"));
    notes.extend(diverged_notes(&part.diverged, source.caller));
    let fit = Fit {
        table: source.name(),
        label: wanted.label.clone(),
        truth: wanted.truth.clone(),
        model: options.model.to_possible_value().unwrap_or_default().get_name().into(),
        columns: table.columns.clone(),
        classes: table.classes.clone(),
        contest,
        summary: summary(&shipped.row, &rows, options),
        figures_on: figures_on.map(String::from),
    };
    let results = Bracketing {
        settings: Settings { quick, test_rows: sets.test.len(), ..settings },
        cloud: Cloud { accuracy: part.cloud_accuracy, ..Cloud::default() },
        results: part.results,
        diverged: part.diverged,
        parts,
        curves,
        front: Tradeoff::front(sizes),
        search,
        fit: Some(fit),
    };
    let header = Header::on_host("fit", threads, seed, progress).on_device(context, progress);
    Ok((shipped.policy, Output::new(Header { notes, ..header }, results, files)))
}
