//! Judges two benchmark files, case by case.

use itertools::Itertools;
use serde::Serialize;

use super::bench::{Measured, Results};
use super::timing::Timing;
use crate::error::{Error, Result};

/// By default a change smaller than this share is no change.
pub const TOLERANCE: f64 = 0.05;
pub const TOO_NOISY: &str = "too noisy";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Faster,
    Slower,
    Same,
    Unclear,
}

#[derive(Serialize)]
pub struct Judged {
    pub name: String,
    pub variant: String,
    /// The median times, in seconds.
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub verdict: Verdict,
    /// Why it is unclear.
    pub reason: &'static str,
}

/// The logarithm of a case's time when nothing disturbs it, and how far that is in doubt. Whatever else
/// a machine does can only add time, so the lowest tenth of the samples says most. If most samples are
/// far above those, the run may never have been left alone.
fn undisturbed(timing: &Timing) -> [f64; 2] {
    if timing.sample_seconds.is_empty() {
        return [timing.seconds.ln(), timing.spread];
    }
    let gap = (timing.quantile(0.5) / timing.quantile(0.1)).ln();
    [timing.seconds.ln() - gap, gap.max(timing.spread / 2.0)]
}

/// A change counts if it is over the tolerance even after the noise is taken off. The noise is that
/// of both runs, and as much as the control, whose work never changes, has moved the same way.
fn judge(before: &Measured, after: &Measured, tolerance: f64) -> (Verdict, &'static str) {
    let [[old, old_noise], [new, new_noise]] =
        [before, after].map(|case| undisturbed(&case.timing));
    let controls = before.control.as_ref().zip(after.control.as_ref());
    let drift = controls.map_or(0.0, |(old, new)| undisturbed(new)[0] - undisturbed(old)[0]);
    let (change, least) = (new - old, tolerance.ln_1p());
    let noise = old_noise + new_noise + (drift * change.signum()).max(0.0);
    if before.shape != after.shape {
        (Verdict::Unclear, "the shapes differ")
    } else if before.clock != after.clock {
        (Verdict::Unclear, "the clocks differ")
    } else if before.timing.samples.min(after.timing.samples) < 3 || !change.is_finite() {
        (Verdict::Unclear, "too few samples")
    } else if change.abs() - noise > least {
        (if change < 0.0 { Verdict::Faster } else { Verdict::Slower }, "")
    } else if change.abs() <= least && old_noise + new_noise + drift.abs() <= 2.0 * least {
        (Verdict::Same, "")
    } else {
        (Verdict::Unclear, TOO_NOISY)
    }
}

pub fn compare(before: &Results, after: &Results, tolerance: f64) -> Result<Vec<Judged>> {
    let refuse = |why: &str| Err(Error::Failed(why.into()));
    if !(before.meaningful && after.meaningful) {
        return refuse(
            "timings from the emulator mean nothing. Compare two runs on real hardware.",
        );
    }
    if before.settings.cold != after.settings.cold {
        return refuse(
            "one file has cold caches and the other hot. Run both with --cold, or neither.",
        );
    }
    let cases = before.cases.iter().chain(&after.cases).map(|case| (&case.name, &case.variant));
    let row = |(name, variant): (&String, &String)| {
        let is_it = |case: &&Measured| case.name == *name && case.variant == *variant;
        let [before, after] = [before, after].map(|run| run.cases.iter().find(is_it));
        let (verdict, reason) = before
            .zip(after)
            .map_or((Verdict::Unclear, "in one file only"), |(b, a)| judge(b, a, tolerance));
        let [before, after] = [before, after].map(|case| case.map(|case| case.timing.seconds));
        Judged { name: name.clone(), variant: variant.clone(), before, after, verdict, reason }
    };
    let is_shared = |old: &Measured| {
        after.cases.iter().any(|new| {
            (&old.name, &old.variant, &old.shape) == (&new.name, &new.variant, &new.shape)
        })
    };
    if !before.cases.iter().any(is_shared) {
        return refuse(
            "the two files have no case in common at the same shape. Run both with the same filter, sizes and device.",
        );
    }
    Ok(cases.unique().map(row).collect())
}
