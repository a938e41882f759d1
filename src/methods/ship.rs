//! The end of the pipeline: it certifies a shortlist, makes the policies, and measures them.

use std::borrow::Cow;

use itertools::Itertools;

use crate::certify::binomial::Promise;
use crate::certify::{Choice, Goal, Scheme, ScoreTable, Shortlist, Tally, TrainedModels, accuracy};
use crate::error::Result;
use crate::ops::batch;
use crate::ops::host::Host;
use crate::policy::{
    About, Certificate, Policy, Preprocessing, RowScorer, Rule, Scaling, ThresholdedModel, Usage,
};
use crate::report::bracketing::{Chosen, Curve, Figures, Part, PolicyRow, ratio};
use crate::report::classes::ClassFigures;
use crate::tables::{Labelled, Row, SparseRows};

/// Rows as a user would give them to a policy, one after another.
#[derive(Clone, Copy)]
pub enum RawRows<'a> {
    Bytes(&'a [u8]),
    Floats(&'a [f32]),
    Sparse(&'a SparseRows),
}

impl<'a> RawRows<'a> {
    pub fn of(table: &'a Labelled) -> Self {
        table.sparse.as_ref().map_or(Self::Floats(&table.values), Self::Sparse)
    }

    /// A row of so many columns, which may be in `room`.
    pub fn row<'r>(self, row: usize, width: usize, room: &'r mut Vec<f32>) -> Row<'r>
    where
        'a: 'r,
    {
        match self {
            Self::Bytes(all) => {
                room.clear();
                room.extend(all[row * width..][..width].iter().map(|&byte| f32::from(byte)));
                Row::Dense(room)
            }
            Self::Floats(all) => Row::Dense(&all[row * width..][..width]),
            Self::Sparse(all) => Row::Sparse(all.row(row)),
        }
    }
}

/// What a policy reads.
#[derive(Clone)]
pub struct Features<'a> {
    /// The name of the experiment or the table.
    pub source: String,
    pub columns: Cow<'a, [String]>,
    /// These two lead from a raw row to what the models were trained on.
    pub preprocessing: Preprocessing,
    pub scaling: Scaling,
    /// The rows that a [`HeldOut`] numbers.
    pub raw: RawRows<'a>,
}

impl<'a> Features<'a> {
    /// For images of so many bytes, which are all scaled alike.
    pub fn of_pixels(
        source: &str,
        width: usize,
        scaling: batch::Scaling,
        pixels: &'a [u8],
    ) -> Self {
        let scaling = Scaling::uniform(width, scaling.scale, scaling.shift);
        let (columns, raw) = (Policy::numbered(width).into(), RawRows::Bytes(pixels));
        Self {
            source: source.into(),
            columns,
            preprocessing: Preprocessing::default(),
            scaling,
            raw,
        }
    }

    /// Scores these models exactly as a policy would.
    pub fn exact_scores(
        &self,
        host: &Host<'_>,
        trained: &TrainedModels,
        rows: &HeldOut,
        models: impl Iterator<Item = usize>,
    ) -> ScoreTable {
        const CHUNK: usize = 64;
        let used = models.unique().map(|number| (number, &trained.models[number])).collect_vec();
        let width = self.columns.len();
        let chunks = host.map(rows.rows.chunks(CHUNK), CHUNK * width * used.len(), |rows| {
            let room = &mut Vec::new();
            let mut scorer = RowScorer::new(&self.preprocessing, &self.scaling, width);
            let mut scores = Vec::with_capacity(rows.len() * used.len());
            for &row in rows {
                scorer.load(self.raw.row(row as usize, width, room));
                for (number, model) in &used {
                    scorer.score(model, trained.rules[*number], &mut scores);
                }
            }
            scores
        });
        let mut by_model = vec![(Vec::new(), Vec::new()); trained.models.len()];
        for (score, (number, _)) in chunks.into_iter().flatten().zip(used.iter().cycle()) {
            by_model[*number].extend([score]);
        }
        ScoreTable::new(rows.cloud.clone(), by_model)
    }
}

/// Rows that training has not seen.
#[derive(Clone, Default)]
pub struct HeldOut {
    pub rows: Vec<u32>,
    pub cloud: Vec<u16>,
    /// The true labels, if they are known.
    pub labels: Option<Vec<u16>>,
}

impl HeldOut {
    pub fn subset(&self, places: &[usize]) -> Self {
        let of = |all: &Vec<u16>| places.iter().map(|&at| all[at]).collect();
        let rows = places.iter().map(|&at| self.rows[at]).collect();
        Self { rows, cloud: of(&self.cloud), labels: self.labels.as_ref().map(of) }
    }

    /// The accuracy of these decisions, with the cloud answering what is deferred.
    pub fn accuracy(&self, decisions: &[Option<u16>]) -> f64 {
        accuracy(decisions, &self.cloud, self.labels.as_ref().unwrap_or(&self.cloud))
    }
}

/// A class pair or a seed, whose models share launches with those of the others.
#[derive(Clone, Default)]
pub struct Group {
    pub pair: Option<String>,
    pub seed: u64,
    pub classes: Vec<String>,
    pub data_sha256: String,
    /// Whether the data are the paper's.
    pub canonical: bool,
    pub calibration: HeldOut,
    pub test: HeldOut,
    /// What its policies record of how they were made.
    pub settings: serde_json::Value,
}

