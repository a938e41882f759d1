//! The start of a file: a Python dictionary with the array's dtype, order and shape.

use std::io::Read;

use npyz::{DType, NpyHeader, Order};

use super::element::Element;
use crate::error::{Parsed, Refusal};

pub const MAGIC: &[u8; 6] = b"\x93NUMPY";
pub const AS_NUMBERS: &str = "Save numbers with .astype(float), and labels with .astype(str)";
const LARGEST_HEADER: usize = 1 << 20;
/// The dictionary holds a list of fields, which holds a field, which holds its shape.
const DEEPEST: usize = 4;
const MOST_DIMENSIONS: usize = 64;

pub struct Header {
    /// A plain array has one field, with no name.
    pub fields: Vec<Field>,
    /// NumPy's `itemsize`, in bytes. Its product with the sides of `shape` does not overflow.
    pub item_size: usize,
    pub fortran: bool,
    pub shape: Vec<usize>,
}

pub struct Field {
    pub name: String,
    pub element: Element,
    /// The field starts so many bytes into an item.
    pub offset: usize,
    pub shape: Vec<usize>,
}

impl Header {
    /// Reads a header, and leaves `input` at the first value.
    pub fn read(input: &mut dyn Read) -> Parsed<Self> {
        let text = read_dictionary(input)?;
        check_bounds(&text)?;
        let file = [&MAGIC[..], &[3, 0], &(text.len() as u32).to_le_bytes(), text.as_bytes()];
        let header = NpyHeader::from_reader(&file.concat()[..]).map_err(|_| malformed())?;
        if header.uses_pickled_array() {
            return Err(Refusal::new("holds Python objects, which are not read", AS_NUMBERS));
        }
        let members = match header.dtype() {
            DType::Record(members) => members,
            dtype => vec![npyz::Field { name: String::new(), dtype }],
        };
        let mut fields = Vec::new();
        let mut item_size = 0;
        for npyz::Field { name, mut dtype } in members {
            let offset = item_size;
            item_size += dtype.num_bytes().ok_or_else(malformed)?;
            let mut shape = Vec::new();
            while let DType::Array(side, inner) = dtype {
                shape.push(side as usize);
                dtype = *inner;
            }
            let DType::Plain(dtype) = dtype else { return Err(unknown_dtype()) };
            let element = Element::new(&dtype).ok_or_else(malformed)?;
            fields.push(Field { name, element, offset, shape });
        }
        if let DType::Record(_) = header.dtype() {
            // A field with no name is padding.
            fields.retain(|field| !field.name.is_empty());
        }
        let shape = Vec::from_iter(header.shape().iter().map(|&side| side as usize));
        check_shape(item_size, &shape)?;
        Ok(Self { fields, item_size, fortran: header.order() == Order::Fortran, shape })
    }

    /// Tells an array of single values from one with fields.
    pub fn is_plain(&self) -> bool {
        matches!(&self.fields[..], [field] if field.name.is_empty())
    }
}

/// npyz would allocate whatever length a file claims, and lacks the Latin-1 of versions 1 and 2.
fn read_dictionary(input: &mut dyn Read) -> Parsed<String> {
    let mut start = [0; 8];
    input.read_exact(&mut start)?;
    let Some(&[version @ 1..=3, _]) = start.strip_prefix(MAGIC) else { return Err(malformed()) };
    let mut length = [0; 4];
    input.read_exact(&mut length[..if version == 1 { 2 } else { 4 }])?;
    let length = u32::from_le_bytes(length) as usize;
    if length > LARGEST_HEADER {
        return Err(malformed());
    }
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes)?;
    match version {
        3 => String::from_utf8(bytes).map_err(|_| malformed()),
        _ => Ok(bytes.into_iter().map(char::from).collect()),
    }
}

/// npyz takes time exponential in the depth of brackets, and multiplies a shape's sides unchecked.
fn check_bounds(text: &str) -> Parsed<()> {
    let mut depth = 0;
    for byte in text.bytes() {
        depth = (depth + usize::from(b"([{".contains(&byte)))
            .saturating_sub(b")]}".contains(&byte).into());
        if depth > DEEPEST {
            return Err(unknown_dtype());
        }
    }
    let sides = |part: &str| {
        Vec::from_iter(part.split([',', ')']).filter_map(|side| side.trim().parse().ok()))
    };
    text.split('(').try_for_each(|part| check_shape(1, &sides(part)))
}

/// Fails if any part of the array's size would overflow, even beside a side of 0.
fn check_shape(size: usize, shape: &[usize]) -> Parsed<()> {
    let bound = shape.iter().try_fold(size.max(1), |bound, &side| bound.checked_mul(side.max(1)));
    if bound.is_some() && shape.len() <= MOST_DIMENSIONS { Ok(()) } else { Err(malformed()) }
}

fn malformed() -> Refusal {
    Refusal::new("has a malformed npy header", "Save it again with numpy.save")
}

fn unknown_dtype() -> Refusal {
    Refusal::new("has a dtype that is not read, such as one with fields within fields", AS_NUMBERS)
}
