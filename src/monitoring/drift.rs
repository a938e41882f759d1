//! What can be told of a drift with no labels at all.

use crate::note::{Note, NoteKind};
use crate::policy::{Policy, Usage};

const FEWEST_ROWS: u64 = 30;
/// A share is far from another if chance would hardly part them so, and if they differ by this
/// much, or threefold.
const STANDARD_ERRORS: f64 = 4.0;
const GAP: f64 = 0.05;

/// A note, if the share of these rows that was deferred is far from the policy's own.
pub fn drift_note(policy: &Policy, rows: u64, deferred: u64) -> Option<Note> {
    let Usage { share: usual, rows: held_out } =
        policy.about.usage.filter(|_| rows >= FEWEST_ROWS)?;
    let [seen, held_out] = [rows as f64, held_out as f64];
    let share = deferred as f64 / seen;
    let pooled = (share * seen + usual * held_out) / (seen + held_out);
    let error = (pooled * (1.0 - pooled) * (seen.recip() + held_out.recip())).sqrt();
    let gap = (share - usual).abs();
    (gap > STANDARD_ERRORS * error && (gap > GAP || share.max(usual) > 3.0 * share.min(usual))).then(|| {
        NoteKind::Drift.says(format!(
            "the policy deferred {:.1}% of these {rows} rows, and {:.1}% when it was made. They may \
             have drifted, or be in other units, and then its certificate does not cover them. Only \
             an audit of a labelled sample can tell.",
            100.0 * share,
            100.0 * usual
        ))
    })
}
