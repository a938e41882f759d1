//! The stored form. docs/results.md describes each field.

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};

use crate::caller;
use crate::policy::{Certificate, Footprint};
use crate::report::classes::ClassFigures;
use crate::report::hull::{Point, budget_for};
use crate::report::plot::Mark;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Bracketing {
    pub settings: BracketingSettings,
    pub cloud: Cloud,
    pub results: Vec<PolicyRow>,
    pub diverged: Vec<Diverged>,
    /// The class pairs and seeds that `results` are the means of. One run of MNIST lists none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curves: Vec<Curve>,
    /// Usage against size, by rising size. Each entry defers less than those before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub front: Vec<Tradeoff>,
    /// Only a search has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    /// Only `engine fit` has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fit: Option<Fit>,
}

/// A local model's size, and its usage on validation rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tradeoff {
    pub parameters: usize,
    pub bytes: usize,
    /// Older files lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ram_bytes: Option<usize>,
    pub multiply_adds: usize,
    pub usage: f64,
}

impl Tradeoff {
    pub fn new(size: Footprint, usage: f64) -> Self {
        let Footprint { parameters, bytes, ram_bytes, multiply_adds } = size;
        Self { parameters, bytes, ram_bytes: Some(ram_bytes), multiply_adds, usage }
    }

    /// Those that defer less than all that have fewer bytes.
    pub fn front(mut all: Vec<Self>) -> Vec<Self> {
        all.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(a.usage.total_cmp(&b.usage)));
        all.dedup_by(|later, kept| later.usage >= kept.usage);
        all
    }
}

/// What a search under a budget was given, and did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    pub max_parameters: Option<usize>,
    pub max_bytes: Option<usize>,
    /// How many nets trained in each round, for one seed.
    pub nets: Vec<usize>,
    /// The agreement at which `front` gives the usage.
    pub front_target: f64,
    /// What an experiment used that its paper did not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub beyond_the_paper: Vec<String>,
    /// That paper's table.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paper: Vec<PaperRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PaperRow {
    pub method: String,
    pub target: f64,
    pub usage: f64,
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
    /// With no test rows, the figures are on these: `calibration` or `validation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub figures_on: Option<String>,
    /// The column whose groups stayed together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The policy's own weights at other thresholds, on the rows that the figures are on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curve: Vec<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub savings: Option<Savings>,
}

/// What a thousand test rows cost at the user's prices, and how much less that is than calling the
/// big model for each.
#[derive(Debug, Serialize, Deserialize)]
pub struct Savings {
    pub call_cost: f64,
    pub error_cost: f64,
    pub cost_per_thousand: f64,
    pub saving_per_thousand: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entrant {
    pub method: String,
    pub usage: f64,
}

/// One class pair, or one data set, at one seed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    /// It is written as in `0-3`.
    pub pair: Option<String>,
    pub seed: u64,
    pub data_sha256: String,
    /// Whether the images are the paper's.
    pub canonical: bool,
    pub cloud_accuracy: f64,
    pub results: Vec<PolicyRow>,
    pub diverged: Vec<Diverged>,
}

impl Part {
    pub fn row(&self, method: &str, target: f64) -> Option<&PolicyRow> {
        self.results.iter().find(|row| row.method == method && row.target == target)
    }

