//! `engine fit`: it trains on one set of rows, chooses on validation rows, certifies on calibration
//! rows, and reports on test rows.

use clap::ValueEnum;

use super::encode::Encoded;
use super::fitted::Fitted;
use super::job::Job;
use super::options::{FitOptions, LocalModel};
use super::prices::{self, Prices};
use super::source::{Sets, Source};
use super::split::Demand;
use super::{classes, guard, search, sweep};
use crate::caller;
use crate::certify::{Select, Thresholds};
use crate::error::Result;
use crate::methods::examples::{decision_files, row_files};
use crate::methods::{Group, HeldOut, Outcome};
use crate::note::{Note, NoteKind};
use crate::ops::host::Host;
use crate::policy::Policy;
use crate::progress::Progress;
use crate::report::bracketing::{
    Bracketing, BracketingSettings, Cloud, Diverged, Figures, Fit, PolicyRow, Savings, Tradeoff,
};
use crate::report::classes::ClassFigures;
use crate::report::inspection::{percent, promise_in_words};
use crate::report::{Header, Results, cells, csv, five_figures};
use crate::runtime::Context;
use crate::tables::{Labelled, Row};
use crate::train::Checkpoints;

const QUICK_ROWS: usize = 5_000;
/// More rows than this would not move a curve's thresholds.
const CURVE_ROWS: usize = 10_000;

impl Job<'_> {
    fn run(&self, notes: &mut Vec<Note>) -> Result<Outcome> {
        if self.options.searches(self.source.table) {
            search::run(self, notes)
        } else {
            sweep::run(self, notes)
        }
    }

    fn row<'r>(&'r self, at: usize, room: &'r mut Vec<f32>) -> Row<'r> {
        self.encoded.raw().row(at, self.source.table.columns.len(), room)
    }

    /// How a policy would fare on these rows at other thresholds.
    fn curve(&self, policy: &Policy, rows: &[usize]) -> Vec<Figures> {
        let Some(thresholds) = Thresholds::of(policy) else { return Vec::new() };
        let (mut decider, room) = (policy.decider(), &mut Vec::new());
        let mut scores = |rows: &[usize]| {
            let mut table = thresholds.empty_table();
            for &at in rows {
                decider.decide_row(self.row(at, room));
                table.push(self.source.table.answers[at], decider.scores.iter().copied());
            }
            table
        };
        let validation = &self.sets.validation[..self.sets.validation.len().min(CURVE_ROWS)];
        thresholds.curve(scores(validation), &scores(rows))
    }

    /// Fits once without the validation rows, and reads the cheapest target off their curve.
    fn cheapest_target(&self, prices: Prices) -> Result<f64> {
        let Self { source, sets, goal, .. } = *self;
        let options =
            &FitOptions { select: Select::Paper, per_class: false, ..self.options.clone() };
        let group = &Group { test: source.held_out(&sets.validation), ..self.group.clone() };
        let trial = Job { options, goal: &options.goal()?, group, checkpoints: None, ..*self };
        let policy = trial.run(&mut Vec::new())?.shipped.remove(0).remove(0).policy;
        // This is the agreement that passes a target on the calibration rows, if any does.
        let needed = |target| {
            let Some(promise) = goal.promise(target) else { return Some(target) };
            let demand =
                Demand { promise: Some(promise), per_class: goal.per_class, ..Demand::default() };
            source.check_classes(demand, sets).ok()?;
            let rows = sets.calibration.len();
            Some(1.0 - promise.allowed(rows)? as f64 / rows as f64)
        };
        let curve = self.curve(&policy, &sets.validation);
        let best = prices.best_target(&curve, needed).filter(|_| !curve.is_empty());
        Ok(best.unwrap_or(goal.targets[0]))
    }

    /// The classes that fare badly on the calibration and test rows together.
    fn warnings(&self, policy: &Policy) -> Vec<Note> {
        let table = self.source.table;
        let rows = [&self.sets.calibration[..], &self.sets.test].concat();
        let (mut decider, room) = (policy.decider(), &mut Vec::new());
        let decide =
            |&at: &usize| decider.decide_row(self.row(at, room)).answer.map(|class| class as u16);
        let decisions = Vec::from_iter(rows.iter().map(decide));
        let figures =
            ClassFigures::of(&table.classes, &decisions, &self.source.held_out(&rows).cloud);
        let warnings = classes::warnings(&figures, self.goal.targets[0]);
        if rows.is_empty() { Vec::new() } else { warnings }
    }
}

