//! Winograd's F(4, 5) in one dimension: eight multiplies give four outputs of a window of five, where
//! the plain sum takes twenty. Each lane is a convolution of its own.

use crate::runtime::prelude::*;

/// The transform evaluates polynomials at these points, and at infinity.
const POINTS: [f32; 7] = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5];
/// Each point's scale is one over the product of its distances from the others, up to sign.
const SCALES: [f32; 7] =
    [1.0, -2.0 / 9.0, -2.0 / 9.0, 1.0 / 90.0, 1.0 / 90.0, 32.0 / 45.0, 32.0 / 45.0];

/// Transforms eight inputs, which start at `at` and lie `pitch` apart.
#[inline(always)]
pub(super) fn inputs<S: Simd>(simd: S, values: &[f32], at: usize, pitch: usize) -> [Floats<S>; 8] {
    let mut d = [Floats::zero(simd); 8];
    for (y, input) in d.iter_mut().enumerate() {
        *input = Floats::load(simd, values, at + y * pitch);
    }
    // A point and its negative share an even and an odd part.
    let parts = [
        (d[2] + d[6] - d[4] * 4.25, d[1] + d[5] - d[3] * 4.25),
        (d[2] * 0.25 - d[4] * 1.25 + d[6], d[1] * 0.5 - d[3] * 2.5 + d[5] * 2.0),
        (d[2] * 4.0 - d[4] * 5.0 + d[6], d[1] * 2.0 - d[3] * 2.5 + d[5] * 0.5),
    ];
    let mut points = [d[0] - d[6] + (d[4] - d[2]) * 5.25; 8];
    for (pair, (even, odd)) in parts.into_iter().enumerate() {
        (points[1 + 2 * pair], points[2 + 2 * pair]) = (even + odd, even - odd);
    }
    points[7] = d[7] - d[1] + (d[3] - d[5]) * 5.25;
    points
}

#[inline(always)]
pub(super) fn weights<S: Simd>(window: [Floats<S>; 5]) -> [Floats<S>; 8] {
    let mut points = [window[4]; 8];
    for (value, (x, scale)) in points.iter_mut().zip(POINTS.into_iter().zip(SCALES)) {
        for &weight in window[..4].iter().rev() {
            *value = value.mul_add(value.like(x), weight);
        }
        *value = *value * scale;
    }
    points
}

/// The four outputs, from the products at the eight points.
#[inline(always)]
pub(super) fn outputs<S: Simd>(m: [Floats<S>; 8]) -> [Floats<S>; 4] {
    let [s1, s2, s3] = [m[1] + m[2], m[3] + m[4], m[5] + m[6]];
    let [d1, d2, d3] = [m[1] - m[2], m[3] - m[4], m[5] - m[6]];
    [
        (m[0] + s1) + (s2 + s3),
        d3.mul_add(d1.like(0.5), d1 + (d2 + d2)),
        s3.mul_add(s1.like(0.25), s2.mul_add(s1.like(4.0), s1)),
        d3.mul_add(d1.like(0.125), d2.mul_add(d1.like(8.0), d1 + m[7])),
    ]
}
