//! Which tensors and metadata hold a policy. docs/policy.md describes it.

use std::fs::File;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cascade::{Cascade, Gate, Linear, Stage};
use super::check::quoted;
use super::container::{self, Reader, Writer};
use super::model::{Model, Tensors};
use super::parts::{About, Policy, Rule};
use super::preprocessing::{Column, Preprocessing};
use super::thresholded::ThresholdedModel;
use crate::error::{Parsed, Result};
use crate::ops::select::ScoreRule;
use crate::store::{read_limited, sha256, write_atomically};
use crate::tables::{Categories, MOST_CLASSES};

impl Policy {
    /// Reads a `policy.safetensors`.
    ///
    /// # Errors
    /// If the file cannot be read, is damaged, is not a policy, or is of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || decode(&read_limited(File::open(path)?, container::LARGEST_FILE as u64)?);
        read().map_err(|refusal| refusal.error(path))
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
        encode(self)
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
        let Some((_, hash)) = &self.file else { return Ok(sha256(&[&self.to_bytes()?])) };
        Ok(hash.clone())
    }
}

#[derive(Serialize, Deserialize)]
struct ColumnEntry {
    categories: Vec<String>,
    fill: Option<f32>,
    /// A file may lack them where they follow from the names.
    codes: Option<Vec<f32>>,
}

/// The file calls a thresholded model a voice, and its score rule an offer.
#[derive(Serialize, Deserialize)]
struct ModelEntry {
    #[serde(flatten)]
    model: Model,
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

/// `json!` widens each f32, so that a reader that parses doubles gets the very same number.
fn encode(policy: &Policy) -> Result<Vec<u8>> {
    let Policy { columns, classes, preprocessing, scaling, rule, about, .. } = policy;
    let mut file = Writer::default();
    file.text("version", env!("CARGO_PKG_VERSION"));
    file.text("columns", json!(columns));
    file.text("classes", json!(classes));
    file.text("scaling", json!(scaling));
    file.text("method", &about.method);
    file.text("source", &about.source);
    file.text("target", json!(about.target));
    file.text("certificate", json!(about.certificate));
    file.text("settings", &about.settings);
    let encoding = preprocessing.encoding.iter().map(|Column { categories, fill }| ColumnEntry {
        categories: categories.names().into(),
        fill: *fill,
        codes: Some(categories.codes().into()),
    });
    for (key, value) in [
        ("usage", json!(about.usage)),
        ("class_type", json!(about.class_type)),
        ("group", json!(about.group)),
        ("fingerprints", json!(about.fingerprints)),
        ("encoding", json!(Vec::from_iter(encoding))),
        ("selection", json!(preprocessing.selection)),
        ("guard", json!(preprocessing.guard)),
    ] {
        if !value.is_null() && value != json!([]) {
            file.text(key, value);
        }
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
    let scaling = file.json("scaling")?;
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
        let codes = codes.unwrap_or_else(|| Categories::unlisted_codes(&categories));
        Column { categories: Categories::with_codes(categories, codes), fill }
    };
    let preprocessing = Preprocessing {
        encoding: file.optional::<Vec<_>>("encoding")?.into_iter().map(column).collect(),
        selection: file.optional("selection")?,
        guard: file.optional("guard")?,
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
        model: Model { layers: model.layers.clone(), nets: Vec::new(), ..*model },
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
    let ModelEntry { mut model, nets, rule, threshold } = entry;
    let damaged = |problem: String| container::damaged(format!("model {v} {problem}"));
    model.check_layers(columns).map_err(damaged)?;
    if nets > 2 {
        return Err(damaged(format!("has {nets} nets")));
    }
    for n in 0..nets {
        let mut net = Vec::new();
        for (l, step) in model.steps().enumerate() {
            let Some(shape) = step.weight_shape() else { continue };
            let name = |part| layer_name(v, n, l, part);
            if model.weights.is_f32() {
                net.extend(file.tensor::<f32>(&name("weight"), &shape)?);
            } else {
                net.extend(file.tensor::<i8>(&name("weight"), &shape)?.into_iter().map(f32::from));
            }
            net.extend(file.tensor::<f32>(&name("bias"), &shape[..1])?);
            if step.scales > 0 {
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
    let Stage { sensor, columns, cost, classifier, gate } = stage;
    let mut put = |part: &str, shape: &[usize], values: &[f64]| {
        file.tensor(format!("stages.{k}.{part}"), shape, values);
    };
    let logits = classifier.len();
    let read = classifier[0].weights.len();
    let weights = Vec::from_iter(classifier.iter().flat_map(|class| &class.weights).copied());
    let biases = Vec::from_iter(classifier.iter().map(|class| class.bias));
    put("classifier.weight", &[logits, read], &weights);
    put("classifier.bias", &[logits], &biases);
    if let Some(gate) = gate {
        put("gate.weight", &[read], &gate.linear.weights);
        put("gate.bias", &[1], &[gate.linear.bias]);
        put("gate.confidence", &[1], &[gate.confidence]);
    }
    StageEntry { sensor: sensor.clone(), columns: columns.clone(), cost: *cost, logits }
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
            let weights = take("gate.weight", &[read])?;
            let linear = Linear { weights, bias: take("gate.bias", &[1])?[0] };
            Some(Gate { linear, confidence: take("gate.confidence", &[1])?[0] })
        } else {
            None
        };
        stages.push(Stage { sensor, columns, cost, classifier, gate });
    }
    Ok(Cascade { stages })
}
