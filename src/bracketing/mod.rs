//! Budget learning via bracketing (Acar, Gangrade and Saligrama, 2020), and the methods that the
//! paper compares it with. Every experiment and `engine fit` go through the one [`Pipeline`].

mod local;
mod method;
pub mod methods;
mod pipeline;
mod plan;
mod search;
pub mod select;
mod ship;
mod sweep;
mod train;

pub use local::Local;
pub use method::{Method, Role};
pub use pipeline::{Outcome, Pipeline, Protocol, Task};
pub use plan::Grids;
pub use search::{Goal, HeldOutSearch, TrainedModels};
pub use ship::{Features, Group, HeldOut, RawRows, Shipped, Shipper};
pub use sweep::SweepConfig;
