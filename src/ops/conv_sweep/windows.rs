//! How a layer's windows lie in shared memory, and the tables of offsets by which
//! `kernels/conv_sweep.cu` finds them.

use itertools::iproduct;

use crate::ops::abi::conv_sweep::{ConvInputLayout, ConvLayout, VECTOR, VECTOR_PLANE};
use crate::ops::net_sweep::{Layer, Nets, Pooling};
use crate::runtime::prelude::*;

/// A layer as a convolution, in a turn of `rows` rows. Pairs give the height and then the width.
pub(super) struct Windows {
    pub layer: Layer,
    pub is_first: bool,
    pub is_last: bool,
    /// A linear layer's input keeps the shape that the layer before gave it.
    input: Shape,
    /// A square of max pooling, or a single output.
    pub square: [usize; 2],
    /// The pixels in a mean, or 0.
    pub mean_pixels: usize,
    /// How many squares an output has.
    squares: [usize; 2],
    window: [usize; 2],
    planes: usize,
    rows: usize,
}

impl Windows {
    pub fn new(nets: &Nets, number: usize, planes: usize, rows: usize) -> Self {
        let layer = nets.layers[number];
        let (geometry, output) = (layer.geometry, layer.geometry.output());
        let input =
            number.checked_sub(1).map_or(nets.input(), |before| nets.layers[before].pooled());
        let window = match geometry.is_linear() {
            true => [input.height, input.width],
            false => [geometry.window_rows(), geometry.window],
        };
        let square =
            if layer.pooling == Pooling::Max { [output.window_rows(2), 2] } else { [1, 1] };
        let has_mean = layer.pooling == Pooling::Mean && output.pixels() > 1;
        Self {
            layer,
            is_first: number == 0,
            is_last: number + 1 == nets.layers.len(),
            input,
            square,
            mean_pixels: if has_mean { output.pixels() } else { 0 },
            squares: [output.height / square[0], output.width / square[1]],
            window,
            planes,
            rows,
        }
    }

    /// The table for dx has a bit for each line and each column of a window, and one for padding.
    pub fn has_enough_bits(&self) -> bool {
        self.is_first || self.dx_window().iter().sum::<usize>() < 32
    }

    pub fn is_pooled(&self) -> bool {
        self.square[1] > 1 || self.mean_pixels > 0
    }

    fn positions(&self) -> usize {
        self.rows * self.squares[0] * self.squares[1]
    }

    pub fn out_vectors(&self) -> usize {
        self.layer.outputs.div_ceil(VECTOR)
    }

    /// How many weights in a row belong to one channel. A first layer takes each tap for a channel.
    pub fn channel_weights(&self) -> usize {
        if self.is_first { 1 } else { self.window[0] * self.window[1] }
    }

    fn tap_vectors(&self) -> usize {
        (self.layer.inputs / self.channel_weights()).div_ceil(VECTOR) * self.channel_weights()
    }

    pub fn bias_row(&self) -> usize {
        if self.is_first { self.layer.inputs } else { VECTOR * self.tap_vectors() }
    }

    fn vector_bytes(&self) -> usize {
        (self.planes | 1) * VECTOR_PLANE
    }

    /// The bytes from a pixel of x to the next.
    fn pixel_bytes(&self) -> usize {
        if self.is_first { size_of::<f32>() } else { self.rows * self.vector_bytes() }
    }

    /// The bytes from a window to the one below it, and to the one beside it.
    pub fn steps(&self) -> [usize; 2] {
        let across = self.layer.geometry.stride * self.pixel_bytes();
        [self.input.width * across, across]
    }

