//! `cvt`

use half::{bf16, f16};

use super::integer::{saturate, value};
use super::rounding::{Exact, Finish, Format, Rounding};
use super::unsupported_type;
use crate::decode::{Decoder, Result};
use crate::ptx::syntax::Type;

macro_rules! with_any_integer {
    ($of:expr, $T:ident => $body:expr) => {
        with_integer!($of, $T => $body; 8: u8 i8, 16: u16 i16, 32: u32 i32, 64: u64 i64)
    };
}

#[allow(clippy::unnecessary_cast, reason = "the macros make every pair of types")]
pub fn decode(d: &mut Decoder<'_, '_>) -> Result {
    let (to, from) = (d.next_type()?, d.next_type()?);
    if d.has("pack") {
        return pack(d, to);
    }
    d.flushes = d.has("ftz");
    // `.rni` and its kin round to a whole number.
    let whole = d.take(|name| Rounding::named(name.strip_suffix('i')?));
    match (to.is_integer(), Format::of(from)) {
        (true, None) if d.has("sat") => {
            d.map_bits(to, &[from], move |[a, ..]| saturate(value(a, from), to))
        }
        (true, None) => {
            with_any_integer!(to, To => with_any_integer!(from, From => d.map(|a: From| a as To)))
        }
        (true, Some(format)) => {
            d.has("sat");
            let whole = whole.ok_or("a form without .rni, .rzi, .rmi or .rpi")?;
            let of_nan =
                if from == Type::F64 || to.bits() == 64 { 1 << (to.bits() - 1) } else { 0 };
            d.map_bits(to, &[from], move |[a, ..]| match whole.to_integer(format.decode(a)) {
                number if number.is_nan() => of_nan,
                number => saturate(number as i128, to),
            })
        }
        (false, None) => match (Finish::take(d, to)?, to) {
            (finish, Type::F32) if finish.is_plain() => {
                with_any_integer!(from, From => d.map(|a: From| a as f32))
            }
            (finish, _) => d.map_bits(to, &[from], move |[a, ..]| {
                let nearest = value(a, from) as f64;
                finish.apply(Exact { nearest, residual: (value(a, from) - nearest as i128) as f64 })
            }),
        },
        (false, Some(format)) => {
            let finish = Finish::take(d, to)?;
            // These are in the inner loops of tensor-core kernels, and so have quicker forms.
            let rounding = (whole.is_none() && !finish.clamps()).then_some(finish.rounding);
            match (to, from, rounding) {
                (Type::F16, Type::F32, Some(Rounding::NearestEven)) => {
                    return d.map(
                        |a: f32| if a.is_nan() { 0x7fff } else { f16::from_f32(a).to_bits() },
                    );
                }
                (Type::Bf16, Type::F32, Some(Rounding::NearestEven)) => {
                    return d.map(
                        |a: f32| if a.is_nan() { 0x7fff } else { bf16::from_f32(a).to_bits() },
                    );
                }
                (Type::Tf32, Type::F32, Some(Rounding::NearestAway)) => {
                    return d.map(|a: f32| {
                        (if a.is_nan() { 0x7fff_ffff } else { a.to_bits() + 0x1000 }) & !0x1fff
                    });
                }
                (Type::F32, Type::F16, Some(_)) => {
                    return d.map(|a: u16| f16::from_bits(a).to_f32());
                }
                _ => {}
            }
            let one = move |bits: u64| {
                let number = format.decode(bits);
                finish.apply(whole.map_or(number, |whole| whole.to_integer(number)).into())
            };
            match (to.half(), from.half()) {
                (None, None) => d.map_bits(to, &[from], move |[a, ..]| one(a)),
                // The first source goes to the upper half.
                (Some(half), None) => {
                    d.map_bits(to, &[from; 2], move |[a, b, ..]| one(a) << half.bits() | one(b))
                }
                (Some(half), Some(from_half)) => d.map_bits(to, &[from], move |[a, ..]| {
                    one(a >> from_half.bits()) << half.bits() | one(a)
                }),
                (None, Some(_)) => unsupported_type(),
            }
        }
    }
}

/// `cvt.pack.sat`: two saturated integers side by side, below what a third operand holds.
fn pack(d: &mut Decoder<'_, '_>, to: Type) -> Result {
    d.require(&["sat"])?;
    let bits = to.bits();
    if bits > 16 || (bits < 16 && d.next_type()? != Type::B(32)) {
        return unsupported_type();
    }
    let field = move |source: u64| saturate((source as i64).into(), to) & ((1 << bits) - 1);
    let sources = &[Type::S(32); 3][..if bits < 16 { 3 } else { 2 }];
    d.map_bits(Type::U(32), sources, move |[a, b, c, _]| (c << bits | field(a)) << bits | field(b))
}
