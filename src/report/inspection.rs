//! What `engine inspect` says of a policy.

use itertools::Itertools;
use serde::Serialize;

use super::bracketing::Size;
use super::document::{Block, Document, cells, five_figures, printable};
use super::header::{FORMAT, VERSION};
use crate::policy::TargetOf;
use crate::policy::{About, Certificate, Policy, ScoreRule, ThresholdedModel, UNGUARDED, Weights};
use crate::tables::{ClassType, MOST_COLUMNS, listed, quoted};

/// The terminal lists the columns one by one up to so many.
const MOST_LISTED: usize = 60;

/// docs/results.md describes each field.
#[derive(Serialize)]
pub struct Inspection<'a> {
    format: u32,
    version: &'static str,
    policy_format: u64,
    method: &'a str,
    source: &'a str,
    settings: &'a serde_json::Value,
    columns: &'a [String],
    inputs: Vec<Input<'a>>,
    classes: &'a [String],
    class_type: ClassType,
    labels: Vec<serde_json::Value>,
    group: Option<&'a str>,
    models: Vec<Net>,
    stages: Vec<Sensor<'a>>,
    size: Size,
    target: Option<f64>,
    usage: Option<f64>,
    certificate: Option<Certificate>,
}

#[derive(Serialize)]
struct Input<'a> {
    name: &'a str,
    read: bool,
    categories: &'a [String],
    codes: Vec<f64>,
    /// Whether a missing value is filled, and for a number with what.
    fills: bool,
    fill: Option<f32>,
    guard: Option<[f32; 2]>,
    clip: Option<[f32; 2]>,
    /// A number's thresholds.
    steps: &'a [f32],
}

#[derive(Serialize)]
struct Net {
    description: String,
    rule: ScoreRule,
    weights: Weights,
    /// As text, since JSON has no infinities.
    threshold: String,
}

#[derive(Serialize)]
struct Sensor<'a> {
    sensor: &'a str,
    columns: Vec<&'a str>,
    cost: f64,
}

fn net(ThresholdedModel { model, rule, threshold }: &ThresholdedModel) -> Net {
    let description = model.describe();
    Net { description, rule: *rule, weights: model.weights, threshold: threshold.to_string() }
}