    /// dz leaves out the outputs that are in no square.
    fn dz_shape(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.squares[axis] * self.square[axis])
    }

    /// The bytes from a vector of dz's channels to the next, from a line to the next, and from a pixel
    /// to the next.
    pub fn dz_pitches(&self) -> [usize; 3] {
        let [height, width] = self.dz_shape();
        [height * width, width, 1].map(|pixels| pixels * self.rows * self.vector_bytes())
    }

    /// For dx, a linear layer has one pixel of many channels.
    fn dx_window(&self) -> [usize; 2] {
        if self.layer.geometry.is_linear() { [1, 1] } else { self.window }
    }

    pub fn layout(&self, start: usize) -> ConvLayout {
        let &Self { rows, is_first, is_last, mean_pixels, .. } = self;
        let (positions, geometry) = (self.positions(), self.layer.geometry);
        let (pooled, has_dx) = (usize::from(self.is_pooled()), usize::from(!is_first));
        // The softmax takes eight rows at a time.
        let float_positions = if is_last { rows.next_multiple_of(8) } else { rows * mean_pixels };
        ConvLayout::new(
            start,
            self.planes,
            self.tap_vectors(),
            self.out_vectors(),
            positions,
            if is_first { self.layer.inputs } else { self.tap_vectors() },
            has_dx * pooled * positions,
            has_dx * rows * geometry.input.pixels(),
            has_dx * geometry.window_area() * self.out_vectors(),
            rows * self.layer.pooled().pixels(),
            pooled * positions,
            float_positions,
        )
    }

    /// The words of the layer's tables, as its layout has them.
    pub fn tables(&self) -> Vec<u32> {
        let ConvLayout { taps, squares, dx_windows, dx_taps, w, .. } = self.layout(0);
        let Shape { channels, height, width } = self.input;
        let (pixels, pixel_bytes, [down, across]) =
            (height * width, self.pixel_bytes(), self.steps());
        let (channels, row_bytes) = match self.is_first {
            true => (channels, ConvInputLayout::new(0, 1, channels * pixels).end),
            false => (channels.div_ceil(VECTOR), self.vector_bytes()),
        };
        let corners = iproduct!(0..self.squares[0], 0..self.squares[1], 0..self.rows)
            .map(|(y, x, row)| (row, y * self.square[0], x * self.square[1]));
        let mut words = Vec::new();
        words.extend(corners.clone().map(|(row, y, x)| row * row_bytes + y * down + x * across));
        words.resize(taps / 4, 0);
        let each_tap = iproduct!(0..channels, 0..self.window[0], 0..self.window[1]);
        words.extend(
            each_tap.map(|(channel, y, x)| (channel * pixels + y * width + x) * pixel_bytes),
        );
        words.resize(squares / 4, 0);
        if !self.is_first {
            let dz_line = self.dz_pitches()[1];
            if self.is_pooled() {
                words.extend(
                    corners.map(|(row, y, x)| row * row_bytes + y * dz_line + x * pixel_bytes),
                );
            }
            words.resize(dx_windows / 4, 0);
            words.extend(self.dx_pixels().flatten());
            words.resize(dx_taps / 4, 0);
            words.extend(self.dx_taps().flatten());
            // No pixel has all the bits, so padding reaches none.
            words.resize(w / 4, usize::MAX);
        }
        // The offsets of dx's taps may be negative, and wrap.
        words.into_iter().map(|word| word as u32).collect()
    }

    /// Where the pixel at (y, x) of a row is in dz, once the stride is undone.
    fn in_dz(&self, y: usize, x: usize) -> usize {
        let stride = self.layer.geometry.stride;
        y / stride * self.dz_pitches()[1] + x / stride * self.dz_pitches()[2]
    }

    /// For each pixel of x, its offset, and the lines and columns of the window that reach it.
    fn dx_pixels(&self) -> impl Iterator<Item = [usize; 2]> {
        let (geometry, window, outputs) = (self.layer.geometry, self.dx_window(), self.dz_shape());
        let bits = move |axis: usize, at: usize| {
            let reaches = |tap: &usize| {
                (at - tap).is_multiple_of(geometry.stride)
                    && (at - tap) / geometry.stride < outputs[axis]
            };
            (0..window[axis].min(at + 1)).filter(reaches).map(|tap| 1_usize << tap).sum::<usize>()
        };
        iproduct!(0..geometry.input.height, 0..geometry.input.width, 0..self.rows).map(
            move |(y, x, row)| {
                [row * self.vector_bytes() + self.in_dz(y, x), bits(0, y) << window[1] | bits(1, x)]
            },
        )
    }

    /// For each place in the window and each vector of units, its offset and its two bits.
    fn dx_taps(&self) -> impl Iterator<Item = [usize; 2]> {
        let [height, width] = self.dx_window();
        iproduct!(0..height, 0..width, 0..self.out_vectors()).map(move |(y, x, vector)| {
            [
                (vector * self.dz_pitches()[0]).wrapping_sub(self.in_dz(y, x)),
                1 << (width + y) | 1 << x,
            ]
        })
    }
}
