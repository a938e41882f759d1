//! Sums, exp and ln from the four basic operations, in the order that the C header keeps.

use itertools::izip;

use crate::ops::host::widely;
use crate::tables::Entry;

/// Independent sums, so that a fixed order still fills a vector register.
const LANES: usize = 8;

/// The products of `x` with several lists of weights. Each has sums of its own, so their latencies overlap.
#[inline(always)]
pub(super) fn dots<const N: usize>(weights: [&[f32]; N], x: &[f32]) -> [f32; N] {
    let (whole, rest) = x.as_chunks::<LANES>();
    let lines = weights.map(|weights| &weights.as_chunks::<LANES>().0[..whole.len()]);
    let mut sums = [[0.0; LANES]; N];
    for (at, x) in whole.iter().enumerate() {
        for (s, line) in sums.iter_mut().zip(lines) {
            *s = std::array::from_fn(|lane| s[lane] + line[at][lane] * x[lane]);
        }
    }
    let mut totals = [0.0; N];
    for (sum, mut s, weights) in izip!(&mut totals, sums, weights) {
        izip!(&mut s, &weights[x.len() - rest.len()..], rest)
            .for_each(|(s, weight, x)| *s += weight * x);
        *sum = total(s);
    }
    totals
}

/// The same bits from the values other than 0. No partial sum is ever -0, so adding a 0 changes none.
pub(super) fn sparse_dot(weights: &[f32], x: &[Entry]) -> f32 {
    let mut s = [0.0; LANES];
    x.iter().for_each(|&(at, x)| s[at as usize % LANES] += weights[at as usize] * x);
    total(s)
}

#[inline(always)]
fn total(s: [f32; LANES]) -> f32 {
    ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]))
}

/// The place of the first largest value. None is NaN.
pub(super) fn top<T: PartialOrd>(values: &[T]) -> usize {
    (1..values.len()).fold(0, |top, at| if values[at] > values[top] { at } else { top })
}

macro_rules! exp {
    ($name:ident, $real:ident, $terms:literal, $ln_2_rest:literal) => {
        /// For `x <= 0`, as a term of a sum that is at least 1: too small a term is 0.
        /// It has no branch, so that a loop of it is vectorised.
        #[inline(always)]
        pub(super) fn $name(given: $real) -> $real {
            let x = given.clamp(-60.0, 0.0);
            let halvings = (0.5 - x * std::$real::consts::LOG2_E).floor();
            // ln 2 in two parts, of which the first has an exact product.
            let r = (x + halvings * (355.0 / 512.0)) - halvings * $ln_2_rest;
            let mut power = 1.0;
            for n in 0..$terms {
                power = 1.0 + r / ($terms - n) as $real * power;
            }
            // Beside 1 / EPSILON a whole number lies in the low bits. The header halves one by one, which is as exact.
            let exponent =
                ($real::EPSILON.recip() + halvings).to_bits() << ($real::MANTISSA_DIGITS - 1);
            let factor = $real::from_bits($real::to_bits(1.0).wrapping_sub(exponent));
            if given < -60.0 { 0.0 } else { power * factor }
        }
    };
}

exp!(exp_f32, f32, 7, 2.121_944_4e-4);
exp!(exp_f64, f64, 13, 2.121_944_400_546_905_8e-4);

/// Adds `exp(z - most)` of each `z` to a sum, in their order.
pub(super) fn add_exps(mut sum: f32, all: &[f32], most: f32) -> f32 {
    widely(
        #[inline(always)]
        || {
            for part in all.chunks(LANES) {
                let mut terms = [most; LANES];
                terms.iter_mut().zip(part).for_each(|(term, &z)| *term = z);
                for term in &mut terms {
                    *term = exp_f32(*term - most);
                }
                terms[..part.len()].iter().for_each(|term| sum += term);
            }
            sum
        },
    )
}

/// For a finite `x >= 1`.
pub(super) fn ln(mut x: f32) -> f32 {
    let mut halvings = 0.0;
    while x > 1.5 {
        (x, halvings) = (x * 0.5, halvings + 1.0);
    }
    let t = (x - 1.0) / (x + 1.0);
    let series = [9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(0.0, |sum, odd| 2.0 / odd + t * t * sum);
    t * series + halvings * std::f32::consts::LN_2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_ln_are_close_to_the_true_ones() {
        for x in (0..=6000).map(|i| i as f32 / -100.0) {
            let exact = f64::from(x).exp();
            assert!((f64::from(exp_f32(x)) / exact - 1.0).abs() < 3e-7, "{x}");
            assert!((exp_f64(x.into()) / exact - 1.0).abs() < 1e-15, "{x}");
        }
        for x in (100..=25_500).map(|i| i as f32 / 100.0) {
            assert!((f64::from(ln(x)) - f64::from(x).ln()).abs() < 6e-7, "{x}");
        }
        assert_eq!([exp_f32(0.0), exp_f32(f32::NEG_INFINITY), ln(1.0)], [1.0, 0.0, 0.0]);
    }
}
