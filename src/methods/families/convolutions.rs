//! What the convolutional families share: a design, whose widths grow to fill a budget.

use super::family::Fits;
use crate::nn::Layer;
use crate::policy::Model;

/// A net that needs more multiply-adds for a decision would take the search too long to train.
const MOST_MULTIPLY_ADDS: usize = 200_000;
const WIDEST_LAYER: usize = 96;

/// The smallest convolutional body.
pub(super) const SMALLEST: &[Layer] = &[conv(1, 3, 2), Layer::Relu, Layer::Mean];

pub(super) const fn conv(filters: usize, window: usize, stride: usize) -> Layer {
    Layer::Conv { filters, window, stride }
}

fn width(layer: &mut Layer) -> Option<&mut usize> {
    match layer {
        Layer::Conv { filters: width, .. } | Layer::Linear { outputs: width } => Some(width),
        _ => None,
    }
}

/// The widest body that fits and has about the proportions of this design, if any does.
pub(super) fn widest(input: &Model, design: &[Layer], fits: Fits<'_>) -> Option<Model> {
    let fits =
        |body: &Model| fits(body) && body.architecture().forward_flops() <= 2 * MOST_MULTIPLY_ADDS;
    let mut design = input.with(design);
    let most = design.layers.iter_mut().filter_map(width).map(|width| *width).max()?;
    let scaled = |widest: usize| {
        let mut body = design.clone();
        body.layers
            .iter_mut()
            .filter_map(width)
            .for_each(|width| *width = (*width * widest).div_ceil(most));
        body
    };
    let widest = Vec::from_iter(1..=WIDEST_LAYER).partition_point(|&widest| fits(&scaled(widest)));
    let mut body = (widest > 0).then(|| scaled(widest))?;
    // Each layer in turn takes one more unit of what is left.
    for place in (0..body.layers.len()).rev().cycle().take(2 * body.layers.len()) {
        let mut wider = body.clone();
        width(&mut wider.layers[place]).into_iter().for_each(|width| *width += 1);
        if fits(&wider) {
            body = wider;
        }
    }
    Some(body)
}
