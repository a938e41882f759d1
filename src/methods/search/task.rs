//! What a search is given.

use super::candidate::Problem;
use super::effort::Effort;
use crate::methods::{Budget, HeldOut, RawRows};

/// A small table is copied up to this often, while the copies have at most so many rows and values.
const MOST_COPIES: usize = 8;
const MOST_COPIED: [usize; 2] = [100_000, 8_000_000];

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
    /// How many copies of each row a net trains on. All but the first have its noise.
    pub(super) fn copies(&self) -> usize {
        let [only] = self.problem.views else { return 1 };
        let rows = self.train.rows.len();
        (MOST_COPIED[0].min(MOST_COPIED[1] / only.input.width()) / rows).clamp(1, MOST_COPIES)
    }
}
