//! A policy as one C99 header. Its fixed parts are the `.h` files beside this one.

mod text;

pub(crate) use self::text::Prefix;
use self::text::{Source, double, float};
use super::cascade::{Cascade, Linear};
use super::decide::{Certificate, Policy, Rule};
use super::model::{Step, size};
use super::thresholded::ThresholdedModel;
use crate::nn::Layer;
use crate::ops::select::ScoreRule;

impl Policy {
    /// A C99 header with no dependency, whose `int policy_decide(const float *x)` decides as
    /// [`Self::decide`] does: it gives the class's index, or -1 to defer.
    pub fn to_c(&self) -> String {
        self.to_c_with(&Prefix::default())
    }

    pub(crate) fn to_c_with(&self, prefix: &Prefix) -> String {
        header(self, prefix)
    }
}

fn header(policy: &Policy, prefix: &Prefix) -> String {
    let mut c = Source::new(prefix);
    preamble(&mut c, policy);
    match &policy.rule {
        Rule::Models(models) if models.is_empty() => {
            c.line("/* This policy always defers. */");
            c.line("static inline int policy_decide(const float *x) {");
            c.line("    (void)x;\n    return POLICY_DEFER;\n}\n");
        }
        Rule::Models(all) => {
            scaling(&mut c, policy);
            models(&mut c, all);
        }
        Rule::Cascade(stages) => {
            scaling(&mut c, policy);
            cascade(&mut c, stages);
        }
    }
    c.line("#endif");
    c.text
}

/// Names go only into string literals, and never into a comment, which they could end.
fn preamble(c: &mut Source<'_>, policy: &Policy) {
    c.line(format!("/* Written by bracket-engine {}.\n *", env!("CARGO_PKG_VERSION")));
    c.line(" *     int policy_decide(const float *x);\n *");
    c.line(" * takes POLICY_COLUMNS raw values, in the order of policy_column_names, and gives");
    c.line(" * an index into policy_class_names, or -1 to defer. It keeps no state.");
    if policy.is_cascade() {
        c.line(" * To read a sensor only when it is wanted, see policy_start and policy_step.");
    }
    if let Some(certificate) = policy.certificate() {
        let Certificate { target, delta, rows, disagreements } = certificate;
        c.line(format!(
            " *\n * With probability 1 - {delta:?} its agreement is at least {target:?}."
        ));
        c.line(format!(" * It disagreed on {disagreements} of {rows} calibration rows."));
    }
    c.line(" */\n#ifndef POLICY_HEADER_INCLUDED\n#define POLICY_HEADER_INCLUDED\n");
    c.line(format!("#define POLICY_COLUMNS {}", policy.columns.len()));
    c.line(format!("#define POLICY_CLASSES {}", policy.classes.len()));
    c.line("#define POLICY_DEFER (-1)\n");
    c.names("column", "POLICY_COLUMNS", &policy.columns);
    c.names("class", "POLICY_CLASSES", &policy.classes);
    for (kind, text) in [("method", &policy.about.method), ("source", &policy.about.source)] {
        let string = c.string(&format!("policy_{kind}_text"), text);
        c.line(format!("static inline const char *policy_{kind}(void) {{"));
        c.text += &format!("    return {string};\n}}\n\n");
    }
}

fn scaling(c: &mut Source<'_>, policy: &Policy) {
    c.table("float policy_centre", policy.scaling.centre.iter().map(float));
    c.table("float policy_scale", policy.scaling.scale.iter().map(float));
    c.line(concat!("\n", include_str!("arithmetic.h")));
}

fn models(c: &mut Source<'_>, models: &[ThresholdedModel]) {
    c.line(include_str!("layers.h"));
    if models.iter().any(|thresholded| thresholded.rule == ScoreRule::Softmax) {
        c.line(include_str!("softmax.h"));
    }
    // Layers write to two buffers in turn, and the last to the heads.
    let mut room = [0; 2];
    for (v, ThresholdedModel { model, .. }) in models.iter().enumerate() {
        for (n, net) in model.nets.iter().enumerate().filter(|(_, net)| !net.is_empty()) {
            c.table(&format!("float policy_model_{v}_net_{n}"), net.iter().map(float));
        }
        for (l, step) in model.steps().take(model.layers.len() - 1).enumerate() {
            room[l % 2] = size(step.output).max(room[l % 2]);
        }
    }
    let heads = models.iter().map(|own| own.model.head_count()).fold(1, usize::max);
    c.line("\n/* The answer where exactly one model fires, and all values and scores are finite.");
    c.line(" * Otherwise -1. */\nstatic inline int policy_decide(const float *x) {");
    c.line(format!("    float input[POLICY_COLUMNS], heads[{heads}], confidence;"));
    for (name, room) in BUFFERS.iter().zip(room).filter(|&(_, room)| room > 0) {
        c.line(format!("    float {name}[{room}];"));
    }
    c.line("    int label, answer = POLICY_DEFER, fired = 0;");
    let mut prepared = None;
    for (v, thresholded) in models.iter().enumerate() {
        let channels = if thresholded.model.channels_last { thresholded.model.input[0] } else { 1 };
        if prepared.replace(channels) != Some(channels) {
            c.line(format!("\n    policy_prepare(x, input, {channels});"));
            c.line("    if (!policy_finite(input, POLICY_COLUMNS)) return POLICY_DEFER;");
        }
        c.line("");
        nets(c, v, thresholded);
        vote(c, thresholded);
    }
    c.line("    return fired == 1 ? answer : POLICY_DEFER;\n}\n");
}

