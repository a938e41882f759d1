//! What a search is given.

use super::candidate::Problem;
use crate::methods::{Budget, HeldOut, RawRows};

/// A small table is copied up to this often, while the copies have at most so many rows and values.
const MOST_COPIES: usize = 8;
const MOST_COPIED: [usize; 2] = [100_000, 8_000_000];

/// In its last round a net goes over the rows this often, within bounds on the rows that it sees.
const EPOCHS: usize = 32;
/// A small table is learnt sooner than those bounds say.
const MOST_EPOCHS: usize = 500;

/// How much the search trains.
#[derive(Clone, Copy)]
pub struct Effort {
    pub quick: bool,
    /// The last round's epochs, if the user set them.
    pub epochs: Option<usize>,
    pub batch: Option<usize>,
    /// The only rate to try.
    pub rate: Option<f64>,
}

/// It takes a pipeline of one group, and the chosen view's scaling replaces that of its features.
pub struct Search<'a> {
    pub problem: Problem<'a>,
    pub budget: Budget,
    pub effort: Effort,
    /// The rows that `train` and `validation` number.
    pub raw: RawRows<'a>,
    /// They are in a random order, as are the validation rows.
    pub train: HeldOut,
    pub validation: HeldOut,
}

impl Search<'_> {
    /// How many rows a net sees in the last round, repeats included.
    pub(super) fn last_round(&self) -> usize {
        let rows = self.train.rows.len();
        let [fewest, most] = if self.effort.quick { [40_000; 2] } else { [1_600_000, 4_000_000] };
        // Convolutions learn from fewer rows, and cost far more for each.
        let has_convolutions = self.problem.views.iter().any(|view| view.input.input[2] > 1);
        let most = if has_convolutions { fewest } else { most };
        let usual = (EPOCHS * rows).clamp(fewest, most).min(MOST_EPOCHS * rows);
        self.effort.epochs.map_or(usual, |epochs| epochs.saturating_mul(rows))
    }

    /// How many copies of each row a net trains on. All but the first have its noise.
    pub(super) fn copies(&self) -> usize {
        let (views, rows) = (self.problem.views, self.train.rows.len());
        if views.iter().any(|view| view.input.pool.is_some()) {
            return 1;
        }
        (MOST_COPIED[0].min(MOST_COPIED[1] / views[0].input.width()) / rows).clamp(1, MOST_COPIES)
    }
}
