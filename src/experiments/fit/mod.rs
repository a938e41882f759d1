//! `engine fit`: a policy for a user's own table. It sweeps the methods on training rows, picks one
//! on validation rows, certifies it on calibration rows, and reports on test rows.

pub mod cascade;
mod oddities;
mod options;
pub mod prepare;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use clap::ValueEnum;

pub use self::options::{FitOptions, LocalModel};
use self::prepare::{Sets, answers, row};
use super::merge::diverged_notes;
use super::outcome::{Files, Measured, Shipper, curve, diverged};
use crate::bracketing::methods::{self, Fitted, Setup};
use crate::bracketing::select::certify::in_order;
use crate::bracketing::select::{self, Choice, Models, ScoreTable, accuracy};
use crate::data::table::{Labelled, Wanted};
use crate::error::Result;
use crate::policy::{Policy, Scratch};
use crate::progress::Stages;
use crate::report::{self, Curve, Entrant, Report, Row, Settings, curves};
use crate::runtime::Context;
use crate::store::sha256;
use crate::train::Scorer;

const QUICK_ROWS: usize = 5_000;

/// A table, and where it came from.
pub struct Source<'a> {
    pub path: &'a Path,
    pub wanted: &'a Wanted,
    pub table: &'a Labelled,
}

impl Source<'_> {
    /// Without its folder, which is no business of whoever gets the policy.
    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    fn fingerprint(&self) -> String {
        sha256(&[bytemuck::cast_slice(&self.table.values), &self.table.answers])
    }
}

/// The policy, its report, and the files that go beside them.
pub struct Outcome<R> {
    pub policy: Policy,
    pub report: R,
    pub files: Files,
}

/// One method, with its models' offers on the validation rows.
struct Contender<'a> {
    fitted: &'a Fitted,
    validation: ScoreTable,
}

impl Contender<'_> {
    /// Thresholds come from these rows: those of training would mislead if a model memorises them.
    fn best(&self, sheet: &ScoreTable, targets: &[f64]) -> Vec<Choice> {
        let (offers, usable) = (self.fitted.offers(), self.fitted.usable(0));
        select::best_by_price(
            Models { family: self.fitted.plan.family, offers: &offers, usable: &usable },
            [sheet; 2],
            targets,
        )
    }

    fn front(&self, sheet: &ScoreTable, target: f64) -> Vec<Choice> {
        select::front(self.best(sheet, &select::targets_of_a_front(target, sheet.rows())))
    }

    /// Each half of the validation rows judges the front of the other. On the rows that set its
    /// thresholds, the method with the most to choose from would win.
    fn usage(&self, target: f64) -> f64 {
        let half = |first| {
            self.validation.subset(&Vec::from_iter((first..self.validation.rows()).step_by(2)))
        };
        let halves = [half(0), half(1)];
        let judged = |one: usize| {
            curve(
                self.fitted.method,
                &in_order(&self.front(&halves[one], target), &halves[one]),
                &halves[1 - one],
            )
            .usage_at(target)
        };
        [0, 1].map(judged).into_iter().map(|usage| usage.unwrap_or(1.0) / 2.0).sum()
    }
}

/// What the models of these choices offer, in the policy's own arithmetic. So the certificate is
/// about the very policy that ships.
fn exact_sheet(
    shipper: &Shipper<'_>,
    table: &Labelled,
    rows: &[usize],
    choices: &[Choice],
) -> ScoreTable {
    let picks = choices.iter().flat_map(|choice| &choice.candidate.picks);
    let used = BTreeSet::from_iter(picks.map(|pick| pick.model));
    let mut offers = vec![(Vec::new(), Vec::new()); shipper.models.len()];
    let (mut scaled, mut scratch, mut heads) =
        (vec![0.0; table.columns.len()], Scratch::default(), Vec::new());
    for &at in rows {
        shipper.scaling.apply(row(table, at), &mut scaled);
        let finite = scaled.iter().all(|x| x.is_finite());
        for &model in &used {
            shipper.models[model].heads(&scaled, &mut scratch, &mut heads);
            let (confidence, answer) = shipper.fitted.plan.members[model].offer.of(&heads);
            offers[model].0.push(if finite { confidence } else { f32::NAN });
            offers[model].1.push(answer);
        }
    }
    ScoreTable::new(answers(&table.answers, rows), offers)
}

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
fn test_rows(table: &Labelled, rows: &[usize], decisions: &[Option<u8>]) -> Vec<u8> {
    let name = |class: u8| table.classes[usize::from(class)].clone();
    let lines = rows.iter().zip(decisions).map(|(&at, answer)| {
        let defer = u8::from(answer.is_none()).to_string();
        vec![
            table.rows[at].to_string(),
            name(table.answers[at]),
            defer,
            answer.map(name).unwrap_or_default(),
        ]
    });
    curves::to_csv(
        std::iter::once(["row", "label", "defer", "answer"].map(String::from).into()).chain(lines),
    )
}

