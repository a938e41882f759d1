//! What a choice becomes, in the experiments and in `fit` alike: a policy, a row of the table, a
//! curve, and files for other tools.

use crate::bracketing::methods::{Fitted, Method};
use crate::bracketing::select::{Candidate, Choice, Family, ScoreTable, Tally, accuracy};
use crate::cascade::hull::{Point, lower_hull};
use crate::data::npy;
use crate::error::Result;
use crate::policy::{About, Certificate, Model, Policy, Rule, Scaling, ThresholdedModel};
use crate::report::{Chosen, Curve, Diverged, Figures, Row, Size, ratio};

/// By their paths in the results' folder.
#[derive(Default)]
pub struct Files(pub Vec<(String, Vec<u8>)>);

impl Files {
    pub fn add(&mut self, path: impl Into<String>, bytes: impl Into<Vec<u8>>) {
        self.0.push((path.into(), bytes.into()));
    }

    /// Which rows the figures are on, with the cloud's answers and any true labels.
    pub(super) fn add_rows(
        &mut self,
        prefix: &str,
        rows: &[u32],
        cloud: &[u8],
        labels: Option<&[u8]>,
    ) {
        self.add(format!("examples/{prefix}rows.npy"), npy::to_bytes(&[rows.len()], rows));
        for (name, classes) in [("cloud", Some(cloud)), ("labels", labels)] {
            let Some(classes) = classes else { continue };
            let classes = Vec::from_iter(classes.iter().map(|&class| i16::from(class)));
            self.add(
                format!("examples/{prefix}{name}.npy"),
                npy::to_bytes(&[rows.len()], &classes),
            );
        }
    }

    /// Each row's confidences, `[row][voice]`, and its answer, or -1 where it is deferred.
    pub(super) fn add_decisions(
        &mut self,
        prefix: &str,
        sheet: &ScoreTable,
        candidate: &Candidate,
        decisions: &[Option<u8>],
    ) {
        let (rows, picks) = (sheet.rows(), &candidate.picks);
        let scores = (0..rows)
            .flat_map(|row| picks.iter().map(move |pick| sheet.confidence[pick.model][row]));
        self.add(
            format!("examples/{prefix}scores.npy"),
            npy::to_bytes(&[rows, picks.len()], &Vec::from_iter(scores)),
        );
        let answers = Vec::from_iter(decisions.iter().map(|answer| answer.map_or(-1, i16::from)));
        self.add(format!("examples/{prefix}decisions.npy"), npy::to_bytes(&[rows], &answers));
    }
}

/// Makes policies of one group's models.
pub(super) struct Shipper<'a> {
    pub fitted: &'a Fitted,
    pub models: Vec<Model>,
    pub source: &'a str,
    pub columns: &'a [String],
    pub classes: &'a [String],
    pub scaling: &'a Scaling,
    pub settings: serde_json::Value,
}

impl Shipper<'_> {
    pub fn policy(
        &self,
        candidate: &Candidate,
        target: f64,
        certificate: Option<Certificate>,
    ) -> Result<Policy> {
        let voices = candidate.picks.iter().map(|pick| ThresholdedModel {
            model: self.models[pick.model].clone(),
            offer: self.fitted.plan.members[pick.model].offer,
            threshold: pick.threshold,
        });
        let about = About {
            method: self.fitted.method.name().into(),
            source: self.source.into(),
            target: Some(target),
            certificate,
            settings: self.settings.clone(),
        };
        let rule = Rule::Voices(voices.collect());
        Policy::new(self.columns.into(), self.classes.into(), self.scaling.clone(), rule, about)
    }
}

impl From<Tally> for Figures {
    fn from(tally: Tally) -> Self {
        Self { usage: tally.usage(), agreement: tally.agreement() }
    }
}

/// How a front that was chosen elsewhere fares on these rows: the corners of its hull.
pub(super) fn curve(method: Method, front: &[Choice], sheet: &ScoreTable) -> Curve {
    let tallies = front.iter().map(|choice| sheet.tally(&choice.candidate));
    let points =
        tallies.map(|tally| Point { budget: tally.usage(), error: 1.0 - tally.agreement() });
    let hull = lower_hull(points.chain([Point { budget: 1.0, error: 0.0 }]).collect());
    let corners =
        hull.iter().map(|point| Figures { usage: point.budget, agreement: 1.0 - point.error });
    Curve { method: method.name().into(), pair: None, seed: 0, corners: corners.collect() }
}

/// A policy's decisions on the test rows.
pub(super) struct Measured<'a> {
    pub decisions: &'a [Option<u8>],
    pub cloud: &'a [u8],
    pub labels: &'a [u8],
}

impl Measured<'_> {
    pub fn row(
        &self,
        fitted: &Fitted,
        target: f64,
        (choice, policy): (&Choice, &Policy),
        curve: &Curve,
    ) -> Row {
        let (tally, [parameters, multiply_adds]) =
            (Tally::of(self.decisions, self.cloud), policy.size());
        let models = choice.candidate.picks.iter().map(|pick| Chosen {
            knob: fitted.plan.members[pick.model].label.clone(),
            threshold: pick.threshold.is_finite().then_some(pick.threshold.into()),
        });
        Row {
            method: fitted.method.name().into(),
            target,
            usage: tally.usage(),
            agreement: tally.agreement(),
            accuracy: accuracy(self.decisions, self.cloud, self.labels),
            rol: ratio(1.0, tally.usage()),
            // Until there are rivals to set beside it.
            gain: (fitted.plan.family == Family::Brackets).then_some(None),
            equal_usage: curve.usage_at(target),
            validation: choice.validation.into(),
            candidates: choice.candidates,
            models: models.collect(),
            size: Some(Size { parameters, multiply_adds }),
            certificate: policy.certificate().copied(),
            published: None,
            spread: None,
        }
    }
}

pub(super) fn diverged(fitted: &Fitted, group: usize) -> impl Iterator<Item = Diverged> {
    fitted.plan.members.iter().zip(fitted.diverged(group)).filter_map(|(member, epoch)| {
        Some(Diverged {
            method: fitted.method.name().into(),
            knob: member.label.clone(),
            epoch: epoch?,
        })
    })
}
