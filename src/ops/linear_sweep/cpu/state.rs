//! What both forms of the products work on: inputs as they are stored, and a pack's weights.

use bytemuck::Pod;

use crate::ops::optimizer::{Rate, adam, sgd};
use crate::runtime::prelude::*;

/// An input, as it is stored.
pub(super) trait Raw: Pod + Into<f32> {
    /// The same as `into`, for a value that is about to fill a vector.
    fn value(self) -> f32;
}

impl Raw for f32 {
    #[inline(always)]
    fn value(self) -> f32 {
        self
    }
}

impl Raw for u8 {
    /// A vector can be filled straight from a table, which is quicker than a conversion.
    #[inline(always)]
    fn value(self) -> f32 {
        static VALUES: [f32; 256] = {
            let mut values = [0.0; 256];
            let mut byte = 0;
            while byte < 256 {
                values[byte] = byte as f32;
                byte += 1;
            }
            values
        };
        VALUES[usize::from(self)]
    }
}

/// A batch's rows, each with its padding, and those of the next batch.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a, T> {
    pub now: &'a [&'a [T]],
    pub next: &'a [&'a [T]],
}

impl<T> Rows<'_, T> {
    /// Asks for some columns of the next batch's row. Rows come in random order, from more memory
    /// than the nearer caches hold.
    #[inline(always)]
    pub fn prefetch(self, row: usize, columns: Range<usize>) {
        if let Some(next) = self.next.get(row) {
            columns
                .step_by(64 / size_of::<T>())
                .for_each(|at| prefetch(next.as_ptr().wrapping_add(at)));
        }
    }
}

/// One step of the optimiser on a pack. The weights and any moments are `[column][vector]`.
pub(super) struct Update<'a, S: Simd> {
    pub weights: &'a mut [S::f32s],
    pub moments: Option<[&'a mut [S::f32s]; 2]>,
    pub decay: f32,
    pub rate: Rate,
    /// It multiplies the gradients.
    pub scale: f32,
}

impl<S: Simd> Update<'_, S> {
    /// Steps the `N` vectors from `at`.
    #[inline(always)]
    pub fn apply<const N: usize>(&mut self, at: usize, sums: [Floats<S>; N]) {
        let weights = &mut self.weights[at..][..N];
        if let Some([first, second]) = &mut self.moments {
            let (first, second) = (&mut first[at..][..N], &mut second[at..][..N]);
            for (i, sum) in sums.into_iter().enumerate() {
                let state = [&mut weights[i], &mut first[i], &mut second[i]];
                adam(state, sum * self.scale, self.decay, self.rate);
            }
        } else {
            for (w, sum) in weights.iter_mut().zip(sums) {
                *w = sgd(sum.with(*w), sum * self.scale, self.decay, self.rate).1;
            }
        }
    }
}
