//! A convolution's input gradient, one pixel at a time.
//!
//! A pixel's sums stay in registers over all the taps and filters that reach it, and are stored
//! once. That needs a column to be at least two vectors. With one, too few sums would be in flight,
//! and `Columns` spreads its vectors over several positions instead.

use crate::ops::gemm::layer::{Gemm, Geometry};
use crate::ops::microkernel::{ROWS, Strided, microkernel};
use crate::runtime::prelude::*;

pub struct PixelGradient<'a>(pub &'a Gemm);

impl TaskKernel for PixelGradient<'_> {
    /// A task is one tile.
    #[inline(always)]
    unsafe fn task<S: Simd>(&self, simd: S, task: usize) {
        assert!(TILE.is_multiple_of(2 * S::F32_LANES));
        let op = self.0;
        let filters = self.0.geometry.filters;
        let channels = self.0.x.shape.channels;
        // SAFETY: this tile of `dx` and of the scratch belongs to this task, and no task writes
        // the rest.
        let (dx, packed, dy, weights) = unsafe {
            let weights = filters * op.geometry.taps();
            (
                op.x.data.part_mut(task * op.x_tile(), op.x_tile()),
                op.scratch.part_mut(task * op.y_tile(), op.y_tile()),
                op.y.data.part(task * op.y_tile(), op.y_tile()),
                op.parameters.weights.part(task / op.x.tiles * weights, weights),
            )
        };
        // To `[position][filter]`. Planes are often a multiple of 4 KB apart, and a position's
        // columns would all fall in one set of the L1 cache.
        let columns = packed.as_chunks_mut::<TILE>().0;
        let planes = dy.as_chunks::<TILE>().0.chunks(op.y.shape.pixels());
        for (filter, plane) in planes.enumerate() {
            let spread = columns[filter..].iter_mut().step_by(filters);
            spread.zip(plane).for_each(|(to, from)| *to = *from);
        }
        let mut first = 0;
        while first < channels {
            first += match channels - first {
                ROWS.. => self.channels::<S, ROWS>(simd, first, weights, packed, dx),
                3.. => self.channels::<S, 3>(simd, first, weights, packed, dx),
                _ => self.channels::<S, 1>(simd, first, weights, packed, dx),
            };
        }
    }
}

impl PixelGradient<'_> {
    /// Channels `first..first + M` of one tile. Returns M.
    #[inline(always)]
    fn channels<S: Simd, const M: usize>(
        &self,
        simd: S,
        first: usize,
        weights: &[f32],
        dy: &[f32],
        dx: &mut [f32],
    ) -> usize {
        let (input, output) = (self.0.x.shape, self.0.y.shape);
        let geometry @ Geometry { window, filters, .. } = self.0.geometry;
        let m_step = geometry.window_area();
        assert!(first + M <= input.channels && weights.len() == filters * geometry.taps());
        assert!(dy.len() == output.features() * TILE);
        // The places in a window from which a pixel is seen, along one axis.
        let reach = |pixel: usize, outputs: usize| {
            (pixel + 1).saturating_sub(outputs)..window.min(pixel + 1)
        };
        for i in 0..input.height {
            for j in 0..input.width {
                for lane in (0..TILE).step_by(2 * S::F32_LANES) {
                    let mut sum = [[Floats::zero(simd); 2]; M];
                    for u in reach(i, output.height) {
                        for v in reach(j, output.width) {
                            let position = ((i - u) * output.width + j - v) * filters * TILE + lane;
                            // SAFETY: by the assertion, each filter has these channels' weights at
                            // this tap, and a column at this position.
                            sum = unsafe {
                                let start = weights.as_ptr().add(first * m_step + u * window + v);
                                let taps = Strided { start, m_step, k_step: geometry.taps() };
                                let low = dy.as_ptr().add(position);
                                let steps = (0..filters).map(|filter| filter * TILE);
                                microkernel(simd, sum, taps, [low, low.add(S::F32_LANES)], steps)
                            };
                        }
                    }
                    for (m, [low, high]) in sum.into_iter().enumerate() {
                        let at = (((first + m) * input.height + i) * input.width + j) * TILE + lane;
                        low.store(dx, at);
                        high.store(dx, at + S::F32_LANES);
                    }
                }
            }
        }
        M
    }
}
