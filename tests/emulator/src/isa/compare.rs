//! Comparisons, and selection by their results.

use super::bitwise::logic;
use super::rounding::{Format, Rounding};
use super::unsupported_type;
use crate::decode::{Decoder, Result};
use crate::kernel::Slot;
use crate::machine::{Flag, Lane, Mask};
use crate::ptx::syntax::Type;

const RELATIONS: &[&str] = &[
    "eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs", "equ", "neu", "ltu", "leu", "gtu",
    "geu", "num", "nan",
];

#[expect(clippy::neg_cmp_op_on_partial_ord, clippy::eq_op, reason = "these are the forms for NaN")]
fn relate<T: Lane + PartialOrd>(
    d: &mut Decoder<'_, '_>,
    relation: &str,
    to: Slot,
    [a, b]: [Slot; 2],
) -> Result {
    // A relation with "greater" in it is one with "less", of the operands exchanged.
    let read = if relation.starts_with(['g', 'h']) { [b, a] } else { [a, b] };
    let is_integer = T::TYPE.is_integer();
    match relation {
        "eq" => d.apply(to, &read, |a: T, b: T| Flag::new(a == b)),
        "lt" | "gt" | "lo" | "hi" => d.apply(to, &read, |a: T, b: T| Flag::new(a < b)),
        "le" | "ge" | "ls" | "hs" => d.apply(to, &read, |a: T, b: T| Flag::new(a <= b)),
        "neu" => d.apply(to, &read, |a: T, b: T| Flag::new(a != b)),
        "ne" => d.apply(to, &read, |a: T, b: T| Flag::new((a != b) & (a == a) & (b == b))),
        _ if is_integer => unsupported_type(),
        "equ" => d.apply(to, &read, |a: T, b: T| Flag::new(!(a < b) & !(b < a))),
        "ltu" | "gtu" => d.apply(to, &read, |a: T, b: T| Flag::new(!(b <= a))),
        "leu" | "geu" => d.apply(to, &read, |a: T, b: T| Flag::new(!(b < a))),
        "num" => d.apply(to, &read, |a: T, b: T| Flag::new((a == a) & (b == b))),
        _ => d.apply(to, &read, |a: T, b: T| Flag::new((a != a) | (b != b))),
    }
}

/// Compares operands 1 and 2 into one predicate, or into one for each half of a packed type.
fn relate_into(d: &mut Decoder<'_, '_>, of: Type, flags: &[Slot]) -> Result {
    let relation = d.require(RELATIONS)?;
    d.flushes = d.has("ftz");
    let sources = [d.source(1, of)?, d.source(2, of)?];
    match (of, Format::of(of)) {
        (Type::F32, _) => relate::<f32>(d, relation, flags[0], sources),
        (Type::F64, _) => relate::<f64>(d, relation, flags[0], sources),
        (_, None) => with_integer!(of, T => relate::<T>(d, relation, flags[0], sources)),
        (_, Some(format)) => (0..).zip(flags).try_for_each(|(half, &flag)| {
            let flushes = d.flushes;
            let widen = move |bits: u32| {
                let value = format.decode(u64::from(bits) >> (16 * half));
                if flushes { format.flush(value) } else { value }
            };
            let halves = sources.map(|source| d.derive(&[source], widen));
            relate::<f64>(d, relation, flag, halves)
        }),
    }
}

/// `setp` and `set`
pub fn compare(d: &mut Decoder<'_, '_>) -> Result {
    let to = if d.opcode == "set" { d.next_type()? } else { Type::Pred };
    let of = d.next_type()?;
    let (packed, combine) = (of.half().is_some(), d.take(logic));
    if to == Type::Pred && !packed && combine.is_none() && d.elements(0)?.len() == 1 {
        let flag = d.result(to)?;
        return relate_into(d, of, &[flag]);
    }

    let flags = Vec::from_iter((0..=usize::from(packed)).map(|_| d.temporary(Type::Pred)));
    relate_into(d, of, &flags)?;
    let other = if combine.is_some() { d.source(3, Type::Pred)? } else { flags[0] };
    let combine = combine.unwrap_or(|flags, _| flags);
    let written = match to {
        Type::Pred => d.result_pair(to)?,
        _ => [d.temporary(Type::Pred), d.temporary(Type::Pred)],
    };
    // The second result is that of the upper halves, or else the opposite of the first.
    let inverts = if packed { 0 } else { Mask::MAX };
    d.compute(&written, &[flags[0], flags[flags.len() - 1], other], move |warp, slots, mask| {
        let [low, high, other] = [2, 3, 4].map(|at| warp.registers.predicates[slots[at] as usize]);
        warp.registers.set_predicate(slots[0], mask, combine(low, other));
        warp.registers.set_predicate(slots[1], mask, combine(high ^ inverts, other));
        Ok(())
    })?;
    if to == Type::Pred {
        return Ok(());
    }

    let one =
        Format::of(to).map(|format| format.encode(1.0.into(), Rounding::NearestEven, false) as u32);
    let low_true = one.unwrap_or(if packed { 0xffff } else { u32::MAX });
    let high_true = if packed { low_true << 16 } else { 0 };
    let result = d.result(Type::B(32))?;
    d.apply(result, &written, move |low: Flag, high: Flag| {
        (if low.is_set() { low_true } else { 0 }) | (if high.is_set() { high_true } else { 0 })
    })
}

fn choose(d: &mut Decoder<'_, '_>, of: Type, condition: Slot) -> Result {
    fn either<T>(a: T, b: T, first: Flag) -> T {
        std::hint::select_unpredictable(first.is_set(), a, b)
    }
    let (read, result) = ([d.source(1, of)?, d.source(2, of)?, condition], d.result(of)?);
    match of.bits() {
        64 => d.apply(result, &read, either::<u64>),
        16 | 32 => d.apply(result, &read, either::<u32>),
        _ => unsupported_type(),
    }
}

/// `selp`
pub fn select(d: &mut Decoder<'_, '_>) -> Result {
    let (of, condition) = (d.next_type()?, d.source(3, Type::Pred)?);
    choose(d, of, condition)
}

/// `slct`
pub fn select_by_sign(d: &mut Decoder<'_, '_>) -> Result {
    let (of, by) = (d.next_type()?, d.next_type()?);
    d.flushes = d.has("ftz");
    let sign = [d.source(3, by)?];
    d.flushes = false;
    let condition = match by {
        Type::F32 => d.derive(&sign, |c: f32| Flag::new(c >= 0.0)),
        Type::S(32) => d.derive(&sign, |c: i32| Flag::new(c >= 0)),
        _ => return unsupported_type(),
    };
    choose(d, of, condition)
}

/// `testp`
pub fn classify(d: &mut Decoder<'_, '_>) -> Result {
    use std::num::FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
    let kinds = d.take(|name| match name {
        "finite" => Some(&[Zero, Subnormal, Normal][..]),
        "infinite" => Some(&[Infinite]),
        "number" => Some(&[Zero, Subnormal, Normal, Infinite]),
        "notanumber" => Some(&[Nan]),
        "normal" => Some(&[Zero, Normal]),
        "subnormal" => Some(&[Subnormal]),
        _ => None,
    });
    match (kinds, d.next_type()?) {
        (Some(kinds), Type::F32) => d.map(move |a: f32| Flag::new(kinds.contains(&a.classify()))),
        (Some(kinds), Type::F64) => d.map(move |a: f64| Flag::new(kinds.contains(&a.classify()))),
        _ => unsupported_type(),
    }
}
