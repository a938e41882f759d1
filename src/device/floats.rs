//! Arithmetic on vectors of `f32`, for any instruction set of [`super::simd`].

use std::ops::{Add, Div, Mul, Neg, Sub};

// pulp's helpers for floats are not always inlined, and then lose the instruction set. Its integer ops and `cast` are.
use pulp::{Simd, cast};

const SIGN: u32 = 1 << 31;

/// A vector of `f32`, with operators.
#[derive(Clone, Copy)]
pub struct Floats<S: Simd>(S, pub S::f32s);

/// The outcome of a comparison in each lane. NaN compares false.
#[derive(Clone, Copy)]
pub struct Mask<S: Simd>(S, S::m32s);

impl<S: Simd> Mask<S> {
    #[inline(always)]
    pub fn select(self, yes: Floats<S>, no: Floats<S>) -> Floats<S> {
        Floats(self.0, cast(self.0.select_u32s(self.1, cast(yes.1), cast(no.1))))
    }

    /// The value, with zeros where the comparison holds. It is cheaper than [`Self::select`].
    #[inline(always)]
    pub fn zero(self, value: Floats<S>) -> Floats<S> {
        let simd = self.0;
        // Only AVX-512 has masks that are not as wide as the lanes, and its select costs nothing.
        if const { size_of::<S::m32s>() != size_of::<S::f32s>() || S::F32_LANES == 1 } {
            return self.select(value.like(0.0), value);
        }
        // SAFETY: the sizes match, and each lane of such a mask is all ones or all zeros.
        let mask: S::u32s = unsafe { std::mem::transmute_copy(&self.1) };
        let kept = simd.and_u32s(simd.not_u32s(mask), cast(value.1));
        Floats(simd, cast(kept))
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $pulp:ident),*) => {$(
        impl<S: Simd> $Trait for Floats<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$pulp(self.1, other.1))
            }
        }
        impl<S: Simd> $Trait<f32> for Floats<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.like(other))
            }
        }
    )*};
}
operators!(Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s);

impl<S: Simd> Neg for Floats<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0, cast(self.0.xor_u32s(cast(self.1), self.0.splat_u32s(SIGN))))
    }
}

