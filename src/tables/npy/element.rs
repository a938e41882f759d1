//! One value of an array: its type, and its bytes as a number or as text.

use std::fmt::Write;

use half::f16;
use npyz::TypeChar::{self, Bool, ByteStr, Float, Int, TimeDelta, Uint, UnicodeStr};
use npyz::{Endianness, TimeUnits, TypeStr};

use crate::tables::reader::Stored;

/// npyz reads values only into a type that is known at compile time, and a table's are not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    kind: TypeChar,
    big_endian: bool,
    /// For a duration: its unit in seconds, as a fraction. Months and years have none.
    seconds: Option<[f64; 2]>,
    /// One value takes so many bytes.
    pub size: usize,
}

impl Element {
    pub(super) fn new(dtype: &TypeStr) -> Option<Self> {
        let big_endian = dtype.endianness() == Endianness::Big;
        let seconds = dtype.time_units().and_then(|unit| match unit {
            TimeUnits::Week => Some([604_800.0, 1.0]),
            TimeUnits::Day => Some([86_400.0, 1.0]),
            TimeUnits::Hour => Some([3_600.0, 1.0]),
            TimeUnits::Minute => Some([60.0, 1.0]),
            TimeUnits::Second => Some([1.0, 1.0]),
            TimeUnits::Millisecond => Some([1.0, 1e3]),
            TimeUnits::Microsecond => Some([1.0, 1e6]),
            TimeUnits::Nanosecond => Some([1.0, 1e9]),
            _ => None,
        });
        Some(Self { kind: dtype.type_char(), big_endian, seconds, size: dtype.num_bytes()? })
    }

    /// Dates, complex numbers and padding are not readable: only their size is known.
    pub fn is_readable(self) -> bool {
        matches!(
            (self.kind, self.size),
            (Bool | Int | Uint | Float, ..=8) | (ByteStr | UnicodeStr, 1..)
        ) || (self.kind == TimeDelta && self.seconds.is_some())
    }

    /// What is not readable and is no date counts as a number, so that it is asked for and refused.
    pub fn stored(self) -> Stored {
        match (self.kind, self.is_readable()) {
            (ByteStr | UnicodeStr, true) => Stored::Text,
            (Bool, true) => Stored::Booleans,
            (Int | Uint, true) => Stored::Integers,
            (TypeChar::DateTime | TimeDelta, false) => Stored::Dates,
            _ => Stored::Floats,
        }
    }

    /// Returns the value in `bytes`, if the dtype is a number's.
    pub fn number(self, bytes: &[u8]) -> Option<f64> {
        Some(match (self.kind, self.size) {
            (Bool, _) => f64::from(self.bits(bytes) != 0),
            (Int, _) => self.signed(bytes) as f64,
            (TimeDelta, _) => match (self.signed(bytes), self.seconds?) {
                (i64::MIN, _) => f64::NAN,
                (ticks, [times, over]) => ticks as f64 * times / over,
            },
            (Uint, _) => self.bits(bytes) as f64,
            (Float, 2) => f16::from_bits(self.bits(bytes) as u16).to_f64(),
            (Float, 4) => f32::from_bits(self.bits(bytes) as u32).into(),
            (Float, _) => f64::from_bits(self.bits(bytes)),
            _ => return None,
        })
    }

    /// Replaces `text` by the value. A string keeps the NULs that pad it.
    pub fn spell(self, bytes: &[u8], text: &mut String) {
        text.clear();
        let number = self.number(bytes).unwrap_or_default();
        // Writing to a string cannot fail.
        let _ = match self.kind {
            Bool => text.write_str(if number == 0.0 { "False" } else { "True" }),
            Int => write!(text, "{}", self.signed(bytes)),
            Uint => write!(text, "{}", self.bits(bytes)),
            Float | TimeDelta if self.size == 8 => write!(text, "{}", number + 0.0),
            Float => write!(text, "{}", number as f32 + 0.0),
            UnicodeStr => bytes.chunks(4).try_for_each(|unit| {
                let letter = char::from_u32(self.bits(unit) as u32);
                text.write_char(letter.unwrap_or(char::REPLACEMENT_CHARACTER))
            }),
            ByteStr => match str::from_utf8(bytes) {
                Ok(valid) => text.write_str(valid),
                Err(_) => write!(text, "{}", bytes.escape_ascii().to_string().replace("\\x00", "")),
            },
            _ => Ok(()),
        };
    }

    fn bits(self, bytes: &[u8]) -> u64 {
        let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) }
    }

    fn signed(self, bytes: &[u8]) -> i64 {
        let unused = 64 - 8 * self.size;
        (self.bits(bytes) << unused).cast_signed() >> unused
    }
}
