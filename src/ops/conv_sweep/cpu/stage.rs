//! Where a layer's values lie in a tile's workspace.
//!
//! A column is one value of each of the `TILE` rows. The inputs are `[channel][pixel]` columns, as
//! they are gathered, and all else is `[pixel][channel]`. Offsets count floats.

use itertools::iproduct;

use crate::ops::net_sweep::{Layer, Nets, Pooling};
use crate::runtime::prelude::*;

/// One place in a window, or all of them, at one pixel.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// From a unit's or a channel's first weight.
    pub weights: usize,
    pub values: usize,
}

/// A pass as sums of products. Each pixel has `units` sums, over some runs of the same terms.
#[derive(Default)]
pub(super) struct Sums {
    /// Where the first pixel's sums go.
    pub out: usize,
    pub units: usize,
    /// From one unit's weights to the next one's, and from one term's weight to the next one's.
    pub steps: [usize; 2],
    /// How far each term lies from its run's start.
    pub terms: Vec<usize>,
    pub runs: Vec<Run>,
    /// Where each pixel's runs end.
    pub ends: Vec<usize>,
}

pub(super) struct Stage {
    /// Where the layer starts among the net's parameters, which go unit by unit.
    pub parameters: usize,
    /// It has one run for each position. Those that are pooled together are consecutive, and those
    /// that pooling drops are left out.
    pub forward: Sums,
    /// The input gradient, which replaces the input. A first layer has no pixels here.
    pub backward: Sums,
    pub pooling: Pooling,
    /// The positions that are pooled together.
    pub group: usize,
    pub pooled: usize,
}

/// The stages of a net whose values go from `end` on, which is moved past them.
pub(super) fn stages(nets: &Nets, end: &mut usize) -> Vec<Stage> {
    let (mut x, mut shape, mut parameters) = (0, nets.input(), 0);
    let stage = |(number, &layer): (usize, &Layer)| {
        let Layer { geometry, pooling, inputs, outputs, .. } = layer;
        let Shape { channels, height, width } = shape;
        // A linear layer is a convolution whose window is its whole input.
        let [rows, columns] = match geometry.is_linear() {
            true => [height, width],
            false => [geometry.window_rows(), geometry.window],
        };
        let [by_channel, by_pixel] = if number == 0 { [shape.pixels(), 1] } else { [1, channels] };
        let (output, cells) = (geometry.output(), layer.pooled());
        let [down, across] = match pooling {
            Pooling::None => [1, 1],
            Pooling::Max => [output.window_rows(2), 2],
            Pooling::Mean => [output.height, output.width],
        };
        let corners = iproduct!(0..cells.height, 0..cells.width, 0..down, 0..across)
            .map(|(i, j, u, v)| ((i * down + u) * width + j * across + v) * geometry.stride);
        let corners = Vec::from_iter(corners);
        let places = Vec::from_iter(iproduct!(0..rows, 0..columns).map(|(u, v)| u * width + v));
        let y = *end;
        *end += corners.len() * outputs * TILE;
        let pooled = if pooling == Pooling::None { y } else { *end };
        *end = pooled + cells.features() * TILE;

        let taps = iproduct!(0..channels, &places);
        let window = |corner: &usize| Run { weights: 0, values: x + corner * by_pixel * TILE };
        let forward = Sums {
            out: y,
            units: outputs,
            steps: [inputs + 1, 1],
            terms: taps.map(|(c, place)| (c * by_channel + place * by_pixel) * TILE).collect(),
            runs: corners.iter().map(window).collect(),
            ends: (1..=corners.len()).collect(),
        };
        let mut backward = Sums::default();
        if number > 0 {
            let mut seen_from = vec![Vec::new(); shape.pixels()];
            for (position, corner) in corners.iter().enumerate() {
                for (weights, place) in places.iter().enumerate() {
                    seen_from[corner + place]
                        .push(Run { weights, values: y + position * outputs * TILE });
                }
            }
            let terms = (0..outputs).map(|filter| filter * TILE).collect();
            backward = Sums {
                out: x,
                units: channels,
                steps: [places.len(), inputs + 1],
                terms,
                ..backward
            };
            for runs in seen_from {
                backward.runs.extend(runs);
                backward.ends.push(backward.runs.len());
            }
        }
        let stage = Stage { parameters, forward, backward, pooling, group: down * across, pooled };
        (x, shape, parameters) = (pooled, cells, parameters + outputs * (inputs + 1));
        stage
    };
    nets.layers.iter().enumerate().map(stage).collect()
}
