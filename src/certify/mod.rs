//! All of the statistics: choosing among models and thresholds, and certifying the choice.

mod answered;
pub mod betting;
pub mod binomial;
mod candidate;
mod choice;
mod paper;
mod priced;
mod shortlist;
pub mod threshold;
mod thresholds;

pub use candidate::{ScoreTable, Tally, accuracy};
pub use choice::{Choice, DELTA, Scheme, Select};
pub use paper::{Selector, pairs};
pub use shortlist::{Goal, HeldOutSearch, Shortlist, TrainedModels, paper_search};
pub use thresholds::Thresholds;
