//! The part of a header that runs thresholded models.

use super::text::{Source, float};
use crate::nn::Layer;
use crate::ops::select::ScoreRule;
use crate::policy::buffers::{Buffer, Buffers};
use crate::policy::model::{Model, Step, Tensors, size};
use crate::policy::thresholded::ThresholdedModel;

/// The body of `policy_decide_row`, and what it needs.
pub(super) struct Program {
    floats: Vec<f32>,
    int8s: Vec<i8>,
    buffers: Buffers,
    lines: Vec<String>,
    has_gap: bool,
    has_softmax: bool,
}

impl Program {
    pub fn new(models: &[ThresholdedModel]) -> Self {
        let has_softmax = models.iter().any(|model| model.rule == ScoreRule::Softmax);
        let has_gap = has_softmax || models.iter().any(|model| model.rule == ScoreRule::Gap);
        let (floats, int8s, buffers, lines) = Default::default();
        let mut program = Self { floats, int8s, buffers, lines, has_gap, has_softmax };
        for thresholded @ ThresholdedModel { model, .. } in models {
            let channels = if model.channels_last { model.input[0] } else { 1 };
            program.line(format!("\n    row->channels = {channels};"));
            program.buffers.reserve(model);
            (0..model.nets.len()).for_each(|net| program.net(model, net));
            program.vote(thresholded);
        }
        program
    }

