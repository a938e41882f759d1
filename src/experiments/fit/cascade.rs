//! `engine fit-cascade`: of all methods' cascades, the one of least validation error within a budget.

use serde_json::json;

use super::oddities;
use super::prepare::{check_memory, row, standardising};
use super::source::{Sets, Source};
use crate::cascade::lp::MOST_ITERATIONS;
use crate::cascade::{Method, Pipeline, Sensor, Swept};
use crate::data::table::Table;
use crate::error::{Error, Result};
use crate::experiments::output::Output;
use crate::ops::host::Host;
use crate::policy::{About, Policy};
use crate::progress::Progress;
use crate::report::fit_cascade::{Curve, FittedCascade, Row, SensorUse, Settings};
use crate::report::hull::lower_hull;
use crate::report::{Header, cells, csv};
use crate::runtime::Context;

const NAME: &str = "fit-cascade";
/// An iteration of the solver takes the square of the gates' features for each row.
const MOST_COLUMNS: usize = 2_000;

pub struct Options {
    /// They are in the order of reading.
    pub sensors: Vec<Sensor>,
    pub budget: f64,
    pub methods: Vec<Method>,
    pub grid: usize,
    pub train_rows: usize,
    pub quick: bool,
    pub seed: u64,
    pub threads: usize,
}

/// Splits the rows, and refuses a table that is too large. It also gives the notes on the table.
fn split(source: &Source<'_>, options: &Options) -> Result<(Sets, Vec<String>)> {
    let &Source { path, table, .. } = source;
    let width = table.columns.len();
    if width > MOST_COLUMNS {
        let problem =
            format!("has {width} columns in the sensors, and a cascade takes up to {MOST_COLUMNS}");
        return Err(Error::file(path, problem, "Give each --sensor fewer columns."));
    }
    let mut sets = source.split(None, None, options.seed)?;
    let mut notes = table.notes.clone();
    let [most, all] = [options.train_rows, sets.train.len()];
    if all > most {
        notes
            .push(format!("{most} of the {all} training rows were used. --train-rows takes more."));
        sets.train.truncate(most);
    }
    let rows = (sets.train.len() + sets.validation.len()) as f64;
    let count = options.sensors.len() as f64;
    let doubles =
        rows * (width as f64 * (3.0 + count) + 40.0 * count) + 4.0 * (count * width as f64).powi(2);
    check_memory(path, 8.0 * doubles, "Lower --train-rows, or give fewer sensors or columns.")?;
    let mut scaling = standardising(table, &sets.train, false);
    let wild = oddities::tame(table, &sets.train, &mut scaling).1;
    notes.extend(wild.map(|clause| {
        format!(
            "{clause}. They weaken the classifiers: if they stand for missing values, replace them."
        )
    }));
    notes.extend(oddities::notes(table, &sets, &scaling));
    Ok((sets, notes))
}

pub fn run(
    context: &Context,
    source: &Source<'_>,
    options: &Options,
) -> Result<(Policy, Output<FittedCascade>)> {
    let &Options { ref sensors, ref methods, grid, seed, threads, .. } = options;
    let table = source.table;
    let progress = &Progress::start();
    let (sets, mut notes) = split(source, options)?;
    let [train, validation] = [&sets.train, &sets.validation].map(|rows| Table {
        width: table.columns.len(),
        values: rows.iter().flat_map(|&at| row(table, at)).map(|&x| x.into()).collect(),
        labels: rows.iter().map(|&at| table.answers[at]).collect(),
    });
    let pipeline = Pipeline {
        name: NAME,
        methods,
        alpha_values: grid,
        share_values: 4 * grid,
        seed,
        most_iterations: MOST_ITERATIONS,
        export: None,
    };
    let outcome =
        pipeline.run(&Host::new(context, threads)?, progress, sensors, &train, &validation)?;
    notes.extend(outcome.notes);
    let all = &outcome.cascades;
    // Stopping at the first stage takes none of the budget. The slack is for rounding in the mean.
    let within = all.iter().filter(|swept| swept.held_out.budget <= options.budget + 1e-9);
    let order = |Swept { held_out: a, .. }: &&Swept, Swept { held_out: b, .. }: &&Swept| {
        a.error.total_cmp(&b.error).then(a.budget.total_cmp(&b.budget))
    };
    let best = within.min_by(order).unwrap_or(&all[0]);
    let method = best.method.map_or("fixed", Method::name);
    let mut policy = outcome.training.policy(&best.gates)?;
    policy.columns = table.columns.clone();
    policy.classes = table.classes.clone();
    let settings = json!({"seed": seed, "budget": options.budget, "knob": best.knob, "label": source.wanted.label});
    policy.about =
        About { method: method.into(), source: source.name(), settings, ..About::default() };
    let policy = policy.validated()?;

    let mut decider = policy.decider();
    let mut reads = vec![0_u32; sensors.len()];
    let mut wrong = 0_u32;
    let mut lines = Vec::new();
    for &at in &sets.test {
        let decision = decider.decide(row(table, at))?;
        let label = usize::from(table.answers[at]);
        let (stage, cost) = decision.stage.zip(decision.cost).unwrap_or_default();
        reads[..stage].iter_mut().for_each(|count| *count += 1);
        wrong += u32::from(decision.answer != Some(label));
        let answer = decision.answer.map_or("", |class| &table.classes[class]);
        lines.push(cells![table.rows[at], table.classes[label], answer, stage, cost]);
    }
    let share = |count: u32| f64::from(count) / sets.test.len() as f64;
    let used = |(k, sensor): (usize, &Sensor)| SensorUse {
        name: sensor.name.clone(),
        cost: sensor.cost,
        read: share(reads[k]),
        validation_error: all[k].held_out.error,
    };
    let sensors = Vec::from_iter(sensors.iter().enumerate().map(used));
    let spent: f64 = sensors[1..].iter().map(|own| own.cost * own.read).sum();
    let most: f64 = sensors[1..].iter().map(|own| own.cost).sum();
    let hull = |&method: &Method| {
        let own = all.iter().filter(|swept| swept.method.is_none_or(|own| own == method));
        Curve {
            method: method.name().into(),
            corners: lower_hull(own.map(|swept| swept.held_out).collect()),
        }
    };
    let results = FittedCascade {
        settings: Settings {
            table: source.name(),
            label: source.wanted.label.clone(),
            quick: options.quick,
            methods: methods.iter().map(|method| method.name().into()).collect(),
            alpha_values: grid,
            train_rows: sets.train.len(),
            validation_rows: sets.validation.len(),
            test_rows: sets.test.len(),
            data_sha256: source.fingerprint(),
        },
        results: vec![Row {
            method: method.into(),
            knob: best.knob,
            target_budget: options.budget,
            budget: if most > 0.0 { spent / most } else { 0.0 },
            cost: sensors[0].cost + spent,
            error: share(wrong),
            validation: best.held_out,
        }],
        sensors,
        curves: methods.iter().map(hull).collect(),
    };
    let files = vec![("test-rows.csv".into(), csv::table("row,label,answer,stage,cost", lines))];
    let header = Header::on_host(NAME, threads, seed, progress).on_device(context, progress);
    Ok((policy, Output::new(Header { notes, ..header }, results, files)))
}
