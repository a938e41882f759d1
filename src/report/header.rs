//! What every kind of results has in common: the header of its file, and the end of its document.

use std::collections::BTreeMap;
use std::panic::RefUnwindSafe;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::document::{Block, Document, cells, duration, fixed, headed};
use crate::error::{Error, Result};
use crate::note::Note;
use crate::progress::Progress;
use crate::runtime::Context;

/// The version of every JSON object that the engine writes. A new field keeps it; anything else
/// needs a new version, a migration, and a sample in `tests/fixtures`.
pub const FORMAT: u32 = 1;
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The contents of files, by their paths in the folder of results.
pub type Files = Vec<(String, Vec<u8>)>;

/// `results.json`. docs/results.md describes each field.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report<T> {
    #[serde(flatten)]
    pub header: Header,
    #[serde(flatten)]
    pub body: T,
}

/// One kind of results.
pub trait Body: Serialize + Send + Sync + RefUnwindSafe + 'static {
    /// Describes the results. The notes, the times and the command are added after it.
    fn document(&self, header: &Header) -> Document;

    /// The curves, as files for other tools.
    fn curve_files(&self) -> Files {
        Vec::new()
    }
}

/// Results that have only their header.
impl Body for () {
    fn document(&self, _: &Header) -> Document {
        Document::default()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub version: String,
    pub experiment: String,
    pub device: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hardware: String,
    pub threads: usize,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variants: BTreeMap<String, Vec<String>>,
    pub seconds: BTreeMap<String, f64>,
    /// What makes these results again, with a line for each run that was merged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The other files that were written in its folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    #[serde(flatten, with = "crate::note::stored")]
    pub notes: Vec<Note>,
    /// Under `--profile`, each kernel's time, with the costliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profile: Vec<KernelTime>,
    /// Under `--profile`, the rest of the run's time: each stage's outside the kernels, `startup`
    /// for opening the device and tuning, and `other` for what lies between the stages.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_seconds: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelTime {
    pub op: String,
    pub variant: String,
    pub calls: u64,
    pub seconds: f64,
    /// The same for each shape that it ran at. Older files have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<ShapeTime>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShapeTime {
    pub shape: String,
    pub calls: u64,
    pub seconds: f64,
    /// `None` for an op that arithmetic does not dominate.
    pub gflops: Option<f64>,
}

impl Header {
    /// For work that has just ended, and that used no device.
    pub fn on_host(experiment: &str, threads: usize, seed: u64, progress: &Progress) -> Self {
        Self {
            format: FORMAT,
            version: VERSION.into(),
            experiment: experiment.into(),
            device: "cpu".into(),
            threads,
            seed,
            seconds: progress.seconds(),
            command: crate::caller::command(),
            ..Self::default()
        }
    }

    /// Adds the device, and what ran on it.
    pub fn on_device(self, context: &Context, progress: &Progress) -> Self {
        let times = context.profile.iter().flat_map(|profile| profile.borrow().clone());
        let profile = times.map(|((op, variant), shapes)| {
            let shapes = shapes.into_iter().map(|(work, (calls, seconds))| ShapeTime {
                shape: work.sizes.iter().join("x"),
                calls,
                seconds,
                gflops: Some(calls as f64 * work.flops as f64 / seconds / 1e9)
                    .filter(|rate| rate.is_normal()),
            });
            let shapes = shapes.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect_vec();
            KernelTime {
                op: op.into(),
                variant: variant.into(),
                calls: shapes.iter().map(|shape| shape.calls).sum(),
                seconds: shapes.iter().map(|shape| shape.seconds).sum(),
                shapes,
            }
        });
        let profile = profile.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect_vec();
        let mut host_seconds = BTreeMap::new();
        if context.profile.is_some() {
            host_seconds = progress.host_seconds();
            let kernels = profile.iter().map(|kernel| &kernel.seconds);
            let other = self.seconds["total"] - kernels.chain(host_seconds.values()).sum::<f64>();
            host_seconds.insert("other".into(), other.max(0.0));
            host_seconds.insert("startup".into(), context.startup_seconds);
        }
        Self {
            device: context.device.label(),
            hardware: context.device.description(),
            variants: context.variants_used(),
            profile,
            host_seconds,
            ..self
        }
    }

    /// Adds the notes, the times and the command to a body's document. `pictures` go on the page,
    /// after the body's own details.
    pub(super) fn completed(&self, mut document: Document, pictures: &[Block]) -> Document {
        let notes = self.notes.iter().map(headed);
        document.body.extend([Block::Text(notes.collect()), Block::line(self.times())]);
        document.body.extend((!self.profile.is_empty()).then(|| self.profile_table()));
        document.details.extend_from_slice(pictures);
        if let Some(command) = &self.command {
            document.details.extend([Block::heading("To reproduce"), Block::Code(command.clone())]);
        }
        document
    }

    /// `which` names the seeds or parts.
    pub(super) fn title(&self, quick: bool, which: &str) -> String {
        let Self { experiment, device, hardware, .. } = self;
        let quick = if quick { " (quick)" } else { "" };
        let hardware = if hardware.is_empty() { String::new() } else { format!(" ({hardware})") };
        format!("{experiment}{quick}, {which}, on {device}{hardware}")
    }

    /// The stages in the order in which they run. A cascade's methods go with `bounded`.
    fn times(&self) -> String {
        let order = "data resnet features cloud answers classifiers sweep warm-sweep alternation bounded search selection total";
        let place = |stage: &str| order.find(stage).or(order.find("bounded"));
        let stages = self.seconds.iter().sorted_by_key(|(stage, _)| place(stage));
        format!("Seconds: {}", stages.map(|(stage, time)| format!("{stage} {time:.1}")).join(", "))
    }

    fn profile_table(&self) -> Block {
        let host: f64 = self.host_seconds.values().sum();
        let total = host + self.profile.iter().map(|kernel| kernel.seconds).sum::<f64>();
        let share = |seconds: f64| format!("{:.1}%", 100.0 * seconds / total);
        let mut lines = Vec::new();
        for KernelTime { op, variant, calls, seconds, shapes } in &self.profile {
            let line = |shape: &str, calls: u64, seconds: f64, gflops: Option<f64>| {
                let each = duration(seconds / calls as f64);
                let (time, rate) = (duration(seconds), fixed(gflops, 1));
                cells![op, variant, shape, calls, time, each, rate, share(seconds)]
            };
            lines.extend(shapes.is_empty().then(|| line("", *calls, *seconds, None)));
            lines.extend(shapes.iter().map(|at| line(&at.shape, at.calls, at.seconds, at.gflops)));
        }
        let stages = self.host_seconds.iter().sorted_by(|a, b| b.1.total_cmp(a.1));
        let stages = stages.map(|(stage, &seconds)| (stage.as_str(), seconds));
        let on_host = stages.chain((host > 0.0).then_some(("in all", host)));
        let on_host = on_host.map(|(stage, seconds)| {
            cells!["(host)", stage, "", "", duration(seconds), "", "", share(seconds)]
        });
        let header =
            cells!["kernel", "variant", "shape", "calls", "time", "each", "GFLOP/s", "share"];
        Block::table(header, lines.into_iter().chain(on_host), 3)
    }
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value);
    Ok(text.map_err(|error| Error::Failed(error.to_string()))? + "\n")
}
