//! A certified threshold for any model's confidence.

use itertools::Itertools;

use super::binomial::Promise;
use super::candidate::Tally;

/// So many rows suggest thresholds, at most.
const MOST_SUGGESTING: usize = 500;

/// A row's confidence, and whether the model is wrong on it.
pub type Judged = (f64, bool);

/// A row is answered if its confidence is above the threshold, which NaN never is.
pub fn tally(rows: impl ExactSizeIterator<Item = Judged>, threshold: f64) -> Tally {
    let mut tally = Tally { rows: rows.len(), local: 0, wrong: 0 };
    for (confidence, wrong) in rows {
        tally.local += usize::from(confidence > threshold);
        tally.wrong += usize::from((confidence > threshold) & wrong);
    }
    tally
}

/// The rows from the most confident down, less those that no threshold answers.
fn sorted(rows: &[Judged]) -> Vec<Judged> {
    rows.iter()
        .copied()
        .filter(|row| row.0 > f64::NEG_INFINITY)
        .sorted_unstable_by(|a, b| b.0.total_cmp(&a.0))
        .collect()
}

/// A threshold that parts the two, away from both if it can be.
fn between(low: f64, high: f64) -> f64 {
    Some(low.midpoint(high)).filter(|&middle| middle < high).unwrap_or(low)
}

impl Promise {
    /// The lowest threshold that keeps the target over all rows, and its tally. Disagreements only grow
    /// as it falls, so every row can take part in the test.
    pub fn threshold_for_all(
        self,
        rows: impl ExactSizeIterator<Item = Judged> + Clone,
    ) -> Option<(f64, Tally)> {
        let allowed = self.allowed(rows.len())?;
        let scored = || rows.clone().filter(|row| row.0 > f64::NEG_INFINITY);
        let mut wrong = scored().filter(|row| row.1).map(|row| row.0).collect_vec();
        let mut threshold = f64::NEG_INFINITY;
        if allowed < wrong.len() {
            let low = *wrong.select_nth_unstable_by(allowed, |a, b| b.total_cmp(a)).1;
            let above = scored().map(|row| row.0).filter(|&confidence| confidence > low);
            threshold = between(low, above.reduce(f64::min)?);
        }
        Some((threshold, tally(rows, threshold))).filter(|found| found.1.local > 0)
    }

    /// The same among the answered rows. The rows are in a random order, and the first tenth only
    /// suggest the thresholds.
    pub fn threshold_for_answered(self, rows: &[Judged]) -> Option<(f64, Tally)> {
        let spare = rows.len().checked_sub(self.fewest_rows()?)?;
        let (suggesting, calibration) =
            rows.split_at((rows.len() / 10).min(MOST_SUGGESTING).min(spare));
        let [marks, tested] = [suggesting, calibration].map(sorted);
        let gaps = (1..).zip(marks.array_windows()).filter(|(_, [high, low])| high.0 > low.0);
        let gaps = gaps.map(|(above, [high, low])| {
            (f64::from(above) / suggesting.len() as f64, between(low.0, high.0))
        });
        let mut counts = Tally { rows: calibration.len(), local: 0, wrong: 0 };
        let with_tally = |(share, threshold): (f64, f64)| {
            while let Some(row) = tested.get(counts.local).filter(|row| row.0 > threshold) {
                (counts.local, counts.wrong) =
                    (counts.local + 1, counts.wrong + usize::from(row.1));
            }
            (threshold, (share, counts))
        };
        let (thresholds, list): (Vec<_>, Vec<_>) =
            gaps.chain([(1.0, f64::NEG_INFINITY)]).map(with_tally).unzip();
        self.last_among_answered(&list).map(|last| (thresholds[last], list[last].1))
    }
}
