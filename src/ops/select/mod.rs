//! Selection, from logits to the best candidate for each target. All of it is exact.
//!
//! On each row a model gives an answer with a *confidence*, and *fires* where that passes a
//! threshold. A candidate is one model or a pair, and an index into each one's falling list of
//! thresholds. It answers locally where exactly one of its models fires.

mod predictions;
mod readout;
mod score_rule;
mod sweep;
mod thresholds;

pub use readout::{READOUT, Readout};
pub use score_rule::ScoreRule;
pub use sweep::{Limit, Pair, THRESHOLD_SWEEP, ThresholdSweep};
pub use thresholds::{FIRST_FIRE, FirstFire, TOP_SCORES, TopScores};
