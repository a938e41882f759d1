//! `engine recalibrate`: new thresholds, biases and a new certificate for a policy's weights.

use super::log::Log;
use super::sample::Sample;
use crate::certify::binomial::Promise;
use crate::certify::{DELTA, Tally, Thresholds};
use crate::error::{Error, Result};
use crate::fit::{FitOptions, Fitted};
use crate::note::{Note, NoteKind};
use crate::policy::TargetOf;
use crate::policy::{Certificate, Policy, Usage};
use crate::progress::Progress;
use crate::report::bracketing::{Chosen, PolicyRow, ratio};
use crate::report::classes::ClassFigures;
use crate::report::inspection::{percent, promise_in_words};
use crate::report::recalibration::{Recalibration, RecalibrationSettings};
use crate::report::{Header, Results};
use crate::tables::quoted;

/// One row in so many suggests thresholds, up to a number beyond which more would not move them.
const SUGGESTING: usize = 4;
const MOST_SUGGESTING: usize = 10_000;
/// A policy knows the rows that it was fitted to, and those of its last recalibrations.
const MOST_FINGERPRINTS: usize = 8;

/// How to recalibrate. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RecalibrateOptions {
    /// The agreement to certify. By default it is the policy's own.
    pub target: Option<f64>,
    /// The rows among which the target holds. By default they are the old certificate's.
    pub target_of: Option<TargetOf>,
    /// The chance that the new certificate is false. By default it is the old one's, or 0.05.
    pub delta: Option<f64>,
    /// Whether to certify each class too. By default it does as the old certificate did.
    pub per_class: Option<bool>,
    /// A column of groups. Only one random row of each is used. By default it is the policy's own
    /// group, and copies count once too. `"none"` says that rows are independent.
    pub group: Option<String>,
    /// Draws the split. The default is 0.
    pub seed: u64,
}

fn check_enough(promise: Promise, rows: usize, unit: &str, log: Log<'_>) -> Result<()> {
    let Promise { target, delta } = promise;
    let Some(fewest) = promise.fewest_rows() else {
        return Err(Error::Usage(
            "no number of rows can certify a target of 1. Lower the target.".into(),
        ));
    };
    let enough = (fewest + (fewest / (SUGGESTING - 1)).clamp(1, MOST_SUGGESTING)).max(SUGGESTING);
    if rows >= enough {
        return Ok(());
    }
    let problem = format!(
        "has {rows} {unit}, and certifying {target} at delta {delta} needs at least {enough}"
    );
    let fix = format!(
        "With {} or more the policy is less timid. Give more {unit}, lower the target, or raise delta.",
        3 * enough
    );
    Err(log.refusal(problem, fix))
}

