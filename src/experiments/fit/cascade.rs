//! `engine fit-cascade`: of all methods' cascades, the one of least validation error within a budget.

use std::time::Instant;

use super::prepare::{Sets, check_memory, row, standardising};
use super::{Outcome, Source, oddities};
use crate::cascade::hull::{Point, lower_hull};
use crate::cascade::{Cascade, Fitter, Method, Sensor, Training};
use crate::data::table::Table;
use crate::error::{Error, Result};
use crate::experiments::outcome::Files;
use crate::ops::host::Host;
use crate::policy::{self, About, Policy, Rule, Scaling};
use crate::progress::Stages;
use crate::report::fit_cascade::{Curve, Report, Row, SensorUse, Settings};
use crate::report::{FORMAT, VERSION, curves};
use crate::runtime::Context;

/// An iteration of the solver takes the square of the gates' features for each row.
const MOST_COLUMNS: usize = 2_000;

pub struct Options {
    /// In the order of reading, each with its cost. The table has their columns in that order.
    pub sensors: Vec<(String, f64)>,
    /// How many columns each has.
    pub widths: Vec<usize>,
    pub budget: f64,
    pub methods: Vec<Method>,
    pub grid: usize,
    pub train_rows: usize,
    pub quick: bool,
    pub seed: u64,
    pub threads: usize,
}

struct Swept {
    method: &'static str,
    knob: Option<f64>,
    cascade: Cascade,
    validation: Point,
}

fn shipped(source: &Source<'_>, options: &Options, best: &Swept) -> Result<Policy> {
    let (table, Cascade { stages, gates }) = (source.table, &best.cascade);
    // The sensors' columns are the table's, in its order.
    let features = stages.iter().flat_map(|stage| &stage.features);
    let (centre, scale) =
        features.map(|own| (own.mean as f32, (own.scale as f32).min(f32::MAX))).unzip();
    let linear = |weights: &[f64], bias| policy::Linear { weights: weights.into(), bias };
    let stages = stages.iter().zip(&options.sensors).enumerate().map(|(k, (stage, (name, _)))| {
        policy::Stage {
            sensor: name.clone(),
            columns: stage.features.iter().map(|feature| feature.column).collect(),
            cost: stage.cost,
            classifier: stage
                .classifier
                .iter()
                .map(|class| linear(&class.weights, class.bias))
                .collect(),
            gate: gates.get(k).map(|gate| policy::Gate {
                linear: linear(&gate.linear.weights, gate.linear.bias),
                confidence: gate.confidence,
            }),
        }
    });
    let about = About {
        method: best.method.into(),
        source: source.name(),
        target: None,
        certificate: None,
        settings: serde_json::json!({"seed": options.seed, "budget": options.budget, "knob": best.knob, "label": source.wanted.label}),
    };
    let rule = Rule::Cascade(policy::Cascade { stages: stages.collect() });
    Policy::new(
        table.columns.clone(),
        table.classes.clone(),
        Scaling { centre, scale },
        rule,
        about,
    )
}

/// Every method's cascades, after those that stop every row at one stage.
fn sweep(
    host: &Host<'_>,
    options: &Options,
    [train, validation]: [&Table; 2],
    (stages, notes): (&mut Stages, &mut Vec<String>),
) -> Result<Vec<Swept>> {
    let mut columns = 0..;
    let sensor = |(&width, &(_, cost)): (&usize, &(String, f64))| Sensor {
        columns: columns.by_ref().take(width).collect(),
        cost,
    };
    let sensors = Vec::from_iter(options.widths.iter().zip(&options.sensors).map(sensor));
    let training =
        &stages.run("classifiers", "Training the classifiers", sensors.len(), |bar| {
            Training::new(host, train, &sensors, bar)
        })?;
    for (number, own) in (1..).zip(&training.convergence).filter(|(_, own)| !own.converged) {
        notes.push(format!(
            "stage {number}'s classifier had not converged after {} steps.",
            own.steps
        ));
    }
    let measured = |method, knob, cascade: Cascade| Swept {
        method,
        knob,
        validation: Point::measure(host, &cascade, validation),
        cascade,
    };
    let mut all = Vec::from_iter(
        (0..sensors.len()).map(|stage| measured("fixed", None, training.fixed(stage))),
    );
    for &method in &options.methods {
        let knobs =
            method.grid(options.grid * if method == Method::Myopic { 4 } else { 1 }, &sensors);
        stages.run(method.name(), &format!("Sweeping {}", method.name()), knobs.len(), |bar| {
            let fitter = Fitter::new(host, training, method, options.seed)?;
            for knob in knobs {
                match fitter.fit(knob)?.cascade {
                    Some(cascade) => all.push(measured(method.name(), Some(knob), cascade)),
                    None => notes.push(format!(
                        "{} did not converge at alpha {knob:.4}, which is left out.",
                        method.name()
                    )),
                }
                bar.advance();
            }
            Ok(())
        })?;
    }
    Ok(all)
}

