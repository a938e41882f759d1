//! The two products for inputs of which most are zero, with the heads in the lanes.
//!
//! Only pairs of neighbouring inputs that are not both zero are visited: a quarter of MNIST's. Bit
//! masks say which those are. The forward pass goes along each row's mask and the backward pass
//! down each pair's, so that in both the sums stay in registers. Pairs waste a fifth of the FMAs,
//! but halve the masks and the mispredicted branches, and fill the FMA pipelines.

use super::state::{Raw, Rows, Update};
use crate::device::simd::{ones, pack_flags};
use crate::ops::batch::{Inputs, Sample};
use crate::runtime::prelude::*;

/// The bits of a mask.
const WORD: usize = 64;
/// Past this share of pairs the dense form is faster.
const MOST_VISITED: f64 = 0.6;

/// `[row][word]`: a bit for each pair that is not zero. `None` if there are too many.
pub(super) fn row_masks<T: Raw>(inputs: &Inputs) -> Option<Vec<u64>> {
    // SAFETY: no other op is running.
    let words = unsafe { inputs.words.all() };
    let mut masks = Vec::new();
    for row in words.chunks(inputs.pitch) {
        masks.extend(bytemuck::cast_slice::<_, T>(row).as_chunks::<2>().0.chunks(WORD).map(
            |pairs| {
                let mut flags = [0; WORD];
                for (flag, &[even, odd]) in flags.iter_mut().zip(pairs) {
                    *flag = u8::from((even.into() != 0.0) | (odd.into() != 0.0));
                }
                pack_flags(&flags)
            },
        ));
    }
    let visited: f64 = masks.iter().map(|mask| f64::from(mask.count_ones())).sum();
    (visited <= MOST_VISITED * (inputs.rows * inputs.width.div_ceil(2)) as f64).then_some(masks)
}

/// Swaps the rows and columns of a square of bits, by swapping ever smaller off-diagonal blocks.
#[inline(always)]
fn transpose(square: &mut [u64; WORD]) {
    #[inline(always)]
    fn swap<const SIZE: usize>(square: &mut [u64; WORD]) {
        let low_halves = u64::MAX / ((1 << SIZE) + 1);
        for block in square.chunks_exact_mut(2 * SIZE) {
            for i in 0..SIZE {
                let differ = ((block[i] >> SIZE) ^ block[i + SIZE]) & low_halves;
                block[i] ^= differ << SIZE;
                block[i + SIZE] ^= differ;
            }
        }
    }
    swap::<32>(square);
    swap::<16>(square);
    swap::<8>(square);
    swap::<4>(square);
    swap::<2>(square);
    swap::<1>(square);
}

pub(super) struct Sparse<'a, T> {
    masks: &'a [u64],
    /// The words of a row's mask, and the squares down a batch.
    words: usize,
    down: usize,
    /// `[word][square of rows]`: the batch's masks, first by row and then by pair.
    squares: Vec<[u64; WORD]>,
    /// `[word][row]`: the batch's inputs. The rows themselves lie on as many pages, and the
    /// backward pass would go from one to the next for every input.
    staged: Vec<[[T; 2]; WORD]>,
}

impl<'a, T: Raw> Sparse<'a, T> {
    pub fn new(masks: &'a [u64], batch: usize, columns: usize) -> Self {
        let words = columns.div_ceil(2 * WORD);
        let down = batch.div_ceil(WORD);
        let staged = vec![[[T::zeroed(); 2]; WORD]; words * down * WORD];
        Self { masks, words, down, squares: vec![[0; WORD]; words * down], staged }
    }

    /// Takes a batch's masks, and asks for those of the next.
    #[inline(always)]
    pub fn gather_masks(&mut self, samples: &[Sample], next: &[Sample]) {
        let masks_of =
            |sample: &Sample| &self.masks[sample.row as usize * self.words..][..self.words];
        self.squares.fill([0; WORD]);
        for (r, sample) in samples.iter().enumerate() {
            for (word, &mask) in masks_of(sample).iter().enumerate() {
                self.squares[word * self.down + r / WORD][r % WORD] = mask;
            }
        }
        next.iter()
            .flat_map(|sample| masks_of(sample).iter().step_by(6))
            .for_each(|line| prefetch(line));
    }

    /// Adds the products to `logits`. All rows take one word's weights while those are in the L1
    /// cache.
    #[inline(always)]
    pub fn forward<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        rows: Rows<'_, T>,
        weights: &[S::f32s],
        logits: &mut [S::f32s],
    ) {
        let weights = weights.as_chunks::<N>().0.as_chunks::<2>().0;
        for (word, weights) in weights.chunks(WORD).enumerate() {
            let masks = self.squares[word * self.down..].as_flattened();
            let staged = &mut self.staged[word * self.down * WORD..];
            for (row, staged) in rows.now.iter().zip(staged.iter_mut()) {
                let pairs = &row.as_chunks::<2>().0[word * WORD..];
                match pairs.first_chunk() {
                    Some(whole) => *staged = *whole,
                    None => staged[..pairs.len()].copy_from_slice(pairs),
                }
            }
            let all = logits.as_chunks_mut::<N>().0.iter_mut().zip(masks).zip(staged.iter());
            for (r, ((logits, &mask), staged)) in all.take(rows.now.len()).enumerate() {
                rows.prefetch(r, 2 * WORD * word..2 * WORD * (word + 1));
                let mut sums = [[Floats::zero(simd); N]; 2];
                for bit in ones(mask) {
                    // SAFETY: no bit is set past a row's end.
                    let weights = unsafe { weights.get_unchecked(bit) };
                    for ((sums, weights), x) in sums.iter_mut().zip(weights).zip(staged[bit]) {
                        let x = Floats::splat(simd, x.value());
                        for (sum, &w) in sums.iter_mut().zip(weights) {
                            *sum = x.mul_add(x.with(w), *sum);
                        }
                    }
                }
                for ((z, even), odd) in logits.iter_mut().zip(sums[0]).zip(sums[1]) {
                    *z = (even + odd + even.with(*z)).1;
                }
            }
        }
    }

    /// Sums each pair's gradients over the batch, and updates its weights at once.
    #[inline(always)]
    pub fn backward<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        grads: &[S::f32s],
        columns: usize,
        update: &mut Update<'_, S>,
    ) {
        for square in &mut self.squares {
            transpose(square);
        }
        let grads = grads.as_chunks::<N>().0;
        for pair in 0..columns / 2 {
            let mut sums = [[Floats::zero(simd); N]; 2];
            let first = pair / WORD * self.down;
            for (square, masks) in self.squares[first..][..self.down].iter().enumerate() {
                let staged = &self.staged[(first + square) * WORD..][..WORD];
                for bit in ones(masks[pair % WORD]) {
                    // SAFETY: only the batch's rows have bits.
                    let grads = unsafe { grads.get_unchecked(square * WORD + bit) };
                    let [even, odd] = staged[bit][pair % WORD];
                    let even = Floats::splat(simd, even.value());
                    let odd = Floats::splat(simd, odd.value());
                    for (v, &grad) in grads.iter().enumerate() {
                        sums[0][v] = even.mul_add(even.with(grad), sums[0][v]);
                        sums[1][v] = odd.mul_add(odd.with(grad), sums[1][v]);
                    }
                }
            }
            update.apply(2 * pair * N, sums[0]);
            update.apply((2 * pair + 1) * N, sums[1]);
        }
    }
}