    pub fn name(&self) -> String {
        let pair = self.pair.as_ref().map_or(String::new(), |pair| format!("pair {pair}, "));
        format!("{pair}seed {}", self.seed)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BracketingSettings {
    pub quick: bool,
    pub methods: Vec<String>,
    pub targets: Vec<f64>,
    pub select: String,
    /// These two are for certified selection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calibration_rows: Option<usize>,
    pub fused: bool,
    /// Absent means f32.
    #[serde(skip_serializing_if = "Option::is_none")]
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
    /// The rows on which the chosen model trained again, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refit_rows: Option<usize>,
    pub test_rows: usize,
    pub data_dir: Option<String>,
    pub data_sha256: String,
    /// For ResNet-32: `published`, `file` or `trained`; and a SHA-256 of its weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud_weights: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud_sha256: Option<String>,
    /// If it was trained here. `cloud_epochs` are then those of the pair's head.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resnet_epochs: Option<usize>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cloud {
    pub accuracy: f64,
    pub parameters: usize,
    pub cached: bool,
}

/// One method at one target. The figures are on test data.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PolicyRow {
    pub method: String,
    pub target: f64,
    pub usage: f64,
    pub agreement: f64,
    /// The agreement on the rows that were answered locally, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_agreement: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub per_class: Vec<ClassFigures>,
    pub accuracy: f64,
    /// `None` if nothing is deferred.
    pub rol: Option<f64>,
    /// Only the two forms of bracketing have the field. It is null without a rival, or if nothing is deferred.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub gain: Option<Option<f64>>,
    /// The usage at which the method's curve has exactly the target as its test agreement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub equal_usage: Option<f64>,
    pub validation: Figures,
    pub candidates: usize,
    /// Empty if the policy always defers.
    pub models: Vec<Chosen>,
    /// Over several parts, it is the largest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Certificate>,
    pub published: Option<Published>,
    /// Present if the row is a mean over parts. It then lists no models.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
}

/// The sample standard deviations over the parts that have a row. They are 0 for one part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub parts: usize,
    pub usage: f64,
    pub agreement: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rol: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gain: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub equal_usage: Option<f64>,
}

/// The size of a policy's local models together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub parameters: usize,
    /// They are counted for one input.
    pub multiply_adds: usize,
    /// All constant data that the C header needs to decide, but for names. Older files lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<usize>,
    /// The C header's buffers for one input. Older files lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ram_bytes: Option<usize>,
}

impl From<Footprint> for Size {
    fn from(Footprint { parameters, multiply_adds, bytes, ram_bytes }: Footprint) -> Self {
        Self { parameters, multiply_adds, bytes: Some(bytes), ram_bytes: Some(ram_bytes) }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { parameters, multiply_adds, bytes, ram_bytes } = self;
        let flash = bytes.map_or(String::new(), |bytes| format!(" in {bytes} bytes"));
        let ram = ram_bytes.map_or(String::new(), |bytes| format!("{bytes} bytes of RAM and "));
        write!(
            out,
            "{parameters} parameters{flash}, with {ram}{multiply_adds} multiply-adds for a row"
        )
    }
}

/// Tells a null field from an absent one.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<f64>>, D::Error> {
    Option::deserialize(field).map(Some)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    pub usage: f64,
    pub agreement: f64,
}

impl Figures {
    pub(in crate::report) fn mark(&self, label: &str) -> Mark {
        Mark::new(self.agreement, self.usage, label)
    }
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Diverged {
    pub method: String,
    pub knob: String,
    pub epoch: usize,
}

/// `numerator / denominator`, if that is a number.
pub fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    Some(numerator / denominator).filter(|ratio| ratio.is_finite())
}

/// One method on one part. Its policies were chosen on validation data, and these are the corners
/// of their lower convex hull on test data, by rising usage. Mixing two reaches the line between.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Curve {
    pub method: String,
    pub pair: Option<String>,
    pub seed: u64,
    pub corners: Vec<Figures>,
}

impl Curve {
    pub fn usage_at(&self, agreement: f64) -> Option<f64> {
        let points =
            self.corners.iter().map(|at| Point { budget: at.usage, error: 1.0 - at.agreement });
        budget_for(&Vec::from_iter(points), 1.0 - agreement)
    }
}

impl Diverged {
    /// One note for each method.
    pub fn notes(diverged: &[Self]) -> Vec<String> {
        let note = |models: &[Self]| {
            let name = |model: &Self| format!("{} (epoch {})", model.knob, model.epoch);
            let cause = "the loss stopped being finite, so these models were left out of selection";
            let (list, fix) =
                (models.iter().map(name).join("; "), caller::choose(" Lower --rate.", ""));
            format!("{}: {cause}: {list}.{fix}", models[0].method)
        };
        diverged.chunk_by(|a, b| a.method == b.method).map(note).collect()
    }
}
