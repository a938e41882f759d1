//! What a family of nets tells the search.

use crate::nn::Layer;
use crate::policy::Model;

/// Whether a body, with its last layer, is a valid net within the budget.
pub type Fits<'a> = &'a dyn Fn(&Model) -> bool;

pub struct Family {
    /// The layers of its smallest body. An input that they do not fit is passed over.
    pub smallest: &'static [Layer],
    /// Its largest bodies that fit, given the inputs as bodies of no layers. Those whose widths
    /// suit the budget best come first.
    pub largest: fn(&[Model], Fits<'_>) -> Vec<Model>,
}
