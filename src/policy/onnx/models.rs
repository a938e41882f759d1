//! The part of an ONNX model that runs thresholded models.

use super::features::scaled;
use super::graph::Setting::{Int, Ints};
use super::graph::{DEFER, Graph, Value};
use crate::nn::Layer;
use crate::ops::select::ScoreRule;
use crate::policy::model::{Model, Step, Tensors, size};
use crate::policy::parts::Policy;
use crate::policy::thresholded::ThresholdedModel;

pub(super) fn decision(g: &Graph, policy: &Policy, models: &[ThresholdedModel]) -> Value {
    let [scaled, mut sound] = scaled(g, policy, &Vec::from_iter(0..policy.inputs().len()));
    let guard = &policy.preprocessing.guard;
    if !guard.is_empty() {
        let read = match policy.preprocessing.selection.is_empty() {
            true => Value::Input,
            false => {
                g.columns(Value::Input, &Vec::from_iter(policy.inputs().map(|input| input.column)))
            }
        };
        let beyond =
            |test, end: usize| g.op(test, &[read, g.list(guard.iter().map(|limits| limits[end]))]);
        let far = g.op("Or", &[beyond("Less", 0), beyond("Greater", 1)]);
        sound = g.op("And", &[sound, g.counts(far, 0)]);
    }
    let defer = g.scalar(DEFER);
    let mut answer = defer;
    let mut fired = Vec::new();
    for ThresholdedModel { model, rule, threshold } in models {
        let heads = heads(g, model, scaled);
        let [confidence, label] = read(g, *rule, heads, model.head_count());
        sound = g.op("And", &[sound, g.all_finite(heads, model.head_count(), f32::MAX)]);
        sound = g.op("And", &[sound, g.all_finite(confidence, 1, f32::MAX)]);
        let fires = g.op("Greater", &[confidence, g.scalar(*threshold)]);
        answer = g.op("Where", &[fires, label, answer]);
        fired.push(fires);
    }
    if fired.len() > 1 {
        sound = g.op("And", &[sound, g.counts(g.with("Concat", &fired, &[Int("axis", 1)]), 1)]);
    }
    g.op("Where", &[sound, answer, defer])
}

/// A size of 0 keeps the rows.
fn shaped(g: &Graph, value: Value, sizes: &[usize]) -> Value {
    g.op("Reshape", &[value, g.sizes(&[&[0], sizes].concat())])
}

fn heads(g: &Graph, model: &Model, scaled: Value) -> Value {
    let [channels, height, width] = model.input;
    let mut input = scaled;
    if model.channels_last {
        let stored = shaped(g, input, &[height, width, channels]);
        input = g.with("Transpose", &[stored], &[Ints("perm", &[0, 3, 1, 2])]);
    }
    if let Some(pool) = model.pool {
        let ends = [pool.top + pool.rows * pool.window, pool.left + pool.columns * pool.window];
        let [starts, ends, axes] = [[pool.top, pool.left], ends, [2, 3]].map(|two| g.sizes(&two));
        let crop = g.op("Slice", &[shaped(g, input, &model.input), starts, ends, axes]);
        let square = [Ints("kernel_shape", &[pool.window; 2]), Ints("strides", &[pool.window; 2])];
        input = g.with("AveragePool", &[crop], &square);
    }
    let net = |net: &Vec<f32>| {
        let last = model.tensors(net).fold(input, |x, (step, tensors)| layer(g, x, step, tensors));
        shaped(g, last, &[model.heads_of_a_net()])
    };
    g.with("Concat", &Vec::from_iter(model.nets.iter().map(net)), &[Int("axis", 1)])
}

fn layer(g: &Graph, x: Value, step: Step, tensors: Tensors<'_>) -> Value {
    let Tensors { weights, biases, scales } = tensors;
    let flat = || shaped(g, x, &[size(step.input)]);
    let planes = || shaped(g, x, &step.input);
    let stored = || {
        let shape = step.weight_shape().unwrap_or_default();
        if scales.is_empty() {
            return g.constant(&shape, weights);
        }
        g.cast::<f32>(g.constant(&shape, &Vec::from_iter(weights.iter().map(|&w| w as i8))))
    };
    let finished = |sums: Value, shape: &[usize]| {
        let scaled =
            if scales.is_empty() { sums } else { g.op("Mul", &[sums, g.constant(shape, scales)]) };
        g.op("Add", &[scaled, g.constant(shape, biases)])
    };
    match step.layer {
        Layer::Linear { outputs } => {
            finished(g.with("Gemm", &[flat(), stored()], &[Int("transB", 1)]), &[outputs])
        }
        Layer::Conv { filters, stride, .. } => {
            let sums = g.with("Conv", &[planes(), stored()], &[Ints("strides", &[stride; 2])]);
            finished(sums, &[filters, 1, 1])
        }
        Layer::Relu => g.op("Relu", &[x]),
        Layer::ReluPool => {
            let window = step.window();
            let settings = [Ints("kernel_shape", &window), Ints("strides", &window)];
            g.with("MaxPool", &[g.op("Relu", &[planes()])], &settings)
        }
        Layer::Mean => g.op("GlobalAveragePool", &[planes()]),
        Layer::LogitDiff => {
            let pairs = flat();
            let every_other =
                |first| g.columns(pairs, &Vec::from_iter((first..size(step.input)).step_by(2)));
            g.op("Sub", &[every_other(1), every_other(0)])
        }
    }
}

/// The confidence and the answer.
fn read(g: &Graph, rule: ScoreRule, heads: Value, count: usize) -> [Value; 2] {
    let head = |at| g.columns(heads, &[at]);
    let negative = |at| g.op("Neg", &[head(at)]);
    let sign = || g.cast::<i64>(g.op("Greater", &[head(0), g.scalar(0.0_f32)]));
    match rule {
        ScoreRule::Class { class, negated } => {
            [if negated { negative(0) } else { head(0) }, g.scalar(i64::from(class))]
        }
        ScoreRule::Margin => [g.op("Abs", &[head(0)]), sign()],
        ScoreRule::GateHigh => [head(1), sign()],
        ScoreRule::GateLow => [negative(1), sign()],
        ScoreRule::Softmax | ScoreRule::Gap => {
            let top = g.first_largest(heads);
            let is_top = g.op("Equal", &[top, g.list(0..count as i64)]);
            let others = g.op("Where", &[is_top, g.scalar(f32::MIN), heads]);
            let second = g.largest(others);
            let lead = g.op("Sub", &[g.largest(heads), second]);
            let sum = || g.sum(g.op("Exp", &[g.op("Sub", &[others, second])]));
            [
                if rule == ScoreRule::Gap {
                    lead
                } else {
                    g.op("Sub", &[lead, g.op("Log", &[sum()])])
                },
                top,
            ]
        }
    }
}
