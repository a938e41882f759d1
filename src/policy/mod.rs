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
mod decide;
mod description;
mod element;
mod file;
mod fingerprint;
mod model;
mod onnx;
mod pool;
mod preprocessing;
mod quantise;
mod repeats;
mod scaling;
mod size;
#[cfg(test)]
mod tests;
mod thresholded;

pub use c::{CHeader, HeaderOptions, Prefix};
pub(crate) use cascade::{Cascade, Gate, Linear, Stage};
pub(crate) use check::{Checked, MOST_CLASSES};
pub(crate) use decide::{About, Decider, Rule, Usage};
pub use decide::{Certificate, Decision, Policy, Score};
pub(crate) use fingerprint::{Fingerprint, HashedRow};
pub use model::Weights;
pub(crate) use model::{Model, Scratch};
pub(crate) use pool::Pool;
pub(crate) use preprocessing::{Column, Preprocessing};
pub(crate) use scaling::{Clip, Scaling};
pub use size::Footprint;
pub(crate) use thresholded::{RowScorer, ThresholdedModel};

pub(crate) use crate::nn::Layer;
pub(crate) use crate::ops::select::ScoreRule;
