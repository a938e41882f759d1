//! Budget learning via bracketing (Acar, Gangrade and Saligrama, 2020), and the methods that the
//! paper compares it with. Every experiment and `engine fit` go through the one [`Pipeline`].

mod budget;
mod local;
mod method;
pub mod methods;
mod pipeline;
mod plan;
pub mod select;
mod ship;
mod shortlist;
mod sweep;
mod thresholds;
mod train;

pub use budget::Budget;
pub use local::Local;
pub use method::{Method, Offered, Role};
pub use pipeline::{Outcome, Pipeline, Protocol, Task};
pub use plan::Grids;
pub use ship::{Features, Group, HeldOut, RawRows, Shipped, Shipper};
pub use shortlist::{Goal, HeldOutSearch, TrainedModels};
pub use sweep::SweepConfig;
pub use thresholds::Thresholds;
