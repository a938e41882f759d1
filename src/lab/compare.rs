//! Judges two benchmark files, case by case.

use serde::Serialize;

use super::bench::{Measured, Results};
use crate::error::{Error, Result};

/// A change smaller than this share is no change.
const LEAST_CHANGE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    Same,
    Unclear,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Same => "same",
            Self::Unclear => "unclear",
        }
    }
}

impl Serialize for Verdict {
    fn serialize<S: serde::Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.serialize_str(self.name())
    }
}

#[derive(Serialize)]
pub struct Judged {
    pub name: String,
    pub variant: String,
    /// Medians, in seconds.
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
    let (noise, least) = (before.timing.spread + after.timing.spread, LEAST_CHANGE.ln_1p());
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
    if !(before.meaningful && after.meaningful) {
        return Err(Error::Failed(
            "timings from the stand-in driver mean nothing. Compare two runs on real hardware."
                .into(),
        ));
    }
    if before.settings.cold != after.settings.cold {
        return Err(Error::Failed(
            "one file has cold caches and the other hot. Run both with --cold, or neither.".into(),
        ));
    }
    let twin = |of: &'_ Measured, cases: &[Measured]| {
        cases.iter().position(|c| (&c.name, &c.variant) == (&of.name, &of.variant))
    };
    let row = |case: &Measured, before: Option<&Measured>, after: Option<&Measured>| {
        let (verdict, reason) =
            before.zip(after).map_or((Verdict::Unclear, "in one file only"), |(b, a)| judge(b, a));
        let [before, after] = [before, after].map(|case| case.map(|case| case.timing.seconds));
        Judged {
            name: case.name.clone(),
            variant: case.variant.clone(),
            before,
            after,
            verdict,
            reason,
        }
    };
    let old = before
        .cases
        .iter()
        .map(|case| row(case, Some(case), twin(case, &after.cases).map(|at| &after.cases[at])));
    let new = after.cases.iter().filter(|case| twin(case, &before.cases).is_none());
    Ok(old.chain(new.map(|case| row(case, None, Some(case)))).collect())
}
