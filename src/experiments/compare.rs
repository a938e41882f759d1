//! From rows with the cloud's answers to the rows of the table: train, select on validation data,
//! and report on test data.

use super::options::Options;
use crate::error::Result;
use crate::methods::{self, Fitted, Local, Setup};
use crate::ops::Context;
use crate::policy::{Tally, accuracy};
use crate::progress::Stages;
use crate::report::{Chosen, Diverged, Figures, Part, Row, ratio};
use crate::select;
use crate::train::{Checkpoints, Rows, Scorer};

/// A class pair or a seed, whose models share launches with the others'.
#[derive(Clone)]
pub struct Group {
    pub pair: Option<String>,
    pub seed: u64,
    pub data_sha256: String,
    /// Whether the images are the paper's.
    pub canonical: bool,
    pub test_answers: Vec<u8>,
    pub test_labels: Vec<u8>,
}

/// For each group three lists of rows, with the cloud's answers.
pub struct Split {
    pub train: Rows,
    pub validation: Rows,
    pub test: Rows,
    pub groups: Vec<Group>,
}

/// One for each group. Its rows are by method, and lack the gain and the published figures.
pub fn parts(
    context: &Context,
    options: &Options,
    split: &Split,
    (local, checkpoints): (Local, Option<(&Checkpoints, String)>),
    stages: &mut Stages,
) -> Result<Vec<Part>> {
    let setup = Setup {
        train: split.train.clone(),
        seeds: split.groups.iter().map(|group| group.seed).collect(),
        local,
        recipe: options.schedule.local,
        grids: options.schedule.grids,
        fuse: options.fuse,
        checkpoints,
    };
    let all = methods::fit(context, &setup, &options.methods, stages)?;
    let mut parts = Vec::from_iter(split.groups.iter().map(|group| Part {
        pair: group.pair.clone(),
        seed: group.seed,
        data_sha256: group.data_sha256.clone(),
        canonical: group.canonical,
        cloud_accuracy: accuracy(
            &vec![None; group.test_labels.len()],
            &group.test_answers,
            &group.test_labels,
        ),
        results: Vec::new(),
        diverged: Vec::new(),
    }));
    stages.run("selection", "Selecting", all.len(), |bar| {
        all.iter().try_for_each(|fitted| {
            add(context, options, split, fitted, &mut parts).map(|()| bar.advance())
        })
    })?;
    Ok(parts)
}

/// Adds one method to each part.
fn add(
    context: &Context,
    options: &Options,
    split: &Split,
    fitted: &Fitted,
    parts: &mut [Part],
) -> Result<()> {
    let Fitted { method, plan, sweep, .. } = fitted;
    let score = |rows| Scorer::new(context, rows, &sweep.net, options.fuse)?.into_scores();
    let scores = [score(&split.train)?, score(&split.validation)?, score(&split.test)?];
    let readings: Vec<_> = plan.members.iter().map(|member| member.reading).collect();
    for (number, (group, part)) in split.groups.iter().zip(parts).enumerate() {
        let [train, validation, test] =
            scores.each_ref().map(|all| all.of_group(number, split.groups.len()));
        let lists = [&split.train, &split.validation].map(|rows| rows.listed.of_group(number));
        let usable: Vec<_> = fitted.diverged(number).map(|epoch| epoch.is_none()).collect();
        let scored = [(&train, &lists[0]), (&validation, &lists[1])];
        let choices =
            select::paper(context, plan.family, (&readings, &usable), scored, &options.targets)?;
        for (&target, choice) in options.targets.iter().zip(choices) {
            let decisions = choice.policy.decide(&context.device, &test)?;
            let tally = Tally::of(&decisions, &group.test_answers);
            let models = choice.policy.voices.iter().map(|voice| Chosen {
                knob: plan.members[voice.model].label.clone(),
                threshold: voice.threshold.is_finite().then_some(voice.threshold.into()),
            });
            part.results.push(Row {
                method: method.name().into(),
                target,
                usage: tally.usage(),
                agreement: tally.agreement(),
                accuracy: accuracy(&decisions, &group.test_answers, &group.test_labels),
                rol: ratio(1.0, tally.usage()),
                gain: None,
                validation: Figures {
                    usage: choice.validation.usage(),
                    agreement: choice.validation.agreement(),
                },
                candidates: choice.candidates,
                models: models.collect(),
                published: None,
                spread: None,
            });
        }
        part.diverged.extend(plan.members.iter().zip(fitted.diverged(number)).filter_map(
            |(member, epoch)| {
                Some(Diverged {
                    method: method.name().into(),
                    knob: member.label.clone(),
                    epoch: epoch?,
                })
            },
        ));
    }
    Ok(())
}
