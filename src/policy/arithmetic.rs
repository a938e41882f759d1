//! Sums, exp and ln from the four basic operations, in the order that the C header keeps.

use crate::tables::Entry;

/// Independent sums, so that a fixed order still fills a vector register.
const LANES: usize = 8;

type Lanes = [f32; LANES];

/// A list in whole vectors, and the rest of it among zeros. No partial sum is ever -0, so adding a 0
/// changes none.
#[inline(always)]
fn padded(values: &[f32]) -> (&[Lanes], Lanes) {
    let (whole, rest) = values.as_chunks();
    let mut last = [0.0; LANES];
    if !rest.is_empty() {
        last = std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(0.0));
    }
    (whole, last)
}

#[inline(always)]
fn add_products<const ROWS: usize, const UNITS: usize>(
    sums: &mut [[Lanes; UNITS]; ROWS],
    x: [Lanes; ROWS],
    weights: [Lanes; UNITS],
) {
    for row in 0..ROWS {
        for unit in 0..UNITS {
            for lane in 0..LANES {
                sums[row][unit][lane] += weights[unit][lane] * x[row][lane];
            }
        }
    }
}

/// The products of some rows with some units' weights. Their sums stay in registers.
#[inline(always)]
fn dots<const ROWS: usize, const UNITS: usize>(
    x: [&[f32]; ROWS],
    weights: &[(&[Lanes], Lanes); UNITS],
) -> [[f32; UNITS]; ROWS] {
    let (len, is_ragged) = (x[0].len() / LANES, !x[0].len().is_multiple_of(LANES));
    let x = x.map(padded);
    assert!(x.iter().chain(weights).all(|(whole, _)| whole.len() == len));
    let mut sums = [[[0.0; LANES]; UNITS]; ROWS];
    for at in 0..len {
        // SAFETY: every list has that many vectors.
        let of = |list: &(&[Lanes], Lanes)| unsafe { *list.0.get_unchecked(at) };
        add_products(
            &mut sums,
            std::array::from_fn(|row| of(&x[row])),
            std::array::from_fn(|unit| of(&weights[unit])),
        );
    }
    if is_ragged {
        add_products(
            &mut sums,
            std::array::from_fn(|row| x[row].1),
            std::array::from_fn(|unit| weights[unit].1),
        );
    }
    // Without this, the compiler would undo the vectors above to suit the totals.
    totals(std::hint::black_box(&sums))
}

#[inline(always)]
fn totals<const ROWS: usize, const UNITS: usize>(
    sums: &[[Lanes; UNITS]; ROWS],
) -> [[f32; UNITS]; ROWS] {
    let mut all = [[0.0; UNITS]; ROWS];
    for (all, sums) in all.iter_mut().zip(sums) {
        #[cfg(target_arch = "x86_64")]
        if let (Ok(all), Ok(sums)) =
            (<&mut [f32; 4]>::try_from(&mut all[..]), <&[Lanes; 4]>::try_from(&sums[..]))
        {
            use std::arch::x86_64::{
                __m128, _mm_add_ps, _mm_movehl_ps, _mm_movelh_ps, _mm_shuffle_ps,
            };
            // SAFETY: SSE is part of x86-64.
            unsafe {
                let [a, b, c, d] = pulp::cast::<_, [[__m128; 2]; 4]>(*sums)
                    .map(|[low, high]| _mm_add_ps(low, high));
                let [ab, cd] = [(a, b), (c, d)]
                    .map(|(p, q)| _mm_add_ps(_mm_movelh_ps(p, q), _mm_movehl_ps(q, p)));
                *all = pulp::cast(_mm_add_ps(
                    _mm_shuffle_ps::<0x88>(ab, cd),
                    _mm_shuffle_ps::<0xdd>(ab, cd),
                ));
            }
            continue;
        }
        all.iter_mut().zip(sums).for_each(|(all, &sums)| *all = total(sums));
    }
    all
}

/// Fills `y`, which is `[row][unit]`, with the products of `x` and `weights`, whose lines have `inputs` values.
/// A row's bits do not depend on what others there are.
#[inline(always)]
pub(super) fn products(x: &[f32], weights: &[f32], inputs: usize, y: &mut [f32]) {
    #[inline(always)]
    fn of_units<const UNITS: usize>(x: &[f32], weights: &[f32], y: &mut [f32], units: usize) {
        let inputs = weights.len() / UNITS;
        let weights = &std::array::from_fn(|unit| padded(&weights[unit * inputs..][..inputs]));
        let (mut pairs, mut at) = (x.chunks_exact(2 * inputs), 0);
        for pair in &mut pairs {
            for sums in dots::<2, UNITS>(pair.split_at(inputs).into(), weights) {
                y[at..][..UNITS].copy_from_slice(&sums);
                at += units;
            }
        }
        if !pairs.remainder().is_empty() {
            y[at..][..UNITS].copy_from_slice(&dots([pairs.remainder()], weights)[0]);
        }
    }
    let units = weights.len() / inputs;
    for first in (0..units).step_by(4) {
        // The last four units may overlap those before them.
        match units.checked_sub(4).map(|last| first.min(last)) {
            Some(first) => {
                of_units::<4>(x, &weights[first * inputs..][..4 * inputs], &mut y[first..], units)
            }
            None => {
                for (unit, weights) in weights.chunks_exact(inputs).enumerate() {
                    of_units::<1>(x, weights, &mut y[unit..], units);
                }
            }
        }
    }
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
    let ((whole, last), mut sum) = (padded(all), 0.0);
    let is_ragged = !all.len().is_multiple_of(LANES);
    for (first, chunk) in
        (0_u32..).step_by(LANES).zip(whole.iter().chain(is_ragged.then_some(&last)))
    {
        let mut terms = [0.0; LANES];
        for (lane, term) in terms.iter_mut().enumerate() {
            let at = first + lane as u32;
            let power = exp_f32(chunk[lane] - most);
            *term = if (at != left_out as u32) & (at < all.len() as u32) { power } else { 0.0 };
        }
        std::hint::black_box(&terms).iter().for_each(|term| sum += term);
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
