//! Go on where the top probability is at or under a threshold. Every stage passes on the same
//! share of the training rows that reach it.

use super::training::Training;
use crate::policy::Gate;

pub(super) fn fit(training: &Training<'_>, share: f64) -> Vec<Gate> {
    let mut reaching = Vec::from_iter(&training.answers);
    let gate = |k: usize| {
        let mut tops = Vec::from_iter(reaching.iter().map(|row| row[k].confidence));
        let passed = (share * tops.len() as f64).round() as usize;
        // Midway to the next higher probability, so that ties go on and rounding decides no row.
        let threshold = passed.checked_sub(1).map_or(0.0, |place| {
            let (_, &mut last, higher) = tops.select_nth_unstable_by(place, f64::total_cmp);
            last.midpoint(higher.iter().copied().filter(|&top| top > last).fold(2.0, f64::min))
        });
        reaching.retain(|row| row[k].confidence < threshold);
        Gate::blind(threshold, -1.0)
    };
    (0..training.stages.len() - 1).map(gate).collect()
}
