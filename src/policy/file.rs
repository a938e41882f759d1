//! Format 1: which tensors and metadata hold a policy. docs/policy.md describes it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::container::{Parsed, Reader, Refusal, Writer};
use super::{
    About, Cascade, Gate, Layer, Linear, Model, Policy, Rule, Scaling, ScoreRule, Stage,
    ThresholdedModel, quoted,
};
use crate::error::Result;

/// Widened, so that a reader that parses doubles gets the very same numbers.
#[derive(Serialize, Deserialize)]
struct ScalingEntry {
    centre: Vec<f64>,
    scale: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
struct VoiceEntry {
    input: [usize; 3],
    channels_last: bool,
    layers: Vec<Layer>,
    nets: usize,
    offer: ScoreRule,
    /// As text, since JSON has no infinities.
    threshold: String,
}

#[derive(Serialize, Deserialize)]
struct StageEntry {
    sensor: String,
    columns: Vec<usize>,
    cost: f64,
    logits: usize,
}

pub(super) fn encode(policy: &Policy, version: &str) -> Result<Vec<u8>> {
    let (Policy { columns, classes, scaling, rule, about }, mut file) = (policy, Writer::default());
    let widen = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect();
    let scaling = ScalingEntry { centre: widen(&scaling.centre), scale: widen(&scaling.scale) };
    file.text("version", version);
    file.text("columns", json!(columns));
    file.text("classes", json!(classes));
    file.text("scaling", json!(scaling));
    file.text("method", &about.method);
    file.text("source", &about.source);
    file.text("target", json!(about.target));
    file.text("certificate", json!(about.certificate));
    file.text("settings", &about.settings);
    let (key, entries) = match rule {
        Rule::Voices(voices) => {
            let entry = |(v, voice)| json!(encode_voice(&mut file, v, voice));
            ("voices", Vec::from_iter(voices.iter().enumerate().map(entry)))
        }
        Rule::Cascade(cascade) => {
            let entry = |(k, stage)| json!(encode_stage(&mut file, k, stage));
            ("stages", Vec::from_iter(cascade.stages.iter().enumerate().map(entry)))
        }
    };
    file.text("rule", key);
    file.text(key, json!(entries));
    file.finish()
}

pub(super) fn decode(bytes: &[u8]) -> Parsed<Policy> {
    let mut file = Reader::new(bytes)?;
    let (columns, classes): (Vec<String>, _) = (file.json("columns")?, file.json("classes")?);
    let ScalingEntry { centre, scale } = file.json("scaling")?;
    let narrow = |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect();
    let scaling = Scaling { centre: narrow(centre), scale: narrow(scale) };
    let about = About {
        method: file.text("method")?.into(),
        source: file.text("source")?.into(),
        target: file.json("target")?,
        certificate: file.json("certificate")?,
        settings: file.json("settings")?,
    };
    let rule = match file.text("rule")? {
        "voices" => {
            let entries = file.json::<Vec<VoiceEntry>>("voices")?.into_iter().enumerate();
            let voices = entries.map(|(v, entry)| decode_voice(&mut file, v, entry, columns.len()));
            Rule::Voices(voices.collect::<Parsed<_>>()?)
        }
        "stages" => Rule::Cascade(decode_cascade(&mut file)?),
        other => return Err(Refusal::damaged(format!("its rule is {}", quoted(other)))),
    };
    file.finish()?;
    Policy { columns, classes, scaling, rule, about }.checked().map_err(Refusal::damaged)
}

fn layer_name(voice: usize, net: usize, layer: usize, part: &str) -> String {
    format!("voices.{voice}.nets.{net}.layers.{layer}.{part}")
}

fn encode_voice(file: &mut Writer, v: usize, voice: &ThresholdedModel) -> VoiceEntry {
    let model = &voice.model;
    for (n, net) in model.nets.iter().enumerate() {
        let mut parameters = &net[..];
        for (l, step) in model.steps().enumerate() {
            let Some(shape) = step.weight_shape() else { continue };
            let (weights, biases) = step.take(&mut parameters);
            file.tensor(layer_name(v, n, l, "weight"), &shape, weights);
            file.tensor(layer_name(v, n, l, "bias"), &shape[..1], biases);
        }
    }
    VoiceEntry {
        input: model.input,
        channels_last: model.channels_last,
        layers: model.layers.clone(),
        nets: model.nets.len(),
        offer: voice.offer,
        threshold: format!("{:?}", f64::from(voice.threshold)),
    }
}

fn decode_voice(
    file: &mut Reader<'_>,
    v: usize,
    entry: VoiceEntry,
    columns: usize,
) -> Parsed<ThresholdedModel> {
    let VoiceEntry { input, channels_last, layers, nets, offer, threshold } = entry;
    let damaged = |problem: String| Refusal::damaged(format!("voice {v} {problem}"));
    let mut model = Model { input, channels_last, layers, nets: Vec::new() };
    model.check_layers(columns).map_err(damaged)?;
    if nets > 2 {
        return Err(damaged(format!("has {nets} nets")));
    }
    for n in 0..nets {
        let mut net = Vec::new();
        for (l, step) in model.steps().enumerate() {
            let Some(shape) = step.weight_shape() else { continue };
            net.extend(file.tensor::<f32>(&layer_name(v, n, l, "weight"), &shape)?);
            net.extend(file.tensor::<f32>(&layer_name(v, n, l, "bias"), &shape[..1])?);
        }
        model.nets.push(net);
    }
    let threshold = (threshold.parse())
        .map_err(|_| damaged(format!("has a threshold of {}", quoted(&threshold))))?;
    Ok(ThresholdedModel { model, offer, threshold })
}

fn encode_stage(file: &mut Writer, k: usize, stage: &Stage) -> StageEntry {
    let mut put = |part: &str, shape: &[usize], values: &[f64]| {
        file.tensor(format!("stages.{k}.{part}"), shape, values);
    };
    let (logits, read) = (stage.classifier.len(), stage.classifier[0].weights.len());
    let weights = Vec::from_iter(stage.classifier.iter().flat_map(|class| &class.weights).copied());
    let biases = Vec::from_iter(stage.classifier.iter().map(|class| class.bias));
    put("classifier.weight", &[logits, read], &weights);
    put("classifier.bias", &[logits], &biases);
    if let Some(gate) = &stage.gate {
        put("gate.weight", &[read], &gate.linear.weights);
        put("gate.bias", &[1], &[gate.linear.bias]);
        put("gate.confidence", &[1], &[gate.confidence]);
    }
    StageEntry {
        sensor: stage.sensor.clone(),
        columns: stage.columns.clone(),
        cost: stage.cost,
        logits,
    }
}

fn decode_cascade(file: &mut Reader<'_>) -> Parsed<Cascade> {
    let entries: Vec<StageEntry> = file.json("stages")?;
    let (count, mut read, mut stages) = (entries.len(), 0, Vec::new());
    for (k, StageEntry { sensor, columns, cost, logits }) in entries.into_iter().enumerate() {
        let mut take =
            |part: &str, shape: &[usize]| file.tensor::<f64>(&format!("stages.{k}.{part}"), shape);
        read += columns.len();
        if columns.is_empty() || logits > super::MOST_CLASSES {
            let (stage, columns) = (k + 1, columns.len());
            return Err(Refusal::damaged(format!(
                "stage {stage} has {columns} columns and {logits} logits"
            )));
        }
        let weights = take("classifier.weight", &[logits, read])?;
        let classes = weights.chunks(read).zip(take("classifier.bias", &[logits])?);
        let classifier =
            classes.map(|(weights, bias)| Linear { weights: weights.into(), bias }).collect();
        let gate = if k + 1 < count {
            let linear = Linear {
                weights: take("gate.weight", &[read])?,
                bias: take("gate.bias", &[1])?[0],
            };
            Some(Gate { linear, confidence: take("gate.confidence", &[1])?[0] })
        } else {
            None
        };
        stages.push(Stage { sensor, columns, cost, classifier, gate });
    }
    Ok(Cascade { stages })
}
