//! A run's results: the stored form, and the table that a person reads.

pub mod cascade;
pub mod constructions;
pub mod curves;
pub mod fit_cascade;
pub mod html;
pub mod page;
pub mod regions;
mod table;

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Deserializer, Serialize};

pub use curves::Curve;
pub use table::{duration, plain_table, render};

use crate::error::Error;
use crate::policy::Certificate;
use crate::progress::Stages;
use crate::runtime::Context;

/// The version of every JSON object that the engine writes. A new field keeps it; anything else
/// needs a new version, a migration, and a sample in `tests/fixtures`.
pub const FORMAT: u32 = 1;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `results.json`. docs/usage.md describes each field.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub version: String,
    pub experiment: String,
    pub device: String,
    pub hardware: String,
    pub threads: usize,
    pub seed: u64,
    pub settings: Settings,
    pub variants: BTreeMap<String, Vec<String>>,
    pub cloud: Cloud,
    pub seconds: BTreeMap<String, f64>,
    pub results: Vec<Row>,
    pub diverged: Vec<Diverged>,
    /// The class pairs and seeds that `results` are the means of. One run of MNIST lists none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curves: Vec<Curve>,
    /// Only `engine fit` has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit: Option<Fit>,
    /// What makes this again: a line for each run that was merged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    pub notes: Vec<String>,
    /// Under `--profile`, the costliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile: Vec<KernelTime>,
}

impl Report {
    /// With what was run, where, and for how long; and no results yet.
    pub fn blank(
        context: &Context,
        experiment: &str,
        (threads, seed): (usize, u64),
        settings: Settings,
        (stages, started): (&Stages, Instant),
    ) -> Self {
        let mut seconds = stages.totals();
        seconds.insert("total".into(), started.elapsed().as_secs_f64());
        Self {
            format: FORMAT,
            version: VERSION.into(),
            experiment: experiment.into(),
            device: context.device.label(),
            hardware: context.device.description(),
            threads,
            seed,
            settings,
            variants: context.variants_used(),
            cloud: Cloud { accuracy: 0.0, parameters: 0, cached: false },
            seconds,
            results: Vec::new(),
            diverged: Vec::new(),
            parts: Vec::new(),
            curves: Vec::new(),
            fit: None,
            command: None,
            notes: Vec::new(),
            profile: profile_of(context),
        }
    }
}

/// A user's table, and how the method was picked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fit {
    pub table: String,
    pub label: String,
    /// The column of true labels. Without one, accuracy is against the cloud's answers.
    pub truth: Option<String>,
    pub model: String,
    pub columns: Vec<String>,
    pub classes: Vec<String>,
    /// Each method's usage at the agreement that it would have to show, on validation rows that set
    /// none of its thresholds.
    pub contest: Vec<Entrant>,
    pub summary: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entrant {
    pub method: String,
    pub usage: f64,
}

/// One class pair, or one data set, at one seed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    /// As in `0-3`.
    pub pair: Option<String>,
    pub seed: u64,
    pub data_sha256: String,
    /// Whether the images are the paper's.
    pub canonical: bool,
    pub cloud_accuracy: f64,
    pub results: Vec<Row>,
    pub diverged: Vec<Diverged>,
}

impl Part {
    pub fn name(&self) -> String {
        let pair = self.pair.as_ref().map_or(String::new(), |pair| format!("pair {pair}, "));
        format!("{pair}seed {}", self.seed)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KernelTime {
    pub op: String,
    pub variant: String,
    pub calls: u64,
    pub seconds: f64,
}

/// What a context has timed, if it was asked to.
pub fn profile_of(context: &Context) -> Vec<KernelTime> {
    let times =
        context.profile.as_ref().map(|profile| profile.borrow().clone()).unwrap_or_default();
    let mut all = Vec::from_iter(times.into_iter().map(|((op, variant), (calls, seconds))| {
        KernelTime { op: op.into(), variant: variant.into(), calls, seconds }
    }));
    all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    all
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub quick: bool,
    pub methods: Vec<String>,
    pub targets: Vec<f64>,
    pub select: String,
    /// These two are for certified selection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration_rows: Option<usize>,
    pub fused: bool,
    /// Absent means f32.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<String>,
    pub epochs: usize,
    pub batch: usize,
    pub rate: f64,
    pub xi_values: usize,
    pub knob_values: usize,
    pub cloud_epochs: usize,
    pub cloud_rows: usize,
    pub train_rows: usize,
    pub validation_rows: usize,
    pub test_rows: usize,
    pub data_dir: Option<String>,
    pub data_sha256: String,
    /// For ResNet-32: `published`, `file` or `trained`; and a SHA-256 of its weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_weights: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_sha256: Option<String>,
    /// If it was trained here. `cloud_epochs` are then those of the pair's head.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resnet_epochs: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Cloud {
    pub accuracy: f64,
    pub parameters: usize,
    pub cached: bool,
}

/// One method at one target. The figures are on test data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub method: String,
    pub target: f64,
    pub usage: f64,
    pub agreement: f64,
    pub accuracy: f64,
    /// `None` if nothing is deferred.
    pub rol: Option<f64>,
    /// Only the two forms of bracketing have the field. It is null without a rival, or if nothing is deferred.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub gain: Option<Option<f64>>,
    /// The usage at which the method's curve has exactly the target as its test agreement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub equal_usage: Option<f64>,
    pub validation: Figures,
    pub candidates: usize,
    /// Empty if the policy always defers.
    pub models: Vec<Chosen>,
    /// Over several parts, the largest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Certificate>,
    pub published: Option<Published>,
    /// Present if the row is a mean over parts. It then lists no models.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
}

/// The sample standard deviations over the parts that have a row. They are 0 for one part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub parts: usize,
    pub usage: f64,
    pub agreement: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rol: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gain: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub equal_usage: Option<f64>,
}

/// Of a policy's local models together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub parameters: usize,
    /// For one input.
    pub multiply_adds: usize,
}

fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<f64>>, D::Error> {
    Option::deserialize(field).map(Some)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub usage: f64,
    pub agreement: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {
    pub usage: f64,
    /// The paper gives none for a single class pair.
    pub agreement: Option<f64>,
    pub gain: Option<f64>,
    /// Present if the usage is a mean, whose inverse is not the mean ROL.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub rol: Option<Option<f64>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chosen {
    pub knob: String,
    /// `None` if the model always fires.
    pub threshold: Option<f64>,
}

/// A model that was left out of selection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diverged {
    pub method: String,
    pub knob: String,
    pub epoch: usize,
}

pub fn to_json(value: &impl Serialize) -> crate::error::Result<String> {
    let text =
        serde_json::to_string_pretty(value).map_err(|error| Error::Failed(error.to_string()))?;
    Ok(text + "\n")
}

/// `numerator / denominator`, if that is a number.
pub fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    Some(numerator / denominator).filter(|ratio| ratio.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_opens_whole() {
        for text in [
            include_str!("../../tests/fixtures/results-format-1.json"),
            include_str!("../../tests/fixtures/results-format-1-pairs.json"),
            include_str!("../../tests/fixtures/results-format-1-certified.json"),
            include_str!("../../tests/fixtures/fit-format-1.json"),
        ] {
            let report: Report = serde_json::from_str(text).unwrap();
            let stored: serde_json::Value = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_value(&report).unwrap(), stored);
            assert!(render(&report).contains(&report.results[0].method));
        }
    }
}
