//! Numbers that carry a derivative, so that a loss is written once and never differentiated by hand.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::ops::loss::reference::{sigmoid, softplus};

/// A number in a loss, with its derivative by one output of the model. It takes `+`, `-`, `*` and
/// `/`, with another or with an `f64` on either side.
#[derive(Clone, Copy, Debug)]
pub struct Dual {
    pub(super) value: f64,
    pub(super) grad: f64,
}

impl From<f64> for Dual {
    fn from(value: f64) -> Self {
        Self { value, grad: 0.0 }
    }
}

impl Dual {
    /// The number alone, to branch on.
    pub fn value(self) -> f64 {
        self.value
    }

    fn through(self, value: f64, derivative: f64) -> Self {
        Self { value, grad: self.grad * derivative }
    }

    /// `e^x`
    pub fn exp(self) -> Self {
        self.through(self.value.exp(), self.value.exp())
    }

    /// The natural logarithm.
    pub fn ln(self) -> Self {
        self.through(self.value.ln(), self.value.recip())
    }

    /// `1 / (1 + e^-x)`
    pub fn sigmoid(self) -> Self {
        self.through(sigmoid(self.value), sigmoid(self.value) * sigmoid(-self.value))
    }

    /// `ln(1 + e^x)`, which is finite for any finite `x`.
    pub fn softplus(self) -> Self {
        self.through(softplus(self.value), sigmoid(self.value))
    }

    /// The larger of the two; at a tie, `self`.
    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if other.value > self.value || other.value.is_nan() { other } else { self }
    }
}

impl Neg for Dual {
    type Output = Self;
    fn neg(self) -> Self {
        self.through(-self.value, -1.0)
    }
}

macro_rules! operator {
    ($Trait:ident, $method:ident, |$a:ident, $b:ident| $grad:expr) => {
        impl<T: Into<Dual>> $Trait<T> for Dual {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                let ($a, $b): (Self, Self) = (self, other.into());
                Self { value: $a.value.$method($b.value), grad: $grad }
            }
        }
        impl $Trait<Dual> for f64 {
            type Output = Dual;
            fn $method(self, other: Dual) -> Dual {
                Dual::from(self).$method(other)
            }
        }
    };
}

operator!(Add, add, |a, b| a.grad + b.grad);
operator!(Sub, sub, |a, b| a.grad - b.grad);
operator!(Mul, mul, |a, b| a.grad * b.value + a.value * b.grad);
operator!(Div, div, |a, b| (a.grad - a.value / b.value * b.grad) / b.value);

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
            let difference = (of((x + 1e-6).into()).value - of((x - 1e-6).into()).value) / 2e-6;
            approx::assert_relative_eq!(
                of(Dual { value: x, grad: 1.0 }).grad,
                difference,
                max_relative = 1e-6
            );
        }
    }
}
