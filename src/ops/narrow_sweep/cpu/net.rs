//! Forward and backward for one vector of nets, on a chunk of rows.

use super::first_layer::{FirstLayer, Images, OUTPUTS, POOLED};
use super::second_backward::Cells;
use super::tile::{Terms, four, largest, microkernel, terms, through_relu};
use crate::ops::loss::MOST_HEADS;
use crate::ops::narrow_sweep::layout::{HIDDEN, PARAMETERS, TAPS, UNIT};
use crate::runtime::prelude::*;

/// The most rows whose activations are kept.
pub(super) const CHUNK: usize = 64;

const SECOND: usize = 3 * UNIT;
const THIRD: Linear = Linear { start: 6 * UNIT, units: HIDDEN, inputs: UNIT };
const FOURTH: Linear =
    Linear { start: THIRD.start + HIDDEN * UNIT, units: 2 * MOST_HEADS, inputs: HIDDEN + 1 };

const PLANE: usize = POOLED * POOLED;
const SQUARE: [usize; 4] = [0, 1, POOLED, POOLED + 1];
const LABELS: [f32; 4] = [0.0, 1.0, 2.0, 3.0];

/// A row of its input ends in a 1, for the bias. So does a row of its output.
#[derive(Clone, Copy)]
struct Linear {
    start: usize,
    units: usize,
    inputs: usize,
}

/// A linear layer's terms, for each of its three GEMMs.
type LinearTerms = [Terms; 3];

impl Linear {
    fn terms(self) -> LinearTerms {
        [
            terms((0..self.inputs).map(|i| [i, i])),
            terms((0..self.units).map(|unit| [unit * self.inputs, unit])),
            terms((0..CHUNK).map(|row| [row * (self.units + 1), row * self.inputs])),
        ]
    }

    /// `x` and `y` have whole fours of rows.
    #[inline(always)]
    fn forward<S: Simd>(
        self,
        simd: S,
        terms: &LinearTerms,
        [parameters, x]: [&[S::f32s]; 2],
        y: &mut [S::f32s],
        floor: f32,
    ) {
        let Self { start, units, inputs } = self;
        for (x, y) in x.chunks_exact(4 * inputs).zip(y.chunks_exact_mut(4 * (units + 1))) {
            for unit in (0..units).step_by(3) {
                let weights = parameters[start + unit * inputs..][..3 * inputs].as_ptr();
                let rows = four(x.as_ptr(), [0, inputs, 2 * inputs, 3 * inputs]);
                // SAFETY: the terms go along three units' weights and four rows.
                let sums = unsafe { microkernel(simd, (weights, inputs), rows, &terms[0]) };
                for (i, sums) in sums.into_iter().enumerate() {
                    for (row, sum) in sums.into_iter().enumerate() {
                        y[row * (units + 1) + unit + i] = sum.at_least(floor).1;
                    }
                }
            }
        }
    }

    /// Adds to the gradient, and then replaces `x`, which came from a ReLU, by its gradients.
    #[inline(always)]
    fn backward<S: Simd>(
        self,
        simd: S,
        (terms, rows): (&LinearTerms, usize),
        [parameters, dy]: [&[S::f32s]; 2],
        [x, gradient]: [&mut [S::f32s]; 2],
    ) {
        let Self { start, units, inputs } = self;
        let pitch = self.units + 1;
        assert!(x.len() >= rows * inputs && dy.len() >= rows * pitch);
        for unit in (0..units).step_by(3) {
            for input in (0..inputs).step_by(4) {
                let columns = four(x.as_ptr(), [input, input + 1, input + 2, input + 3]);
                // SAFETY: the terms go down the rows.
                let sums = unsafe {
                    microkernel(simd, (dy[unit..].as_ptr(), 1), columns, &terms[2][..rows])
                };
                for (i, sums) in sums.into_iter().enumerate() {
                    for (sum, grad) in
                        sums.into_iter().zip(&mut gradient[start + (unit + i) * inputs + input..])
                    {
                        *grad = (Floats::new(simd, *grad) + sum).1;
                    }
                }
            }
        }
        let weights = &parameters[start..][..units * inputs];
        for (x, dy) in x.chunks_exact_mut(4 * inputs).zip(dy.chunks_exact(4 * pitch)) {
            for input in (0..inputs - 1).step_by(3) {
                let rows = four(dy.as_ptr(), [0, pitch, 2 * pitch, 3 * pitch]);
                // SAFETY: the terms go down the weights, and along four rows.
                let sums =
                    unsafe { microkernel(simd, (weights[input..].as_ptr(), 1), rows, &terms[1]) };
                for (i, sums) in sums.into_iter().enumerate() {
                    for (row, sum) in sums.into_iter().enumerate() {
                        let x = &mut x[row * inputs + input + i];
                        *x = through_relu(sum, *x, simd).1;
                    }
                }
            }
        }
    }
}

pub(super) struct Workspace<S: Simd> {
    simd: S,
    first_layer: FirstLayer<S>,
    /// The second convolution's terms: each tap, and how far its input lies from the window's corner.
    convolution: Terms,
    linear: [LinearTerms; 2],
    /// Each layer's outputs, `[row][feature]`. The backward pass replaces them by their gradients.
    outputs: [Aligned<S>; 4],
    /// For both convolutions, which pixel of its square each output is.
    winners: [Aligned<S>; 2],
    pub(super) gradient: Aligned<S>,
}

