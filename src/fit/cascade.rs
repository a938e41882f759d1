//! `engine fit-cascade`: of all methods' cascades, the one of least validation error within a budget.

use serde_json::json;

use super::encode::Encoded;
use super::options::{CascadeOptions, MOST_SWEPT_CLASSES, Sensor};
use super::prepare::{self, check_memory};
use super::source::{Sets, Source};
use super::split::Demand;
use crate::caller;
use crate::certify::binomial::Promise;
use crate::error::{Error, Result};
use crate::methods::cascade::lp::MOST_ITERATIONS;
use crate::methods::cascade::{self, Method, Pipeline, Resume, certify};
use crate::note::{Note, NoteKind};
use crate::ops::host::Host;
use crate::policy::{About, Certificate, Clip, Policy};
use crate::progress::Progress;
use crate::report::fit_cascade::{
    Bounds, CascadeRow, Curve, FitCascadeSettings, FittedCascade, SensorUse,
};
use crate::report::hull::lower_hull;
use crate::report::{Header, Results, cells, csv};
use crate::runtime::Context;
use crate::tables::Table;

const NAME: &str = "fit-cascade";
/// An iteration of the solver takes the square of the gates' features for each row.
const MOST_COLUMNS: usize = 2_000;

/// Splits and encodes the rows, and refuses a table that is too large. It also gives the limits
/// of the features that have wild values.
fn split<'a>(
    source: &Source<'a>,
    options: &CascadeOptions,
    notes: &mut Vec<Note>,
) -> Result<(Sets, Encoded<'a>, Vec<Clip>)> {
    let classes = source.table.classes.len();
    if classes > MOST_SWEPT_CLASSES {
        let problem =
            format!("has {classes} classes, and a cascade takes up to {MOST_SWEPT_CLASSES}");
        return Err(Error::file(source.path, problem, "Merge the rare ones."));
    }
    // Any number of calibration rows gives bounds, so they are the usual fifth.
    let promise = options.delta.map(|_| Promise { target: 0.5, delta: 0.5 });
    let mut sets = source.split(Demand { promise, ..Demand::default() }, options.seed)?;
    let most = options.train_rows.unwrap_or(if options.quick { 1_000 } else { 50_000 });
    let all = sets.train.len();
    if all > most {
        let advice = caller::choose(" --train-rows takes more.", "");
        notes.push(Note::of_run(format!("{most} of the {all} training rows were used.{advice}")));
        sets.train.truncate(most);
    }
    let encoded = Encoded::new(source, &sets, Vec::new(), notes)?;
    let (path, table) = (source.path, &*encoded.table);
    let width = table.columns.len();
    if width > MOST_COLUMNS {
        let problem =
            format!("has {width} columns in the sensors, and a cascade takes up to {MOST_COLUMNS}");
        return Err(Error::file(path, problem, "Give each sensor fewer columns."));
    }
    let rows = (sets.train.len() + sets.validation.len()) as f64;
    let count = options.sensors.len() as f64;
    let doubles =
        rows * (width as f64 * (3.0 + count) + 40.0 * count) + 4.0 * (count * width as f64).powi(2);
    check_memory(path, 8.0 * doubles, "Lower --train-rows, or give fewer sensors or columns.")?;
    let clips = prepare::scaling(table, &sets, false, notes).clips;
    Ok((sets, encoded, clips))
}

