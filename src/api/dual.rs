//! Numbers that carry a derivative, so that a loss is written once and never differentiated by hand.

use std::ops::{Add, Div, Mul, Neg, Sub};

use num_dual::{Dual64, DualNum};

/// A number in a loss, with its derivative by one output of the model. It takes `+`, `-`, `*` and
/// `/`, with another or with an `f64` on either side.
#[derive(Clone, Copy, Debug)]
pub struct Dual(pub(super) Dual64);

impl From<f64> for Dual {
    fn from(value: f64) -> Self {
        Self(value.into())
    }
}

impl Dual {
    /// The number alone, to branch on.
    pub fn value(self) -> f64 {
        self.0.re
    }

    /// `e^x`
    pub fn exp(self) -> Self {
        Self(self.0.exp())
    }

    /// The natural logarithm.
    pub fn ln(self) -> Self {
        Self(self.0.ln())
    }

    /// `1 / (1 + e^-x)`
    pub fn sigmoid(self) -> Self {
        (-(-self).softplus()).exp()
    }

    /// `ln(1 + e^x)`, which is finite for any finite `x`.
    pub fn softplus(self) -> Self {
        Self(if self.0.re > 0.0 { self.0 + (-self.0).exp().ln_1p() } else { self.0.exp().ln_1p() })
    }

    /// The larger of the two; at a tie, `self`.
    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if other.value() > self.value() || other.value().is_nan() { other } else { self }
    }
}

impl Neg for Dual {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident),*) => {$(
        impl<T: Into<Dual>> $Trait<T> for Dual {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                Self(self.0.$method(other.into().0))
            }
        }
        impl $Trait<Dual> for f64 {
            type Output = Dual;
            fn $method(self, other: Dual) -> Dual {
                Dual::from(self).$method(other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operation_has_the_derivative_of_finite_differences() {
        let of = |x: Dual| {
            (2.0 - x).exp() * x.sigmoid() / (1.0 + x * x).ln() - (-x).softplus().max(0.5)
                + x.max(x / 2.0)
        };
        for x in [-1.3, 0.4, 2.5] {
            let difference = (of((x + 1e-6).into()).value() - of((x - 1e-6).into()).value()) / 2e-6;
            let derivative = of(Dual(Dual64::new(x, 1.0))).0.eps;
            approx::assert_relative_eq!(derivative, difference, max_relative = 1e-6);
        }
    }
}
