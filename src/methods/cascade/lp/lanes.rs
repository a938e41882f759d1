//! A vector of f64, with one row in each lane. Under [`crate::ops::host::widely`] each operator is one instruction.

use std::ops::{Add, AddAssign, Div, Mul, Sub};

use crate::ops::gram::Run;

pub(super) const LANES: usize = 4;

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(32))]
pub(super) struct Lanes(pub [f64; LANES]);

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl $Trait for Lanes {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, f64::$method)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl AddAssign for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Lanes {
    pub const ZERO: Self = Self::all(0.0);
    pub const ONE: Self = Self::all(1.0);

    #[inline(always)]
    pub const fn all(value: f64) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    pub fn of(run: &Run) -> &[Self] {
        bytemuck::cast_slice(std::slice::from_ref(run))
    }

    #[inline(always)]
    pub fn of_mut(run: &mut Run) -> &mut [Self] {
        bytemuck::cast_slice_mut(std::slice::from_mut(run))
    }

    #[inline(always)]
    fn zip(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        let ([a, b, c, d], [p, q, r, s]) = (self.0, other.0);
        Self([join(a, p), join(b, q), join(c, r), join(d, s)])
    }

    /// `f64::max` would take several instructions, for the sake of NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    pub fn sum(self) -> f64 {
        self.0.iter().sum()
    }

    /// The reciprocals of three vectors, from one division.
    #[inline(always)]
    pub fn reciprocals([a, b, c]: [Self; 3]) -> [Self; 3] {
        let of_all = Self::ONE / (a * b * c);
        let of_first_two = of_all * c;
        [of_first_two * b, of_first_two * a, of_all * (a * b)]
    }
}