    fn line(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn prepare(&mut self, model: &Model) {
        let input = name(Buffer::Odd);
        let [_, height, width] = model.input;
        self.line(match model.pool {
            None => format!("    policy_prepare(row, {input});"),
            Some(pool) => format!(
                "    policy_pool(row, {input}, {}, {width}, {}, {}, {}, {}, {});",
                height * width,
                pool.top * width + pool.left,
                pool.window,
                pool.rows,
                pool.columns,
                float(&pool.factor())
            ),
        });
    }

    fn net(&mut self, model: &Model, net: usize) {
        let from_row = model.partial_sums().is_some();
        if !from_row {
            self.prepare(model);
        }
        let mut from = Buffer::Odd;
        let layers = model.tensors(&model.nets[net]).zip(model.destinations());
        for (l, ((step, tensors), (_, to))) in layers.enumerate() {
            let outputs = size(step.output);
            let start = if to == Buffer::Heads { net * outputs } else { 0 };
            let (x, y) = (name(from), format!("{} + {start}", name(to)));
            let place = self.place(tensors);
            if l == 0 && from_row {
                self.line(format!("    policy_linear_of_row(row, {y}, {place}, {x}, {outputs});"));
            } else {
                let (function, rest) = call(step, &place);
                self.line(format!("    policy_{function}({x}, {y}, {rest});"));
            }
            from = to;
        }
    }

    /// Adds a layer to the tables, and gives the arguments that find it there.
    fn place(&mut self, Tensors { weights, biases, scales }: Tensors<'_>) -> String {
        let is_int8 = !scales.is_empty();
        let w = if is_int8 { self.int8s.len() } else { self.floats.len() };
        if is_int8 {
            self.int8s.extend(weights.iter().map(|&weight| weight as i8));
        } else {
            self.floats.extend(weights);
        }
        let b = self.floats.len();
        self.floats.extend(biases.iter().chain(scales));
        format!("{w}, {b}, {}", u8::from(is_int8))
    }

    fn vote(&mut self, thresholded: &ThresholdedModel) {
        let heads = thresholded.model.head_count();
        self.line(format!("    if (!policy_finite(heads, {heads})) return POLICY_DEFER;"));
        let sign = || String::from("heads[0] > 0.0f");
        let (label, confidence) = match thresholded.rule {
            ScoreRule::Class { class, negated } => {
                (class.to_string(), Some(if negated { "-heads[0]" } else { "heads[0]" }))
            }
            ScoreRule::Margin => (sign(), Some("label ? heads[0] : -heads[0]")),
            ScoreRule::GateHigh => (sign(), Some("heads[1]")),
            ScoreRule::GateLow => (sign(), Some("-heads[1]")),
            ScoreRule::Softmax => (format!("policy_softmax(heads, {heads}, &confidence)"), None),
            ScoreRule::Gap => (format!("policy_gap(heads, {heads}, &confidence)"), None),
        };
        self.line(format!("    label = {label};"));
        self.line(match confidence {
            Some(confidence) => format!("    confidence = {confidence};"),
            None => "    if (!policy_finite(&confidence, 1)) return POLICY_DEFER;".into(),
        });
        // C has no literal for an infinity, but here the confidence is finite.
        let fires = match thresholded.threshold {
            f32::NEG_INFINITY => format!(">= (float){}", float(&f32::MIN)),
            threshold => format!("> (float){}", float(&threshold.min(f32::MAX))),
        };
        self.line(format!(
            "    if (confidence {fires}) {{\n        answer = label;\n        fired++;\n    }}"
        ));
    }

    /// Everything after the preprocessing. Where every byte scales to a finite value, a row of
    /// bytes needs no test.
    pub fn write(&self, c: &mut Source<'_>, opening: &[&str], bytes_are_finite: bool) {
        c.stored(["float"; 3], self.floats.iter().map(float));
        c.stored(["signed char", "float", "int8"], self.int8s.iter());
        c.line(include_str!("layers.h"));
        if self.has_gap {
            c.line(include_str!("gap.h"));
        }
        if self.has_softmax {
            c.line(include_str!("softmax.h"));
        }
        c.line(
            "/* The answer where exactly one model fires, and all values and scores are finite.",
        );
        c.line(" * Otherwise -1. */\nstatic inline int policy_decide_row(policy_row *row) {");
        for buffer in [Buffer::Even, Buffer::Odd, Buffer::Heads] {
            if let floats @ 1.. = self.buffers.floats(buffer) {
                c.line(format!("    float {}[{floats}];", name(buffer)));
            }
        }
        c.line("    float confidence;\n    int label, answer = POLICY_DEFER, fired = 0;");
        opening.iter().for_each(|line| c.line(line));
        let floats = if bytes_are_finite { "!row->bytes && " } else { "" };
        c.line(format!("    if ({floats}!policy_row_finite(row)) return POLICY_DEFER;"));
        self.lines.iter().for_each(|line| c.line(line));
        c.line("    return fired == 1 ? answer : POLICY_DEFER;\n}\n");
        for (name, kind, fields) in [("", "float", "x, 0"), ("_bytes", "unsigned char", "0, x")] {
            c.line(format!("static inline int policy_decide{name}(const {kind} *x) {{"));
            c.line(format!("    policy_row row = {{{fields}, 1}};"));
            c.line("    return policy_decide_row(&row);\n}\n");
        }
    }
}

fn name(buffer: Buffer) -> &'static str {
    match buffer {
        Buffer::Even => "even",
        Buffer::Odd => "odd",
        Buffer::Heads => "heads",
    }
}

/// A layer's function, and its arguments after the input and the output.
fn call(step: Step, weights: &str) -> (&'static str, String) {
    let [channels, height, width] = step.input;
    let [window_rows, _] = step.window();
    let inputs = size(step.input);
    let planes = format!("{channels}, {height}, {width}");
    match step.layer {
        Layer::Linear { outputs } => ("linear", format!("{weights}, {inputs}, {outputs}")),
        Layer::Conv { filters, window, stride } => {
            ("conv", format!("{weights}, {planes}, {filters}, {window_rows}, {window}, {stride}"))
        }
        Layer::Relu => ("relu", inputs.to_string()),
        Layer::ReluPool => ("relu_pool", format!("{planes}, {window_rows}")),
        Layer::Mean => ("mean", format!("{channels}, {}", height * width)),
        Layer::LogitDiff => ("contrast", (inputs / 2).to_string()),
    }
}