fn summary(row: &PolicyRow, rows: &str, savings: Option<&Savings>) -> String {
    if row.models.is_empty() {
        let target = percent(row.target);
        return format!(
            "The policy answers 0% of the rows locally: no local model could be shown to keep {target} agreement. \
             It needs more rows, or a lower {}.",
            caller::option("target")
        );
    }
    let promise = promise_in_words(row.certificate.as_ref());
    let [local, agreement] = [1.0 - row.usage, row.agreement].map(|share| 100.0 * share);
    let in_words = |share: f64| format!(" ({:.2}% on those that it answers)", 100.0 * share);
    let answered = row.local_agreement.map_or(String::new(), in_words);
    let saved = savings.map_or(String::new(), |savings| {
        let [saving, all] = [savings.saving_per_thousand, 1000.0 * savings.call_cost].map(five_figures);
        format!(" At these prices the target {} costs least, and saves {saving} of {all} for each thousand rows.", row.target)
    });
    format!(
        "The policy answers {local:.1}% of {rows} rows locally, with {agreement:.2}% agreement{answered}; {promise}.{saved}"
    )
}

/// Splits the rows. Under prices, the options that it returns have a first guess at the target, and
/// the split is one that could certify it.
fn split(source: &Source<'_>, options: &FitOptions) -> Result<(Sets, FitOptions)> {
    let attempt = |target: f64| {
        let options = FitOptions { target, ..options.clone() };
        let promise = options.goal()?.promise(target);
        let (per_class, tests_less) = (options.per_class, options.model == LocalModel::Search);
        let demand = Demand { promise, per_class, percentages: options.split, tests_less };
        Ok((source.split(demand, options.seed)?, options))
    };
    let Some(prices) = options.prices else { return attempt(options.target) };
    prices.check()?;
    let mut targets = prices::TARGETS.into_iter().filter(|&target| target <= prices.guess());
    targets.find_map(|target| attempt(target).ok()).map_or_else(|| attempt(0.5), Ok)
}

/// The rows that [`run`] trains on before any other has had a say.
pub fn training_rows(source: &Source<'_>, options: &FitOptions) -> Result<Vec<usize>> {
    Ok(split(source, &options.resolved()?)?.0.train)
}

/// What `predict` gives for each test row, beside the big model's answer.
fn test_rows(table: &Labelled, test: &HeldOut, decisions: &[Option<u16>]) -> Vec<u8> {
    let name = |class: u16| table.classes[usize::from(class)].as_str();
    let lines = test.rows.iter().zip(&test.cloud).zip(decisions).map(|((row, &label), answer)| {
        cells![row, name(label), u16::from(answer.is_none()), answer.map_or("", name)]
    });
    csv::table("row,label,defer,answer", lines)
}

