//! Sums, exp and ln from the four basic operations, in the order that the C header keeps.

use crate::runtime::prelude::{Floats, Simd};
use crate::tables::Entry;

/// Independent sums, so that a fixed order still fills a vector register.
const LANES: usize = 8;

type Lanes = [f32; LANES];

/// The products of some rows with some units' weights. Their sums stay in registers.
#[inline(always)]
fn dots<S: Simd, const ROWS: usize, const UNITS: usize>(
    simd: S,
    x: &[f32],
    weights: &[f32],
    inputs: usize,
) -> [[Floats<S>; UNITS]; ROWS] {
    assert!(S::F32_LANES == LANES && x.len() >= ROWS * inputs && weights.len() >= UNITS * inputs);
    let mut sums = [[Floats::zero(simd); UNITS]; ROWS];
    macro_rules! add_products {
        (|$list:ident, $line:ident| $vector:expr) => {
            let mut rows = [Floats::zero(simd); ROWS];
            for ($line, row) in rows.iter_mut().enumerate() {
                let $list = x;
                *row = $vector;
            }
            for $line in 0..UNITS {
                let $list = weights;
                let unit = $vector;
                for (sums, &row) in sums.iter_mut().zip(&rows) {
                    sums[$line] = sums[$line] + unit * row;
                }
            }
        };
    }
    for at in (0..inputs / LANES).map(|vector| vector * LANES) {
        // SAFETY: both lists have their lines, as is asserted above.
        add_products!(|list, line| unsafe {
            Floats::read(simd, list.as_ptr().add(line * inputs + at))
        });
    }
    // No partial sum is ever -0, so the zeros that fill the last vector change none.
    if !inputs.is_multiple_of(LANES) {
        let rest = inputs / LANES * LANES..inputs;
        add_products!(|list, line| Floats::new(
            simd,
            simd.partial_load_f32s(&list[line * inputs..][rest.clone()])
        ));
    }
    sums
}

/// The [`total`] of each of four vectors.
#[inline(always)]
fn totals<S: Simd>([a, b, c, d]: [Floats<S>; 4]) -> [f32; 4] {
    let sums: [Lanes; 4] = bytemuck::cast([a.1, b.1, c.1, d.1]);
    cfg_select! {
        // SAFETY: SSE is part of x86-64.
        target_arch = "x86_64" => unsafe {
            use std::arch::x86_64::{__m128, _mm_add_ps, _mm_movehl_ps, _mm_movelh_ps, _mm_shuffle_ps};
            let [a, b, c, d] = pulp::cast::<_, [[__m128; 2]; 4]>(sums);
            let [a, b] = [_mm_add_ps(a[0], a[1]), _mm_add_ps(b[0], b[1])];
            let [c, d] = [_mm_add_ps(c[0], c[1]), _mm_add_ps(d[0], d[1])];
            let ab = _mm_add_ps(_mm_movelh_ps(a, b), _mm_movehl_ps(b, a));
            let cd = _mm_add_ps(_mm_movelh_ps(c, d), _mm_movehl_ps(d, c));
            pulp::cast(_mm_add_ps(_mm_shuffle_ps::<0x88>(ab, cd), _mm_shuffle_ps::<0xdd>(ab, cd)))
        },
        _ => sums.map(total),
    }
}

struct Products<'a> {
    x: &'a [f32],
    weights: &'a [f32],
    inputs: usize,
    y: &'a mut [f32],
}

impl pulp::WithSimd for Products<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { x, weights, inputs, y } = self;
        let (rows, units) = (x.len() / inputs, weights.len() / inputs);
        if units < 4 {
            for (row, unit) in itertools::iproduct!(0..rows, 0..units) {
                let [[sum]] = dots(simd, &x[row * inputs..], &weights[unit * inputs..], inputs);
                y[row * units + unit] = total(bytemuck::cast(sum.1));
            }
            return;
        }
        // The last four units may overlap those before them.
        for first in (0..units).step_by(4).map(|first| first.min(units - 4)) {
            let weights = &weights[first * inputs..];
            for row in (0..rows / 2).map(|pair| 2 * pair) {
                let [upper, lower] = dots(simd, &x[row * inputs..], weights, inputs);
                y[row * units + first..][..4].copy_from_slice(&totals(upper));
                y[(row + 1) * units + first..][..4].copy_from_slice(&totals(lower));
            }
            if rows % 2 == 1 {
                let [last] = dots(simd, &x[(rows - 1) * inputs..], weights, inputs);
                y[(rows - 1) * units + first..][..4].copy_from_slice(&totals(last));
            }
        }
    }
}

