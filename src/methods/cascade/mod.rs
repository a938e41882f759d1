//! Sensor cascades (Wang, Trapeznikov and Saligrama, 2014). Sensors are read in a fixed order.
//! After each, a frozen classifier is ready to answer, and a gate says whether to buy the next.

mod alternating;
mod certify;
mod classified;
mod classifier;
mod curvature;
mod feature;
mod fitter;
mod logistic;
pub mod lp;
mod method;
mod myopic;
mod pipeline;
mod resume;
#[cfg(test)]
mod tests;
mod training;

pub use certify::certify;
pub use classified::Classified;
pub use feature::Sensor;
pub use method::Method;
pub use pipeline::{Outcome, Pipeline, Swept};
pub use resume::Resume;