impl<'a> Inspection<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let Policy { columns, classes, preprocessing, rule, about, .. } = policy;
        let About { method, source, target, certificate, usage, settings, group, .. } = about;
        let spans = preprocessing.spans(columns.len());
        let mut read = policy.inputs().zip(spans).enumerate().peekable();
        let input = |(at, name): (usize, &'a String)| {
            let holds = preprocessing.holds(at);
            let input = read.next_if(|(_, (input, _))| input.column == at);
            let guard =
                input.as_ref().and_then(|(place, _)| preprocessing.guard.get(*place)).copied();
            let clip = input.as_ref().and_then(|(_, (_, span))| policy.scaling.clip_of(span.start));
            let input = input.map(|(_, (input, _))| input);
            (input.is_some() || columns.len() <= MOST_COLUMNS).then(|| Input {
                name,
                read: input.is_some(),
                categories: policy.categories(at),
                clip: clip.map(|clip| [clip.low, clip.high]),
                codes: policy.codes(at),
                fills: holds.fill.is_some(),
                fill: holds.fill.filter(|_| holds.is_number()),
                guard: guard.filter(|&limits| limits != UNGUARDED),
                steps: input.filter(|_| holds.is_number()).map_or(&[], |input| input.steps),
            })
        };
        let stages = rule.stages().iter().map(|stage| Sensor {
            sensor: &stage.sensor,
            columns: policy.columns_of(stage).into_iter().map(|at| columns[at].as_str()).collect(),
            cost: stage.cost,
        });
        Self {
            format: FORMAT,
            version: VERSION,
            policy_format: policy.format(),
            method,
            source,
            settings,
            columns,
            inputs: columns.iter().enumerate().filter_map(input).collect(),
            classes,
            class_type: policy.class_type(),
            labels: policy.labels(),
            group: group.as_deref(),
            models: rule.models().iter().map(net).collect(),
            stages: stages.collect(),
            size: policy.footprint().into(),
            target: *target,
            usage: usage.map(|usage| usage.share),
            certificate: *certificate,
        }
    }

    fn column_table(&self) -> Block {
        let is_plain = |input: &Input<'_>| input.categories.is_empty() && !input.fills;
        let is_guarded = self.inputs.iter().any(|input| input.guard.is_some());
        let count = self.columns.len();
        if count > MOST_LISTED && self.inputs.iter().all(is_plain) {
            let names = listed(self.columns.iter().map(|name| quoted(name)));
            let guard = if is_guarded { ", with a guard" } else { "" };
            let read = self.inputs.iter().filter(|input| input.read).count();
            let read =
                if read < count { format!(", of which it reads {read}") } else { String::new() };
            return Block::line(format!("{count} columns of numbers{read}{guard}: {names}"));
        }
        let line = |input: &Input<'_>| {
            if !input.read {
                return cells![printable(input.name), "is not read"];
            }
            let holds = match input.categories {
                [] if !input.steps.is_empty() => format!(
                    "numbers, with steps at {}",
                    listed(input.steps.iter().map(f32::to_string))
                ),
                [] if input.clip.is_some() => "numbers, clipped".into(),
                [] => "numbers".into(),
                names => listed(names.iter().map(|name| quoted(name))),
            };
            let missing = match (input.fill, input.fills) {
                (Some(fill), _) => format!("is {fill}"),
                (None, true) => "is a category".into(),
                (None, false) => "defers".into(),
            };
            let mut limits = input.guard.iter().flatten().map(|&limit| five_figures(limit.into()));
            cells![printable(input.name), holds, missing, limits.join(" to ")]
        };
        let guard = if is_guarded { "guard" } else { "" };
        let header = cells!["column", "holds", "a missing value", guard];
        Block::table(header, self.inputs.iter().map(line), usize::MAX)
    }

    fn model_table(&self) -> Block {
        let model = |net: &Net| {
            let answers = match net.rule {
                ScoreRule::Class { class, .. } => quoted(&self.classes[usize::from(class)]),
                _ => "any class".into(),
            };
            let weights = if net.weights.is_f32() { "f32" } else { "int8" };
            cells![net.description, weights, answers, net.threshold]
        };
        let stage = |(number, stage): (usize, &Sensor<'_>)| {
            let columns = listed(stage.columns.iter().map(|name| quoted(name)));
            cells![number, printable(stage.sensor), columns, stage.cost]
        };
        if !self.stages.is_empty() {
            let header = cells!["stage", "sensor", "columns", "cost"];
            Block::table(header, (1..).zip(&self.stages).map(stage), 3)
        } else if !self.models.is_empty() {
            let header = cells!["model", "weights", "answers", "threshold"];
            Block::table(header, self.models.iter().map(model), 3)
        } else {
            Block::line("It has no model, and always defers.")
        }
    }

    pub fn document(&self) -> Document {
        let mut names = self.classes.iter().map(|name| quoted(name));
        let classes =
            if self.classes.len() > MOST_LISTED { listed(names) } else { names.join(", ") };
        let mut lines = vec![
            format!("{} classes: {classes}", self.classes.len()),
            format!("Size: {}", self.size),
        ];
        lines.extend(self.usage.map(|usage| format!("Usage when it was made: {usage:.3}")));
        lines.push(match self.certificate {
            Some(Certificate { rows, disagreements, .. }) => format!(
                "Certificate: {}. It disagreed on {disagreements} of {rows} calibration rows.",
                promise_in_words(self.certificate.as_ref())
            ),
            None => "It has no certificate.".into(),
        });
        let [method, source] = [self.method, self.source].map(printable);
        let format = self.policy_format;
        Document {
            title: format!("A policy of format {format}, made by {method} from {source}"),
            body: vec![self.column_table(), self.model_table(), Block::Text(lines)],
            ..Document::default()
        }
    }
}

/// A share as a person would write it, with no digit lost.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1e12).round() / 1e10)
}

/// What a certificate says, as a clause.
pub fn promise_in_words(certificate: Option<&Certificate>) -> String {
    let Some(&Certificate { target, target_of, delta, per_class, by_group, cost, .. }) =
        certificate
    else {
        return "it is not certified, so it comes with no confidence of meeting the target".into();
    };
    let rows =
        if by_group { "a random row of a new group like these" } else { "new rows like these" };
    let classes = match (target_of, per_class) {
        (TargetOf::Answered, _) => ", where it answers",
        (TargetOf::All, true) => ", overall and in each class",
        (TargetOf::All, false) => "",
    };
    let [confidence, error, target] = [1.0 - delta, 1.0 - target, target].map(percent);
    match cost.map(five_figures) {
        Some(cost) => format!(
            "with {confidence} confidence, its error on {rows} is at most {error}, and its mean cost at most {cost}"
        ),
        None => format!(
            "with {confidence} confidence, its agreement on {rows} is at least {target}{classes}"
        ),
    }
}
