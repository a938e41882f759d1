//! One value of an array: its type, and its bytes as a number or as text.

use std::fmt::Write;

use half::f16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Unicode,
    Bytes,
    /// Dates, complex numbers, padding and the like: only their size is known.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    kind: Kind,
    big_endian: bool,
    /// In bytes.
    pub size: usize,
}

impl Element {
    /// From a dtype such as `<f4` or `<M8[ns]`.
    pub(super) fn parse(dtype: &str) -> Option<Self> {
        let mut letters = dtype.trim_start_matches(['<', '>', '|', '=']).chars();
        let letter = letters.next()?;
        let count: usize = letters.as_str().split('[').next()?.parse().ok()?;
        let (kind, size) = match (letter, count) {
            ('b', 1) => (Kind::Bool, 1),
            ('i', 1 | 2 | 4 | 8) => (Kind::Signed, count),
            ('u', 1 | 2 | 4 | 8) => (Kind::Unsigned, count),
            ('f', 2 | 4 | 8) => (Kind::Float, count),
            ('U', 1..) => (Kind::Unicode, count.checked_mul(4)?),
            ('S', 1..) => (Kind::Bytes, count),
            ('f' | 'c' | 'm' | 'M' | 'V' | 'U' | 'S', _) => (Kind::Other, count),
            _ => return None,
        };
        Some(Self { kind, big_endian: dtype.starts_with('>'), size })
    }

    pub fn is_readable(self) -> bool {
        self.kind != Kind::Other
    }

    /// `bytes` are one value's. `None` unless the type is a number's.
    pub fn number(self, bytes: &[u8]) -> Option<f64> {
        Some(match (self.kind, self.size) {
            (Kind::Bool, _) => f64::from(self.bits(bytes) != 0),
            (Kind::Signed, _) => self.signed(bytes) as f64,
            (Kind::Unsigned, _) => self.bits(bytes) as f64,
            (Kind::Float, 2) => f16::from_bits(self.bits(bytes) as u16).to_f64(),
            (Kind::Float, 4) => f32::from_bits(self.bits(bytes) as u32).into(),
            (Kind::Float, _) => f64::from_bits(self.bits(bytes)),
            (Kind::Unicode | Kind::Bytes | Kind::Other, _) => return None,
        })
    }

    /// Replaces `text` by the value. A string keeps the NULs that pad it.
    pub fn spell(self, bytes: &[u8], text: &mut String) {
        text.clear();
        let number = self.number(bytes).unwrap_or_default();
        // Writing to a string cannot fail.
        let _ = match self.kind {
            Kind::Bool => text.write_str(if number == 0.0 { "False" } else { "True" }),
            Kind::Signed => write!(text, "{}", self.signed(bytes)),
            Kind::Unsigned => write!(text, "{}", self.bits(bytes)),
            Kind::Float if self.size == 8 => write!(text, "{number}"),
            Kind::Float => write!(text, "{}", number as f32),
            Kind::Unicode => bytes.chunks(4).try_for_each(|unit| {
                let letter = char::from_u32(self.bits(unit) as u32);
                text.write_char(letter.unwrap_or(char::REPLACEMENT_CHARACTER))
            }),
            Kind::Bytes => match str::from_utf8(bytes) {
                Ok(valid) => text.write_str(valid),
                Err(_) => write!(text, "{}", bytes.escape_ascii().to_string().replace("\\x00", "")),
            },
            Kind::Other => Ok(()),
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
