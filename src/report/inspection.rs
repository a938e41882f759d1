//! What `engine inspect` says of a policy.

use itertools::Itertools;
use serde::Serialize;

use super::bracketing::Size;
use super::document::{Block, Document, cells, five_figures, fixed, printable};
use super::header::{FORMAT, VERSION};
use crate::policy::{
    About, Certificate, Layer, Policy, Rule, ScoreRule, ThresholdedModel, Weights,
};
use crate::tables::{ClassType, listed, quoted};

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
    categories: &'a [String],
    codes: Vec<f64>,
    /// Whether a missing value is filled, and for a number with what.
    fills: bool,
    fill: Option<f32>,
    guard: Option<[f32; 2]>,
    clip: Option<[f32; 2]>,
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
    let layers = model.layers.iter().filter_map(|layer| match *layer {
        Layer::Linear { outputs } => Some(outputs.to_string()),
        Layer::Conv { filters, window } => {
            Some(format!("{filters} filters of {window} x {window}"))
        }
        Layer::Relu | Layer::ReluPool | Layer::LogitDiff => None,
    });
    let input = if model.input[1..] == [1, 1] {
        model.input[0].to_string()
    } else {
        model.input.iter().join(" x ")
    };
    let mut parts =
        std::iter::once(input).chain(model.pool.map(|pool| pool.to_string())).chain(layers);
    let count = if model.nets.len() > 1 { "two nets of " } else { "" };
    let description = format!("{count}{}", parts.join(" → "));
    Net { description, rule: *rule, weights: model.weights, threshold: threshold.to_string() }
}

impl<'a> Inspection<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let Policy { columns, classes, preprocessing, rule, about, .. } = policy;
        let About { method, source, target, certificate, usage, settings, group, .. } = about;
        let spans = preprocessing.spans(columns.len());
        let input = |(at, name): (usize, &'a String)| {
            let column = preprocessing.encoding.get(at);
            Input {
                name,
                categories: policy.categories(at),
                clip: policy.scaling.clip_of(spans[at].start).map(|clip| [clip.low, clip.high]),
                codes: column
                    .iter()
                    .flat_map(|own| own.categories.codes())
                    .map(|&code| code.into())
                    .collect(),
                fills: column.is_some_and(|own| own.fill.is_some()),
                fill: column.filter(|own| own.is_number()).and_then(|own| own.fill),
                guard: preprocessing
                    .guard
                    .get(at)
                    .copied()
                    .filter(|&own| own != [f32::MIN, f32::MAX]),
            }
        };
        let (models, stages) = match rule {
            Rule::Models(all) => (&all[..], &[][..]),
            Rule::Cascade(cascade) => (&[][..], &cascade.stages[..]),
        };
        let stages = stages.iter().map(|stage| Sensor {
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
            inputs: columns.iter().enumerate().map(input).collect(),
            classes,
            class_type: policy.class_type(),
            labels: policy.labels(),
            group: group.as_deref(),
            models: models.iter().map(net).collect(),
            stages: stages.collect(),
            size: policy.footprint().into(),
            target: *target,
            usage: usage.map(|own| own.share),
            certificate: *certificate,
        }
    }

    fn column_table(&self) -> Block {
        let is_plain = |own: &&Input<'_>| own.categories.is_empty() && !own.fills;
        if self.inputs.len() > MOST_LISTED && self.inputs.iter().all(|own| is_plain(&own)) {
            let names = listed(self.columns.iter().map(|name| quoted(name)));
            let is_guarded = self.inputs.iter().any(|own| own.guard.is_some());
            let guard = if is_guarded { ", with a guard" } else { "" };
            return Block::line(format!(
                "{} columns of numbers{guard}: {names}",
                self.columns.len()
            ));
        }
        let line = |own: &Input<'_>| {
            let holds = match own.categories {
                [] if own.clip.is_some() => "numbers, clipped".into(),
                [] => "numbers".into(),
                names => listed(names.iter().map(|name| quoted(name))),
            };
            let missing = match (own.fill, own.fills) {
                (Some(fill), _) => format!("is {fill}"),
                (None, true) => "is a category".into(),
                (None, false) => "defers".into(),
            };
            let guard = own.guard.map_or(String::new(), |limits| {
                limits.map(|own| five_figures(own.into())).iter().join(" to ")
            });
            cells![printable(own.name), holds, missing, guard]
        };
        let guard = if self.inputs.iter().any(|own| own.guard.is_some()) { "guard" } else { "" };
        Block::table(
            cells!["column", "holds", "a missing value", guard],
            self.inputs.iter().map(line),
            usize::MAX,
        )
    }

    fn model_table(&self) -> Block {
        let model = |own: &Net| {
            let answers = match own.rule {
                ScoreRule::Class { class, .. } => quoted(&self.classes[usize::from(class)]),
                _ => "any class".into(),
            };
            cells![
                own.description,
                if own.weights.is_f32() { "f32" } else { "int8" },
                answers,
                own.threshold
            ]
        };
        let stage = |(number, own): (usize, &Sensor<'_>)| {
            cells![
                number,
                printable(own.sensor),
                listed(own.columns.iter().map(|name| quoted(name))),
                own.cost
            ]
        };
        match (&self.models[..], &self.stages[..]) {
            ([], []) => Block::line("It has no model, and always defers."),
            (models, []) => Block::table(
                cells!["model", "weights", "answers", "threshold"],
                models.iter().map(model),
                3,
            ),
            (_, stages) => Block::table(
                cells!["stage", "sensor", "columns", "cost"],
                (1..).zip(stages).map(stage),
                3,
            ),
        }
    }

    pub fn document(&self) -> Document {
        let Size { parameters, multiply_adds, bytes } = self.size;
        let mut lines = vec![
            format!(
                "{} classes: {}",
                self.classes.len(),
                self.classes.iter().map(|name| quoted(name)).join(", ")
            ),
            format!(
                "Size: {parameters} parameters in {} bytes, and {multiply_adds} multiply-adds for a row",
                bytes.unwrap_or(0)
            ),
        ];
        lines.extend(self.usage.map(|own| format!("Usage when it was made: {}", fixed(own, 3))));
        lines.push(match self.certificate {
            Some(own @ Certificate { rows, disagreements, .. }) => format!(
                "Certificate: {}. It disagreed on {disagreements} of {rows} calibration rows.",
                promise_in_words(Some(&own))
            ),
            None => "It has no certificate.".into(),
        });
        let [method, source] = [self.method, self.source].map(printable);
        Document {
            title: format!(
                "A policy of format {}, made by {method} from {source}",
                self.policy_format
            ),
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
    let Some(&Certificate { target, delta, per_class, by_group, cost, .. }) = certificate else {
        return "it is not certified, so it comes with no confidence of meeting the target".into();
    };
    let rows =
        if by_group { "a random row of a new group like these" } else { "new rows like these" };
    let classes = if per_class { ", overall and in each class" } else { "" };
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
