//! Which tensors and metadata hold a policy. docs/policy.md describes it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cascade::{Cascade, Gate, Linear, Stage};
use super::check::{MOST_CLASSES, quoted};
use super::container::{self, Reader, Writer};
use super::decide::{About, Policy, Rule};
use super::model::{Model, Tensors};
use super::pool::Pool;
use super::preprocessing::{Column, Preprocessing};
use super::quantise::Weights;
use super::scaling::{Clip, Scaling};
use super::thresholded::ThresholdedModel;
use crate::error::{Parsed, Result};
use crate::nn::Layer;
use crate::ops::select::ScoreRule;
use crate::store::{sha256, write_atomically};
use crate::tables::Categories;

impl Policy {
    /// Reads a `policy.safetensors`.
    ///
    /// # Errors
    /// If the file cannot be read, is damaged, is not a policy, or is of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        container::read(path)
            .and_then(|bytes| decode(&bytes))
            .map_err(|refusal| refusal.error(path))
    }

    /// Writes the policy as safetensors. A crash leaves the old file or the new, never a part.
    ///
    /// # Errors
    /// If the file cannot be written, or would be too large to load.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let fix = "Choose a folder that can be written, on a disk with room.";
        write_atomically(path.as_ref(), &self.to_bytes()?, fix)
    }

    /// What [`Self::save`] writes. The same policy always gives the same bytes.
    ///
    /// # Errors
    /// If the file would be too large to load.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        encode(self, env!("CARGO_PKG_VERSION"))
    }

    /// Does what [`Self::load`] does, with a file's contents.
    ///
    /// # Errors
    /// If they are damaged, are not a policy, or are of a newer format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decode(bytes).map_err(|refusal| refusal.error(Path::new("policy")))
    }

    /// The format of the file that it came from, or else of the one that it would make.
    pub(crate) fn format(&self) -> u64 {
        self.file.as_ref().map_or(container::NEWEST_FORMAT, |file| file.0)
    }

    /// The SHA-256 of that file.
    pub(crate) fn sha256(&self) -> Result<String> {
        self.file
            .as_ref()
            .map_or_else(|| Ok(sha256(&[&self.to_bytes()?])), |file| Ok(file.1.clone()))
    }
}

/// Widened, so that a reader that parses doubles gets the very same numbers.
#[derive(Serialize, Deserialize)]
struct ScalingEntry {
    centre: Vec<f64>,
    scale: Vec<f64>,
    /// Each has a feature and its two limits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    clip: Vec<(usize, f64, f64)>,
}

/// The fill is widened too.
#[derive(Serialize, Deserialize)]
struct ColumnEntry {
    categories: Vec<String>,
    fill: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    codes: Option<Vec<f64>>,
}

/// A column's codes, unless they follow from its names.
fn listed_codes(Column { categories, .. }: &Column) -> Option<Vec<f64>> {
    let follow = categories.codes() == Categories::unlisted_codes(categories.names());
    (!follow).then(|| categories.codes().iter().map(|&code| code.into()).collect())
}

