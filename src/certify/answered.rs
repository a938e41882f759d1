//! Certified selection, where the target is the agreement among the answered rows.
//!
//! A cautious policy answers too few rows to pass, so one fixed sequence would end at once. It
//! therefore starts in several places, which share `delta`, and a sequence that reaches the next
//! start brings its share along. This is Wiens's fallback procedure. Given how many rows a policy
//! answers, its disagreements are binomial, so each test is exact.

use itertools::Itertools;

use super::binomial::Promise;
use super::candidate::Tally;

/// The first start should answer this many times the fewest rows that can pass, and each further
/// one `GROWTH` times as many as the last.
const AMPLE: usize = 3;
const GROWTH: usize = 4;

impl Promise {
    /// The place of the last policy to pass, in a list from cautious to bold. Each has the share of
    /// other rows that it answers, and its tally on the calibration rows.
    pub fn last_among_answered(self, list: &[(f64, Tally)]) -> Option<usize> {
        let (fewest, rows) = (self.fewest_rows()?, list.first()?.1.rows);
        let first = (AMPLE * fewest).min(fewest.midpoint(rows));
        let counts = std::iter::successors(Some(first), |count| {
            Some(GROWTH * count).filter(|&next| next < rows)
        });
        let start = |count| list.iter().position(|(share, _)| share * rows as f64 >= count as f64);
        let starts =
            counts.map(|count| start(count).unwrap_or(list.len() - 1)).dedup().collect_vec();
        let (mut delta, mut last) = (0.0, None);
        for (place, (_, tally)) in list.iter().enumerate() {
            if starts.contains(&place) {
                delta += self.delta / starts.len() as f64;
            }
            if delta > 0.0 && (Self { delta, ..self }).allowed(tally.local) >= Some(tally.wrong) {
                last = Some(place);
            } else {
                delta = 0.0;
            }
        }
        last
    }
}
