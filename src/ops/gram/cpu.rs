//! The Gram matrix on the CPU, with a chunk's rows in the lanes. A panel of weighted columns stays
//! in the first cache while the others stream past, and 4 x 3 dot products stay in registers.

use super::columns::{CHUNK, Run};
use super::layout::{Gram, Tile};
use crate::runtime::prelude::*;

pub(super) const PANEL: usize = 8;

pub(super) fn run(op: &Gram, cpu: Cpu<'_>) {
    let tasks = op.slices * op.tiles[0].len();
    let order = op.order();
    cpu.launch(&Panels(op), tasks, op.chunks * CHUNK * order * order / tasks);
    cpu.launch(&AddSlices(op), order, 4 * op.slices * order);
}

/// A task is one tile of one slice.
struct Panels<'a>(&'a Gram);

impl Kernel for Panels<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, tasks: Range<usize>) {
        let op = self.0;
        let order = self.0.order();
        // SAFETY: no task writes these.
        let (x, weights, listed, tiles) =
            unsafe { (op.x.all(), op.weights.all(), op.listed.all(), op.tiles[0].all()) };
        let (x, weights): (&[Run], &[Run]) =
            (bytemuck::cast_slice(x), bytemuck::cast_slice(weights));
        let mut panel = [Run::ZERO; PANEL];
        for slice in tasks.start / tiles.len()..tasks.end.div_ceil(tiles.len()) {
            let first = slice * tiles.len();
            let taken = tasks.start.saturating_sub(first)..tiles.len().min(tasks.end - first);
            let chunks = slice * op.chunks / op.slices..(slice + 1) * op.chunks / op.slices;
            for chunk in chunks.clone() {
                let x = &x[chunk * op.columns()..][..op.columns()];
                for &Tile { pair, top, left, height, width, diagonal } in &tiles[taken.clone()] {
                    let (top, left) = (top as usize, left as usize);
                    let (height, width) = (height as usize, width as usize);
                    let weight = &weights[chunk * op.pairs() + pair as usize];
                    for (scaled, &column) in panel.iter_mut().zip(&listed[top..top + height]) {
                        let column = &x[column as usize];
                        for i in 0..CHUNK {
                            scaled[i] = column[i] * weight[i];
                        }
                    }
                    for b in (0..width).step_by(3) {
                        // Past the tile's edge, something is computed and not stored.
                        let at = |n: usize| &x[listed[left + (b + n).min(width - 1)] as usize];
                        let others = [at(0), at(1), at(2)];
                        let count = 3.min(width - b);
                        for a in (0..height).step_by(4).filter(|&a| diagonal == 0 || a < b + 3) {
                            let sums = dots(simd, &panel.as_chunks().0[a / 4], others);
                            for (m, sums) in sums.iter().enumerate().take(height - a) {
                                let at = (slice * order + top + a + m) * order + left + b;
                                // SAFETY: this tile of this slice belongs to this task.
                                let out = unsafe { op.partial.part_mut(at, count) };
                                for (out, sum) in out.iter_mut().zip(sums) {
                                    *out = if chunk == chunks.start { *sum } else { *out + sum };
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn dots<S: Simd>(simd: S, panel: &[Run; 4], others: [&Run; 3]) -> [[f64; 3]; 4] {
    #[inline(always)]
    fn vector<S: Simd>(run: &Run, index: usize) -> S::f64s {
        // SAFETY: the loop below keeps the vector within the run, whose alignment covers it.
        unsafe { run.as_ptr().cast::<S::f64s>().add(index).read() }
    }
    let mut sums = [[simd.splat_f64s(0.0); 3]; 4];
    for i in 0..CHUNK / S::F64_LANES {
        let b = [vector::<S>(others[0], i), vector::<S>(others[1], i), vector::<S>(others[2], i)];
        for m in 0..4 {
            let a = vector::<S>(&panel[m], i);
            for n in 0..3 {
                sums[m][n] = simd.mul_add_e_f64s(a, b[n], sums[m][n]);
            }
        }
    }
    let mut out = [[0.0; 3]; 4];
    for m in 0..4 {
        for n in 0..3 {
            out[m][n] = simd.reduce_sum_f64s(sums[m][n]);
        }
    }
    out
}

/// A task is one row of the matrix.
struct AddSlices<'a>(&'a Gram);

impl Kernel for AddSlices<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, _: S, tasks: Range<usize>) {
        let op = self.0;
        let order = self.0.order();
        let (start, len) = (tasks.start * order, tasks.len() * order);
        // SAFETY: these rows belong to these tasks, and no task writes the rest.
        let (out, sources, partial) = unsafe {
            (op.matrix.part_mut(start, len), op.sources.part(start, len), op.partial.all())
        };
        out.fill(0.0);
        for slice in partial.chunks(order * order) {
            out.iter_mut().zip(sources).for_each(|(out, &source)| *out += slice[source as usize]);
        }
    }
}
