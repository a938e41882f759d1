//! What a search is given.

use super::candidate::Problem;
use crate::methods::{Budget, HeldOut, RawRows};
use crate::nn::Layer;

/// How much the search trains.
#[derive(Clone, Copy)]
pub struct Effort {
    pub quick: bool,
    /// The last round's epochs, if the user set them.
    pub epochs: Option<usize>,
    pub batch: Option<usize>,
    /// The only rate to try.
    pub rate: Option<f64>,
}

/// Made-up rows like the table's, with what a stronger model than the net makes of each. A net can see far more of
/// them than the table has.
pub struct Lesson {
    /// `[row][column]`
    pub raw: Vec<f32>,
    /// `[row][class]`
    pub probabilities: Vec<f32>,
}

pub trait Teacher {
    /// A lesson of so many rows, from the training rows and these validation rows.
    fn lesson(&self, validation: &[u32], rows: usize) -> Lesson;
}

/// It takes a pipeline of one group, and the chosen view replaces the preprocessing and the scaling of its features.
pub struct Search<'a> {
    pub problem: Problem<'a>,
    pub budget: Budget,
    pub effort: Effort,
    /// If the user named a model, its layers. Only its inputs and its settings are then searched.
    pub layers: Option<&'a [Layer]>,
    /// The rows that `train` and `validation` number.
    pub raw: RawRows<'a>,
    /// `[row][class]` for the same rows, or none at all.
    pub probabilities: &'a [f32],
    /// It must be there if a view is taught.
    pub teacher: Option<&'a dyn Teacher>,
    /// They are in a random order, as are the validation rows.
    pub train: HeldOut,
    pub validation: HeldOut,
}
