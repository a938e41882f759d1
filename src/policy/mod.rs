//! The policy that users ship: deciding rows on the host, its file, and its C header.
//!
//! The header repeats this module's arithmetic operation by operation. A change to the order of a
//! sum here needs the same change under `c/`, and changes what files already saved decide.

mod arithmetic;
mod c;
mod cascade;
mod container;
mod file;
mod model;
#[cfg(test)]
mod tests;
mod voice;

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::c::Prefix;
pub(crate) use self::cascade::{Cascade, Gate, Linear, Stage};
pub(crate) use self::model::{Layer, Model, Scratch};
pub(crate) use self::voice::{ScoreRule, ThresholdedModel};
use crate::error::{Error, Result};
use crate::store::write_atomically;

pub(crate) const MOST_CLASSES: usize = 255;
const MOST_VOICES: usize = 1024;

/// A local model with the rule that says when it answers and when it defers, or a sensor cascade.
#[derive(Clone, Debug)]
pub struct Policy {
    columns: Vec<String>,
    classes: Vec<String>,
    scaling: Scaling,
    rule: Rule,
    about: About,
}

/// What a policy does with one row.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// An index into [`Policy::classes`], or `None` to defer.
    pub answer: Option<usize>,
    /// For a cascade: how many sensors it read, from 1.
    pub stage: Option<usize>,
    /// For a cascade: what those sensors cost together.
    pub cost: Option<f64>,
}

/// With probability `1 - delta`, the policy's true agreement is at least `target`, on inputs that
/// are drawn as its calibration rows were. A deferred input agrees.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Certificate {
    /// The agreement that is promised.
    pub target: f64,
    /// The chance that the promise is false.
    pub delta: f64,
    /// How many calibration rows there were.
    pub rows: usize,
    /// On how many of them the policy gave another answer than the big model.
    pub disagreements: usize,
}

/// Where a policy came from. None of it changes a decision.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct About {
    pub method: String,
    /// The experiment or the table.
    pub source: String,
    pub target: Option<f64>,
    pub certificate: Option<Certificate>,
    pub settings: serde_json::Value,
}

/// For each column. A model sees `(x - centre) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scaling {
    pub centre: Vec<f32>,
    pub scale: Vec<f32>,
}

impl Scaling {
    /// `x * scale + shift` for every column.
    pub fn uniform(columns: usize, scale: f32, shift: f32) -> Self {
        Self { centre: vec![(0.0 - shift) / scale; columns], scale: vec![scale; columns] }
    }

    pub fn apply(&self, raw: &[f32], out: &mut [f32]) {
        assert!(raw.len() == self.centre.len() && out.len() == raw.len());
        for (((out, x), centre), scale) in
            out.iter_mut().zip(raw).zip(&self.centre).zip(&self.scale)
        {
            *out = (x - centre) * scale;
        }
    }

    fn one(&self, raw: &[f32], column: usize) -> f32 {
        (raw[column] - self.centre[column]) * self.scale[column]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rule {
    /// Answers where exactly one fires and no confidence is NaN. With none it always defers.
    Voices(Vec<ThresholdedModel>),
    Cascade(Cascade),
}

/// The error says what is wrong with a policy, as a clause.
type Checked<T = ()> = std::result::Result<T, String>;

fn require(holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(problem()) }
}

/// Does not stop early, so that it is vectorised.
fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}

/// Text from a file, made short and safe for a terminal.
fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(100)))
}

impl Policy {
    pub(crate) fn new(
        columns: Vec<String>,
        classes: Vec<String>,
        scaling: Scaling,
        rule: Rule,
        about: About,
    ) -> Result<Self> {
        (Self { columns, classes, scaling, rule, about }.checked())
            .map_err(|problem| Error::Failed(format!("the policy cannot be made: {problem}.")))
    }

