//! One weight for each input: a body of no layers.

use super::family::Family;

/// A linear model gains from every input, so it takes the widest.
pub(super) const FAMILY: Family = Family {
    smallest: &[],
    largest: |inputs, fits| {
        Vec::from_iter(
            inputs.iter().filter(|input| fits(input)).max_by_key(|input| input.width()).cloned(),
        )
    },
};
