//! From rows with the cloud's answers to the rows of the table: train, select on validation data,
//! certify if asked, and report on test data.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::options::Options;
use super::outcome::{Files, Measured, Shipper, curve, diverged};
use crate::bracketing::methods::{self, Fitted, Local, Setup};
use crate::bracketing::select::certify::{Promise, in_order};
use crate::bracketing::select::{self, Choice, Models, ScoreTable, Select, accuracy};
use crate::error::Result;
use crate::policy::Scaling;
use crate::progress::Stages;
use crate::report::{Curve, Part};
use crate::runtime::{Context, Precision};
use crate::train::{Checkpoints, Rows, Scorer};

/// A class pair or a seed, whose models share launches with the others'.
#[derive(Clone)]
pub struct Group {
    pub pair: Option<String>,
    pub seed: u64,
    pub classes: Vec<String>,
    pub data_sha256: String,
    /// Whether the images are the paper's.
    pub canonical: bool,
    pub test_answers: Vec<u8>,
    pub test_labels: Vec<u8>,
}

impl Group {
    /// The places in the test list of the calibration rows, and of those that are reported on. The
    /// halves are drawn at random, since test sets are not stored in a random order.
    fn halves(&self, select: Select) -> [Vec<usize>; 2] {
        let (mut rows, mut random) =
            (Vec::from_iter(0..self.test_answers.len()), ChaCha8Rng::seed_from_u64(self.seed));
        random.set_stream(u64::MAX);
        rows.shuffle(&mut random);
        let mut reported = rows.split_off(calibration_rows(select, rows.len()));
        reported.sort_unstable();
        [rows, reported]
    }
}

pub(super) fn calibration_rows(select: Select, test_rows: usize) -> usize {
    if select == Select::Certified { test_rows / 2 } else { 0 }
}

/// For each group three lists of rows, with the cloud's answers.
pub struct Split {
    pub train: Rows,
    pub validation: Rows,
    pub test: Rows,
    pub groups: Vec<Group>,
}

/// What an experiment's local models are, and what they see.
pub struct Task<'a> {
    pub name: &'a str,
    pub local: Local,
    pub columns: Vec<String>,
    /// From a user's raw row to what the models were trained on.
    pub scaling: Scaling,
    /// Whether the run has more than one group, so that their files need names of their own.
    pub several: bool,
    pub checkpoints: Option<(&'a Checkpoints, String)>,
}

#[derive(Default)]
pub struct Compared {
    /// One for each group. Its rows are by method, and lack the gain and the published figures.
    pub parts: Vec<Part>,
    pub curves: Vec<Curve>,
    pub files: Files,
    /// For each row of the first part, its decisions on the whole test list.
    pub decisions: Vec<Vec<Option<u8>>>,
}

