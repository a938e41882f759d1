//! How much the search trains.

/// In its last round a net goes over the rows this often, within the bounds of its [`Effort`].
const EPOCHS: usize = 32;
/// A small table is learnt sooner than those bounds say.
const MOST_EPOCHS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Effort {
    /// The nets of the largest size in the first round. Each smaller size has a quarter as many.
    pub(super) nets: usize,
    pub(super) rounds: usize,
    /// The fewest and the most rows that a net sees in the last round.
    rows: [usize; 2],
    /// The last round's epochs, if the user set them.
    pub epochs: Option<usize>,
    pub batch: Option<usize>,
    /// The only rate to try.
    pub rate: Option<f64>,
}

impl Effort {
    pub fn new(
        quick: bool,
        epochs: Option<usize>,
        batch: Option<usize>,
        rate: Option<f64>,
    ) -> Self {
        let (nets, rounds, rows) =
            if quick { (12, 2, [40_000; 2]) } else { (96, 5, [1_600_000, 4_000_000]) };
        Self { nets, rounds, rows, epochs, batch, rate }
    }

    /// How many rows a net sees in the last round, repeats included, given how many there are.
    pub(super) fn last_round(self, rows: usize) -> usize {
        let usual = (EPOCHS * rows).clamp(self.rows[0], self.rows[1]).min(MOST_EPOCHS * rows);
        self.epochs.map_or(usual, |epochs| epochs.saturating_mul(rows))
    }
}