impl<S: Simd> Workspace<S> {
    pub(super) fn new(simd: S, rows: usize) -> Self {
        let of = |features: usize| Aligned::zeros(rows.next_multiple_of(4) * features);
        let mut outputs = [OUTPUTS, THIRD.inputs, FOURTH.inputs, FOURTH.units + 1].map(of);
        for (x, layer) in outputs[1..].iter_mut().zip([THIRD, FOURTH]) {
            x.chunks_mut(layer.inputs).for_each(|row| row[layer.inputs - 1] = simd.splat_f32s(1.0));
        }
        Self {
            simd,
            first_layer: FirstLayer::new(simd),
            convolution: terms(
                (0..TAPS).map(|tap| [tap, tap / 25 * PLANE + tap / 5 % 5 * POOLED + tap % 5]),
            ),
            linear: [THIRD.terms(), FOURTH.terms()],
            outputs,
            winners: [OUTPUTS, TAPS].map(of),
            gradient: Aligned::zeros(PARAMETERS),
        }
    }

    #[inline(never)]
    pub(super) fn forward(&mut self, parameters: &[S::f32s], images: &Images<'_>) {
        let simd = self.simd;
        let [first, second, third, fourth] = &mut self.outputs;
        let [first_winners, second_winners] = &mut self.winners;
        outlined!(simd, self.first_layer.forward(parameters, images, [first, first_winners]));
        let filters = &parameters[SECOND..][..3 * UNIT];
        let terms = &self.convolution;
        outlined!(simd, {
            let rows = second.chunks_exact_mut(UNIT).zip(second_winners.chunks_exact_mut(TAPS));
            for (x, (y, winners)) in
                first.chunks_exact(OUTPUTS).zip(rows).take(images.samples.len())
            {
                for cell in 0..25 {
                    ahead(x, cell, 25);
                    let windows = four(x[2 * (cell / 5 * POOLED + cell % 5)..].as_ptr(), SQUARE);
                    // SAFETY: the square's four windows lie within the row's planes.
                    let sums =
                        unsafe { microkernel(simd, (filters.as_ptr(), UNIT), windows, terms) };
                    for (f, square) in sums.into_iter().enumerate() {
                        let [value, winner] = largest(square, LABELS);
                        let value = value + Floats::new(simd, filters[f * UNIT + TAPS]);
                        (y[25 * f + cell], winners[25 * f + cell]) =
                            (value.at_least(0.0).1, winner.1);
                    }
                }
            }
            THIRD.forward(simd, &self.linear[0], [parameters, second], third, 0.0);
            FOURTH.forward(simd, &self.linear[1], [parameters, third], fourth, f32::NEG_INFINITY);
        });
    }

    /// `[row][head]`, once the rows have gone forward.
    #[inline(always)]
    pub(super) fn logits(&self, logits: &mut [S::f32s]) {
        for (logits, row) in
            logits.chunks_mut(MOST_HEADS).zip(self.outputs[3].chunks(FOURTH.units + 1))
        {
            for (logit, &[zero, one]) in logits.iter_mut().zip(row.as_chunks().0) {
                *logit = self.simd.sub_f32s(one, zero);
            }
        }
    }

    /// Adds to the gradient, given the logits' gradients for the rows that last went forward.
    #[inline(never)]
    pub(super) fn backward(
        &mut self,
        parameters: &[S::f32s],
        images: &Images<'_>,
        grads: &[S::f32s],
    ) {
        let simd = self.simd;
        let rows = images.samples.len();
        outlined!(simd, {
            let [_, second, third, fourth] = &mut self.outputs;
            for (grads, row) in grads.chunks(MOST_HEADS).zip(fourth.chunks_mut(FOURTH.units + 1)) {
                for (&grad, pair) in grads.iter().zip(row.as_chunks_mut().0) {
                    *pair = [simd.neg_f32s(grad), grad];
                }
            }
            let gradient = &mut self.gradient[..];
            FOURTH.backward(simd, (&self.linear[1], rows), [parameters, fourth], [third, gradient]);
            THIRD.backward(simd, (&self.linear[0], rows), [parameters, third], [second, gradient]);
        });
        for row in 0..rows {
            outlined!(simd, self.second_backward(parameters, row));
            let of_row =
                [&self.outputs[0], &self.winners[0]].map(|all| &all[row * OUTPUTS..][..OUTPUTS]);
            outlined!(simd, self.first_layer.backward(images, row, of_row));
        }
        self.first_layer.hand_over(&mut self.gradient);
    }

    /// The second convolution's gradients for one row, and the first's for its biases.
    #[inline(always)]
    fn second_backward(&mut self, parameters: &[S::f32s], row: usize) {
        let simd = self.simd;
        let [first, second, ..] = &mut self.outputs;
        let x = &mut first[row * OUTPUTS..][..OUTPUTS];
        let gradient = &mut self.gradient[..6 * UNIT];
        let filters = &parameters[SECOND..][..3 * UNIT];
        let cells = Cells::new(simd, &second[row * UNIT..], &self.winners[1][row * TAPS..]);
        cells.weight_gradient(x, &mut gradient[SECOND..]);
        for line in 0..3 * POOLED {
            ahead(x, line, 3 * POOLED);
            ahead(&self.winners[0][row * OUTPUTS..][..OUTPUTS], line, 3 * POOLED);
            let (channel, y) = (line / POOLED, line % POOLED);
            let sum = cells.input_gradient(filters, [channel, y], &mut x.as_chunks_mut().0[line]);
            let bias = &mut gradient[channel * UNIT + TAPS];
            *bias = simd.add_f32s(*bias, sum.1);
        }
    }
}

/// Asks for one of `parts` parts of the row after this one: a batch's rows outgrow the near caches.
#[inline(always)]
fn ahead<V>(row: &[V], part: usize, parts: usize) {
    let next = row.as_ptr_range().end.cast::<u8>();
    let lines = size_of_val(row).div_ceil(64 * parts);
    (part * lines..(part + 1) * lines).for_each(|line| prefetch(next.wrapping_add(64 * line)));
}