/// Returns the cascade, with its error and mean cost on the test rows.
pub fn run(
    context: &Context,
    source: &Source<'_>,
    options: &CascadeOptions,
    threads: usize,
) -> Result<(Policy, [f64; 2], Results)> {
    let &CascadeOptions { ref sensors, budget, seed, quick, .. } = options;
    let methods = &Method::chosen(&options.methods);
    let grid = options.grid.unwrap_or(if quick { 4 } else { 16 });
    let progress = &Progress::start();
    let mut notes = source.table.notes.clone();
    let (sets, encoded, clips) = split(source, options, &mut notes)?;
    let clipped = |row: &[f32]| {
        let mut row = row.to_vec();
        clips.iter().for_each(|clip| row[clip.column] = clip.of(row[clip.column]));
        row
    };
    let table = &*encoded.table;
    // The table has the sensors' columns in their order. An array's name stands for all of its columns.
    let mut spans = encoded.preprocessing.spans(source.table.columns.len()).into_iter();
    let mut widths = source.table.widths.iter();
    let of_features = |Sensor { columns, cost }: &Sensor| cascade::Sensor {
        name: columns.join(","),
        columns: spans.by_ref().take(widths.by_ref().take(columns.len()).sum()).flatten().collect(),
        cost: *cost,
    };
    let sensors = &Vec::from_iter(sensors.iter().map(of_features));
    let [train, validation] = [&sets.train, &sets.validation].map(|rows| Table {
        width: table.columns.len(),
        values: rows.iter().flat_map(|&at| clipped(table.row(at))).map(f64::from).collect(),
        labels: rows.iter().map(|&at| table.answers[at]).collect(),
    });
    let pipeline = Pipeline {
        name: NAME,
        methods,
        alpha_values: grid,
        share_values: 4 * grid,
        seeds: &[seed],
        resume: Resume::default(),
        most_iterations: MOST_ITERATIONS,
        export: None,
    };
    let outcome =
        pipeline.run(&Host::new(context, threads)?, progress, sensors, &train, &validation)?;
    notes.extend(outcome.notes.iter().map(Note::of_run));
    let all = &outcome.cascades;
    let room = &mut Vec::new();
    let (best, certificate) = if let Some(delta) = options.delta {
        let labelled = |&at: &usize| (clipped(encoded.features(at, room)), table.answers[at]);
        let rows = Vec::from_iter(sets.calibration.iter().map(labelled));
        let (best, certificate) = certify(&outcome, &rows, budget, delta)?;
        (best, Some(certificate))
    } else {
        let text = "the cascade is not certified, so new rows may cost more than its budget.";
        notes.push(NoteKind::Uncertified.says(text));
        (outcome.front(budget).pop().unwrap_or(&all[0]), None)
    };
    let method = best.method.map_or("fixed", Method::name);
    let mut policy = outcome.training.policy(&best.gates)?;
    policy.classes = table.classes.clone();
    policy.scaling.clips = clips;
    let settings =
        json!({"seed": seed, "budget": budget, "knob": best.knob, "label": source.wanted.label});
    policy.about = About {
        method: method.into(),
        source: source.name(),
        settings,
        certificate,
        ..About::default()
    };

    let mut decider = policy.decider();
    let mut reads = vec![0_u32; sensors.len()];
    let mut wrong = 0_u32;
    let mut lines = Vec::new();
    for &at in &sets.test {
        let decision = decider.decide(encoded.features(at, room))?;
        let label = usize::from(table.answers[at]);
        let (stage, cost) = decision.stage.zip(decision.cost).unwrap_or_default();
        reads[..stage].iter_mut().for_each(|count| *count += 1);
        wrong += u32::from(decision.answer != Some(label));
        let answer = decision.answer.map_or("", |class| &table.classes[class]);
        lines.push(cells![table.rows[at], table.classes[label], answer, stage, cost]);
    }
    let share = |count: u32| f64::from(count) / sets.test.len() as f64;
    let used = |(k, sensor): (usize, &cascade::Sensor)| SensorUse {
        name: sensor.name.clone(),
        cost: sensor.cost,
        read: share(reads[k]),
        validation_error: all[k].held_out.error,
    };
    let sensors = Vec::from_iter(sensors.iter().enumerate().map(used));
    let spent: f64 = sensors[1..].iter().map(|sensor| sensor.cost * sensor.read).sum();
    let most: f64 = sensors[1..].iter().map(|sensor| sensor.cost).sum();
    let hull = |&method: &Method| {
        let swept = all.iter().filter(|swept| swept.method.is_none_or(|other| other == method));
        let corners = lower_hull(swept.map(|swept| swept.held_out).collect());
        Curve { method: method.name().into(), corners }
    };
    let bounds = |Certificate { target, cost, delta, rows, .. }| {
        let error = ((1.0 - target) * 1e4).round() / 1e4;
        Some(Bounds { error, cost: cost?, budget, delta, rows })
    };
    let results = FittedCascade {
        settings: FitCascadeSettings {
            table: source.name(),
            label: source.wanted.label.clone(),
            quick,
            methods: methods.iter().map(|method| method.name().into()).collect(),
            alpha_values: grid,
            train_rows: sets.train.len(),
            validation_rows: sets.validation.len(),
            test_rows: sets.test.len(),
            data_sha256: source.fingerprint(),
        },
        results: vec![CascadeRow {
            method: method.into(),
            knob: best.knob,
            target_budget: budget,
            budget: if most > 0.0 { spent / most } else { 0.0 },
            cost: sensors[0].cost + spent,
            error: share(wrong),
            validation: best.held_out,
            certificate: certificate.and_then(bounds),
        }],
        sensors,
        curves: methods.iter().map(hull).collect(),
    };
    let files = vec![("test-rows.csv".into(), csv::table("row,label,answer,stage,cost", lines))];
    let header = Header::on_host(NAME, threads, seed, progress).on_device(context, progress);
    let mut policy = encoded.wrap(policy, &source.table.columns)?;
    source.sign(&mut policy, &sets);
    let figures = [results.results[0].error, results.results[0].cost];
    let results = Results::new(Header { notes, ..header }, results, files);
    Ok((policy, figures, source.with_reading_time(results)))
}
