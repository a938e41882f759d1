//! The inner loop that the later layers share, and the pooling after it.

use crate::device::simd::{Floats, Simd};

/// Twelve sums, which with their operands fill AVX2's sixteen registers.
pub(super) type Sums<S> = [[Floats<S>; 4]; 3];

/// For each term of a sum, how far its two operands lie from the first's.
pub(super) type Terms = Vec<[u16; 2]>;

pub(super) fn terms(all: impl Iterator<Item = [usize; 2]>) -> Terms {
    all.map(|term| term.map(|offset| u16::try_from(offset).expect("the net is small"))).collect()
}

/// `sums[i][j]` is the sum over the terms of `a[i * stride + term[0]] * b[j][term[1]]`.
///
/// The terms are data, and not loops with fixed bounds. The compiler would unroll those, keep each
/// operand that it sees twice, and run out of registers.
///
/// # Safety
/// Every operand can be read.
#[inline(always)]
pub(super) unsafe fn microkernel<S: Simd>(
    simd: S,
    (a, stride): (*const S::f32s, usize),
    b: [*const S::f32s; 4],
    terms: &[[u16; 2]],
) -> Sums<S> {
    let mut sums = [[Floats::zero(simd); 4]; 3];
    for &[in_a, in_b] in terms {
        // SAFETY: passed on to the caller.
        unsafe {
            let a = a.add(in_a.into());
            let in_b = usize::from(in_b);
            let a = [*a, *a.add(stride), *a.add(2 * stride)];
            for (j, b) in b.into_iter().enumerate() {
                let b = Floats::new(simd, *b.add(in_b));
                for (sums, a) in sums.iter_mut().zip(a) {
                    sums[j] = Floats::new(simd, a).mul_add(b, sums[j]);
                }
            }
        }
    }
    sums
}

/// Four places in a run of vectors, for [`microkernel`].
#[inline(always)]
pub(super) fn four<V>(start: *const V, [a, b, c, d]: [usize; 4]) -> [*const V; 4] {
    [a, b, c, d].map(|at| start.wrapping_add(at))
}

/// The first largest of a square's pixels, and that pixel's label.
#[inline(always)]
pub(super) fn largest<S: Simd>([a, b, c, d]: [Floats<S>; 4], labels: [f32; 4]) -> [Floats<S>; 2] {
    let (in_top, in_bottom) = (b.above(a), d.above(c));
    let (top, bottom) = (in_top.select(b, a), in_bottom.select(d, c));
    let top_label = in_top.select(a.like(labels[1]), a.like(labels[0]));
    let bottom_label = in_bottom.select(a.like(labels[3]), a.like(labels[2]));
    let lower = bottom.above(top);
    [lower.select(bottom, top), lower.select(bottom_label, top_label)]
}

/// The gradient where ReLU's output is above zero, and zero elsewhere.
#[inline(always)]
pub(super) fn through_relu<S: Simd>(grad: Floats<S>, output: S::f32s, simd: S) -> Floats<S> {
    Floats::new(simd, output).above(grad.like(0.0)).select(grad, grad.like(0.0))
}
