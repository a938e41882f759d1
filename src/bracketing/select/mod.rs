//! Choosing among a sweep's models and thresholds, and certifying the choice.

mod candidate;
pub mod certify;
mod choice;
mod paper;
mod priced;

pub use candidate::{Candidate, Pick, ScoreTable, Scored, Tally, accuracy};
pub use choice::{Choice, Family, Models, Select, front, targets_of_a_front};
pub use paper::{Selector, best, pairs};
pub use priced::best_by_price;