    /// Whatever passes can decide any row, and be exported, without a panic.
    fn checked(mut self) -> Checked<Self> {
        let (columns, classes) = (self.columns.len(), self.classes.len());
        require(columns > 0, || "it has no columns".into())?;
        require((2..=MOST_CLASSES).contains(&classes), || {
            format!("it needs 2 to {MOST_CLASSES} classes, and has {classes}")
        })?;
        for (kind, names) in [("column", &self.columns), ("class", &self.classes)] {
            let mut seen = BTreeSet::new();
            if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
                return Err(format!("it has the {kind} {} twice", quoted(name)));
            }
        }
        for (kind, values) in [("centre", &self.scaling.centre), ("scale", &self.scaling.scale)] {
            require(values.len() == columns, || {
                format!("it has {} {kind}s for {columns} columns", values.len())
            })?;
            if let Some(at) = values.iter().position(|value| !value.is_finite()) {
                return Err(format!("the {kind} of {} is not finite", quoted(&self.columns[at])));
            }
        }
        let share = |value: f64| (0.0..=1.0).contains(&value);
        require(self.about.target.is_none_or(share), || "its target is not within 0 to 1".into())?;
        let sound = |c: Certificate| share(c.target) && share(c.delta) && c.disagreements <= c.rows;
        require(self.about.certificate.is_none_or(sound), || {
            "its certificate's figures are out of range".into()
        })?;
        match &mut self.rule {
            Rule::Voices(voices) => {
                require(voices.len() <= MOST_VOICES, || {
                    format!("it has over {MOST_VOICES} voices")
                })?;
                for (v, voice) in voices.iter().enumerate() {
                    voice
                        .check(columns, classes)
                        .map_err(|problem| format!("voice {v} {problem}"))?;
                }
            }
            Rule::Cascade(cascade) => cascade.complete(columns, classes)?,
        }
        Ok(self)
    }

    /// Reads a `policy.safetensors`.
    ///
    /// # Errors
    /// If the file cannot be read, is damaged, is not a policy, or is of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        (container::read(path).and_then(|bytes| file::decode(&bytes)))
            .map_err(|refusal| Error::file(path, refusal.problem, refusal.fix))
    }

    /// Writes the policy as safetensors. A crash leaves the old file or the new, never a part.
    ///
    /// # Errors
    /// If the file cannot be written, or would be too large to load.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let fix = "Choose a folder that can be written, on a disk with room.";
        write_atomically(path.as_ref(), &self.to_bytes()?, fix)
    }

    /// The same policy always gives the same bytes.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        file::encode(self, env!("CARGO_PKG_VERSION"))
    }

    /// The names of a row's values, in the order that [`Self::decide`] takes them.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The names of the answers.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The promise about agreement, if the policy was certified.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.about.certificate.as_ref()
    }

    pub(crate) fn is_cascade(&self) -> bool {
        matches!(self.rule, Rule::Cascade(_))
    }

    /// Decides one row of raw values, in the order of [`Self::columns`].
    ///
    /// It defers where a value or a score is NaN or infinite. A cascade looks only at the columns
    /// of the sensors that it reads.
    ///
    /// # Errors
    /// If the row does not have one value for each column.
    pub fn decide(&self, row: &[f32]) -> Result<Decision> {
        self.decider().decide(row)
    }

    /// The parameters of its voices, and their multiply-adds for one row.
    pub(crate) fn size(&self) -> [usize; 2] {
        let Rule::Voices(voices) = &self.rule else { return [0; 2] };
        let nets = || voices.iter().flat_map(|voice| voice.model.nets.iter().map(|_| &voice.model));
        let steps = || nets().flat_map(Model::steps);
        let products = steps().map(|step| step.weights * step.output[1] * step.output[2]);
        [steps().map(|step| step.weights + step.biases).sum(), products.sum()]
    }

    pub(crate) fn decider(&self) -> Decider<'_> {
        let (scaled, heads, logits) = Default::default();
        Decider { policy: self, scaled, heads, logits, scratch: Scratch::default() }
    }

    /// A C99 header with no dependency, whose `int policy_decide(const float *x)` decides as
    /// [`Self::decide`] does: it gives the class's index, or -1 to defer.
    pub fn to_c(&self) -> String {
        self.to_c_with(&Prefix::default())
    }

    pub(crate) fn to_c_with(&self, prefix: &Prefix) -> String {
        c::header(self, prefix)
    }
}

/// Decides row after row in the same memory.
pub(crate) struct Decider<'a> {
    policy: &'a Policy,
    scaled: Vec<f32>,
    heads: Vec<f32>,
    logits: Vec<f64>,
    scratch: Scratch,
}

impl Decider<'_> {
    pub fn decide(&mut self, row: &[f32]) -> Result<Decision> {
        let Policy { columns, scaling, rule, .. } = self.policy;
        if row.len() != columns.len() {
            return Err(Error::Failed(format!(
                "the row has {} values, and the policy takes {}. Give one for each of its columns, \
                 in their order.",
                row.len(),
                columns.len()
            )));
        }
        Ok(match rule {
            Rule::Voices(voices) => {
                self.scaled.resize(row.len(), 0.0);
                scaling.apply(row, &mut self.scaled);
                Decision { answer: self.vote(voices), stage: None, cost: None }
            }
            Rule::Cascade(cascade) => cascade.decide(
                |column| scaling.one(row, column),
                &mut self.scaled,
                &mut self.logits,
            ),
        })
    }

    fn vote(&mut self, voices: &[ThresholdedModel]) -> Option<usize> {
        // A ReLU could hide an infinity, and pooling drops an odd edge.
        if !all_finite(&self.scaled) {
            return None;
        }
        let mut given = None;
        for voice in voices {
            voice.model.heads(&self.scaled, &mut self.scratch, &mut self.heads);
            let (confidence, answer) = voice.offer.of(&self.heads);
            let fires = confidence > voice.threshold;
            if confidence.is_nan() || fires && given.replace(usize::from(answer)).is_some() {
                return None;
            }
        }
        given
    }
}
