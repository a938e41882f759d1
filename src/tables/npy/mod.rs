//! NumPy's file format for one array. Nothing in a file is ever executed.

mod element;
mod header;
#[cfg(test)]
mod tests;

use npyz::{AutoSerialize, WriteOptions, WriterBuilder};

pub use self::element::Element;
pub use self::header::{AS_NUMBERS, Field, Header, MAGIC};

/// Returns a whole file. `values` are in row-major order, and must fill `shape`.
pub fn to_bytes<T: AutoSerialize + Copy>(shape: &[usize], values: &[T]) -> Vec<u8> {
    let sides = Vec::from_iter(shape.iter().map(|&side| side as u64));
    let mut bytes = Vec::new();
    let options = WriteOptions::new().default_dtype().shape(&sides).writer(&mut bytes);
    let written = options.begin_nd().and_then(|mut writer| {
        writer.extend(values.iter().copied())?;
        writer.finish()
    });
    written.expect("the values fill the shape");
    // npyz writes the shape as `(2, 3, )`. NumPy's `(2, 3)` makes the files equal to numpy.save's.
    if let Some(at) =
        bytes.windows(6).position(|end| end == b", ), }").filter(|_| !shape.is_empty())
    {
        bytes[at..at + 6].copy_from_slice(if shape.len() == 1 { b",), } " } else { b"), }  " });
    }
    bytes
}
