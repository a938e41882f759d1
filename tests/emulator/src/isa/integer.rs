//! Integer arithmetic.

use super::unsupported_type;
use crate::decode::{Decoder, Result};
use crate::machine::{each_lane, extend};
use crate::ptx::syntax::Type;

/// The value of bits that [`Decoder::map_bits`] has extended.
pub fn value(bits: u64, of: Type) -> i128 {
    if of.is_signed() { (bits as i64).into() } else { bits.into() }
}

/// The bits of the nearest value that a type has.
pub fn saturate(value: i128, of: Type) -> u64 {
    let above = 1_i128 << (of.bits() - u32::from(of.is_signed()));
    value.clamp(if of.is_signed() { -above } else { 0 }, above - 1) as u64
}

fn product(a: u64, b: u64, of: Type, high: bool) -> u64 {
    (value(a, of).wrapping_mul(value(b, of)) >> if high { of.bits() } else { 0 }) as u64
}

pub fn decode(d: &mut Decoder<'_, '_>, of: Type) -> Result {
    if !of.is_integer() {
        return unsupported_type();
    }
    let sets_carry = d.has("cc");
    if sets_carry || d.opcode.ends_with('c') {
        return with_carry(d, of, sets_carry);
    }
    let saturates = matches!(d.opcode, "add" | "sub") && d.has("sat");
    let rectifies = matches!(d.opcode, "min" | "max") && of == Type::S(32) && d.has("relu");
    match d.opcode {
        _ if saturates => {
            let sign = if d.opcode == "add" { 1 } else { -1 };
            d.map_bits(of, &[of; 2], move |[a, b, ..]| {
                saturate(value(a, of) + sign * value(b, of), of)
            })
        }
        "add" => with_integer!(of, T => d.map(T::wrapping_add)),
        "sub" => with_integer!(of, T => d.map(T::wrapping_sub)),
        "mul" | "mad" => multiply(d, of),
        "mul24" | "mad24" => {
            let shift = if d.require(&["lo", "hi"])? == "hi" { 16 } else { 0 };
            let low_24 = move |bits: u64| match of.is_signed() {
                true => (bits as i64) << 40 >> 40,
                false => bits as i64 & 0xff_ffff,
            };
            let sources = &[of; 3][..if d.opcode == "mad24" { 3 } else { 2 }];
            d.map_bits(of, sources, move |[a, b, c, _]| {
                (((low_24(a) * low_24(b)) >> shift) as u64).wrapping_add(c)
            })
        }
        // The manual leaves a division by zero open. Cards give all ones.
        "div" => {
            with_integer!(of, T => d.map(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) }))
        }
        "rem" => {
            with_integer!(of, T => d.map(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) }))
        }
        "neg" => with_integer!(of, T => d.map(T::wrapping_neg)),
        "abs" => d.map_bits(of, &[of], move |[a, ..]| value(a, of).unsigned_abs() as u64),
        _ if rectifies => match d.opcode {
            "min" => d.map(|a: i32, b: i32| a.min(b).max(0)),
            _ => d.map(|a: i32, b: i32| a.max(b).max(0)),
        },
        "min" => with_integer!(of, T => d.map(T::min)),
        "max" => with_integer!(of, T => d.map(T::max)),
        "sad" => d.map_bits(of, &[of; 3], move |[a, b, c, _]| {
            c.wrapping_add(value(a, of).abs_diff(value(b, of)) as u64)
        }),
        _ => dot_product(d, of),
    }
}

fn multiply(d: &mut Decoder<'_, '_>, of: Type) -> Result {
    let adds = d.opcode == "mad";
    macro_rules! wide {
        ($T:ty, $Wide:ty) => {
            match adds {
                true => d.map(|a: $T, b: $T, c: $Wide| c.wrapping_add(a as $Wide * b as $Wide)),
                false => d.map(|a: $T, b: $T| a as $Wide * b as $Wide),
            }
        };
    }
    match (d.require(&["lo", "hi", "wide"])?, of) {
        ("lo", _) if adds => {
            with_integer!(of, T => d.map(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c)))
        }
        ("lo", _) => with_integer!(of, T => d.map(T::wrapping_mul)),
        ("hi", Type::U(32)) if !adds => {
            d.map(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32)
        }
        ("hi", _) => {
            let saturates = d.has("sat");
            d.map_bits(of, &[of; 3][..2 + usize::from(adds)], move |[a, b, c, _]| {
                let sum = value(product(a, b, of, true), of) + value(c, of);
                if saturates { saturate(sum, of) } else { sum as u64 }
            })
        }
        (_, Type::U(16)) => wide!(u16, u32),
        (_, Type::S(16)) => wide!(i16, i32),
        (_, Type::U(32)) => wide!(u32, u64),
        (_, Type::S(32)) => wide!(i32, i64),
        _ => unsupported_type(),
    }
}

