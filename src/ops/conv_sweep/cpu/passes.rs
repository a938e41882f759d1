//! One net's two passes over two vectors of rows.
//!
//! The rows are in the lanes, so no shape wastes one. Each gradient replaces the value that it is of,
//! which halves what the cache must hold.

use super::stage::{Stage, Sums};
use crate::ops::microkernel::{ROWS, Strided, microkernel};
use crate::ops::net_sweep::Pooling;
use crate::runtime::prelude::*;

/// A weight gradient sums so many positions at a time, whose columns then stay in the L1 cache.
const POSITIONS: usize = 50;

/// Two vectors of rows, each given by its place in the first column of its workspace.
#[derive(Clone, Copy)]
pub(super) struct Pair<S> {
    pub simd: S,
    pub starts: [*mut f32; 2],
}

/// What is done with a sum.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// It gets its bias.
    Logit,
    /// It gets its bias, and goes through ReLU.
    Relu,
    /// It is kept where the value that it replaces is above zero.
    Masked,
}

/// Cuts `0..count` into blocks of at most `most`, as evenly as can be. Gives their starts and lengths.
#[inline(always)]
fn blocks(count: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    let each = count.div_ceil(count.div_ceil(most).max(1)).max(1);
    (0..count).step_by(each).map(move |first| (first, each.min(count - first)))
}

/// # Safety
/// Every method needs the workspaces to have room for the stages, and no other thread to touch them.
/// The parameters and gradients are those of the stages' net.
impl<S: Simd> Pair<S> {
    #[inline(always)]
    pub unsafe fn forward(self, stages: &[Stage], parameters: &[f32]) {
        for (number, stage) in stages.iter().enumerate() {
            let end = if number + 1 < stages.len() { End::Relu } else { End::Logit };
            // SAFETY: passed on to the caller.
            unsafe {
                self.sums(&stage.forward, &parameters[stage.parameters..], end);
                self.pool::<false>(stage);
            }
        }
    }

    /// Adds to the gradients, given those of the logits in their place.
    #[inline(always)]
    pub unsafe fn backward(self, stages: &[Stage], parameters: &[f32], gradients: &mut [f32]) {
        for stage in stages.iter().rev() {
            // SAFETY: passed on to the caller.
            unsafe {
                self.pool::<true>(stage);
                self.weight_gradient(&stage.forward, &mut gradients[stage.parameters..]);
                self.sums(&stage.backward, &parameters[stage.parameters..], End::Masked);
            }
        }
    }

    #[inline(always)]
    unsafe fn sums(self, sums: &Sums, weights: &[f32], end: End) {
        for (first, count) in blocks(sums.units, ROWS) {
            // SAFETY: passed on to the caller, and the block lies within the units.
            unsafe {
                match count {
                    1 => outlined!(self.simd, self.units::<1>(sums, weights, first, end)),
                    2 => outlined!(self.simd, self.units::<2>(sums, weights, first, end)),
                    3 => outlined!(self.simd, self.units::<3>(sums, weights, first, end)),
                    4 => outlined!(self.simd, self.units::<4>(sums, weights, first, end)),
                    5 => outlined!(self.simd, self.units::<5>(sums, weights, first, end)),
                    _ => outlined!(self.simd, self.units::<ROWS>(sums, weights, first, end)),
                }
            }
        }
    }

    /// Units `first..first + M` of every pixel.
    #[inline(always)]
    unsafe fn units<const M: usize>(self, sums: &Sums, weights: &[f32], first: usize, end: End) {
        let (simd, [m_step, k_step], terms) = (self.simd, sums.steps, &sums.terms[..]);
        let (zero, weights) = (Floats::zero(simd), &weights[first * m_step..]);
        let bias = |m| if end == End::Masked { 0.0 } else { weights[m * m_step + terms.len()] };
        let biases: [f32; M] = std::array::from_fn(bias);
        let (mut out, mut first_run) = (sums.out + first * TILE, 0);
        for &last_run in &sums.ends {
            let mut sum = [[zero; 2]; M];
            for (sum, &bias) in sum.iter_mut().zip(&biases) {
                *sum = [zero.like(bias); 2];
            }
            // SAFETY: passed on to the caller.
            unsafe {
                for run in &sums.runs[first_run..last_run] {
                    let left = Strided { start: weights.as_ptr().add(run.weights), m_step, k_step };
                    let [low, high] = self.starts;
                    let right = [low.add(run.values).cast_const(), high.add(run.values)];
                    sum = microkernel(simd, sum, left, right, terms.iter().copied());
                }
                for (m, sum) in sum.into_iter().enumerate() {
                    for (sum, start) in sum.into_iter().zip(self.starts) {
                        let at = start.add(out + m * TILE);
                        match end {
                            End::Logit => sum.write(at),
                            End::Relu => zero.above(sum).zero(sum).write(at),
                            End::Masked => Floats::read(simd, at).equals(zero).zero(sum).write(at),
                        }
                    }
                }
            }
            (out, first_run) = (out + sums.units * TILE, last_run);
        }
    }