/// Fills `y`, which is `[row][unit]`, with the products of `x` and `weights`, whose lines have `inputs` values.
/// A row's bits depend neither on what others there are, nor on the processor.
pub(super) fn products(x: &[f32], weights: &[f32], inputs: usize, y: &mut [f32]) {
    let work = Products { x, weights, inputs, y };
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return Simd::vectorize(avx2, work);
    }
    pulp::Scalar256b.vectorize(work);
}

/// The same bits from the values other than 0.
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
            // Beside 1 / EPSILON a whole number lies in the low bits. The header scales by the same power of 2, as exactly.
            let exponent =
                ($real::EPSILON.recip() + halvings).to_bits() << ($real::MANTISSA_DIGITS - 1);
            let factor = $real::from_bits($real::to_bits(1.0).wrapping_sub(exponent));
            if given < -60.0 { 0.0 } else { power * factor }
        }
    };
}

exp!(exp_f32, f32, 7, 2.121_944_4e-4);
exp!(exp_f64, f64, 13, 2.121_944_400_546_905_8e-4);

/// The place of the first largest of two or more finite values, and the largest of the others.
#[inline(always)]
pub(super) fn top_and_second(values: &[f32]) -> (usize, f32) {
    let merge = |[top, second]: [f32; 2], z: f32| {
        let (high, low) = if z > top { (z, top) } else { (top, z) };
        [high, if low > second { low } else { second }]
    };
    let (whole, rest) = values.as_chunks::<LANES>();
    let [mut tops, mut seconds] = [[f32::MIN; LANES]; 2];
    for chunk in whole {
        for lane in 0..LANES {
            [tops[lane], seconds[lane]] = merge([tops[lane], seconds[lane]], chunk[lane]);
        }
    }
    let mut best = [f32::MIN; 2];
    if !whole.is_empty() {
        best =
            tops.into_iter().fold([f32::MIN, seconds.into_iter().fold(f32::MIN, f32::max)], merge);
    }
    let [top, second] = rest.iter().copied().fold(best, merge);
    (values.iter().position(|&z| z == top).unwrap_or(0), second)
}

/// The sum of `exp(z - most)` of each `z` but one, in their order.
#[inline(always)]
pub(super) fn sum_of_exps(all: &[f32], left_out: usize, most: f32) -> f32 {
    const CHUNK: usize = 8 * LANES;
    let (mut terms, mut sum) = ([0.0; CHUNK], 0.0);
    for (number, chunk) in all.chunks(CHUNK).enumerate() {
        terms[..chunk.len()].copy_from_slice(chunk);
        // The length leaves the compiler no scalar remainder.
        for term in &mut terms[..chunk.len().next_multiple_of(LANES)] {
            *term = exp_f32(*term - most);
        }
        if left_out / CHUNK == number {
            terms[left_out % CHUNK] = 0.0;
        }
        terms[..chunk.len()].iter().for_each(|term| sum += term);
    }
    sum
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
    fn a_rows_products_have_the_bits_of_the_plain_order_whatever_rows_are_beside_it() {
        let value = |at: usize| (at * 7_919 % 1_009) as f32 / 77.0 - 6.0;
        for (rows, inputs, units) in itertools::iproduct!([1, 2, 5], [1, 7, 8, 29], [1, 3, 4, 11]) {
            let [x, weights] = [0..rows * inputs, 500..500 + units * inputs]
                .map(|all| Vec::from_iter(all.map(value)));
            let mut y = vec![f32::NAN; rows * units];
            products(&x, &weights, inputs, &mut y);
            let mut portable = vec![f32::NAN; rows * units];
            pulp::Scalar256b.vectorize(Products {
                x: &x,
                weights: &weights,
                inputs,
                y: &mut portable,
            });
            assert_eq!(y, portable);
            let plain = x.chunks(inputs).flat_map(|row| {
                let entries = Vec::from_iter((0..).zip(row.iter().copied()));
                weights.chunks(inputs).map(move |weights| sparse_dot(weights, &entries))
            });
            assert!(
                y.iter().map(|sum| sum.to_bits()).eq(plain.map(f32::to_bits)),
                "{rows} x {inputs} x {units}"
            );
        }
    }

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
