//! The float formats, and correct rounding to each of them in every direction.

use crate::ptx::syntax::Type;

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "rn" => Self::NearestEven,
            "rna" => Self::NearestAway,
            "rz" => Self::Zero,
            "rm" => Self::Down,
            "rp" => Self::Up,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::NearestEven => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Whether it can make a value of this sign larger in size.
    fn grows(self, negative: bool) -> bool {
        ![Self::Zero, if negative { Self::Up } else { Self::Down }].contains(&self)
    }
}

/// A real number, as the f64 nearest to it and a value with the sign of what that leaves out.
#[derive(Clone, Copy)]
pub struct Exact {
    pub nearest: f64,
    pub residual: f64,
}

impl From<f64> for Exact {
    fn from(nearest: f64) -> Self {
        Self { nearest, residual: 0.0 }
    }
}

impl Exact {
    /// Knuth's two-sum.
    pub fn sum(a: f64, b: f64) -> Self {
        let nearest = a + b;
        let from_b = nearest - a;
        Self { nearest, residual: (a - (nearest - from_b)) + (b - from_b) }
    }

    pub fn product(a: f64, b: f64) -> Self {
        Self { nearest: a * b, residual: a.mul_add(b, -(a * b)) }
    }

    /// After Boldo and Muller, "Exact and approximated error of the FMA".
    pub fn fused(a: f64, b: f64, c: f64) -> Self {
        let (nearest, product) = (a.mul_add(b, c), Self::product(a, b));
        let low = Self::sum(c, product.residual);
        let high = Self::sum(product.nearest, low.nearest);
        Self { nearest, residual: ((high.nearest - nearest) + high.residual) + low.residual }
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        Self { nearest: a / b, residual: (-(a / b)).mul_add(b, a) * b.signum() }
    }

    pub fn root(a: f64) -> Self {
        Self { nearest: a.sqrt(), residual: (-a.sqrt()).mul_add(a.sqrt(), a) }
    }

    /// The f64 on the other side of the number, or `nearest` itself if that is exact.
    fn other(self) -> f64 {
        match self.residual {
            residual if residual > 0.0 => self.nearest.next_up(),
            residual if residual < 0.0 => self.nearest.next_down(),
            _ => self.nearest,
        }
    }

    fn to_f64(self, rounding: Rounding) -> f64 {
        let (nearest, other) = (self.nearest, self.other());
        let moves = match rounding {
            Rounding::NearestEven | Rounding::NearestAway => false,
            Rounding::Zero => other.abs() < nearest.abs(),
            Rounding::Down => other < nearest,
            Rounding::Up => other > nearest,
        };
        if moves { other } else { nearest }
    }

    /// Rounded to odd, after which rounding to a narrower format is not a double rounding.
    fn to_odd(self) -> f64 {
        if self.nearest.to_bits() & 1 == 0 { self.other() } else { self.nearest }
    }
}

/// Rounds toward zero, but overflows to infinity. It stands for the hardware that does not round
/// correctly, so that a tolerance which passes here has allowed for an error of that kind.
#[inline(always)]
pub fn truncate(value: f64) -> f32 {
    let nearest = value as f32;
    f32::from_bits(
        nearest.to_bits()
            - u32::from(nearest.is_finite() & (f64::from(nearest).abs() > value.abs())),
    )
}

#[derive(Clone, Copy)]
pub struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// The low bits of a register that tf32 ignores.
    unused_bits: u32,
    /// e4m3 has none, and uses its last exponent for numbers.
    has_infinity: bool,
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

