//! NumPy's file format for one array. Nothing in a file is ever executed.

mod element;
mod header;
#[cfg(test)]
mod tests;

pub use self::element::Element;
pub use self::header::{Field, Header, Unread};

pub const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// A type that can be written.
pub trait Scalar: Copy {
    const DTYPE: &str;

    fn append_to(self, bytes: &mut Vec<u8>);
}

macro_rules! scalars {
    ($($type:ty: $dtype:literal),*) => {$(
        impl Scalar for $type {
            const DTYPE: &str = $dtype;

            fn append_to(self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}

scalars!(u8: "|u1", i16: "<i2", i32: "<i4", u32: "<u4", i64: "<i8", f32: "<f4", f64: "<f8");

/// A whole file. `values` are in row-major order, and must fill `shape`.
pub fn to_bytes<T: Scalar>(shape: &[usize], values: &[T]) -> Vec<u8> {
    assert_eq!(shape.iter().product::<usize>(), values.len());
    let sides = Vec::from_iter(shape.iter().map(usize::to_string)).join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let mut bytes = start(&format!(
        "{{'descr': '{}', 'fortran_order': False, 'shape': ({sides}{comma}), }}",
        T::DTYPE
    ));
    bytes.reserve(size_of_val(values));
    values.iter().for_each(|value| value.append_to(&mut bytes));
    bytes
}

/// All that comes before the values, which begin at a multiple of 64 bytes.
pub(super) fn start(dictionary: &str) -> Vec<u8> {
    let before = MAGIC.len() + 4;
    let end = (before + dictionary.len() + 1).next_multiple_of(64);
    let length = ((end - before) as u16).to_le_bytes();
    let mut bytes = [&MAGIC[..], &[1, 0], &length, dictionary.as_bytes()].concat();
    bytes.resize(end - 1, b' ');
    bytes.push(b'\n');
    bytes
}
