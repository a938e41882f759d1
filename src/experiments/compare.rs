//! From trained sweeps to the rows of the table: select on validation data, report on test data.

use super::published::{self, Table};
use crate::error::Result;
use crate::methods::{Fitted, Method};
use crate::ops::Context;
use crate::policy::{Tally, accuracy};
use crate::progress::Bar;
use crate::report::{Chosen, Diverged, Figures, Row, ratio};
use crate::select;
use crate::train::{Rows, Scorer};

/// Three lists of rows, each with the cloud's answers.
pub struct Split {
    pub train: Rows,
    pub validation: Rows,
    pub test: Rows,
    pub test_answers: Vec<u8>,
    pub test_labels: Vec<u8>,
}

/// By target, and within a target in the order of `all`.
pub fn rows(
    context: &Context,
    all: &[Fitted],
    split: &Split,
    targets: &[f64],
    paper: Option<&Table>,
    bar: &mut Bar,
) -> Result<Vec<Row>> {
    let mut by_target: Vec<Vec<Row>> = targets.iter().map(|_| Vec::new()).collect();
    for Fitted { method, plan, sweep, diverged } in all {
        let score = |rows| Scorer::once(context, rows, &sweep.net);
        let (train, validation, test) =
            (score(&split.train)?, score(&split.validation)?, score(&split.test)?);
        let readings: Vec<_> = plan.members.iter().map(|member| member.reading).collect();
        let usable: Vec<_> = diverged.iter().map(Option::is_none).collect();
        let scored = [(&train, &split.train.listed), (&validation, &split.validation.listed)];
        let choices = select::paper(context, plan.family, (&readings, &usable), scored, targets)?;
        for ((rows, &target), choice) in by_target.iter_mut().zip(targets).zip(choices) {
            let decisions = choice.policy.decide(&context.device, &test)?;
            let tally = Tally::of(&decisions, &split.test_answers);
            let models = choice.policy.voices.iter().map(|voice| Chosen {
                knob: plan.members[voice.model].label.clone(),
                threshold: voice.threshold.is_finite().then_some(voice.threshold.into()),
            });
            rows.push(Row {
                method: method.name().into(),
                target,
                usage: tally.usage(),
                agreement: tally.agreement(),
                accuracy: accuracy(&decisions, &split.test_answers, &split.test_labels),
                rol: ratio(1.0, tally.usage()),
                gain: None,
                validation: Figures {
                    usage: choice.validation.usage(),
                    agreement: choice.validation.agreement(),
                },
                candidates: choice.candidates,
                models: models.collect(),
                published: paper.and_then(|table| published::look_up(table, *method, target)),
            });
        }
        bar.advance();
    }
    if let Some(ours) = all.iter().position(|fitted| fitted.method == Method::Bracketing) {
        for rows in &mut by_target {
            let rivals = rows.iter().enumerate().filter(|&(index, _)| index != ours);
            let best = rivals.map(|(_, row)| row.usage).reduce(f64::min);
            rows[ours].gain = Some(best.and_then(|best| ratio(best, rows[ours].usage)));
        }
    }
    Ok(by_target.into_iter().flatten().collect())
}

pub fn diverged(all: &[Fitted]) -> Vec<Diverged> {
    let of_method = |fitted: &Fitted| {
        let models = fitted.plan.members.iter().zip(&fitted.diverged);
        let method = fitted.method.name();
        Vec::from_iter(models.filter_map(|(member, &epoch)| {
            Some(Diverged { method: method.into(), knob: member.label.clone(), epoch: epoch? })
        }))
    };
    all.iter().flat_map(of_method).collect()
}

/// What a reader of the table must know about models left out, and policies that always defer.
pub fn notes(rows: &[Row], diverged: &[Diverged]) -> Vec<String> {
    let mut notes = Vec::new();
    for models in diverged.chunk_by(|a, b| a.method == b.method) {
        let list: Vec<_> =
            models.iter().map(|model| format!("{} (epoch {})", model.knob, model.epoch)).collect();
        notes.push(format!(
            "{}: the loss stopped being finite, so these models were left out of selection: {}. Lower --rate.",
            models[0].method,
            list.join("; "),
        ));
    }
    for row in rows.iter().filter(|row| row.models.is_empty() && row.candidates > 0) {
        notes.push(format!(
            "{} always defers at {}: no candidate met that on validation data. Thresholds come from \
             training scores, which mislead if a model memorises its rows.",
            row.method, row.target,
        ));
    }
    notes
}
