//! Work on all 32 lanes that the compiler does not vectorise by itself. Most of it serves loads
//! and stores, which are most of a kernel's time here.

use bytemuck::{cast, cast_ref};
use wide::{f32x4, u32x4, u32x8, u64x4};

use super::{Mask, WARP};

#[inline(always)]
fn eights(values: &[u32; WARP]) -> [u32x8; 4] {
    cast(*values)
}

#[inline(always)]
fn fours(values: &[u64; WARP]) -> [u64x4; 8] {
    cast(*values)
}

#[inline(always)]
pub fn add(values: &[u32; WARP], term: u32) -> [u32; WARP] {
    cast(eights(values).map(|eight| eight + u32x8::splat(term)))
}

#[inline(always)]
pub fn add_wide(values: &[u64; WARP], term: u64) -> [u64; WARP] {
    let mut sums = fours(values);
    sums.iter_mut().for_each(|four| *four += u64x4::splat(term));
    cast(sums)
}

/// The low halves.
#[inline(always)]
pub fn narrow(values: &[u64; WARP]) -> [u32; WARP] {
    let halves: &[[u32; 2]; WARP] = cast_ref(values);
    super::each_lane(|lane| halves[lane][0])
}

/// `chosen` in the lanes of the mask, and `others` elsewhere.
#[inline(always)]
pub fn select(mask: Mask, chosen: &[u32; WARP], others: &[u32; WARP]) -> [u32; WARP] {
    let (mut result, others) = (eights(chosen), eights(others));
    for (part, own) in result.iter_mut().enumerate() {
        let bits = u32x8::from_array([1, 2, 4, 8, 16, 32, 64, 128]);
        let is_chosen = (u32x8::splat(mask >> (8 * part)) & bits).simd_eq(bits);
        *own = is_chosen & *own | !is_chosen & others[part];
    }
    cast(result)
}

#[inline(always)]
pub fn select_wide(mask: Mask, chosen: &[u64; WARP], others: &[u64; WARP]) -> [u64; WARP] {
    let (mut result, others) = (fours(chosen), fours(others));
    for (part, own) in result.iter_mut().enumerate() {
        let bits = u64x4::from_array([1, 2, 4, 8]);
        let is_chosen = (u64x4::splat((mask >> (4 * part)).into()) & bits).simd_eq(bits);
        *own = is_chosen & *own | !is_chosen & others[part];
    }
    cast(result)
}

/// The extremes of some offsets, and whether all are multiples of a power of two.
#[inline(always)]
pub fn span(offsets: &[u32; WARP], alignment: u32) -> ([u32; 2], bool) {
    let [a, b, c, d] = eights(offsets);
    let aligned = ((a | b | c | d) & u32x8::splat(alignment - 1)) == u32x8::splat(0);
    let [low, high]: [[u32x4; 2]; 2] = cast([a.min(b).min(c.min(d)), a.max(b).max(c.max(d))]);
    ([low[0].min(low[1]).reduce_min(), high[0].max(high[1]).reduce_max()], aligned)
}

/// Whether all offsets are aligned, and from 0 to `last`. An offset is out of bounds if it, or the
/// room that it leaves, is negative.
#[inline(always)]
pub fn all_within(offsets: &[u64; WARP], last: u64, alignment: u32) -> bool {
    let [mut all, mut room] = [u64x4::splat(0); 2];
    for four in fours(offsets) {
        all |= four;
        room |= u64x4::splat(last) - four;
    }
    let sign = u64x4::splat(1 << 63);
    (all & (sign | u64x4::splat(u64::from(alignment) - 1)) | room & sign) == u64x4::splat(0)
}

#[inline(always)]
pub fn all_equal(values: &[u64; WARP]) -> bool {
    let first = u64x4::splat(values[0]);
    fours(values).into_iter().fold(u64x4::splat(0), |all, four| all | (four ^ first))
        == u64x4::splat(0)
}

/// From a vector of four words in each lane to four registers.
#[inline(always)]
pub fn unzip(vector: impl Fn(usize) -> [u32; 4]) -> [[u32; WARP]; 4] {
    let mut registers = [[[f32x4::splat(0.0); 2]; 4]; 4];
    for part in 0..4 {
        let at = |lane: usize| cast(vector(8 * part + lane));
        let low = f32x4::transpose([at(0), at(1), at(2), at(3)]);
        let high = f32x4::transpose([at(4), at(5), at(6), at(7)]);
        let pairs = low.into_iter().zip(high);
        registers.iter_mut().zip(pairs).for_each(|(register, pair)| register[part] = pair.into());
    }
    cast(registers)
}

/// The opposite of [`unzip`].
#[inline(always)]
pub fn zip(registers: [&[u32; WARP]; 4]) -> [[u32; 4]; WARP] {
    let mut vectors = [[f32x4::splat(0.0); 4]; 8];
    for (part, square) in vectors.iter_mut().enumerate() {
        let at = |index: usize| cast(cast_ref::<_, [[u32; 4]; 8]>(registers[index])[part]);
        *square = f32x4::transpose([at(0), at(1), at(2), at(3)]);
    }
    cast(vectors)
}

/// Gives each inactive lane the value of the first active one.
#[inline(always)]
pub fn filled(values: [u32; WARP], mask: Mask) -> [u32; WARP] {
    match mask {
        Mask::MAX => values,
        _ => select(mask, &values, &[values[mask.trailing_zeros() as usize]; WARP]),
    }
}

#[inline(always)]
pub fn filled_wide(values: [u64; WARP], mask: Mask) -> [u64; WARP] {
    match mask {
        Mask::MAX => values,
        _ => select_wide(mask, &values, &[values[mask.trailing_zeros() as usize]; WARP]),
    }
}
