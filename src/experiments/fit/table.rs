//! `engine fit`: it sweeps the methods on training rows, picks one on validation rows, certifies it
//! on calibration rows, and reports on test rows.

use clap::ValueEnum;

use super::options::FitOptions;
use super::source::Source;
use super::{oddities, prepare};
use crate::bracketing::{HeldOut, Outcome, Pipeline, Protocol, Task};
use crate::data::table::Labelled;
use crate::error::Result;
use crate::experiments::merge::diverged_notes;
use crate::experiments::output::{Output, decision_files, row_files};
use crate::ops::host::Host;
use crate::policy::Policy;
use crate::progress::Progress;
use crate::report::bracketing::{Bracketing, Cloud, Fit, Row, Settings};
use crate::report::{Header, cells, csv};
use crate::runtime::Context;

const QUICK_ROWS: usize = 5_000;

/// A share as a person would write it, with no digit lost.
fn percent(share: f64) -> String {
    format!("{}%", (share * 1e12).round() / 1e10)
}

fn summary(row: &Row, rows: usize, options: &FitOptions) -> String {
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
        "The policy answers {local:.1}% of {rows} test rows locally, with {agreement:.2}% agreement; {promise}."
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

pub fn run(
    context: &Context,
    source: &Source<'_>,
    options: &FitOptions,
    threads: usize,
) -> Result<(Policy, Output<Bracketing>)> {
    let &Source { wanted, table, .. } = source;
    let &FitOptions { seed, quick, fuse, .. } = options;
    let progress = &Progress::start();
    let goal = &options.goal()?;
    let mut notes = table.notes.clone();
    let mut sets = source.split(goal.promise(options.target), seed)?;
    if quick && sets.train.len() > QUICK_ROWS {
        notes.push(format!(
            "--quick trains on {QUICK_ROWS} of the {} training rows.",
            sets.train.len()
        ));
        sets.train.truncate(QUICK_ROWS);
    }
    // Training shuffles them again. Until then the table is read in its order, which is quicker.
    sets.train.sort_unstable();
    let plan = options.plan(source, &sets)?;

    let bar = progress.stage("data", "Standardising the rows", 1);
    let mut scaling = prepare::standardising(table, &sets.train, plan.image.is_some());
    let tamed = plan.image.is_none().then(|| oddities::tame(table, &sets.train, &mut scaling));
    let (wild, clause) = tamed.unwrap_or_default();
    notes.extend(clause.map(|clause| {
        format!("{clause}. They are left out of the scaling, and clipped in training only.")
    }));
    notes.extend(oddities::notes(table, &sets, &scaling));
    let upload =
        |rows, wild| prepare::upload(&context.device, table, rows, &scaling, plan.image, wild);
    let task = Task {
        local: plan.local,
        train: upload(&sets.train, &wild)?,
        validation: upload(&sets.validation, &[])?,
        features: source.features(scaling, plan.image.is_some_and(|image| image.channels_last)),
        groups: vec![source.group(&sets, seed, goal.select.name())],
        protocol: Protocol::BestMethod,
        checkpoints: None,
    };
    bar.finish();

    let host = &Host::new(context, threads)?;
    let pipeline =
        Pipeline { host, progress, methods: &plan.methods, config: plan.config, goal, fuse };
    let Outcome { settings, mut parts, mut shipped, curves, contest } = pipeline.run(&task)?;
    let part = parts.remove(0);
    let shipped = shipped.remove(0).remove(0);
    // The files number the rows as the table's own file does.
    let rows = sets.test.iter().map(|&at| table.rows[at]).collect();
    let test = HeldOut { rows, ..source.held_out(&sets.test) };
    let mut files = [row_files("", &test), decision_files("", &shipped)].concat();
    files.push(("test-rows.csv".into(), test_rows(table, &test, &shipped.decisions)));
    notes.extend(diverged_notes(&part.diverged, source.caller));
    let fit = Fit {
        table: source.name(),
        label: wanted.label.clone(),
        truth: wanted.truth.clone(),
        model: options.model.to_possible_value().unwrap_or_default().get_name().into(),
        columns: table.columns.clone(),
        classes: table.classes.clone(),
        contest,
        summary: summary(&shipped.row, sets.test.len(), options),
    };
    let results = Bracketing {
        settings: Settings { quick, ..settings },
        cloud: Cloud { accuracy: part.cloud_accuracy, ..Cloud::default() },
        results: part.results,
        diverged: part.diverged,
        parts,
        curves,
        fit: Some(fit),
    };
    let header = Header::on_host("fit", threads, seed, progress).on_device(context, progress);
    Ok((shipped.policy, Output::new(Header { notes, ..header }, results, files)))
}
