//! The start of a file: a Python dictionary with the array's type, order and shape.

use std::io::{self, Read};

use super::{Element, MAGIC};

const LARGEST_HEADER: usize = 1 << 20;
const DEEPEST: usize = 16;
const MOST_DIMENSIONS: usize = 64;

#[derive(Debug, PartialEq)]
pub struct Header {
    /// A plain array has one field, with no name.
    pub fields: Vec<Field>,
    /// The bytes of all fields. Times the sides of `shape`, it does not overflow.
    pub item: usize,
    pub fortran: bool,
    pub shape: Vec<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub element: Element,
    /// In bytes, within an item.
    pub offset: usize,
    pub shape: Vec<usize>,
}

#[derive(Debug)]
pub enum Unread {
    Io(io::Error),
    Malformed,
    /// The values are a pickle.
    Objects,
    /// A type that is unknown, or has fields within fields.
    Dtype,
}

impl Header {
    /// Leaves `input` at the first value.
    pub fn read(input: &mut dyn Read) -> Result<Self, Unread> {
        let (mut start, mut length) = ([0; 8], [0; 4]);
        input.read_exact(&mut start).map_err(Unread::Io)?;
        let (version, width) = match start.strip_prefix(MAGIC) {
            Some([1, _]) => (1, 2),
            Some(&[version @ (2 | 3), _]) => (version, 4),
            _ => return Err(Unread::Malformed),
        };
        input.read_exact(&mut length[..width]).map_err(Unread::Io)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > LARGEST_HEADER {
            return Err(Unread::Malformed);
        }
        let mut bytes = vec![0; length];
        input.read_exact(&mut bytes).map_err(Unread::Io)?;
        Self::parse(&match version {
            3 => String::from_utf8(bytes).map_err(|_| Unread::Malformed)?,
            _ => bytes.into_iter().map(char::from).collect(),
        })
    }

    fn parse(mut text: &str) -> Result<Self, Unread> {
        let Some(Literal::List(entries)) = literal(&mut text, 0) else {
            return Err(Unread::Malformed);
        };
        let entry = |key: &str| {
            let found = entries.chunks(2).find_map(|pair| match pair {
                [Literal::Text(name), value] if name == key => Some(value),
                _ => None,
            });
            found.ok_or(Unread::Malformed)
        };
        let (mut fields, mut item) = (Vec::new(), 0_usize);
        let mut add = |name: &str, dtype: &str, shape: Vec<usize>| {
            let element = Element::parse(dtype).ok_or(if dtype.contains('O') {
                Unread::Objects
            } else {
                Unread::Dtype
            })?;
            let offset = item;
            item = item.checked_add(bytes(element.size, &shape)?).ok_or(Unread::Malformed)?;
            fields.push(Field { name: name.into(), element, offset, shape });
            Ok(())
        };
        match entry("descr")? {
            Literal::Text(dtype) => add("", dtype, Vec::new())?,
            Literal::List(list) => {
                for field in list {
                    let Literal::List(parts) = field else { return Err(Unread::Malformed) };
                    let [Literal::Text(name), Literal::Text(dtype), shape @ ..] = &parts[..] else {
                        return Err(Unread::Dtype);
                    };
                    add(name, dtype, shape.first().map_or(Ok(Vec::new()), sides)?)?;
                }
                // What has no name is padding.
                fields.retain(|field| !field.name.is_empty());
            }
            _ => return Err(Unread::Malformed),
        }
        let &Literal::Bool(fortran) = entry("fortran_order")? else {
            return Err(Unread::Malformed);
        };
        let shape = sides(entry("shape")?)?;
        bytes(item, &shape)?;
        Ok(Self { fields, item, fortran, shape })
    }
}

/// Fails if any part of the product would overflow, even beside a factor of 0.
fn bytes(size: usize, shape: &[usize]) -> Result<usize, Unread> {
    let bound = shape.iter().try_fold(size.max(1), |bound, &side| bound.checked_mul(side.max(1)));
    bound.map(|_| size * shape.iter().product::<usize>()).ok_or(Unread::Malformed)
}

fn sides(shape: &Literal) -> Result<Vec<usize>, Unread> {
    let side = |side: &Literal| match side {
        &Literal::Count(count) => Ok(count),
        _ => Err(Unread::Malformed),
    };
    match shape {
        Literal::List(sides) if sides.len() <= MOST_DIMENSIONS => sides.iter().map(side).collect(),
        _ => Err(Unread::Malformed),
    }
}

enum Literal {
    Text(String),
    Count(usize),
    Bool(bool),
    /// A list, a tuple, or a dictionary's keys and values in turn.
    List(Vec<Literal>),
}

/// Takes one literal off the front of `text`.
fn literal(text: &mut &str, depth: usize) -> Option<Literal> {
    *text = text.trim_start();
    let mut letters = text.chars();
    match letters.next()? {
        '(' | '[' | '{' if depth < DEEPEST => {
            *text = letters.as_str();
            let mut list = Vec::new();
            loop {
                *text = text.trim_start_matches([' ', '\n', ',', ':']);
                if let Some(rest) = text.strip_prefix([')', ']', '}']) {
                    *text = rest;
                    return Some(Literal::List(list));
                }
                list.push(literal(text, depth + 1)?);
            }
        }
        quote @ ('\'' | '"') => {
            let mut string = String::new();
            loop {
                match letters.next()? {
                    '\\' => string.push(escaped(&mut letters)?),
                    letter if letter == quote => break,
                    letter => string.push(letter),
                }
            }
            *text = letters.as_str();
            Some(Literal::Text(string))
        }
        _ => {
            let word;
            (word, *text) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric())?);
            Some(match word {
                "True" | "False" => Literal::Bool(word == "True"),
                // Python 2 wrote an L after a long integer.
                _ => Literal::Count(word.trim_end_matches('L').parse().ok()?),
            })
        }
    }
}

/// What follows a backslash.
fn escaped(letters: &mut std::str::Chars<'_>) -> Option<char> {
    let digits = match letters.next()? {
        'x' => 2,
        'u' => 4,
        'U' => 8,
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        letter => return Some(letter),
    };
    char::from_u32(u32::from_str_radix(&String::from_iter(letters.take(digits)), 16).ok()?)
}
