//! One or two hidden layers of ReLUs.

use itertools::iproduct;

use super::family::{Family, Fits};
use crate::nn::Layer;
use crate::policy::Model;

pub(super) const FAMILY: Family =
    Family { smallest: &[Layer::Linear { outputs: 1 }, Layer::Relu], largest };

/// The search tries so many of an image's inputs, with layers of up to this width.
const INPUTS: usize = 6;
const WIDEST_LAYER: usize = 512;
/// The second hidden layer's width, in halves of the first's. At 0 there is none.
const SECOND_LAYERS: [usize; 4] = [0, 1, 2, 4];

/// A width of 0 stands for no layer.
pub fn body(input: &Model, widths: &[usize]) -> Model {
    input.with(&Layer::hidden(&Vec::from_iter(widths.iter().copied().filter(|&width| width > 0))))
}

/// The widest of each depth and proportion.
fn largest(inputs: &[Model], fits: Fits<'_>) -> Vec<Model> {
    let widths = Vec::from_iter(1..=WIDEST_LAYER);
    let widest = |(input, halves): (&Model, usize)| {
        let second = |first: usize| (first * halves).div_ceil(2);
        let first = widths.partition_point(|&first| fits(&body(input, &[first, second(first)])));
        // The second layer takes what the first has left.
        let most = (2 * second(first)).min(WIDEST_LAYER);
        let second = widths[..most].partition_point(|&second| fits(&body(input, &[first, second])));
        (first > 0).then(|| body(input, &[first, second]))
    };
    iproduct!(inputs.iter().take(INPUTS), SECOND_LAYERS).filter_map(widest).collect()
}