pub fn recalibrate(policy: &Policy, log: Log<'_>, options: &RecalibrateOptions) -> Result<Fitted> {
    let progress = &Progress::start();
    let thresholds = Thresholds::of(policy).ok_or_else(|| {
        let why = if policy.is_cascade() {
            "a cascade has no thresholds, since its gates were trained for one budget"
        } else {
            "the policy has no model whose thresholds could move, as when it always defers"
        };
        Error::Failed(format!("{why}. Fit it again on the new rows."))
    })?;
    let old = policy.certificate();
    let target = options.target.or(old.map(|old| old.target)).or(policy.about.target);
    let target = target
        .ok_or_else(|| Error::Usage("the policy has no target of its own. Give one.".into()))?;
    let delta = options.delta.or(old.map(|old| old.delta)).unwrap_or(DELTA);
    let per_class = options.per_class.or(old.map(|old| old.per_class)).unwrap_or(false);
    let target_of = options.target_of.or(old.map(|old| old.target_of)).unwrap_or_default();
    let goal =
        &FitOptions { target, target_of, delta, per_class, ..FitOptions::default() }.goal()?;
    let promise = Promise { target, delta };

    let mut sample = Sample::read(policy, thresholds.empty_table(), log, options.group.as_deref())?;
    let mut notes = std::mem::take(&mut sample.notes);
    let rows = sample.independent_rows(options.seed);
    let by_group = sample.group.is_some();
    let unit = if by_group {
        "groups"
    } else if rows.len() < sample.groups.len() {
        "rows that are no copies"
    } else {
        "rows"
    };
    check_enough(promise, rows.len(), unit, log)?;
    let fewest = promise.fewest_rows().unwrap_or(0);
    let (validation, calibration) =
        rows.split_at((rows.len() / SUGGESTING).min(MOST_SUGGESTING).min(rows.len() - fewest));
    let before = sample.scores.subset(calibration).tally(&thresholds.current()).figures();
    let refitted = sample.refitted(policy, validation, target);
    notes.extend(refitted.as_ref().map(|_| Note::of_run("the classes' biases were fitted again.")));
    let (base, scores) =
        refitted.as_ref().map_or((policy, &sample.scores), |(new, scores)| (new, scores));
    let thresholds = Thresholds::of(base).unwrap_or(thresholds);
    let tables = || [validation, calibration].map(|rows| scores.subset(rows));
    let [validation, calibration] = tables();
    for (class, name) in (0..).zip(policy.classes()).filter(|_| per_class) {
        if let Some(why) = promise.shortfall(calibration.rows_of(class)) {
            let problem =
                format!("has too few rows of the class {} to certify it: {why}", quoted(name));
            return Err(log.refusal(problem, "Give more rows of that class, or lower the target."));
        }
    }

    let (candidate, certificate) = thresholds.certify(goal, tables()).unzip();
    let candidate = candidate.unwrap_or_default();
    let certificate = certificate.map(|by_row| Certificate { by_group, ..by_row });
    let decisions = calibration.decide(&candidate);
    let tally = Tally::of(&decisions, &calibration.cloud);
    let mut new = thresholds.policy(&candidate);
    (new.about.target, new.about.certificate) = (Some(target), certificate);
    new.about.usage = Some(Usage { share: tally.usage(), rows: tally.rows });
    new.about.group.clone_from(&sample.group);
    new.about.fingerprints.push(sample.fingerprint(policy));
    if new.about.fingerprints.len() > MOST_FINGERPRINTS {
        new.about.fingerprints.remove(1);
    }
    if certificate.is_none() {
        let text = "nothing could be certified, so the new policy always defers.";
        notes.push(NoteKind::Uncertified.says(text));
    }
    if let Some(settings) = new.about.settings.as_object_mut() {
        settings.insert("recalibrated_on".into(), log.name().into());
    }
    let chosen = candidate.picks.iter().map(|pick| Chosen {
        knob: format!("model {}", pick.model),
        threshold: pick.threshold.is_finite().then_some(pick.threshold.into()),
    });
    let row = PolicyRow {
        method: policy.about.method.clone(),
        target,
        usage: tally.usage(),
        agreement: tally.agreement(),
        local_agreement: ratio((tally.local - tally.wrong) as f64, tally.local as f64),
        per_class: ClassFigures::of(policy.classes(), &decisions, &calibration.cloud),
        accuracy: tally.agreement(),
        rol: ratio(1.0, tally.usage()),
        validation: validation.tally(&candidate).figures(),
        models: chosen.collect(),
        size: Some(new.footprint().into()),
        certificate,
        ..PolicyRow::default()
    };
    let summary = match certificate {
        Some(certificate) => format!(
            "The new policy answers {:.1}% of these rows locally; {}.",
            100.0 * (1.0 - row.usage),
            promise_in_words(Some(&certificate))
        ),
        None => format!(
            "The new policy always defers: no thresholds could be shown to keep {} agreement. Give more \
             rows or a lower target, or fit it again.",
            percent(target)
        ),
    };
    let body = Recalibration {
        settings: RecalibrationSettings {
            table: log.name(),
            label: log.label.into(),
            policy_sha256: policy.sha256()?,
            delta,
            validation_rows: validation.rows(),
            calibration_rows: calibration.rows(),
        },
        before,
        results: vec![row.clone()],
        curve: thresholds.curve(validation, &calibration),
        summary,
    };
    let header = Header { notes, ..Header::on_host("recalibrate", 1, options.seed, progress) };
    Fitted::new(new.validated()?, &row, Results::new(header, body, Vec::new()))
}