const BUFFERS: [&str; 2] = ["even", "odd"];

fn nets(c: &mut Source<'_>, v: usize, ThresholdedModel { model, .. }: &ThresholdedModel) {
    for n in 0..model.nets.len() {
        let mut from = String::from("input");
        let mut start = 0;
        for (l, step) in model.steps().enumerate() {
            let to = match l + 1 == model.layers.len() {
                true => format!("heads + {}", n * size(step.output)),
                false => BUFFERS[l % 2].into(),
            };
            let (function, rest) = call(step, &format!("policy_model_{v}_net_{n} + {start}"));
            c.line(format!("    policy_{function}({from}, {to}, {rest});"));
            from = to;
            start += step.weights + step.biases;
        }
    }
}

/// A layer's function, and its arguments after the input and the output.
fn call(step: Step, weights: &str) -> (&'static str, String) {
    let [channels, height, width] = step.input;
    let inputs = size(step.input);
    match step.layer {
        Layer::Linear { outputs } => ("linear", format!("{weights}, {inputs}, {outputs}")),
        Layer::Conv { filters, window } => {
            ("conv", format!("{weights}, {channels}, {height}, {width}, {filters}, {window}"))
        }
        Layer::Relu => ("relu", inputs.to_string()),
        Layer::ReluPool => ("relu_pool", format!("{channels}, {height}, {width}")),
        Layer::LogitDiff => ("contrast", (inputs / 2).to_string()),
    }
}

fn vote(c: &mut Source<'_>, thresholded: &ThresholdedModel) {
    let heads = thresholded.model.head_count();
    c.line(format!("    if (!policy_finite(heads, {heads})) return POLICY_DEFER;"));
    let sign = || String::from("heads[0] > 0.0f");
    let (label, confidence) = match thresholded.rule {
        ScoreRule::Class { class, negated } => {
            (class.to_string(), Some(if negated { "-heads[0]" } else { "heads[0]" }))
        }
        ScoreRule::Margin => (sign(), Some("label ? heads[0] : -heads[0]")),
        ScoreRule::GateHigh => (sign(), Some("heads[1]")),
        ScoreRule::GateLow => (sign(), Some("-heads[1]")),
        ScoreRule::Softmax => (format!("policy_softmax(heads, {heads}, &confidence)"), None),
    };
    c.line(format!("    label = {label};"));
    c.line(match confidence {
        Some(confidence) => format!("    confidence = {confidence};"),
        None => "    if (!policy_finite(&confidence, 1)) return POLICY_DEFER;".into(),
    });
    // C has no literal for an infinity, but here the confidence is finite.
    let fires = match thresholded.threshold {
        f32::NEG_INFINITY => format!(">= (float){}", float(&f32::MIN)),
        threshold => format!("> (float){}", float(&threshold.min(f32::MAX))),
    };
    c.line(format!(
        "    if (confidence {fires}) {{\n        answer = label;\n        fired++;\n    }}"
    ));
}

fn cascade(c: &mut Source<'_>, Cascade { stages }: &Cascade) {
    let readings: usize = stages.iter().map(|stage| stage.columns.len()).sum();
    c.line(format!("#define POLICY_SENSORS {}", stages.len()));
    c.line(format!("#define POLICY_READINGS {readings} /* The values of all sensors together. */"));
    c.line("#define POLICY_MORE (-2)\n");
    c.names("sensor", "POLICY_SENSORS", &Vec::from_iter(stages.iter().map(|stage| &stage.sensor)));
    c.table("double policy_sensor_costs", stages.iter().map(|stage| double(&stage.cost)));
    c.table(
        "long policy_sensor_widths",
        stages.iter().map(|stage| stage.columns.len().to_string()),
    );
    for (k, stage) in stages.iter().enumerate() {
        c.table(
            &format!("long policy_sensor_columns_{k}"),
            stage.columns.iter().map(usize::to_string),
        );
    }
    c.index("long", "policy_sensor_columns", stages.len());
    c.line("\n/* Each class's weights and bias; then any gate's, and its weight on confidence. */");
    for (k, stage) in stages.iter().enumerate() {
        let linears = stage.classifier.iter().chain(stage.gate.iter().map(|gate| &gate.linear));
        let numbers = linears.flat_map(|Linear { weights, bias }| weights.iter().chain([bias]));
        let numbers = numbers.chain(stage.gate.iter().map(|gate| &gate.confidence));
        c.table(&format!("double policy_stage_weights_{k}"), numbers.map(double));
    }
    c.index("double", "policy_stage_weights", stages.len());
    c.table(
        "int policy_stage_logits",
        stages.iter().map(|stage| stage.classifier.len().to_string()),
    );
    c.line(concat!("\n", include_str!("cascade.h")));
}
