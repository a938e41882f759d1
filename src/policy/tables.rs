//! The tables in which the C header holds a policy's preprocessing and scaling. They are as small as they can be, since
//! a budget counts them.

use itertools::{Itertools, MinMaxResult};

use super::preprocessing::{Input, Preprocessing, UNGUARDED};
use super::repeats::Repeats;
use super::scaling::Scaling;

/// A list of integers, which a device may work out and not store.
pub(super) enum Integers {
    /// The first, and the step to the next.
    Even(i64, i64),
    /// They have this C type, of so many bytes.
    Stored(Vec<i64>, &'static str, usize),
}

impl Integers {
    fn new(values: impl IntoIterator<Item: TryInto<i64>>) -> Self {
        let values = Vec::from_iter(values.into_iter().filter_map(|value| value.try_into().ok()));
        let step = values.array_windows().map(|[a, b]| b - a).all_equal_value();
        let (kind, bytes) = match (values.iter().minmax(), step) {
            (MinMaxResult::MinMax(0.., ..=255), Err(_)) => ("unsigned char", 1),
            (MinMaxResult::MinMax(-128.., ..=127), Err(_)) => ("signed char", 1),
            (MinMaxResult::MinMax(-32_767.., ..=32_767), Err(_)) => ("short", 2),
            // A long has 4 bytes on a microcontroller, and may have 8 elsewhere.
            (MinMaxResult::MinMax(..), Err(_)) => ("long", 8),
            (_, step) => {
                return Self::Even(values.first().copied().unwrap_or(0), step.unwrap_or(0));
            }
        };
        Self::Stored(values, kind, bytes)
    }

    fn bytes(&self) -> usize {
        if let Self::Stored(values, _, bytes) = self { values.len() * bytes } else { 0 }
    }
}

/// The bits of a column's kind, in the order that `c/encoding.h` has them.
fn kind(input: Input<'_>, is_guarded: bool) -> u8 {
    let bits = [
        input.holds.fill.is_some(),
        input.value,
        input.missing,
        lists_codes(input),
        has_every_code(input),
        is_guarded,
    ];
    bits.into_iter().rfold(0, |kind, bit| kind << 1 | u8::from(bit))
}

/// Codes that count from 0 need no list.
fn lists_codes(input: Input<'_>) -> bool {
    input.holds.categories.codes().iter().enumerate().any(|(place, &code)| code != place as f32)
}

fn has_every_code(input: Input<'_>) -> bool {
    !input.holds.is_number() && input.steps == input.holds.categories.codes()
}

fn constants(input: Input<'_>) -> impl Iterator<Item = f32> {
    let codes = if lists_codes(input) { input.holds.categories.codes() } else { &[] };
    let steps = if has_every_code(input) { &[] } else { input.steps };
    input
        .holds
        .fill
        .filter(|_| input.holds.is_number())
        .into_iter()
        .chain(codes.iter().chain(steps).copied())
}

pub(super) struct EncodingTables {
    /// Each has its name, and an entry for each column that is read. There are none if the columns are the features.
    pub integers: Vec<(&'static str, Integers)>,
    /// Each column's fill, codes and steps.
    pub constants: Vec<f32>,
    /// The limits of the columns that have a guard.
    pub limits: Vec<[f32; 2]>,
}

impl EncodingTables {
    pub fn new(preprocessing: &Preprocessing) -> Self {
        let guard = &preprocessing.guard;
        if preprocessing.is_plain() {
            return Self { integers: Vec::new(), constants: Vec::new(), limits: guard.clone() };
        }
        let inputs = preprocessing.inputs(preprocessing.encoding.len());
        let each = |of: fn(Input<'_>) -> usize| inputs.clone().map(of);
        let starts = |of| {
            let ends = each(of).scan(0, |end, count| {
                *end += count;
                Some(*end)
            });
            Integers::new(std::iter::once(0).chain(ends))
        };
        let is_guarded = |at: usize| guard.get(at).is_some_and(|&limits| limits != UNGUARDED);
        let integers = vec![
            ("read_column", Integers::new(each(|input| input.column))),
            (
                "kind",
                Integers::new(
                    inputs.clone().enumerate().map(|(at, input)| kind(input, is_guarded(at))),
                ),
            ),
            ("category_count", Integers::new(each(|input| input.holds.categories.codes().len()))),
            ("first_feature", starts(|input| input.width())),
            ("first_constant", starts(|input| constants(input).count())),
        ];
        let limits = guard.iter().copied().filter(|&limits| limits != UNGUARDED).collect();
        Self { integers, constants: inputs.flat_map(constants).collect(), limits }
    }

    /// Which of the limits a device must hold.
    pub fn limit_repeats(&self) -> Repeats {
        Repeats::of(self.limits.len(), |column| self.limits[column])
    }

    pub fn bytes(&self) -> usize {
        let integers = self.integers.iter().map(|(_, integers)| integers.bytes());
        integers.sum::<usize>() + 4 * self.constants.len() + self.limit_repeats().bytes()
    }
}

/// How a device holds the centres and the scales.
pub(super) enum ScalingTables {
    Floats(Repeats),
    /// For each feature, the scale's exponent of 2 and four times the scaled centre: see [`Scaling::coarse`].
    Integers([Integers; 2]),
}

impl ScalingTables {
    /// The constants in the code that turns those integers into floats.
    const CODE_BYTES: usize = 16;

    pub fn new(scaling: &Scaling) -> Self {
        let floats = Self::Floats(Repeats::of(scaling.centre.len(), |column| scaling.pair(column)));
        let pairs = (0..scaling.centre.len()).map(|column| scaling.integers(column));
        let integers = pairs.collect::<Option<Vec<_>>>().map(|pairs| {
            Self::Integers([0, 1].map(|at| Integers::new(pairs.iter().map(|pair| pair[at]))))
        });
        integers.filter(|integers| integers.bytes() < floats.bytes()).unwrap_or(floats)
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Floats(repeats) => repeats.bytes(),
            Self::Integers(both) => {
                both.iter().map(Integers::bytes).sum::<usize>() + Self::CODE_BYTES
            }
        }
    }
}
