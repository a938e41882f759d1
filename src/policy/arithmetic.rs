//! Sums, exp and ln from the four basic operations, in the order that the C header keeps.

/// Independent sums, so that a fixed order still fills a vector register.
const LANES: usize = 8;

pub(super) fn dot(weights: &[f32], x: &[f32]) -> f32 {
    let ((whole, rest), (x_whole, x_rest)) = (weights.as_chunks::<LANES>(), x.as_chunks::<LANES>());
    let mut s = [0.0; LANES];
    for (weights, x) in whole.iter().zip(x_whole) {
        s = std::array::from_fn(|lane| s[lane] + weights[lane] * x[lane]);
    }
    s.iter_mut().zip(rest).zip(x_rest).for_each(|((sum, weight), x)| *sum += weight * x);
    ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]))
}

/// The place of the first largest value. None is NaN.
pub(super) fn top<T: PartialOrd>(values: &[T]) -> usize {
    (1..values.len()).fold(0, |top, at| if values[at] > values[top] { at } else { top })
}

macro_rules! exp {
    ($name:ident, $real:ident, $terms:literal, $ln_2_rest:literal) => {
        /// For `x <= 0`, as a term of a sum that is at least 1: too small a term is 0.
        pub(super) fn $name(x: $real) -> $real {
            if x < -60.0 {
                return 0.0;
            }
            let mut halvings = (0.5 - x * std::$real::consts::LOG2_E) as u32;
            // ln 2 in two parts, of which the first has an exact product.
            let r = (x + halvings as $real * (355.0 / 512.0)) - halvings as $real * $ln_2_rest;
            let mut power =
                (1..=$terms).rev().fold(1.0, |sum, n: u8| 1.0 + r / $real::from(n) * sum);
            let mut factor = 0.5;
            while halvings > 0 {
                if halvings % 2 == 1 {
                    power *= factor;
                }
                (halvings, factor) = (halvings / 2, factor * factor);
            }
            power
        }
    };
}

exp!(exp_f32, f32, 7, 2.121_944_4e-4);
exp!(exp_f64, f64, 13, 2.121_944_400_546_905_8e-4);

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
