//! Selection, from logits to the best candidate for each target. All of it is exact.
//!
//! On each row a model *offers* an answer with a *confidence*, and *fires* where that passes a
//! threshold. A candidate is one model or a pair, and an index into each one's falling list of
//! thresholds. It answers locally where exactly one of its models fires.

mod offers;
mod readout;
mod sweep;
mod thresholds;

pub use readout::{READOUT, Reading, Readout};
pub use sweep::{Limit, Pair, THRESHOLD_SWEEP, ThresholdSweep};
pub use thresholds::{FIRST_FIRE, FirstFire, TOP_SCORES, TopScores};