impl Compared {
    pub fn add(
        &mut self,
        context: &Context,
        (options, task): (&Options, &Task<'_>),
        split: &Split,
        stages: &mut Stages,
    ) -> Result<()> {
        let setup = Setup {
            train: split.train.clone(),
            seeds: split.groups.iter().map(|group| group.seed).collect(),
            classes: split.groups[0].classes.len(),
            local: task.local,
            config: options.schedule.local,
            bounded: options.schedule.bounded,
            grids: options.schedule.grids,
            fuse: options.fuse,
            checkpoints: task.checkpoints.clone(),
        };
        let (all, first) =
            (methods::fit(context, &setup, &options.methods, stages)?, self.parts.len());
        for (number, group) in split.groups.iter().enumerate() {
            let (reported, listed) = (
                &group.halves(options.select)[1],
                split.test.listed.of_group(number).read(&context.device)?,
            );
            let [cloud, labels] = [&group.test_answers, &group.test_labels]
                .map(|all| Vec::from_iter(reported.iter().map(|&at| all[at])));
            let rows = Vec::from_iter(reported.iter().map(|&at| listed[at].row));
            self.files.add_rows(&prefix(task, group), &rows, &cloud, Some(&labels));
            self.parts.push(Part {
                pair: group.pair.clone(),
                seed: group.seed,
                data_sha256: group.data_sha256.clone(),
                canonical: group.canonical,
                cloud_accuracy: accuracy(&vec![None; labels.len()], &cloud, &labels),
                results: Vec::new(),
                diverged: Vec::new(),
            });
        }
        stages.run("selection", "Selecting", all.len(), |bar| {
            all.iter().try_for_each(|fitted| {
                self.add_method(context, (options, task), split, fitted, first)
                    .map(|()| bar.advance())
            })
        })
    }

    /// To each part from `first` on.
    fn add_method(
        &mut self,
        context: &Context,
        (options, task): (&Options, &Task<'_>),
        split: &Split,
        fitted: &Fitted,
        first: usize,
    ) -> Result<()> {
        let (device, offers, targets) = (&context.device, fitted.offers(), &options.targets);
        let (certified, rows) =
            (options.select == Select::Certified, split.validation.listed.total);
        // A certificate must be about the policy that ships, which is in f32.
        let precision = if certified { Precision::F32 } else { context.precision };
        let score = |rows: &Rows| {
            let scores =
                || Scorer::new(context, rows, &fitted.sweep.net, options.fuse)?.into_scores();
            context.with_precision(precision, scores).map(|scores| (scores, rows.listed.clone()))
        };
        let validation = score(&split.validation)?;
        // The paper takes its thresholds from training scores.
        let source = if certified { validation.clone() } else { score(&split.train)? };
        let sets = [source, validation, score(&split.test)?];
        let boldest = targets.iter().copied().fold(1.0, f64::min);
        let all_targets = [&targets[..], &select::targets_of_a_front(boldest, rows)].concat();

        for (number, (group, shipped)) in
            split.groups.iter().zip(fitted.shipped(device)?).enumerate()
        {
            let own = sets.each_ref().map(|(scores, listed)| {
                (scores.of_group(number, split.groups.len()), listed.of_group(number))
            });
            let [source, validation, test] =
                own.each_ref().map(|(scores, listed)| (scores, listed));
            let usable = fitted.usable(number);
            let models = Models { family: fitted.plan.family, offers: &offers, usable: &usable };
            let mut choices = select::best(context, models, [source, validation], &all_targets)?;
            let front = select::front(choices.split_off(targets.len()));

            let (whole, halves) =
                (ScoreTable::read(device, test, &offers)?, group.halves(options.select));
            let [calibration, test] = halves.each_ref().map(|rows| whole.subset(rows));
            let labels = Vec::from_iter(halves[1].iter().map(|&at| group.test_labels[at]));
            let list = if certified {
                in_order(&front, &ScoreTable::read(device, validation, &offers)?)
            } else {
                Vec::new()
            };
            let curve = Curve {
                pair: group.pair.clone(),
                seed: group.seed,
                ..curve(fitted.method, &front, &test)
            };
            let shipper = Shipper {
                fitted,
                models: shipped,
                source: task.name,
                columns: &task.columns,
                classes: &group.classes,
                scaling: &task.scaling,
                settings: serde_json::json!({"seed": group.seed, "pair": group.pair, "select": options.select.name()}),
            };
            for (&target, mut choice) in targets.iter().zip(choices) {
                let passed = Promise { target, delta: options.delta }.certify(&list, &calibration);
                let certificate = passed.as_ref().map(|passed| passed.1);
                if certified {
                    choice = passed
                        .map_or_else(|| Choice::always_defer(rows, list.len()), |passed| passed.0);
                }
                let (policy, decisions) = (
                    shipper.policy(&choice.candidate, target, certificate)?,
                    test.decide(&choice.candidate),
                );
                let measured =
                    Measured { decisions: &decisions, cloud: &test.cloud, labels: &labels };
                self.parts[first + number].results.push(measured.row(
                    fitted,
                    target,
                    (&choice, &policy),
                    &curve,
                ));
                let name = format!("{}{}-{target}", prefix(task, group), fitted.method.name());
                self.files.add(format!("policies/{name}.safetensors"), policy.to_bytes()?);
                self.files.add_decisions(&format!("{name}-"), &test, &choice.candidate, &decisions);
                self.decisions
                    .extend((first + number == 0).then(|| whole.decide(&choice.candidate)));
            }
            self.curves.push(curve);
            self.parts[first + number].diverged.extend(diverged(fitted, number));
        }
        Ok(())
    }
}

/// Of a group's files.
fn prefix(task: &Task<'_>, group: &Group) -> String {
    let pair = group.pair.as_ref().map_or(String::new(), |pair| format!("{pair}-"));
    if task.several { format!("{pair}seed{}-", group.seed) } else { String::new() }
}
