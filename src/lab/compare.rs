//! Judges two benchmark files, case by case.

use itertools::Itertools;
use serde::Serialize;

use super::bench::{Measured, Results};
use crate::error::{Error, Result};

/// A change smaller than this share is no change.
const LEAST_CHANGE: f64 = 0.05;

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

/// The change must clear the two spreads together to count. If it does not, the case is the same
/// only where the spreads are small enough that a real change would have shown.
fn judge(before: &Measured, after: &Measured) -> (Verdict, &'static str) {
    let change = (after.timing.seconds / before.timing.seconds).ln();
    let noise = before.timing.spread + after.timing.spread;
    let least = LEAST_CHANGE.ln_1p();
    if before.shape != after.shape {
        (Verdict::Unclear, "the shapes differ")
    } else if before.timing.samples.min(after.timing.samples) < 3 || !change.is_finite() {
        (Verdict::Unclear, "too few samples")
    } else if change.abs() > least.max(noise) {
        (if change < 0.0 { Verdict::Faster } else { Verdict::Slower }, "")
    } else if change.abs() <= least && noise <= 2.0 * least {
        (Verdict::Same, "")
    } else {
        (Verdict::Unclear, "within the noise")
    }
}

pub fn compare(before: &Results, after: &Results) -> Result<Vec<Judged>> {
    let refuse = |why: &str| Err(Error::Failed(why.into()));
    if !(before.meaningful && after.meaningful) {
        return refuse(
            "timings from the stand-in driver mean nothing. Compare two runs on real hardware.",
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
        let (verdict, reason) =
            before.zip(after).map_or((Verdict::Unclear, "in one file only"), |(b, a)| judge(b, a));
        let [before, after] = [before, after].map(|case| case.map(|case| case.timing.seconds));
        Judged { name: name.clone(), variant: variant.clone(), before, after, verdict, reason }
    };
    Ok(cases.unique().map(row).collect())
}
