//! The innermost loop of the GEMMs and the fused sweeps on the CPU.

use crate::runtime::prelude::*;

/// The most rows of a register tile. With two vectors across, it fills 12 of 16 registers.
pub(super) const ROWS: usize = 6;

/// A left operand, whose element (m, k) is `start[m * m_step + k * k_step]`.
#[derive(Clone, Copy)]
pub(super) struct Strided {
    pub start: *const f32,
    pub m_step: usize,
    pub k_step: usize,
}

/// The register tile: `sum[m][n] += a[m][k] * b[n][k-th offset..]` over all k.
///
/// # Safety
/// Each of those floats of `a`, and vectors of `b`, can be read.
#[inline(always)]
pub(super) unsafe fn microkernel<S: Simd, const M: usize, const N: usize>(
    simd: S,
    mut sum: [[Floats<S>; N]; M],
    Strided { start: mut a, m_step, k_step }: Strided,
    b: [*const f32; N],
    offsets: impl Iterator<Item = usize>,
) -> [[Floats<S>; N]; M] {
    for offset in offsets {
        let mut right = [Floats::zero(simd); N];
        for (right, b) in right.iter_mut().zip(b) {
            // SAFETY: passed on to the caller.
            *right = unsafe { Floats::read(simd, b.add(offset)) };
        }
        for (m, sum) in sum.iter_mut().enumerate() {
            // SAFETY: passed on to the caller.
            let left = Floats::splat(simd, unsafe { *a.add(m * m_step) });
            for (sum, right) in sum.iter_mut().zip(right) {
                *sum = left.mul_add(right, *sum);
            }
        }
        a = a.wrapping_add(k_step);
    }
    sum
}