/// The file calls a thresholded model a voice, and its score rule an offer.
#[derive(Serialize, Deserialize)]
struct ModelEntry {
    input: [usize; 3],
    channels_last: bool,
    /// Format 2 has this and `weights`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pool: Option<Pool>,
    #[serde(default, skip_serializing_if = "Weights::is_f32")]
    weights: Weights,
    layers: Vec<Layer>,
    nets: usize,
    #[serde(rename = "offer")]
    rule: ScoreRule,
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
    let Policy { columns, classes, preprocessing, scaling, rule, about, .. } = policy;
    let mut file = Writer::default();
    let widen = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect();
    let clip =
        scaling.clips.iter().map(|own| (own.column, own.low.into(), own.high.into())).collect();
    let scaling =
        ScalingEntry { centre: widen(&scaling.centre), scale: widen(&scaling.scale), clip };
    file.text("version", version);
    file.text("columns", json!(columns));
    file.text("classes", json!(classes));
    file.text("scaling", json!(scaling));
    file.text("method", &about.method);
    file.text("source", &about.source);
    file.text("target", json!(about.target));
    file.text("certificate", json!(about.certificate));
    file.text("settings", &about.settings);
    if let Some(usage) = about.usage {
        file.text("usage", json!(usage));
    }
    if let Some(class_type) = about.class_type {
        file.text("class_type", json!(class_type));
    }
    if let Some(group) = &about.group {
        file.text("group", json!(group));
    }
    if !about.fingerprints.is_empty() {
        file.text("fingerprints", json!(about.fingerprints));
    }
    let Preprocessing { encoding, guard } = preprocessing;
    if !encoding.is_empty() {
        let entry = |own: &Column| ColumnEntry {
            categories: own.categories.names().into(),
            fill: own.fill.map(f64::from),
            codes: listed_codes(own),
        };
        file.text("encoding", json!(Vec::from_iter(encoding.iter().map(entry))));
    }
    if !guard.is_empty() {
        file.text("guard", json!(Vec::from_iter(guard.iter().map(|limits| limits.map(f64::from)))));
    }
    let (key, entries) = match rule {
        Rule::Models(models) => {
            let entry = |(v, thresholded)| json!(encode_model(&mut file, v, thresholded));
            ("voices", Vec::from_iter(models.iter().enumerate().map(entry)))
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
    let columns: Vec<String> = file.json("columns")?;
    let classes = file.json("classes")?;
    let ScalingEntry { centre, scale, clip } = file.json("scaling")?;
    let to_f32 = |values: Vec<f64>| values.into_iter().map(|value| value as f32).collect();
    let clips = clip.into_iter().map(|(column, low, high)| Clip {
        column,
        low: low as f32,
        high: high as f32,
    });
    let scaling = Scaling { centre: to_f32(centre), scale: to_f32(scale), clips: clips.collect() };
    let about = About {
        method: file.text("method")?.into(),
        source: file.text("source")?.into(),
        target: file.json("target")?,
        certificate: file.json("certificate")?,
        usage: file.optional("usage")?,
        settings: file.json("settings")?,
        class_type: file.optional("class_type")?,
        group: file.optional("group")?,
        fingerprints: file.optional("fingerprints")?,
    };
    let column = |ColumnEntry { categories, fill, codes }| {
        let codes = codes.map_or_else(|| Categories::unlisted_codes(&categories), to_f32);
        Column {
            categories: Categories::with_codes(categories, codes),
            fill: fill.map(|fill| fill as f32),
        }
    };
    let guard = file.optional::<Vec<[f64; 2]>>("guard")?.into_iter();
    let preprocessing = Preprocessing {
        encoding: file.optional::<Vec<_>>("encoding")?.into_iter().map(column).collect(),
        guard: guard.map(|limits| limits.map(|limit| limit as f32)).collect(),
    };
    let features = preprocessing.features(columns.len());
    let rule = match file.text("rule")? {
        "voices" => {
            let entries = file.json::<Vec<ModelEntry>>("voices")?.into_iter().enumerate();
            let models = entries.map(|(v, entry)| decode_model(&mut file, v, entry, features));
            Rule::Models(models.collect::<Parsed<_>>()?)
        }
        "stages" => Rule::Cascade(decode_cascade(&mut file)?),
        other => return Err(container::damaged(format!("its rule is {}", quoted(other)))),
    };
    let format = file.json("format")?;
    file.finish()?;
    let file = Some((format, sha256(&[bytes])));
    Policy { columns, classes, preprocessing, scaling, rule, about, file }
        .checked()
        .map_err(container::damaged)
}

fn layer_name(model: usize, net: usize, layer: usize, part: &str) -> String {
    format!("voices.{model}.nets.{net}.layers.{layer}.{part}")
}

fn encode_model(file: &mut Writer, v: usize, thresholded: &ThresholdedModel) -> ModelEntry {
    let model = &thresholded.model;
    for (n, net) in model.nets.iter().enumerate() {
        for (l, (step, Tensors { weights, biases, scales })) in model.tensors(net).enumerate() {
            let Some(shape) = step.weight_shape() else { continue };
            if model.weights.is_f32() {
                file.tensor(layer_name(v, n, l, "weight"), &shape, weights);
            } else {
                let bytes = Vec::from_iter(weights.iter().map(|&weight| weight as i8));
                file.tensor(layer_name(v, n, l, "weight"), &shape, &bytes);
                file.tensor(layer_name(v, n, l, "scale"), &shape[..1], scales);
            }
            file.tensor(layer_name(v, n, l, "bias"), &shape[..1], biases);
        }
    }
    ModelEntry {
        input: model.input,
        channels_last: model.channels_last,
        pool: model.pool,
        weights: model.weights,
        layers: model.layers.clone(),
        nets: model.nets.len(),
        rule: thresholded.rule,
        threshold: format!("{:?}", f64::from(thresholded.threshold)),
    }
}

fn decode_model(
    file: &mut Reader<'_>,
    v: usize,
    entry: ModelEntry,
    columns: usize,
) -> Parsed<ThresholdedModel> {
    let ModelEntry { input, channels_last, pool, weights, layers, nets, rule, threshold } = entry;
    let damaged = |problem: String| container::damaged(format!("model {v} {problem}"));
    let mut model = Model { input, channels_last, pool, weights, layers, nets: Vec::new() };
    model.check_layers(columns).map_err(damaged)?;
    if nets > 2 {
        return Err(damaged(format!("has {nets} nets")));
    }
    for n in 0..nets {
        let mut net = Vec::new();
        for (l, step) in model.steps().enumerate() {
            let Some(shape) = step.weight_shape() else { continue };
            let name = |part| layer_name(v, n, l, part);
            if weights.is_f32() {
                net.extend(file.tensor::<f32>(&name("weight"), &shape)?);
            } else {
                net.extend(file.tensor::<i8>(&name("weight"), &shape)?.into_iter().map(f32::from));
            }
            net.extend(file.tensor::<f32>(&name("bias"), &shape[..1])?);
            if !weights.is_f32() {
                net.extend(file.tensor::<f32>(&name("scale"), &shape[..1])?);
            }
        }
        model.nets.push(net);
    }
    let threshold = (threshold.parse())
        .map_err(|_| damaged(format!("has a threshold of {}", quoted(&threshold))))?;
    Ok(ThresholdedModel { model, rule, threshold })
}

fn encode_stage(file: &mut Writer, k: usize, stage: &Stage) -> StageEntry {
    let mut put = |part: &str, shape: &[usize], values: &[f64]| {
        file.tensor(format!("stages.{k}.{part}"), shape, values);
    };
    let logits = stage.classifier.len();
    let read = stage.classifier[0].weights.len();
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
    let count = entries.len();
    let mut read = 0;
    let mut stages = Vec::new();
    for (k, StageEntry { sensor, columns, cost, logits }) in entries.into_iter().enumerate() {
        let mut take =
            |part: &str, shape: &[usize]| file.tensor::<f64>(&format!("stages.{k}.{part}"), shape);
        read += columns.len();
        if columns.is_empty() || logits > MOST_CLASSES {
            let problem =
                format!("stage {} has {} columns and {logits} logits", k + 1, columns.len());
            return Err(container::damaged(problem));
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
