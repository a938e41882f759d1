//! Budget learning via bracketing (Acar, Gangrade and Saligrama, 2020), and the methods that the
//! paper compares it with.

mod heads;
mod method;
pub mod methods;
mod plan;
mod stages;
mod sweep;
mod training;

pub use method::{Method, Offered, Role};
pub use plan::Grids;
pub use sweep::SweepConfig;
pub use training::{Protocol, Sweeps};
