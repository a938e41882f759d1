//! Warns of the classes that an average over all rows hides.

use crate::caller;
use crate::certify::binomial::Promise;
use crate::note::{Note, NoteKind};
use crate::report::classes::ClassFigures;
use crate::tables::quoted;

/// A class is far below the target if it has twice the disagreements that the target allows, and at
/// least this share more, and if chance is unlikely to be the cause.
const LEAST_GAP: f64 = 0.05;
const CHANCE: f64 = 0.05;

/// `figures` are on rows that no model trained on.
pub(super) fn warnings(figures: &[ClassFigures], target: f64) -> Vec<Note> {
    let allowed = 1.0 - target;
    let warning = |figures: &ClassFigures| {
        let (name, rows) = (quoted(&figures.class), figures.rows);
        let Some(agreement) = figures.agreement else {
            return Some(format!(
                "no held-out row has the class {name}, so nothing is known of its agreement."
            ));
        };
        let agreeing = (agreement * rows as f64).round() as usize;
        // So few rows agree with a chance of at most CHANCE, if the class is at the target.
        let by_chance = Promise { target: allowed.max(1e-12), delta: CHANCE }.allowed(rows);
        (1.0 - agreement >= allowed + allowed.max(LEAST_GAP) && by_chance >= Some(agreeing)).then(|| {
            format!(
                "where the big model answers {name}, the policy agrees on only {agreeing} of \
                 {rows} held-out rows. The target of {target} is an average over all classes; {} holds \
                 each class to it.",
                caller::option("per_class")
            )
        })
    };
    figures.iter().filter_map(warning).map(|text| NoteKind::Class.says(text)).collect()
}
