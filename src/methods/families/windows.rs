//! 1-D convolutions, for windows of a sensor's samples.

use super::convolutions::{SMALLEST, conv, widest};
use super::family::{Family, Fits};
use crate::nn::Layer::{self, Linear, Mean, Relu, ReluPool};
use crate::policy::Model;

pub(super) const FAMILY: Family = Family { smallest: SMALLEST, largest };

/// The first layer leaves about this many samples at most.
const MOST_SAMPLES: usize = 64;

fn largest(inputs: &[Model], fits: Fits<'_>) -> Vec<Model> {
    let mut all = Vec::new();
    for input in inputs {
        let [_, 1, samples] = input.pooled_input() else { continue };
        let stride = samples.div_ceil(MOST_SAMPLES).max(2);
        let [long, short] =
            [2 * stride + 1, stride + 1].map(|window| move |filters| conv(filters, window, stride));
        let designs: [&[Layer]; 6] = [
            &[long(5), Relu, conv(6, 5, 2), Relu, Mean],
            &[short(5), Relu, conv(6, 3, 2), Relu, Mean],
            &[short(4), Relu, conv(4, 3, 2), Relu, conv(5, 3, 1), Relu, Mean],
            &[long(4), ReluPool, conv(5, 3, 1), Relu, Mean, Linear { outputs: 5 }, Relu],
            &[long(4), Relu, Mean, Linear { outputs: 4 }, Relu],
            // This one keeps the time at which things happen.
            &[long(3), ReluPool, conv(4, 3, 2), Relu, Linear { outputs: 4 }, Relu],
        ];
        all.extend(designs.into_iter().filter_map(|design| widest(input, design, fits)));
    }
    all
}
