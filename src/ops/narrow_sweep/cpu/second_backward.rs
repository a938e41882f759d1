//! The second convolution's gradients, for one image.
//!
//! Pooling leaves one pixel of each square with a gradient, and nets differ in which. A dense pass
//! would multiply the other three by zero. Here two selects shift a line of the window to each
//! lane's own pixel, down and then across. Selects can use pipes that FMAs cannot.

use super::first_layer::{OUTPUTS, POOLED};
use super::tile::through_relu;
use crate::device::simd::{Mask, has_32_registers};
use crate::ops::narrow_sweep::layout::UNIT;
use crate::runtime::prelude::*;

/// One pooled output's gradient, and where in its square the winner lies.
#[derive(Clone, Copy)]
struct Cell<S: Simd> {
    grad: Floats<S>,
    is_below: Mask<S>,
    is_right: Mask<S>,
}

/// The cells of a line. With 16 registers their number is hidden, since the compiler would
/// interleave all five, and spill.
#[inline(always)]
fn across<S: Simd>(cells: &[Cell<S>; 5]) -> impl Iterator<Item = (usize, &Cell<S>)> {
    cells.iter().take(if has_32_registers::<S>() { 5 } else { std::hint::black_box(5) }).enumerate()
}

/// `[filter][line][column]`
pub(super) struct Cells<S: Simd>(S, [[[Cell<S>; 5]; 5]; 3]);

impl<S: Simd> Cells<S> {
    /// A winner is 0 to 3, counted along the square's lines.
    #[inline(always)]
    pub(super) fn new(simd: S, grads: &[S::f32s], winners: &[S::f32s]) -> Self {
        let zero = Floats::zero(simd);
        let never = zero.above(zero);
        let mut cells = [[[Cell { grad: zero, is_below: never, is_right: never }; 5]; 5]; 3];
        let all = cells.as_flattened_mut().as_flattened_mut();
        for (cell, (&grad, &winner)) in all.iter_mut().zip(grads.iter().zip(winners)) {
            let winner = zero.with(winner);
            let is_below = winner.above(zero.like(1.5));
            let is_right = is_below.select(winner - 2.0, winner).above(zero);
            *cell = Cell { grad: zero.with(grad), is_below, is_right };
        }
        Self(simd, cells)
    }

    /// Adds to the three filters' gradients, given the layer's input.
    #[inline(always)]
    pub(super) fn weight_gradient(&self, x: &[S::f32s], gradient: &mut [S::f32s]) {
        let zero = Floats::zero(self.0);
        let lines = x[..OUTPUTS].as_chunks::<POOLED>().0;
        for (cells, gradient) in self.1.iter().zip(gradient.chunks_exact_mut(UNIT)) {
            let (taps, bias) = gradient.as_chunks_mut::<5>();
            for (at, taps) in taps.iter_mut().enumerate() {
                let mut sums = [zero; 5];
                let under = lines[at / 5 * POOLED + at % 5..].as_chunks::<2>().0;
                // The compiler would otherwise unroll this, and run out of registers.
                for (cells, [upper, lower]) in std::hint::black_box(&cells[..]).iter().zip(under) {
                    for (j, cell) in across(cells) {
                        let mut line = [zero; 6];
                        for (v, x) in line.iter_mut().enumerate() {
                            let (lower, upper) = (lower[2 * j + v], upper[2 * j + v]);
                            *x = cell.is_below.select(zero.with(lower), zero.with(upper));
                        }
                        for (v, sum) in sums.iter_mut().enumerate() {
                            let x = cell.is_right.select(line[v + 1], line[v]);
                            *sum = x.mul_add(cell.grad, *sum);
                        }
                    }
                }
                for (tap, sum) in taps.iter_mut().zip(sums) {
                    *tap = (zero.with(*tap) + sum).1;
                }
            }
            for cell in cells.as_flattened() {
                bias[0] = (zero.with(bias[0]) + cell.grad).1;
            }
        }
    }

    /// Replaces one line of a channel of the input, which came from a ReLU, by its gradients.
    /// Returns their sum.
    #[inline(always)]
    pub(super) fn input_gradient(
        &self,
        filters: &[S::f32s],
        [channel, y]: [usize; 2],
        x: &mut [S::f32s; POOLED],
    ) -> Floats<S> {
        let zero = Floats::zero(self.0);
        let outside = [zero.1; 5];
        let mut sums = [zero; POOLED];
        for (cells, filter) in self.1.iter().zip(filters.chunks_exact(UNIT)) {
            let window = &filter.as_chunks::<5>().0[5 * channel..][..5];
            for (i, cells) in
                cells.iter().enumerate().take(y / 2 + 1).skip((y / 2).saturating_sub(2))
            {
                let if_above = window.get(y - 2 * i).unwrap_or(&outside);
                let if_below = window.get((y - 2 * i).wrapping_sub(1)).unwrap_or(&outside);
                for (j, cell) in across(cells) {
                    let mut line = [zero; 7];
                    for v in 0..5 {
                        let (below, above) = (zero.with(if_below[v]), zero.with(if_above[v]));
                        line[v + 1] = cell.is_below.select(below, above);
                    }
                    for v in 0..6 {
                        let weight = cell.is_right.select(line[v], line[v + 1]);
                        sums[2 * j + v] = weight.mul_add(cell.grad, sums[2 * j + v]);
                    }
                }
            }
        }
        let mut total = zero;
        for (x, sum) in x.iter_mut().zip(sums) {
            *x = through_relu(sum, *x, self.0).1;
            total = total + zero.with(*x);
        }
        total
    }
}
