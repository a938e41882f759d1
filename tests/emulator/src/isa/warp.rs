//! Instructions by which the lanes of a warp exchange values.

use super::integer::value;
use super::unsupported_type;
use crate::decode::{Decoder, Result};
use crate::machine::{FaultKind, Mask, WARP, each_lane, fault, has, lanes, mask_of};
use crate::ptx::syntax::Type;

const B32: Type = Type::B(32);

pub fn shuffle(d: &mut Decoder<'_, '_>) -> Result {
    d.require(&["sync"])?;
    d.require(&["b32"])?;
    match d.require(&["up", "down", "bfly", "idx"])? {
        "up" => shuffle_by(d, true, |lane, b, _| lane - b),
        "down" => shuffle_by(d, false, |lane, b, _| lane + b),
        "bfly" => shuffle_by(d, false, |lane, b, _| lane ^ b),
        _ => shuffle_by(d, false, |lane, b, segment| lane & segment | b & !segment),
    }
}

/// `source` takes the lane, the operand `b`, and the bits of a lane that number its segment.
fn shuffle_by(
    d: &mut Decoder<'_, '_>,
    upward: bool,
    source: impl Fn(i32, i32, i32) -> i32 + Send + Sync + 'static,
) -> Result {
    let (read, written) = (d.inputs(&[B32; 4])?, d.result_pair(B32)?);
    d.collective(&written, &read, move |warp, slots, mask| {
        let [values, b, c, members] = [2, 3, 4, 5].map(|at| warp.registers.narrow(slots[at]));
        let wanted =
            each_lane(|lane| source(lane as i32, b[lane] as i32 & 31, c[lane] as i32 >> 8 & 31));
        let in_range = mask_of(|lane| {
            let segment = c[lane] as i32 >> 8 & 31;
            let limit = lane as i32 & segment | c[lane] as i32 & 31 & !segment;
            if upward { wanted[lane] >= limit } else { wanted[lane] <= limit }
        });
        let from =
            each_lane(
                |lane| if has(in_range, lane) { wanted[lane] as u32 & 31 } else { lane as u32 },
            );
        if mask != Mask::MAX {
            let is_gone = |&lane: &usize| has(members[lane] & !mask, from[lane] as usize);
            if let Some(lane) = lanes(mask).find(is_gone) {
                let detail =
                    format!("it reads lane {}, which has exited or has no thread", from[lane]);
                return fault(FaultKind::Other, lane, "a divergent shuffle", detail);
            }
        }
        // What comes from a lane outside the member mask is undefined, and so is poison.
        let poison = each_lane(|lane| (members[lane] >> from[lane] & 1).wrapping_sub(1));
        let results = each_lane(|lane| values[from[lane] as usize % WARP] | poison[lane]);
        warp.registers.set_narrow(slots[0], mask, results);
        warp.registers.set_predicate(slots[1], mask, in_range);
        Ok(())
    })
}

pub fn vote(d: &mut Decoder<'_, '_>) -> Result {
    d.require(&["sync"])?;
    let (mode, of) = (d.require(&["all", "any", "uni", "ballot"])?, d.next_type()?);
    let outcome: fn(Mask, Mask) -> Mask = match (mode, of) {
        ("all", Type::Pred) => |votes, voters| (votes == voters).into(),
        ("any", Type::Pred) | ("ballot", B32) => |votes, _| votes,
        ("uni", Type::Pred) => |votes, voters| (votes == 0 || votes == voters).into(),
        _ => return unsupported_type(),
    };
    let (read, result) = (d.inputs(&[Type::Pred, B32])?, d.result(of)?);
    d.collective(&[result], &read, move |warp, slots, mask| {
        let (votes, members) =
            (warp.registers.predicates[slots[1] as usize], warp.registers.narrow(slots[2]));
        let results = each_lane(|lane| outcome(votes & mask & members[lane], mask & members[lane]));
        match of {
            Type::Pred => {
                warp.registers.set_predicate(slots[0], mask, mask_of(|lane| results[lane] != 0))
            }
            _ => warp.registers.set_narrow(slots[0], mask, results),
        }
        Ok(())
    })
}

/// `match`
pub fn match_values(d: &mut Decoder<'_, '_>) -> Result {
    d.require(&["sync"])?;
    let needs_all = d.require(&["any", "all"])? == "all";
    let of = if d.require(&["b32", "b64"])? == "b32" { B32 } else { Type::B(64) };
    let (read, written) = (d.inputs(&[of, B32])?, d.result_pair(B32)?);
    d.collective(&written, &read, move |warp, slots, mask| {
        let (values, members) = (warp.read_bits(slots[2], of), warp.registers.narrow(slots[3]));
        let alike =
            each_lane(|lane| mask & members[lane] & mask_of(|other| values[other] == values[lane]));
        let all_alike = mask_of(|lane| alike[lane] == mask & members[lane]);
        let results =
            each_lane(|lane| if needs_all && !has(all_alike, lane) { 0 } else { alike[lane] });
        warp.registers.set_narrow(slots[0], mask, results);
        warp.registers.set_predicate(slots[1], mask, all_alike);
        Ok(())
    })
}

/// `redux`
pub fn reduce(d: &mut Decoder<'_, '_>) -> Result {
    d.require(&["sync"])?;
    let combine: fn(i128, i128) -> i128 =
        match d.require(&["add", "min", "max", "and", "or", "xor"])? {
            "add" => |a, b| a + b,
            "min" => i128::min,
            "max" => i128::max,
            "and" => |a, b| a & b,
            "or" => |a, b| a | b,
            _ => |a, b| a ^ b,
        };
    let of = if d.require(&["u32", "s32", "b32"])? == "s32" { Type::S(32) } else { B32 };
    let (read, result) = (d.inputs(&[of, B32])?, d.result(of)?);
    d.collective(&[result], &read, move |warp, slots, mask| {
        let (values, members) = (warp.read_bits(slots[1], of), *warp.registers.narrow(slots[2]));
        let mut rest = mask;
        // Lanes with the same member mask get the same result.
        while let Some(first) = lanes(rest).next() {
            let total =
                lanes(mask & members[first]).map(|lane| value(values[lane], of)).reduce(combine);
            let same = rest & mask_of(|lane| members[lane] == members[first]);
            warp.registers.set_narrow(slots[0], same, [total.unwrap_or(0) as u32; WARP]);
            rest &= !same;
        }
        Ok(())
    })
}

pub fn active_mask(d: &mut Decoder<'_, '_>) -> Result {
    d.require(&["b32"])?;
    let result = d.result(B32)?;
    d.compute(&[result], &[], |warp, slots, mask| {
        warp.registers.set_narrow(slots[0], mask, [mask; WARP]);
        Ok(())
    })
}
