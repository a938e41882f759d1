//! 2-D convolutions, for images.

use std::cmp::Reverse;

use itertools::Itertools;

use super::convolutions::{SMALLEST, conv, widest};
use super::family::{Family, Fits};
use crate::nn::Layer::{self, Linear, Relu, ReluPool};
use crate::policy::Model;

pub(super) const FAMILY: Family = Family { smallest: SMALLEST, largest };

/// A larger image is pooled first.
const MOST_PIXELS: usize = 32 * 32;
/// The designs for images of about 20 to 32 pixels a side.
const LARGE: [&[Layer]; 2] = [
    &[
        conv(6, 5, 2),
        Relu,
        conv(8, 3, 1),
        ReluPool,
        conv(8, 3, 1),
        Relu,
        Linear { outputs: 6 },
        Relu,
    ],
    &[
        conv(5, 5, 1),
        ReluPool,
        conv(8, 3, 1),
        ReluPool,
        conv(8, 3, 1),
        Relu,
        Linear { outputs: 8 },
        Relu,
    ],
];
/// Those for about half of that.
const SMALL: [&[Layer]; 2] = [
    &[
        conv(6, 3, 1),
        Relu,
        conv(8, 3, 1),
        ReluPool,
        conv(8, 3, 1),
        Relu,
        Linear { outputs: 6 },
        Relu,
    ],
    &[conv(6, 3, 1), Relu, conv(8, 3, 1), ReluPool, Linear { outputs: 8 }, Relu],
];

/// Each design is tried on the two largest images that suit it.
fn largest(inputs: &[Model], fits: Fits<'_>) -> Vec<Model> {
    let pixels = |input: &Model| input.width() / input.input[0];
    let images = inputs.iter().filter(|input| input.pooled_input()[1] > 1);
    let images = images.sorted_by_key(|image| Reverse(pixels(image))).collect_vec();
    let mut all = Vec::new();
    for (designs, most) in [(&LARGE, MOST_PIXELS), (&SMALL, MOST_PIXELS / 4)] {
        for design in designs {
            let suited = images.iter().filter(|image| pixels(image) <= most).take(2);
            all.extend(suited.filter_map(|image| widest(image, design, fits)));
        }
    }
    all
}