pub fn run(
    context: &Context,
    source: &Source<'_>,
    options: &FitOptions,
    threads: usize,
) -> Result<Fitted> {
    let options = &options.resolved()?;
    let resumes = options.resume && options.searches(source.table);
    let checkpoints =
        resumes.then(|| Checkpoints::open(context, &format!("{options:?} {}", source.identity())));
    let checkpoints = checkpoints.as_ref();
    let &Source { wanted, table, .. } = source;
    let &FitOptions { seed, quick, .. } = options;
    let progress = &Progress::start();
    let mut notes = table.notes.clone();
    let (mut sets, mut options) = split(source, options)?;
    let goal = &options.goal()?;
    sets.weigh(&table.weights, seed)?;
    if quick && sets.train.len() > QUICK_ROWS {
        let all = sets.train.len();
        notes.push(Note::of_run(format!(
            "{} trains on {QUICK_ROWS} of the {all} training rows.",
            caller::option("quick")
        )));
        sets.train.truncate(QUICK_ROWS);
    }
    let encoded = &Encoded::new(source, &sets, guard::limits(table, &sets, &options), &mut notes)?;
    let mut group = source.group(&sets, seed, goal.select.name());
    let mut reported = &sets.test;
    let figures_on = sets.test.is_empty().then(|| {
        let (name, rows) = match goal.is_certified() {
            true => ("calibration", &sets.calibration),
            false => ("validation", &sets.validation),
        };
        group.test = source.held_out(rows);
        reported = rows;
        notes.push(NoteKind::NoTestRows.says(format!(
            "there are no test rows, so the figures are on the {name} rows. Those set the threshold, \
             so the agreement on them is no estimate for new rows."
        )));
        name
    });

    let host = &Host::new(context, threads)?;
    let job = Job {
        host,
        progress,
        source,
        encoded,
        options: &options.clone(),
        budget: options.budget(),
        goal,
        sets: &sets,
        group: &group,
        checkpoints,
    };
    if let Some(prices) = options.prices {
        options.target = job.cheapest_target(prices)?;
    }
    let job = Job { options: &options, goal: &options.goal()?, ..job };
    let Outcome { settings, mut parts, mut shipped, curves, contest, sizes, search } =
        job.run(&mut notes)?;
    let part = parts.remove(0);
    let mut shipped = shipped.remove(0).remove(0);
    let curve = job.curve(&shipped.policy, reported);
    notes.extend(job.warnings(&shipped.policy));
    source.sign(&mut shipped.policy, &sets);
    shipped.row.certificate = shipped.policy.about.certificate;
    if goal.is_certified() && shipped.row.certificate.is_none() {
        notes.push(
            NoteKind::Uncertified.says("nothing could be certified, so the policy always defers."),
        );
    }
    let savings =
        options.prices.map(|prices| prices.savings(shipped.row.usage, shipped.row.agreement));
    let mut files = Vec::new();
    if figures_on.is_none() {
        // The files number the rows as the table's own file does.
        let rows = sets.test.iter().map(|&at| table.rows[at]).collect();
        let test = HeldOut { rows, ..source.held_out(&sets.test) };
        files = [row_files("", &test), decision_files("", &shipped)].concat();
        files.push(("test-rows.csv".into(), test_rows(table, &test, &shipped.decisions)));
    }
    let rows = format!("{} {}", group.test.rows.len(), figures_on.unwrap_or("test"));
    notes.extend(Diverged::notes(&part.diverged).into_iter().map(Note::of_run));
    let fit = Fit {
        table: source.name(),
        label: wanted.label.clone(),
        truth: wanted.truth.clone(),
        model: options.model.to_possible_value().unwrap_or_default().get_name().into(),
        columns: table.columns.clone(),
        classes: table.classes.clone(),
        contest,
        summary: summary(&shipped.row, &rows, savings.as_ref()),
        group: table.group.clone(),
        curve,
        savings,
        figures_on: figures_on.map(String::from),
    };
    let results = Bracketing {
        settings: BracketingSettings { quick, test_rows: sets.test.len(), ..settings },
        cloud: Cloud { accuracy: part.cloud_accuracy, ..Cloud::default() },
        results: vec![shipped.row.clone()],
        diverged: part.diverged,
        parts,
        curves,
        front: Tradeoff::front(sizes),
        search,
        fit: Some(fit),
    };
    let header = Header::on_host("fit", threads, seed, progress).on_device(context, progress);
    let mut results = Results::new(Header { notes, ..header }, results, files);
    results.checkpoints = checkpoints.and_then(Checkpoints::path);
    Fitted::new(shipped.policy, &shipped.row, source.with_reading_time(results))
}
