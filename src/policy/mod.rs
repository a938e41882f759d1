//! The policy that users ship: deciding rows on the host, its file, its C header and its ONNX model.
//!
//! The header repeats this module's arithmetic operation by operation. A change to the order of a
//! sum here needs the same change under `c/`, and changes what files already saved decide.

mod arithmetic;
mod buffers;
mod c;
mod cascade;
mod check;
mod container;
mod conv;
mod decider;
mod description;
mod element;
mod file;
mod fingerprint;
mod model;
mod onnx;
mod parts;
mod pool;
mod preprocessing;
mod quantise;
mod repeats;
mod scaling;
mod scorer;
mod size;
mod tables;
#[cfg(test)]
mod tests;
mod thresholded;

pub use c::{CHeader, HeaderOptions, Prefix};
pub(crate) use cascade::{Cascade, Gate, Linear, Stage};
pub(crate) use check::Checked;
pub(crate) use decider::Decider;
pub use decider::{Decision, Rows, Score};
pub(crate) use fingerprint::{Fingerprint, HashedRow};
pub use model::Weights;
pub(crate) use model::{Model, Scratch};
pub(crate) use parts::{About, Rule, Usage};
pub use parts::{Certificate, Policy, TargetOf};
pub(crate) use pool::Pool;
pub(crate) use preprocessing::{Column, Input, Preprocessing, Selected, UNGUARDED};
pub(crate) use scaling::{Clip, Scaling};
pub(crate) use scorer::RowScorer;
pub use size::Footprint;
pub(crate) use thresholded::ThresholdedModel;

pub(crate) use crate::nn::Layer;
pub(crate) use crate::ops::select::ScoreRule;