impl Group {
    /// Its part of the results, as yet with no rows.
    pub(super) fn part(&self) -> Part {
        Part {
            pair: self.pair.clone(),
            seed: self.seed,
            data_sha256: self.data_sha256.clone(),
            canonical: self.canonical,
            cloud_accuracy: self.test.accuracy(&vec![None; self.test.rows.len()]),
            results: Vec::new(),
            diverged: Vec::new(),
        }
    }
}

/// A policy, and how it fares on its group's test rows.
pub struct Shipped {
    pub policy: Policy,
    pub row: PolicyRow,
    /// The confidence of each of the policy's models, as `[row][model]`.
    pub scores: Vec<f32>,
    pub decisions: Vec<Option<u16>>,
}

pub struct Shipper<'a> {
    pub host: &'a Host<'a>,
    pub features: &'a Features<'a>,
    pub goal: &'a Goal,
    pub group: &'a Group,
    pub trained: &'a TrainedModels,
}

impl Shipper<'_> {
    /// Makes a policy for each target, and the method's curve. A certificate, and the figures that
    /// go with one, always come from the policy's own arithmetic. Other figures come from the
    /// device's scores of the test rows, if there are those.
    pub fn ship(
        &self,
        shortlist: &Shortlist,
        on_device: Option<ScoreTable>,
    ) -> Result<(Vec<Shipped>, Curve)> {
        let Shortlist { front, choices, .. } = shortlist;
        let &Self { host, features, goal, group, trained } = self;
        let (chosen, certificates): (Vec<_>, Vec<_>) = if goal.is_certified() {
            let calibration =
                features.exact_scores(host, trained, &group.calibration, picked(choices));
            let always_defer = || Choice::always_defer(shortlist.validation_rows, choices.len());
            let certify = |promise: Promise| {
                let (choice, certificate) =
                    goal.certify(promise, choices, &calibration, group.classes.len()).unzip();
                (choice.unwrap_or_else(always_defer), certificate)
            };
            goal.targets.iter().filter_map(|&target| goal.promise(target)).map(certify).unzip()
        } else {
            choices.iter().map(|choice| (choice.clone(), None)).unzip()
        };
        let test = on_device.filter(|_| !goal.is_certified()).unwrap_or_else(|| {
            features.exact_scores(host, trained, &group.test, picked(front).chain(picked(&chosen)))
        });
        let traced = front.iter().chain(chosen.iter().filter(|_| shortlist.curve_has_policies));
        let curve =
            Curve { pair: group.pair.clone(), seed: group.seed, ..trained.curve(traced, &test) };

        let mut all = Vec::new();
        for ((&target, choice), certificate) in goal.targets.iter().zip(&chosen).zip(certificates) {
            let picks = &choice.candidate.picks;
            let mut policy = self.policy(choice, target, certificate)?;
            let decisions = test.decide(&choice.candidate);
            let share = Tally::of(&decisions, &test.cloud).usage();
            policy.about.usage = (test.rows() > 0).then_some(Usage { share, rows: test.rows() });
            let row = PolicyRow {
                equal_usage: curve.usage_at(target),
                ..self.row(choice, target, &policy, &decisions)
            };
            let scores = (0..test.rows())
                .cartesian_product(picks)
                .map(|(at, pick)| test.confidence[pick.model][at]);
            all.push(Shipped { policy, row, scores: scores.collect(), decisions });
        }
        Ok((all, curve))
    }

    fn policy(
        &self,
        choice: &Choice,
        target: f64,
        certificate: Option<Certificate>,
    ) -> Result<Policy> {
        let models = choice.candidate.picks.iter().map(|pick| ThresholdedModel {
            model: self.trained.models[pick.model].clone(),
            rule: self.trained.rules[pick.model],
            threshold: pick.threshold,
        });
        let policy = Policy {
            columns: self.features.columns.to_vec(),
            classes: self.group.classes.clone(),
            preprocessing: self.features.preprocessing.clone(),
            scaling: self.features.scaling.clone(),
            rule: Rule::Models(models.collect()),
            file: None,
            about: About {
                method: self.trained.method.into(),
                source: self.features.source.clone(),
                target: Some(target),
                certificate,
                settings: self.group.settings.clone(),
                ..About::default()
            },
        };
        policy.validated()
    }

    fn row(
        &self,
        choice: &Choice,
        target: f64,
        policy: &Policy,
        decisions: &[Option<u16>],
    ) -> PolicyRow {
        let tally = Tally::of(decisions, &self.group.test.cloud);
        let models = choice.candidate.picks.iter().map(|pick| Chosen {
            knob: self.trained.labels[pick.model].clone(),
            threshold: pick.threshold.is_finite().then_some(pick.threshold.into()),
        });
        PolicyRow {
            method: self.trained.method.into(),
            target,
            usage: tally.usage(),
            agreement: tally.agreement(),
            local_agreement: ratio((tally.local - tally.wrong) as f64, tally.local as f64),
            per_class: ClassFigures::of(&self.group.classes, decisions, &self.group.test.cloud),
            accuracy: self.group.test.accuracy(decisions),
            rol: ratio(1.0, tally.usage()),
            // The gain is null until there are rivals to set beside it.
            gain: (self.trained.scheme == Scheme::Brackets).then_some(None),
            validation: Figures {
                usage: choice.validation.usage(),
                agreement: choice.validation.agreement(),
            },
            candidates: choice.candidates,
            models: models.collect(),
            size: Some(policy.footprint().into()),
            certificate: policy.certificate().copied(),
            ..PolicyRow::default()
        }
    }
}

/// The models that these choices pick.
fn picked(choices: &[Choice]) -> impl Iterator<Item = usize> {
    choices.iter().flat_map(|choice| &choice.candidate.picks).map(|pick| pick.model)
}