/// The forms for `.s16x2` and `.u16x2`.
pub fn on_halves(d: &mut Decoder<'_, '_>, signed: bool) -> Result {
    let combine: fn(i64, i64) -> i64 = match d.opcode {
        "add" => |a, b| a + b,
        "min" => i64::min,
        "max" => i64::max,
        _ => return unsupported_type(),
    };
    let (of, floor) =
        (if signed { Type::S(16) } else { Type::U(16) }, if d.has("relu") { 0 } else { i64::MIN });
    let one = move |a: u64, b: u64| {
        combine(extend(a, of) as i64, extend(b, of) as i64).max(floor) as u64 & 0xffff
    };
    d.map_bits(Type::U(32), &[Type::U(32); 2], move |[a, b, ..]| {
        one(a, b) | one(a >> 16, b >> 16) << 16
    })
}

/// `dp4a` and `dp2a`
fn dot_product(d: &mut Decoder<'_, '_>, of_a: Type) -> Result {
    let (a_signed, b_signed) = (of_a.is_signed(), d.next_type()?.is_signed());
    let (terms, first_byte) = match d.opcode {
        "dp4a" => (4, 0),
        _ => (2, if d.require(&["lo", "hi"])? == "hi" { 2 } else { 0 }),
    };
    let field = |word: u32, index: u32, bits: u32, signed: bool| {
        let top = word << (32 - bits * (index + 1));
        if signed { top as i32 >> (32 - bits) } else { (top >> (32 - bits)) as i32 }
    };
    d.map(move |a: u32, b: u32, c: i32| {
        let term = |i| field(a, i, 32 / terms, a_signed) * field(b, first_byte + i, 8, b_signed);
        (0..terms).map(term).fold(c, i32::wrapping_add)
    })
}

/// `vabsdiff4` and `vabsdiff2`, of each byte or half. With `.add` they are summed onto a third
/// operand. These are the only video instructions that current cards have, and that nvcc emits.
pub fn absolute_differences(d: &mut Decoder<'_, '_>) -> Result {
    let bits = if d.opcode.ends_with('4') { 8 } else { 16 };
    let part = |of: Type| if of.is_signed() { Type::S(bits) } else { Type::U(bits) };
    let [to, of_a, of_b] = [d.next_type()?, d.next_type()?, d.next_type()?].map(part);
    let (sums, saturates) = (d.has("add"), d.has("sat"));
    d.map_bits(Type::U(32), &[Type::U(32); 3], move |[a, b, c, _]| {
        (0..32).step_by(bits.into()).fold(if sums { c } else { 0 }, |all, at| {
            let field = |word: u64, of: Type| value(extend(word >> at, of), of);
            let gap = (field(a, of_a) - field(b, of_b)).abs();
            let kept =
                if saturates { saturate(gap, to) } else { extend(gap as u64, Type::U(bits)) };
            all + if sums { gap as u64 } else { kept << at }
        })
    })
}

/// Extended precision: `add.cc`, `addc`, `subc`, `madc` and so on. A subtraction adds the complement,
/// and so leaves the flag set where it does not borrow. The manual says the opposite, which makes no
/// difference within a chain of subtractions; nvcc's 128-bit division follows one with `addc`.
fn with_carry(d: &mut Decoder<'_, '_>, of: Type, sets_carry: bool) -> Result {
    let (multiplies, subtracts) = (d.opcode.starts_with("mad"), d.opcode.starts_with("sub"));
    if !multiplies && !subtracts && !d.opcode.starts_with("add") {
        return Err("an unsupported modifier .cc".into());
    }
    let high = multiplies && d.require(&["lo", "hi"])? == "hi";
    let carry = d.builder.carry();
    let mut read = d.inputs(&[of; 3][..2 + usize::from(multiplies)])?;
    read.insert(
        0,
        if d.opcode.ends_with('c') { carry } else { d.literal(Type::U(32), subtracts.into()) },
    );
    let written = [d.result(of)?, if sets_carry { carry } else { d.temporary(Type::U(32)) }];
    d.compute(&written, &read, move |warp, slots, mask| {
        let carries = *warp.registers.narrow(slots[2]);
        let [a, b, last] =
            [slots[3], slots[4], slots[slots.len() - 1]].map(|slot| warp.read_bits(slot, of));
        let unsigned = |bits: u64| i128::from(bits & u64::MAX >> (64 - of.bits()));
        let sums = each_lane(|lane| {
            let first = if multiplies { product(a[lane], b[lane], of, high) } else { a[lane] };
            let second = if subtracts { !last[lane] } else { last[lane] };
            unsigned(first) + unsigned(second) + i128::from(carries[lane] & 1)
        });
        warp.write_bits(slots[0], of, mask, &sums.map(|sum| sum as u64));
        warp.registers.set_narrow(slots[1], mask, sums.map(|sum| (sum >> of.bits()) as u32 & 1));
        Ok(())
    })
}