pub fn run(context: &Context, source: &Source<'_>, options: &Options) -> Result<Outcome<Report>> {
    let (started, mut stages) = (Instant::now(), Stages::default());
    let (&Source { path, table, .. }, width) = (source, source.table.columns.len());
    if width > MOST_COLUMNS {
        let problem =
            format!("has {width} columns in the sensors, and a cascade takes up to {MOST_COLUMNS}");
        return Err(Error::file(path, problem, "Give each --sensor fewer columns."));
    }
    let (mut sets, mut notes) =
        (Sets::draw(path, table.answers.len(), None, options.seed)?, table.notes.clone());
    if sets.train.len() > options.train_rows {
        notes.push(format!(
            "{} of the {} training rows were used. --train-rows takes more.",
            options.train_rows,
            sets.train.len()
        ));
        sets.train.truncate(options.train_rows);
    }
    let (rows, count) =
        ((sets.train.len() + sets.validation.len()) as f64, options.sensors.len() as f64);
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
    let part = |rows: &[usize]| Table {
        width,
        values: rows.iter().flat_map(|&at| row(table, at)).map(|&x| x.into()).collect(),
        labels: rows.iter().map(|&at| table.answers[at]).collect(),
    };
    let host = &Host::new(context, options.threads)?;
    let all = sweep(
        host,
        options,
        [&part(&sets.train), &part(&sets.validation)],
        (&mut stages, &mut notes),
    )?;
    // Stopping at the first stage takes none of the budget. The slack is for rounding in the mean.
    let within = all.iter().filter(|swept| swept.validation.budget <= options.budget + 1e-9);
    let order = |a: &&Swept, b: &&Swept| {
        a.validation
            .error
            .total_cmp(&b.validation.error)
            .then(a.validation.budget.total_cmp(&b.validation.budget))
    };
    let best = within.min_by(order).unwrap_or(&all[0]);

    // The figures are those of the policy as it ships, whose inputs are rounded otherwise.
    let policy = shipped(source, options, best)?;
    let (mut decider, mut reads, mut wrong) =
        (policy.decider(), vec![0_u32; options.sensors.len()], 0_u32);
    let mut lines = vec![["row", "label", "answer", "stage", "cost"].map(String::from).to_vec()];
    for &at in &sets.test {
        let (decision, label) = (decider.decide(row(table, at))?, usize::from(table.answers[at]));
        let (stage, cost) = (decision.stage.unwrap_or(0), decision.cost.unwrap_or(0.0));
        reads[..stage].iter_mut().for_each(|count| *count += 1);
        wrong += u32::from(decision.answer != Some(label));
        let answer = decision.answer.map(|class| table.classes[class].clone()).unwrap_or_default();
        lines.push(vec![
            table.rows[at].to_string(),
            table.classes[label].clone(),
            answer,
            stage.to_string(),
            cost.to_string(),
        ]);
    }
    let share = |count: u32| f64::from(count) / sets.test.len() as f64;
    let used = |(k, (name, cost)): (usize, &(String, f64))| SensorUse {
        name: name.clone(),
        cost: *cost,
        read: share(reads[k]),
        validation_error: all[k].validation.error,
    };
    let sensors = Vec::from_iter(options.sensors.iter().enumerate().map(used));
    let [spent, most] = [true, false].map(|as_read| {
        sensors[1..].iter().map(|own| own.cost * if as_read { own.read } else { 1.0 }).sum::<f64>()
    });
    let result = Row {
        method: best.method.into(),
        knob: best.knob,
        target_budget: options.budget,
        budget: if most > 0.0 { spent / most } else { 0.0 },
        cost: sensors[0].cost + spent,
        error: share(wrong),
        validation: best.validation.into(),
    };
    let hull = |method: &Method| {
        let own = all.iter().filter(|swept| swept.method == method.name() || swept.knob.is_none());
        let corners = lower_hull(own.map(|swept| swept.validation).collect());
        Curve {
            method: method.name().into(),
            corners: corners.into_iter().map(Into::into).collect(),
        }
    };
    stages.seconds.push(("total", started.elapsed().as_secs_f64()));
    let report = Report {
        format: FORMAT,
        version: VERSION.into(),
        experiment: "fit-cascade".into(),
        device: context.device.label(),
        hardware: context.device.description(),
        threads: options.threads,
        seed: options.seed,
        settings: Settings {
            table: source.name(),
            label: source.wanted.label.clone(),
            quick: options.quick,
            methods: options.methods.iter().map(|method| method.name().into()).collect(),
            alpha_values: options.grid,
            train_rows: sets.train.len(),
            validation_rows: sets.validation.len(),
            test_rows: sets.test.len(),
            data_sha256: source.fingerprint(),
        },
        seconds: stages.totals(),
        sensors,
        results: vec![result],
        curves: options.methods.iter().map(hull).collect(),
        command: None,
        notes,
    };
    let mut files = Files::default();
    files.add("test-rows.csv", curves::to_csv(lines));
    Ok(Outcome { policy, report, files })
}
