//! `engine audit`: tests a policy's promise on labelled rows, in their order.

use super::claims::{Claim, Costs, Seen, Test, claims};
use super::drift::drift_note;
use super::log::{Log, Purpose, is_independent};
use super::timeline::Timeline;
use super::units::Units;
use crate::caller;
use crate::certify::DELTA;
use crate::error::{Error, Result};
use crate::note::NoteKind;
use crate::policy::Policy;
use crate::progress::Progress;
use crate::report::audit::{Audit, Mean};
use crate::report::bracketing::ratio;
use crate::report::classes::ClassFigures;
use crate::report::{Header, Report, five_figures};
use crate::tables::{Row, if_independent};

/// How to audit. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AuditOptions {
    /// The agreement to test for. By default it is the policy's own.
    pub target: Option<f64>,
    /// The chance of a false alarm. By default it is the certificate's, or 0.05.
    pub delta: Option<f64>,
    /// Test only so many of the last rows.
    pub window: Option<usize>,
    /// Rows that share this column's value count once. By default it is the policy's own group, and
    /// without that column, copies and runs of like rows count once. `"none"` says that rows are independent.
    pub group: Option<String>,
}

pub fn audit(policy: &Policy, log: Log<'_>, options: &AuditOptions) -> Result<Report<Audit>> {
    let progress = &Progress::start();
    let certificate = policy.certificate();
    let target = options.target.or(certificate.map(|issued| issued.target)).or(policy.about.target);
    let delta = options.delta.or(certificate.map(|issued| issued.delta)).unwrap_or(DELTA);
    let costs = &Costs::of(policy);
    let claims = claims(policy, target, costs);
    let is_share = target.is_none_or(|target| (0.0..=1.0).contains(&target));
    if claims.is_empty() {
        let name = caller::option("target");
        let problem = format!("the policy has no certificate and no target. Give {name}.");
        return Err(Error::Usage(problem));
    } else if !(is_share && delta > 0.0 && delta <= 0.5 && options.window != Some(0)) {
        return Err(Error::Usage("an audit needs a target from 0 to 1, a delta above 0 and at most 0.5, and a window above 0.".into()));
    }
    let mut test = Test::new(costs, &claims, delta, 0);
    let (is_cascade, group) = (policy.is_cascade(), options.group.as_deref());
    let mut timeline = Timeline::new();
    let mut units = Units::new(options.window, is_independent(group));
    let (mut rows_read, is_sparse) = (0, policy.was_fitted_to_sparse_rows());
    let mut notes = log.read(policy, group, Purpose::Audit { window: options.window }, |row| {
        let (decision, class) = (row.decision, row.class);
        let deferred = decision.answer.is_none();
        // A cascade has no big model to fall back on.
        let wrong = decision.answer.map_or(is_cascade, |answer| answer != usize::from(class));
        let stage = decision.stage.map_or(0, |stage| stage as u16 - 1);
        rows_read += 1;
        timeline.add(deferred, wrong, decision.cost.unwrap_or(0.0));
        let seen = Seen { row: rows_read, class, deferred, wrong, stage };
        match row.values {
            Row::Dense(values) if !is_sparse => {
                units.add(seen, values, row.group, |unit| test.add(unit))
            }
            values => units.add(seen, &values.sketch(), row.group, |unit| test.add(unit)),
        }
        Ok(())
    })?;
    units.end_block();
    if options.window.is_some() {
        test = Test::new(costs, &claims, delta, units.skipped());
    }
    units.release(|unit| test.add(unit));

    let [rows, deferred, wrong] = test.totals();
    if !units.has_groups && test.units < rows as u64 {
        notes.push(NoteKind::Copies.says(format!(
            "some rows are copies, or are much like their neighbours. Those count once, which leaves {} \
             of {rows}. {}",
            test.units,
            if_independent()
        )));
    }
    if !units.has_groups && group.is_none() && certificate.is_some_and(|issued| issued.by_group) {
        notes.push(NoteKind::Ungrouped.says(format!(
            "the certificate is for a random row of a new group, and these rows have no column of groups. \
             If a group has several of them, name that column with {}.",
            caller::option("group")
        )));
    }
    test.is_flattered = notes.iter().any(|note| note.kind == NoteKind::FittedRows);
    notes.extend(drift_note(policy, rows as u64, deferred as u64));
    let [_, least, most] = test.mean(Claim::Disagreement);
    let [agreement, usage] = [rows - wrong, deferred].map(|count| count as f64 / rows as f64);
    let right = rows - wrong - if is_cascade { 0 } else { deferred };
    let [mean, lower, upper] = test.mean(Claim::Budget).map(|budget| costs.cost(budget));
    let promised = costs.promised(policy).map(|budget| five_figures(costs.cost(budget)));
    let bound = certificate.and_then(|certificate| certificate.cost).or(promised);
    let classes = policy.classes().iter().zip(test.classes.iter().copied());
    let body = Audit {
        table: log.name(),
        policy_sha256: Some(policy.sha256()?),
        rows: rows as u64,
        rows_read,
        groups: (units.has_groups || test.units < rows as u64).then_some(test.units),
        window: options.window,
        usage,
        agreement,
        local_agreement: ratio(right as f64, (rows - deferred) as f64),
        lower: 1.0 - most,
        upper: 1.0 - least,
        target,
        delta,
        verdict: test.verdict(),
        broken_at: test.broken.map(|(row, _)| row),
        per_class: classes.map(|(class, counts)| ClassFigures::new(class, counts)).collect(),
        answered: test.among_answered(),
        error: is_cascade.then(|| Mean {
            mean: wrong as f64 / rows as f64,
            lower: least,
            upper: most,
            bound: target.map(|target| five_figures(1.0 - target)),
        }),
        cost: is_cascade.then_some(Mean { mean, lower, upper, bound }),
        timeline: timeline.finish(is_cascade),
        summary: test.summary(policy.classes(), is_cascade),
    };
    Ok(Report { header: Header { notes, ..Header::on_host("audit", 1, 0, progress) }, body })
}
