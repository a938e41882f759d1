//! Division by a multiplication and a shift, which is how the kernels index.

use crate::device::{Args, args};
use crate::ops::abi;

/// The `magic` and `shift` that divide by `value`, below 2^31, as `(umulhi(n, magic) + n) >>
/// shift`.
fn magic(value: usize) -> (u32, u32) {
    let shift = value.next_power_of_two().ilog2();
    let magic = (((1_u64 << shift) - value as u64) << 32) / value as u64 + 1;
    // It fits, since 2^shift < 2 * value.
    (magic as u32, shift)
}

pub(super) fn divisor(value: usize) -> Args<abi::gemm::Divisor> {
    let (magic, shift) = magic(value);
    args!(abi::gemm::Divisor { value, magic, shift })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn magic_division_is_exact(bits in 0_u32..31, value in 1_u32..1 << 31, n in 0_u32..1 << 31) {
            let value = (value >> bits).max(1);
            let (magic, shift) = super::magic(value as usize);
            for n in [n, n / value * value, (n / value * value).saturating_sub(1)] {
                let high = ((u64::from(n) * u64::from(magic)) >> 32) as u32;
                prop_assert_eq!((high + n) >> shift, n / value);
            }
        }
    }
}
