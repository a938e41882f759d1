//! Logic, shifts, and work on bit fields and bytes.

use super::unsupported_type;
use crate::decode::{Decoder, Result};
use crate::machine::Mask;
use crate::ptx::syntax::Type;

const U32: Type = Type::U(32);

/// The lowest `count` bits.
fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count.min(64) as u32)
}

pub fn decode(d: &mut Decoder<'_, '_>) -> Result {
    let of = d.next_type()?;
    let bits = u64::from(of.bits());
    if of == Type::Pred {
        return on_predicates(d);
    }
    match d.opcode {
        "and" => with_integer!(of, T => d.map(|a: T, b: T| a & b)),
        "or" => with_integer!(of, T => d.map(|a: T, b: T| a | b)),
        "xor" => with_integer!(of, T => d.map(|a: T, b: T| a ^ b)),
        "not" => with_integer!(of, T => d.map(|a: T| !a)),
        "cnot" => d.map_bits(of, &[of], |[a, ..]| (a == 0).into()),
        "shl" => with_integer!(of, T => d.map(T::unbounded_shl)),
        "shr" => with_integer!(of, T => d.map(T::unbounded_shr)),
        "lop3" => {
            let table = d.integer(4)?;
            d.map(move |a: u32, b: u32, c: u32| {
                let side =
                    |value: u32, row: u32, bit: u32| if row & bit != 0 { value } else { !value };
                let rows = (0..8).filter(|row| table >> row & 1 != 0);
                rows.fold(0, |all, row| all | side(a, row, 4) & side(b, row, 2) & side(c, row, 1))
            })
        }
        "shf" => {
            let (left, limit) = (d.require(&["l", "r"])? == "l", limit(d)?);
            d.map(move |low: u32, high: u32, by: u32| {
                let both = u64::from(high) << 32 | u64::from(low);
                (if left { both << limit(by) >> 32 } else { both >> limit(by) }) as u32
            })
        }
        "prmt" => permute(d),
        "popc" => d.map_bits(U32, &[of], |[a, ..]| a.count_ones().into()),
        "clz" => d.map_bits(U32, &[of], move |[a, ..]| u64::from(a.leading_zeros()) + bits - 64),
        "brev" => d.map_bits(of, &[of], move |[a, ..]| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = d.has("shiftamt");
            d.map_bits(U32, &[of], move |[a, ..]| {
                let size = if of.is_signed() && (a as i64) < 0 { !a } else { a };
                let place = size.checked_ilog2().map(u64::from);
                place.map_or(u64::MAX, |place| if as_shift { bits - 1 - place } else { place })
            })
        }
        "bfe" => d.map_bits(of, &[of, U32, U32], move |[a, start, length, _]| {
            let (start, length) = (start as u32 & 0xff, length & 0xff);
            let field = match of.is_signed() {
                true => (a as i64).unbounded_shr(start) as u64,
                false => a.unbounded_shr(start),
            };
            let negative = of.is_signed() && length != 0 && field >> (length - 1).min(63) & 1 != 0;
            if negative { field | !ones(length) } else { field & ones(length) }
        }),
        "bfi" => with_integer!(of, T => d.map(|field: T, base: T, start: u32, length: u32| {
            let place = (!T::unbounded_shl(!0, length & 0xff)).unbounded_shl(start & 0xff);
            base & !place | field.unbounded_shl(start & 0xff) & place
        })),
        "bmsk" => {
            let limit = limit(d)?;
            d.map(move |start: u32, length: u32| {
                (ones(limit(length).into()) << limit(start)) as u32
            })
        }
        "szext" => {
            let limit = limit(d)?;
            d.map(move |a: u32, length: u32| {
                let spare = 32 - limit(length);
                match (a.unbounded_shl(spare), of.is_signed()) {
                    (top, true) => (top as i32).unbounded_shr(spare) as u32,
                    (top, false) => top.unbounded_shr(spare),
                }
            })
        }
        "fns" => d.map(|mask: u32, base: u32, offset: i32| {
            let mut set = (0..32).filter(|&bit| mask >> bit & 1 != 0);
            let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
            let found = match offset {
                0 => set.find(|&bit| bit == base),
                1.. => set.filter(|&bit| bit >= base).nth(skipped),
                _ => set.rev().filter(|&bit| bit <= base).nth(skipped),
            };
            found.unwrap_or(u32::MAX)
        }),
        _ => unsupported_type(),
    }
}

/// How `.clamp` or `.wrap` brings a count of bits to at most 32.
fn limit(d: &mut Decoder<'_, '_>) -> Result<impl Fn(u32) -> u32 + Copy + use<>> {
    let clamps = d.require(&["clamp", "wrap"])? == "clamp";
    Ok(move |count: u32| if clamps { count.min(32) } else { count & 31 })
}

pub fn logic(name: &str) -> Option<fn(Mask, Mask) -> Mask> {
    match name {
        "and" => Some(|a, b| a & b),
        "or" => Some(|a, b| a | b),
        "xor" => Some(|a, b| a ^ b),
        _ => None,
    }
}

fn on_predicates(d: &mut Decoder<'_, '_>) -> Result {
    let (combine, count): (fn(Mask, Mask) -> Mask, _) = match logic(d.opcode) {
        Some(combine) => (combine, 2),
        None if d.opcode == "not" => (|a, _| !a, 1),
        None => return unsupported_type(),
    };
    let (read, written) = (d.inputs(&[Type::Pred; 2][..count])?, d.result(Type::Pred)?);
    d.compute(&[written], &read, move |warp, slots, mask| {
        let [a, b] = [slots[1], slots[count]].map(|slot| warp.registers.predicates[slot as usize]);
        warp.registers.set_predicate(slots[0], mask, combine(a, b));
        Ok(())
    })
}

/// Each of the selector's four nibbles picks one of the eight bytes, or spreads its sign.
#[inline(always)]
fn pick_bytes(a: u32, b: u32, selector: u32) -> u32 {
    (0..4).fold(0, |result, place| {
        let nibble = selector >> (4 * place);
        let top = (if nibble & 4 == 0 { a } else { b }) << (24 - 8 * (nibble & 3));
        let byte = if nibble & 8 == 0 { top >> 24 } else { (top as i32 >> 31) as u32 & 0xff };
        result | byte << (8 * place)
    })
}

fn permute(d: &mut Decoder<'_, '_>) -> Result {
    // A mode is a table of four selectors.
    let mode = d.take(|mode| match mode {
        "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    match (mode, d.integer(3)) {
        (Some(table), _) => {
            d.map(move |a: u32, b: u32, c: u32| pick_bytes(a, b, table[c as usize & 3]))
        }
        // With a constant selector the work on it leaves the loop over the lanes.
        (None, Ok(selector)) => d.map(move |a: u32, b: u32| pick_bytes(a, b, selector as u32)),
        (None, Err(_)) => d.map(pick_bytes),
    }
}
