//! Batch norm on the CPU. A task is one channel of one model, over all tiles, so that its sums need
//! no second launch and its later passes find it in cache.

use super::layer::{BatchNorm, BatchNormBackward, EPSILON, MOMENTUM};
use crate::runtime::prelude::*;

pub(super) fn launch(cpu: Cpu<'_>, kernel: &impl Kernel, x: &Tensor) {
    cpu.launch(kernel, x.models * x.shape.channels, x.tiles * x.shape.pixels() * TILE * 16);
}

/// A task's planes, each with how many of its lanes are among the first `rows` rows.
#[inline(always)]
fn planes(x: &Tensor, task: usize, rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let (model, channel) = (task / x.shape.channels, task % x.shape.channels);
    (0..x.tiles).map(move |tile| {
        ((model * x.tiles + tile) * x.shape.channels + channel, (rows - tile * TILE).min(TILE))
    })
}

#[inline(always)]
fn total(lanes: &[f32]) -> f64 {
    lanes.iter().map(|&lane| f64::from(lane)).sum()
}

#[inline(always)]
fn inverse_deviation(variance: f32) -> f64 {
    (f64::from(variance) + EPSILON).sqrt().recip()
}

/// The mean of `term(x)` over a task's real rows. Padding rows stay in lanes that are left out.
///
/// # Safety
/// Nothing writes to `x`.
#[inline(always)]
unsafe fn mean(x: &Tensor, task: usize, rows: usize, term: impl Fn(f32) -> f32) -> f64 {
    let len = x.shape.pixels() * TILE;
    let mut sum = 0.0;
    for (plane, real) in planes(x, task, rows) {
        let mut lanes = [0.0; TILE];
        // SAFETY: passed on to the caller.
        for column in unsafe { x.data.part(plane * len, len) }.as_chunks::<TILE>().0 {
            lanes.iter_mut().zip(column).for_each(|(lane, &x)| *lane += term(x));
        }
        sum += total(&lanes[..real]);
    }
    sum / (rows * x.shape.pixels()) as f64
}

impl BatchNorm {
    /// The mean and the variance to use. In training, it also stores them and moves the running
    /// ones.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn moments(&self, task: usize) -> [f32; 2] {
        // SAFETY: this channel's moments belong to this task, and no task writes `x`.
        unsafe {
            let running = self.running.part_mut(2 * task, 2);
            let Some(measured) = &self.measured else { return [running[0], running[1]] };
            let centre = mean(&self.x, task, measured.rows, |x| x) as f32;
            let variance = mean(&self.x, task, measured.rows, |x| (x - centre) * (x - centre));
            let n = (measured.rows * self.x.shape.pixels()) as f64;
            let unbiased = [centre.into(), variance * n / (n - 1.0).max(1.0)];
            for (running, new) in running.iter_mut().zip(unbiased) {
                *running += (MOMENTUM * (new - f64::from(*running))) as f32;
            }
            let moments = [centre, variance as f32];
            measured.moments.part_mut(2 * task, 2).copy_from_slice(&moments);
            moments
        }
    }
}

impl TaskKernel for BatchNorm {
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, task: usize) {
        let shape = self.x.shape;
        let len = self.x.shape.pixels() * TILE;
        // SAFETY: this channel of `y` belongs to this task, and no task writes what is read.
        unsafe {
            let [mean, variance] = self.moments(task);
            let channel = task % shape.channels;
            let scale = f64::from(self.parameters.weights.all()[task]);
            let gain = Floats::splat(simd, (scale * inverse_deviation(variance)) as f32);
            let shift = gain.like(self.parameters.bias.all()[task]);
            for (plane, _) in planes(&self.x, task, self.x.tiles * TILE) {
                let x = self.x.data.part(plane * len, len);
                let y = self.y.data.part_mut(plane * len, len);
                let epilogue = self.epilogue.tile(&self.y, plane / shape.channels);
                for i in 0..shape.height {
                    for j in 0..shape.width {
                        for lane in (0..TILE).step_by(S::F32_LANES) {
                            let at = (i * shape.width + j) * TILE + lane;
                            let z = (Floats::load(simd, x, at) - mean).mul_add(gain, shift);
                            epilogue.apply(simd, z, [channel, i, j, lane]).store(y, at);
                        }
                    }
                }
            }
        }
    }
}

impl TaskKernel for BatchNormBackward {
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, task: usize) {
        let rows = self.measured.rows;
        let len = self.x.shape.pixels() * TILE;
        let n = (rows * self.x.shape.pixels()) as f64;
        let zero = Floats::zero(simd);
        let lane_numbers: [f32; TILE] = std::array::from_fn(|lane| lane as f32);
        // SAFETY: this channel's gradients belong to this task, and no task writes the rest.
        unsafe {
            let moments = self.measured.moments.part(2 * task, 2);
            let mean = moments[0];
            let inverse = inverse_deviation(moments[1]);
            let (mut dshift, mut dscale) = (0.0, 0.0);
            for (plane, real) in planes(&self.x, task, rows) {
                let x = self.x.data.part(plane * len, len);
                let grads = self.grads.plane(plane);
                let (mut sums, mut dots) = ([0.0; TILE], [0.0; TILE]);
                for lane in (0..TILE).step_by(S::F32_LANES) {
                    let (mut sum, mut dot) = (zero, zero);
                    for at in (lane..len).step_by(TILE) {
                        let g = grads.load(simd, at);
                        sum = sum + g;
                        dot = g.mul_add(Floats::load(simd, x, at) - mean, dot);
                    }
                    sum.store(&mut sums, lane);
                    dot.store(&mut dots, lane);
                }
                dshift += total(&sums[..real]);
                dscale += total(&dots[..real]) * inverse;
            }
            self.gradients.weights.part_mut(task, 1)[0] = dscale as f32;
            self.gradients.bias.part_mut(task, 1)[0] = dshift as f32;

            let gain = (f64::from(self.scales.all()[task]) * inverse) as f32;
            let (level, tilt) = ((dshift / n) as f32, (dscale * inverse / n) as f32);
            for (plane, real) in planes(&self.x, task, rows) {
                let x = self.x.data.part(plane * len, len);
                let grads = self.grads.plane(plane);
                let dx = self.dx.data.part_mut(plane * len, len);
                for at in (0..len).step_by(S::F32_LANES) {
                    let fitted = (Floats::load(simd, x, at) - mean) * tilt + level;
                    let grad = (grads.load(simd, at) - fitted) * gain;
                    let lanes = Floats::load(simd, &lane_numbers, at % TILE);
                    zero.like(real as f32).above(lanes).select(grad, zero).store(dx, at);
                }
            }
        }
    }
}