pub fn run(
    context: &Context,
    source: &Source<'_>,
    options: &FitOptions,
    threads: usize,
) -> Result<Outcome<Report>> {
    let (started, mut stages) = (Instant::now(), Stages::default());
    let (&Source { path, wanted, table }, device, target) =
        (source, &context.device, options.target);
    let (promise, mut notes) = (options.promise()?, table.notes.clone());
    let mut sets = Sets::draw(path, table.answers.len(), promise, options.seed)?;
    if options.quick && sets.train.len() > QUICK_ROWS {
        notes.push(format!(
            "--quick trains on {QUICK_ROWS} of the {} training rows.",
            sets.train.len()
        ));
        sets.train.truncate(QUICK_ROWS);
    }
    // Training shuffles them again. Until then the table is read in its order, which is quicker.
    sets.train.sort_unstable();
    let plan = options.plan(path, table, [sets.train.len(), sets.validation.len()])?;
    let (scaling, train, validation) = stages.run("data", "Standardising the rows", 1, |_| {
        let (mut scaling, mut wild) =
            (prepare::standardising(table, &sets.train, plan.image.is_some()), Vec::new());
        if plan.image.is_none() {
            let clause;
            (wild, clause) = oddities::tame(table, &sets.train, &mut scaling);
            notes.extend(clause.map(|clause| {
                format!("{clause}. They are left out of the scaling, and clipped in training only.")
            }));
        }
        notes.extend(oddities::notes(table, &sets, &scaling));
        let upload =
            |rows, wild| prepare::upload(device, table, rows, (&scaling, plan.image), wild);
        let (train, validation) = (upload(&sets.train, &wild)?, upload(&sets.validation, &[])?);
        Ok((scaling, train, validation))
    })?;
    let setup = Setup {
        train,
        seeds: vec![options.seed],
        classes: table.classes.len(),
        local: plan.local,
        config: plan.config,
        bounded: plan.config,
        grids: plan.grids,
        fuse: options.fuse,
        checkpoints: None,
    };
    let all = methods::fit(context, &setup, &plan.methods, &mut stages)?;

    // What a policy must show to pass, which is more than the target.
    let allowed = promise.and_then(|promise| promise.allowed(sets.calibration.len()));
    let needed = allowed.map_or(target, |wrong| 1.0 - wrong as f64 / sets.calibration.len() as f64);
    let (mut contest, mut leader) = (Vec::new(), None::<(f64, Contender<'_>)>);
    stages.run("selection", "Picking the method", all.len(), |bar| {
        for fitted in &all {
            let scores = Scorer::new(context, &validation, &fitted.sweep.net, options.fuse)?
                .into_scores()?;
            let contender = Contender {
                fitted,
                validation: ScoreTable::read(
                    device,
                    (&scores, &validation.listed),
                    &fitted.offers(),
                )?,
            };
            let usage = contender.usage(needed);
            contest.push(Entrant { method: fitted.method.name().into(), usage });
            if leader.as_ref().is_none_or(|(least, _)| usage < *least) {
                leader = Some((usage, contender));
            }
            bar.advance();
        }
        Ok(())
    })?;
    let (winner, name) = (leader.expect("there is a method").1, source.name());
    let mut shipper = Shipper {
        fitted: winner.fitted,
        models: winner.fitted.shipped(device)?.remove(0),
        source: &name,
        columns: &table.columns,
        classes: &table.classes,
        scaling: &scaling,
        settings: serde_json::json!({"seed": options.seed, "select": options.select.name(), "label": wanted.label}),
    };
    let channels_last = plan.image.is_some_and(|image| image.channels_last);
    shipper.models.iter_mut().for_each(|model| model.channels_last = channels_last);

    let (choice, certificate, test, front) =
        stages.run("selection", "Setting its thresholds", 1, |_| {
            let mut front = winner.front(&winner.validation, target);
            let (choice, certificate) = if let Some(promise) = promise {
                // On few rows the cautious end of a front is mere luck, and would end the list early.
                let start = front
                    .iter()
                    .rposition(|own| own.validation.agreement() >= needed.midpoint(1.0));
                let list = in_order(&front[start.unwrap_or(0)..], &winner.validation);
                let passed =
                    promise.certify(&list, &exact_sheet(&shipper, table, &sets.calibration, &list));
                let failed = (Choice::always_defer(sets.validation.len(), list.len()), None);
                passed.map_or(failed, |(choice, certificate)| (choice, Some(certificate)))
            } else {
                let choice = winner.best(&winner.validation, &[target]).remove(0);
                (Choice { candidate: winner.validation.centred(&choice.candidate), ..choice }, None)
            };
            front.push(choice.clone());
            Ok((choice, certificate, exact_sheet(&shipper, table, &sets.test, &front), front))
        })?;
    let policy = shipper.policy(&choice.candidate, target, certificate)?;
    let mut decider = policy.decider();
    let decide = |&at: &usize| Ok(decider.decide(row(table, at))?.answer.map(|class| class as u8));
    let decisions = sets.test.iter().map(decide).collect::<Result<Vec<_>>>()?;
    let truth = table.truth.as_ref().map(|truth| answers(truth, &sets.test));
    let measured = Measured {
        decisions: &decisions,
        cloud: &test.cloud,
        labels: truth.as_ref().unwrap_or(&test.cloud),
    };
    let curve = Curve { seed: options.seed, ..curve(winner.fitted.method, &front, &test) };
    let result = measured.row(winner.fitted, target, (&choice, &policy), &curve);

    let mut files = Files::default();
    files.add("test-rows.csv", test_rows(table, &sets.test, &decisions));
    files.add_rows(
        "",
        &Vec::from_iter(sets.test.iter().map(|&at| table.rows[at])),
        &test.cloud,
        truth.as_deref(),
    );
    files.add_decisions("", &test, &choice.candidate, &decisions);
    let diverged = Vec::from_iter(all.iter().flat_map(|fitted| diverged(fitted, 0)));
    notes.extend(diverged_notes(&diverged));
    let settings = Settings {
        quick: options.quick,
        methods: plan.methods.iter().map(|method| method.name().into()).collect(),
        targets: vec![target],
        select: options.select.name().into(),
        delta: promise.map(|promise| promise.delta),
        calibration_rows: promise.map(|_| sets.calibration.len()),
        fused: options.fuse,
        precision: Some(context.precision.name().into()),
        epochs: plan.config.epochs,
        batch: plan.config.batch,
        rate: plan.config.rate,
        xi_values: plan.grids.xi.0,
        knob_values: plan.grids.others,
        train_rows: sets.train.len(),
        validation_rows: sets.validation.len(),
        test_rows: sets.test.len(),
        data_sha256: source.fingerprint(),
        ..Settings::default()
    };
    let fit = report::Fit {
        table: name.clone(),
        label: wanted.label.clone(),
        truth: wanted.truth.clone(),
        model: options
            .model
            .to_possible_value()
            .map(|value| value.get_name().into())
            .unwrap_or_default(),
        columns: table.columns.clone(),
        classes: table.classes.clone(),
        contest,
        summary: summary(&result, sets.test.len(), options),
    };
    let report = Report {
        cloud: report::Cloud {
            accuracy: accuracy(&vec![None; test.rows()], &test.cloud, measured.labels),
            parameters: 0,
            cached: false,
        },
        results: vec![result],
        diverged,
        curves: vec![curve],
        fit: Some(fit),
        notes,
        ..Report::blank(context, "fit", (threads, options.seed), settings, (&stages, started))
    };
    Ok(Outcome { policy, report, files })
}