    /// Pools a layer's outputs, or replaces them with their gradients.
    #[inline(always)]
    unsafe fn pool<const BACK: bool>(self, stage: &Stage) {
        let (Stage { forward, pooling, group, .. }, simd) = (stage, self.simd);
        let (zero, apart, share) = (Floats::zero(simd), forward.units * TILE, 1.0 / *group as f32);
        let cells = if *pooling == Pooling::None { 0 } else { forward.runs.len() / group };
        for cell in 0..cells {
            for unit in (0..apart).step_by(TILE) {
                for start in self.starts {
                    // SAFETY: passed on to the caller.
                    unsafe {
                        let y = start.add(forward.out + cell * group * apart + unit);
                        let pooled = start.add(stage.pooled + cell * apart + unit);
                        match (pooling, group) {
                            (Pooling::Max, 2) => self.largest::<BACK, 2>(y, apart, pooled),
                            (Pooling::Max, _) => self.largest::<BACK, 4>(y, apart, pooled),
                            _ if BACK => {
                                let grad = Floats::read(simd, pooled) * share;
                                for at in (0..*group).map(|k| y.add(k * apart)) {
                                    Floats::read(simd, at).equals(zero).zero(grad).write(at);
                                }
                            }
                            _ => {
                                let mut sum = zero;
                                for k in 0..*group {
                                    sum = sum + Floats::read(simd, y.add(k * apart));
                                }
                                (sum * share).write(pooled);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Max pooling of `N` values that are not negative. The gradient goes to the first largest.
    #[inline(always)]
    unsafe fn largest<const BACK: bool, const N: usize>(
        self,
        y: *mut f32,
        apart: usize,
        pooled: *mut f32,
    ) {
        let (simd, zero) = (self.simd, Floats::zero(self.simd));
        // SAFETY: passed on to the caller.
        unsafe {
            let (mut values, mut best, mut sum) = ([zero; N], zero, zero);
            for (k, value) in values.iter_mut().enumerate() {
                *value = Floats::read(simd, y.add(k * apart));
                (best, sum) = (best.with(simd.max_f32s(best.1, value.1)), sum + *value);
            }
            if !BACK {
                // The sum keeps any NaN, which a maximum may lose.
                return sum.mul_add(zero, best).write(pooled);
            }
            let mut grad = Floats::read(simd, pooled);
            for (k, value) in values.into_iter().enumerate() {
                let won = best.above(value).zero(grad);
                won.write(y.add(k * apart));
                grad = grad - won;
            }
        }
    }

    #[inline(always)]
    unsafe fn weight_gradient(self, sums: &Sums, gradients: &mut [f32]) {
        for (position, positions) in blocks(sums.runs.len(), POSITIONS) {
            let part = position..position + positions;
            for (first, count) in blocks(sums.units, 4) {
                let (part, to) = (part.clone(), &mut gradients[first * sums.steps[0]..]);
                // SAFETY: passed on to the caller, and the block lies within the units.
                unsafe {
                    match count {
                        1 => outlined!(self.simd, self.filters::<1, 6>(sums, part, first, to)),
                        2 => outlined!(self.simd, self.filters::<2, 5>(sums, part, first, to)),
                        3 => outlined!(self.simd, self.filters::<3, 3>(sums, part, first, to)),
                        _ => outlined!(self.simd, self.filters::<4, 3>(sums, part, first, to)),
                    }
                }
            }
        }
    }

    /// Adds these positions to the gradients of `F` filters, `T` taps at a time.
    #[inline(always)]
    unsafe fn filters<const F: usize, const T: usize>(
        self,
        sums: &Sums,
        positions: Range<usize>,
        first: usize,
        to: &mut [f32],
    ) {
        let (simd, zero, taps) = (self.simd, Floats::zero(self.simd), sums.terms.len());
        let (apart, runs) = (sums.units * TILE, &sums.runs[positions.clone()]);
        let first_dy = sums.out + positions.start * apart + first * TILE;
        for tap in (0..taps).step_by(T) {
            // Past the last tap, that one is taken again.
            let terms: [usize; T] = std::array::from_fn(|t| sums.terms[(tap + t).min(taps - 1)]);
            let mut sum = [[zero; T]; F];
            for (position, run) in runs.iter().enumerate() {
                for start in self.starts {
                    // SAFETY: passed on to the caller.
                    unsafe {
                        let (mut x, dy) = ([zero; T], start.add(first_dy + position * apart));
                        for (x, term) in x.iter_mut().zip(terms) {
                            *x = Floats::read(simd, start.add(run.values + term));
                        }
                        for (filter, sum) in sum.iter_mut().enumerate() {
                            let grad = Floats::read(simd, dy.add(filter * TILE));
                            for (sum, x) in sum.iter_mut().zip(x) {
                                *sum = grad.mul_add(x, *sum);
                            }
                        }
                    }
                }
            }
            for (filter, sum) in sum.into_iter().enumerate() {
                let to = &mut to[filter * (taps + 1)..][tap..taps];
                for (t, sum) in sum.into_iter().enumerate() {
                    if let Some(to) = to.get_mut(t) {
                        *to += sum.sum();
                    }
                }
            }
        }
        let mut sum = [zero; F];
        for dy in (0..runs.len()).map(|position| first_dy + position * apart) {
            for (filter, sum) in sum.iter_mut().enumerate() {
                let [low, high] = self.starts.map(|start| start.wrapping_add(dy + filter * TILE));
                // SAFETY: passed on to the caller.
                *sum = *sum + unsafe { Floats::read(simd, low) + Floats::read(simd, high) };
            }
        }
        for (filter, sum) in sum.into_iter().enumerate() {
            to[filter * (taps + 1) + taps] += sum.sum();
        }
    }
}