impl Format {
    /// Of a float type, or of each half of a packed one.
    pub fn of(of: Type) -> Option<Self> {
        let (exponent_bits, mantissa_bits) = match of.half().unwrap_or(of) {
            Type::F64 => (11, 52),
            Type::F32 => (8, 23),
            Type::Tf32 => (8, 10),
            Type::Bf16 => (8, 7),
            Type::F16 => (5, 10),
            Type::E5m2 => (5, 2),
            Type::E4m3 => (4, 3),
            _ => return None,
        };
        let unused_bits = if of == Type::Tf32 { 13 } else { 0 };
        Some(Self { exponent_bits, mantissa_bits, unused_bits, has_infinity: exponent_bits != 4 })
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The code of the largest finite value.
    fn largest(self) -> u32 {
        self.sign_bit() - 1 - if self.has_infinity { 1 << self.mantissa_bits } else { 1 }
    }

    pub fn flush(self, value: f64) -> f64 {
        if value.abs() < power_of_two(1 - self.bias()) { 0.0_f64.copysign(value) } else { value }
    }

    /// The value of the low bits.
    #[inline(always)]
    pub fn decode(self, bits: u64) -> f64 {
        if self.exponent_bits == 11 {
            return f64::from_bits(bits);
        }
        let bits = bits as u32 >> self.unused_bits;
        let code = bits & (self.sign_bit() - 1);
        // As an f32 with the same fields, it is right but for the exponent's bias.
        let unscaled = f32::from_bits(code << (23 - self.mantissa_bits));
        let size = match code.saturating_sub(self.largest()) {
            0 => f64::from(unscaled) * power_of_two(127 - self.bias()),
            1 if self.has_infinity => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits & self.sign_bit() != 0 { -size } else { size }
    }

    /// With `finite`, what is too large becomes the largest finite value.
    #[inline(always)]
    pub fn encode(self, exact: Exact, rounding: Rounding, finite: bool) -> u64 {
        if self.exponent_bits == 11 {
            return exact.to_f64(rounding).to_bits();
        }
        let value = exact.to_odd();
        if value.is_nan() {
            return u64::from(self.sign_bit() - 1) << self.unused_bits;
        }
        let exponent =
            ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(1 - self.bias(), self.bias() + 1);
        let units = rounding.to_integer(value * power_of_two(self.mantissa_bits as i32 - exponent));
        // The units include the leading one, which adds the last step to the exponent's field.
        let code = ((exponent + self.bias() - 1) as u32) << self.mantissa_bits;
        let code = code.saturating_add(units.abs() as u32);
        let overflows = !finite && (value.is_infinite() || rounding.grows(value < 0.0));
        let code = code.min(self.largest() + u32::from(overflows));
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        u64::from(sign | code) << self.unused_bits
    }
}

/// The modifiers that say how a float result is finished.
#[derive(Clone, Copy)]
pub struct Finish {
    pub format: Format,
    pub rounding: Rounding,
    /// `.sat` clamps to 0 and 1, and makes NaN 0.
    pub saturates: bool,
    pub relu: bool,
    /// `.satfinite`
    pub finite: bool,
}

impl Finish {
    pub fn take(d: &mut crate::decode::Decoder<'_, '_>, of: Type) -> crate::decode::Result<Self> {
        let Some(format) = Format::of(of) else { return super::unsupported_type() };
        Ok(Self {
            format,
            rounding: d.take(Rounding::named).unwrap_or(Rounding::NearestEven),
            saturates: d.has("sat"),
            relu: d.has("relu"),
            finite: d.has("satfinite"),
        })
    }

    /// Whether the host's own arithmetic gives the result.
    pub fn is_plain(self) -> bool {
        self.rounding == Rounding::NearestEven && !self.clamps()
    }

    pub fn clamps(self) -> bool {
        self.saturates || self.relu || self.finite
    }

    #[inline(always)]
    pub fn apply(self, exact: Exact) -> u64 {
        let clamped = match exact.nearest {
            value if self.saturates && (value <= 0.0 || value.is_nan()) => 0.0.into(),
            _ if self.saturates && exact.to_odd() >= 1.0 => 1.0.into(),
            value if self.relu && value <= 0.0 => 0.0.into(),
            _ => exact,
        };
        self.format.encode(clamped, self.rounding, self.finite)
    }
}