impl<S: Simd> Floats<S> {
    #[inline(always)]
    pub fn new(simd: S, lanes: S::f32s) -> Self {
        Self(simd, lanes)
    }

    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self::splat(simd, 0.0)
    }

    /// The byte of each word that starts at bit `shift`. Put in the mantissa of 2^23, it needs no
    /// conversion.
    #[inline(always)]
    pub fn from_byte(simd: S, words: S::u32s, shift: u32) -> Self {
        const TWO_TO_23: f32 = 8_388_608.0;
        let shifted = simd.wrapping_dyn_shr_u32s(words, simd.splat_u32s(shift));
        let byte = simd.and_u32s(shifted, simd.splat_u32s(0xff));
        let bits = simd.or_u32s(byte, simd.splat_u32s(TWO_TO_23.to_bits()));
        Self(simd, cast(bits)) - TWO_TO_23
    }

    /// These lanes, in a vector like this one.
    #[inline(always)]
    pub fn with(self, lanes: S::f32s) -> Self {
        Self(self.0, lanes)
    }

    /// `value` in every lane of a vector like this one.
    #[inline(always)]
    pub fn like(self, value: f32) -> Self {
        Self::splat(self.0, value)
    }

    /// The vector at `values[at..]`.
    #[inline(always)]
    pub fn load(simd: S, values: &[f32], at: usize) -> Self {
        // SAFETY: the slice is one vector long.
        unsafe { Self::read(simd, values[at..at + S::F32_LANES].as_ptr()) }
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32], at: usize) {
        // SAFETY: the slice is one vector long.
        unsafe { self.write(values[at..at + S::F32_LANES].as_mut_ptr()) }
    }

    /// Stores as many lanes as `values` has room for.
    #[inline(always)]
    pub fn store_up_to(self, values: &mut [f32]) {
        if values.len() >= S::F32_LANES {
            self.store(values, 0);
        } else {
            self.0.partial_store_f32s(values, self.1);
        }
    }

    /// # Safety
    /// One vector's worth of floats can be read at `at`.
    #[inline(always)]
    pub unsafe fn read(simd: S, at: *const f32) -> Self {
        // SAFETY: passed on to the caller.
        Self(simd, unsafe { at.cast::<S::f32s>().read_unaligned() })
    }

    /// # Safety
    /// One vector's worth of floats can be written at `at`.
    #[inline(always)]
    pub unsafe fn write(self, at: *mut f32) {
        // SAFETY: passed on to the caller.
        unsafe { at.cast::<S::f32s>().write_unaligned(self.1) }
    }

    /// `self * factor + addend`, fused where the processor can.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.1, addend.1))
    }

    #[inline(always)]
    pub fn above(self, other: Self) -> Mask<S> {
        Mask(self.0, self.0.greater_than_f32s(self.1, other.1))
    }

    #[inline(always)]
    pub fn equals(self, other: Self) -> Mask<S> {
        Mask(self.0, self.0.equal_f32s(self.1, other.1))
    }

    /// `max(self, floor)`, but NaN stays NaN.
    #[inline(always)]
    pub fn at_least(self, floor: f32) -> Self {
        self.like(floor).above(self).select(self.like(floor), self)
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, cast(self.0.and_u32s(cast(self.1), self.0.splat_u32s(!SIGN))))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    /// The sum of the lanes.
    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.reduce_sum_f32s(self.1)
    }

    /// `exp(-|self|)`. It stops falling at `exp(-60)`, so that products stay clear of subnormals.
    #[inline(always)]
    pub fn decay(self) -> Self {
        (-self.abs()).at_least(-60.0).moderate_exp()
    }

    /// It is 0 below -87, and infinite above 88.
    #[inline(always)]
    pub fn exp(self) -> Self {
        let within = self.like(-87.0).above(self).zero(self.moderate_exp());
        self.above(self.like(88.0)).select(self.like(f32::INFINITY), within)
    }

    /// The natural logarithm. A subnormal number counts as about the least normal one.
    #[inline(always)]
    pub fn ln(self) -> Self {
        // self = 2^n m, with m within a factor of sqrt(2) of 1; and ln m = 2 atanh((m - 1) / (m + 1)).
        const ROOT_HALF: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
        let (simd, zero) = (self.0, self.like(0.0));
        let bits = simd.add_u32s(cast(self.1), simd.splat_u32s(1.0_f32.to_bits() - ROOT_HALF));
        let n = Self::from_byte(simd, bits, 23) - 127.0;
        let mantissa = simd.and_u32s(bits, simd.splat_u32s((1 << 23) - 1));
        let m = Self(simd, cast(simd.add_u32s(mantissa, simd.splat_u32s(ROOT_HALF))));
        let s = (m - 1.0) / (m + 1.0);
        let mut series = self.like(1.0 / 9.0);
        for odd in [7.0, 5.0, 3.0, 1.0] {
            series = series.mul_add(s * s, self.like(1.0 / odd));
        }
        let finite = n.mul_add(self.like(std::f32::consts::LN_2), (s + s) * series);
        let of_positive = self.like(f32::INFINITY).above(self).select(finite, self);
        let otherwise = self.equals(zero).select(self.like(f32::NEG_INFINITY), self.like(f32::NAN));
        self.above(zero).select(of_positive, otherwise)
    }

    /// A negative number has only whole powers.
    #[inline(always)]
    pub fn pow(self, power: Self) -> Self {
        const ROUND: f32 = 12_582_912.0;
        let (zero, half) = (self.like(0.0), power * 0.5);
        let size = power.equals(zero).zero(power * self.abs().ln()).exp();
        let of_whole = half.equals(half + ROUND - ROUND).select(size, -size);
        let of_negative = power.equals(power + ROUND - ROUND).select(of_whole, self.like(f32::NAN));
        zero.above(self).select(of_negative, size)
    }

    /// `exp(self)`, from -87 to 88.
    #[inline(always)]
    fn moderate_exp(self) -> Self {
        // Adding 1.5 * 2^23 rounds to an integer n, left in the low bits; 127 biases the exponent.
        const ROUND: f32 = 12_582_912.0 + 127.0;
        let (simd, x) = (self.0, self);
        let rounded = x.mul_add(self.like(std::f32::consts::LOG2_E), self.like(ROUND));
        let n = rounded - ROUND;
        // ln 2 in two parts, of which the first times n is exact.
        let r = n.mul_add(self.like(2.121_944_4e-4), n.mul_add(self.like(-355.0 / 512.0), x));
        let mut series = self.like(1.0 / 5040.0);
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = series.mul_add(r, self.like(1.0 / factorial));
        }
        let bits = cast(rounded.1);
        let power = simd.wrapping_dyn_shl_u32s(bits, simd.splat_u32s(23));
        series * Self(simd, cast(power))
    }

    /// `1 / (1 + exp(-self))`.
    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        self.sigmoid_from(self.decay())
    }

    /// The same, given the [`Self::decay`].
    #[inline(always)]
    pub fn sigmoid_from(self, e: Self) -> Self {
        self.above(self.like(0.0)).select(self.like(1.0), e) / (e + 1.0)
    }

    /// `ln(1 + exp(self))`, finite for any finite input.
    #[inline(always)]
    pub fn softplus(self) -> Self {
        self.softplus_from(self.decay())
    }

    /// The same, given the [`Self::decay`].
    #[inline(always)]
    pub fn softplus_from(self, e: Self) -> Self {
        // ln(1 + e) = 2 atanh(s), with s = e / (2 + e) at most a third.
        let s = e / (e + 2.0);
        let floored = s.at_least(1e-9);
        let square = floored * floored;
        // Estrin's scheme has a shorter chain than Horner's.
        let fourth = square * square;
        let mut pairs = [square; 4];
        for (pair, odd) in pairs.iter_mut().zip([1.0, 5.0, 9.0, 13.0]) {
            *pair = square.mul_add(self.like(1.0 / (odd + 2.0)), self.like(1.0 / odd));
        }
        let [low, high] = [pairs[1].mul_add(fourth, pairs[0]), pairs[3].mul_add(fourth, pairs[2])];
        let series = high.mul_add(fourth * fourth, low);
        (s + s).mul_add(series, self.at_least(0.0))
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn exp_ln_and_pow_are_accurate_and_have_the_librarys_special_values() {
        let vector = |z| Floats::splat(pulp::Scalar, z);
        for z in (-8_600..=8_700).map(|i| i as f32 * 0.01) {
            assert_relative_eq!(vector(z).exp().1, z.exp(), epsilon = 0.0, max_relative = 3e-7);
            assert_relative_eq!(
                vector(z.exp()).ln().1,
                z.exp().ln(),
                epsilon = 1e-9,
                max_relative = 3e-7
            );
        }
        let special = [0.0, 1.0, -2.0, -3.0, 0.5, 2.0, 3.0];
        let agree = |a: f32, b: f32| {
            a.is_nan() && b.is_nan() || approx::relative_eq!(a, b, max_relative = 1e-6)
        };
        for x in special.into_iter().chain([f32::NAN, f32::INFINITY, -1e3, 1e3]) {
            assert!(agree(vector(x).exp().1, x.exp()) && agree(vector(x).ln().1, x.ln()), "{x}");
            assert!(
                special.iter().all(|&power| agree(vector(x).pow(vector(power)).1, x.powf(power))),
                "{x}"
            );
        }
    }

    #[test]
    fn sigmoid_and_softplus_are_accurate_finite_and_keep_nan() {
        let vector = |z| Floats::splat(pulp::Scalar, z);
        for z in (-10_000..=10_000).map(|i| i as f32 * 0.01) {
            let e = f64::from(z).exp();
            let sigmoid = vector(z).sigmoid().1;
            let softplus = vector(z).softplus().1;
            let exact = (e / (1.0 + e)) as f32;
            assert_relative_eq!(sigmoid, exact, epsilon = 1e-25, max_relative = 5e-7);
            assert_relative_eq!(softplus, e.ln_1p() as f32, epsilon = 1e-25, max_relative = 5e-7);
        }
        assert!(vector(f32::NAN).sigmoid().1.is_nan() && vector(f32::NAN).softplus().1.is_nan());
    }
}
