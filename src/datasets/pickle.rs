//! Python's pickle, read as data. A call is recorded and never made, and only a few names may
//! appear. Values refer to each other by index, so no depth or cycle causes recursion.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Display;

use safetensors::Dtype;

use crate::error::{Parsed, Refusal};

/// Bounds a pickle's instructions, and so its memory. A ResNet-32 takes 4,510.
pub const MOST_STEPS: usize = 1 << 19;

/// An index into [`Pickle::values`].
pub type Id = usize;

/// What a pickle is expected to hold, which decides the names that it may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Tensors,
    Arrays,
}

impl Holds {
    pub fn refusal(self, problem: impl ToString) -> Refusal {
        let fix = match self {
            Self::Tensors => "Use a file of the model's state_dict() alone, best as safetensors",
            Self::Arrays => "Use the files as they were published",
        };
        Refusal::new(problem, fix)
    }
}

pub fn truncated(file: &[u8], within: impl Display) -> Refusal {
    Refusal::damaged(format!("is truncated: it ends at byte {}, within {within}", file.len()))
}

/// Makes text from a file short and safe for a terminal.
pub fn quoted(text: &[u8]) -> String {
    text[..text.len().min(100)].escape_ascii().to_string()
}

/// Everything that a pickle may name.
#[derive(Clone, Copy)]
pub enum Global {
    OrderedDict,
    RebuildTensor,
    RebuildParameter,
    Storage(Dtype),
    /// One of NumPy's ways to make an array or its type.
    Numpy,
    /// How Python 3 spells bytes in the older protocols.
    Encode,
    /// What PyTorch's safe loader allows beside tensors, and no weight depends on.
    Other,
}

/// Whether a name in `torch` is a dtype or a quantisation scheme.
fn is_torch_constant(name: &[u8]) -> bool {
    let sized = ["float", "bfloat", "int", "uint", "complex", "qint", "quint"].iter().any(|kind| {
        name.strip_prefix(kind.as_bytes()).and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit)
    });
    let is_scheme = name.starts_with(b"per_tensor_") || name.starts_with(b"per_channel_");
    sized || name == b"bool" || is_scheme
}

impl Global {
    fn named(module: &[u8], name: &[u8], holds: Holds) -> Option<Self> {
        Some(match (module, name) {
            (b"collections", b"OrderedDict") => Self::OrderedDict,
            (b"_codecs", b"encode") => Self::Encode,
            (b"numpy", b"ndarray" | b"dtype")
            | (b"numpy.core.multiarray" | b"numpy._core.multiarray", b"_reconstruct" | b"scalar")
            | (b"numpy.core.numeric" | b"numpy._core.numeric", b"_frombuffer") => Self::Numpy,
            _ if holds == Holds::Arrays => return None,
            (b"torch._utils", b"_rebuild_tensor" | b"_rebuild_tensor_v2") => Self::RebuildTensor,
            (b"torch._utils", b"_rebuild_parameter" | b"_rebuild_parameter_with_state") => {
                Self::RebuildParameter
            }
            (b"collections", b"Counter")
            | (b"builtins" | b"__builtin__", b"set" | b"complex" | b"bytearray")
            | (b"torch.serialization", b"_get_layout")
            | (b"torch", b"device" | b"Size") => Self::Other,
            (b"torch", _) if is_torch_constant(name) => Self::Other,
            (b"torch" | b"torch.cuda", _) => Self::Storage(match name {
                b"HalfStorage" => Dtype::F16,
                b"BFloat16Storage" => Dtype::BF16,
                b"FloatStorage" => Dtype::F32,
                b"DoubleStorage" => Dtype::F64,
                b"BoolStorage" | b"ByteStorage" | b"CharStorage" => Dtype::U8,
                b"ShortStorage" => Dtype::I16,
                b"IntStorage" => Dtype::I32,
                b"LongStorage" => Dtype::I64,
                _ => return None,
            }),
            _ => return None,
        })
    }
}

pub enum Value<'a> {
    None,
    Int(i64),
    /// An integer of over 64 bits, in little-endian.
    Long(&'a [u8]),
    Truth(bool),
    /// A float, a device or the like, which no tensor depends on.
    Other,
    Text(&'a [u8]),
    /// Bytes, each of which is a character of this UTF-8.
    Latin1(&'a [u8]),
    /// The arguments of a call to NumPy or, once it has one, its result's state.
    Numpy(Id),
    /// A list or a tuple.
    List(Vec<Id>),
    /// The items are keys and values by turns.
    Dict(Vec<Id>),
    Global(Global),
    /// The arguments that would rebuild a tensor.
    Tensor(Id),
    /// A reference to data outside the pickle.
    Persistent(Id),
}

#[derive(Default)]
pub struct Pickle<'a> {
    pub values: Vec<Value<'a>>,
    pub root: Id,
}

impl<'a> Pickle<'a> {
    pub fn list(&self, id: Id) -> Option<&[Id]> {
        if let Value::List(items) = &self.values[id] { Some(items) } else { None }
    }

    pub fn dict(&self, id: Id) -> Option<&[[Id; 2]]> {
        if let Value::Dict(items) = &self.values[id] { Some(items.as_chunks().0) } else { None }
    }

    pub fn text(&self, id: Id) -> Option<&'a [u8]> {
        if let Value::Text(text) = self.values[id] { Some(text) } else { None }
    }

    /// Text or bytes, however they were spelled.
    pub fn bytes(&self, id: Id) -> Option<Cow<'a, [u8]>> {
        match self.values[id] {
            Value::Text(bytes) => Some(bytes.into()),
            Value::Latin1(text) => {
                str::from_utf8(text).ok()?.chars().map(|c| u8::try_from(c).ok()).collect()
            }
            _ => None,
        }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Value::Int(int) = self.values[id] { int.try_into().ok() } else { None }
    }
}

/// A place in a file.
pub struct Cursor<'a> {
    pub file: &'a [u8],
    pub at: usize,
    holds: Holds,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8], holds: Holds) -> Self {
        Self { file, at: 0, holds }
    }

    pub fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        let taken = self.file[self.at..].get(..count).ok_or_else(|| self.truncated())?;
        self.at += count;
        Ok(taken)
    }

    /// Reads an unsigned little-endian number of `width` bytes.
    pub fn number(&mut self, width: usize) -> Parsed<usize> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn counted(&mut self, width: usize) -> Parsed<&'a [u8]> {
        self.number(width).and_then(|count| self.take(count))
    }

    fn line(&mut self) -> Parsed<&'a [u8]> {
        let end = self.file[self.at..].iter().position(|&byte| byte == b'\n');
        let end = end.ok_or_else(|| self.truncated())?;
        Ok(&self.take(end + 1)?[..end])
    }

    fn truncated(&self) -> Refusal {
        truncated(self.file, format_args!("what starts at byte {}", self.at))
    }

    /// Reads one pickle, and stops after it.
    pub fn pickle(&mut self) -> Parsed<Pickle<'a>> {
        let mut machine = Machine::default();
        while machine.steps < MOST_STEPS {
            machine.at = self.at;
            machine.steps += 1;
            match self.take(1)?[0] {
                b'.' => return Ok(Pickle { root: machine.pop()?, ..machine.pickle }),
                code => machine.step(code, self)?,
            }
        }
        Err(self.holds.refusal(format!("has a pickle of over {MOST_STEPS} steps")))
    }
}

#[derive(Default)]
struct Machine<'a> {
    pickle: Pickle<'a>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
    steps: usize,
    /// Where this instruction starts.
    at: usize,
}

impl<'a> Machine<'a> {
    /// Each instruction is noted by its name in Python's `pickletools`.
    fn step(&mut self, code: u8, input: &mut Cursor<'a>) -> Parsed<()> {
        let value = match code {
            0x80 => return input.take(1).map(drop), // PROTO
            0x95 => return input.take(8).map(drop), // FRAME
            b'(' => return self.mark(),
            b'q' => return self.remember(input.number(1)?), // BINPUT
            b'r' => return self.remember(input.number(4)?), // LONG_BINPUT
            0x94 => return self.remember(self.memo.len()),  // MEMOIZE
            b'h' => return self.recall(input.number(1)?),   // BINGET
            b'j' => return self.recall(input.number(4)?),   // LONG_BINGET
            b'a' => return self.pop_last(1).and_then(|items| self.extend(items)), // APPEND
            b's' => return self.pop_last(2).and_then(|items| self.extend(items)), // SETITEM
            // ADDITEMS, and the plurals of those two
            0x90 | b'e' | b'u' => return self.pop_marked().and_then(|all| self.extend(all)),
            b'b' => return self.build(),
            b'R' => return self.reduce(),

            b'N' => Value::None,
            0x88 | 0x89 => Value::Truth(code == 0x88), // NEWTRUE, NEWFALSE
            b'G' => input.take(8).map(|_| Value::Other)?, // BINFLOAT
            b'K' => Value::Int(input.number(1)? as i64), // BININT1
            b'M' => Value::Int(input.number(2)? as i64), // BININT2
            b'J' => signed(input.take(4)?),            // BININT
            0x8a => signed(input.counted(1)?),         // LONG1
            b'U' | b'C' | 0x8c => Value::Text(input.counted(1)?), // SHORT_BIN{STRING,BYTES,UNICODE}
            b'T' | b'B' | b'X' => Value::Text(input.counted(4)?), // BIN{STRING,BYTES,UNICODE}
            0x8d | 0x8e | 0x96 => Value::Text(input.counted(8)?), // BIN{UNICODE,BYTES}8, BYTEARRAY8
            0x98 => return Ok(()),                     // READONLY_BUFFER
            b')' | b']' | 0x8f => Value::List(Vec::new()), // EMPTY_{TUPLE,LIST,SET}
            b't' => Value::List(self.pop_marked()?),   // TUPLE
            0x85..=0x87 => Value::List(self.pop_last(usize::from(code - 0x84))?), // TUPLE1 to 3
            b'}' => Value::Dict(Vec::new()),           // EMPTY_DICT
            b'Q' => Value::Persistent(self.pop()?),    // BINPERSID
            b'c' => self.global(input.line()?, input.line()?, input.holds)?, // GLOBAL
            // STACK_GLOBAL
            0x93 => match [self.pop()?, self.pop()?].map(|id| self.pickle.text(id)) {
                [Some(name), Some(module)] => self.global(module, name, input.holds)?,
                _ => return Err(self.malformed()),
            },
            _ => {
                // INST also names a function.
                if code == b'i' {
                    self.global(input.line()?, input.line()?, input.holds)?;
                }
                let at = self.at;
                return Err(Refusal::damaged(format!(
                    "has the pickle instruction {code:#04x} at byte {at}, which no state dict uses"
                )));
            }
        };
        self.push(value)
    }

    fn global(&self, module: &[u8], name: &[u8], holds: Holds) -> Parsed<Value<'a>> {
        Global::named(module, name, holds).map(Value::Global).ok_or_else(|| {
            holds.refusal(format!(
                "names the function {}.{} at byte {}, which is no part of a tensor. Nothing was run",
                quoted(module),
                quoted(name),
                self.at
            ))
        })
    }

    /// Runs BUILD. Only an array's state is kept, and not a state dict's `_metadata`.
    fn build(&mut self) -> Parsed<()> {
        let (state, top) = (self.pop()?, self.top()?);
        if let Value::Numpy(parts) = &mut self.pickle.values[top] {
            *parts = state;
        }
        Ok(())
    }

    /// Runs REDUCE: pushes what the call would return, without making it.
    fn reduce(&mut self) -> Parsed<()> {
        let tuple = self.pop()?;
        let function = self.pop()?;
        let value = match (&self.pickle.values[function], self.pickle.list(tuple)) {
            (Value::Global(Global::OrderedDict), Some([])) => Value::Dict(Vec::new()),
            // Python 2 passes a list of pairs.
            (Value::Global(Global::OrderedDict), Some(&[pairs])) => {
                let pairs = self.pickle.list(pairs).ok_or_else(|| self.malformed())?;
                self.steps += pairs.len();
                let pair = |&id| <[Id; 2]>::try_from(self.pickle.list(id)?).ok();
                let pairs: Option<Vec<_>> = pairs.iter().map(pair).collect();
                Value::Dict(pairs.ok_or_else(|| self.malformed())?.into_flattened())
            }
            (Value::Global(Global::Other), Some(_)) => Value::Other,
            (Value::Global(Global::Numpy), Some(_)) => Value::Numpy(tuple),
            (Value::Global(Global::Encode), Some(&[text, _])) => {
                Value::Latin1(self.pickle.text(text).ok_or_else(|| self.malformed())?)
            }
            (Value::Global(Global::RebuildTensor), Some(_)) => Value::Tensor(tuple),
            (Value::Global(Global::RebuildParameter), Some(&[tensor, ..])) => {
                self.stack.push(tensor);
                return Ok(());
            }
            _ => return Err(self.malformed()),
        };
        self.push(value)
    }

    fn push(&mut self, value: Value<'a>) -> Parsed<()> {
        self.stack.push(self.pickle.values.len());
        self.pickle.values.push(value);
        Ok(())
    }

    fn top(&self) -> Parsed<Id> {
        self.stack.last().copied().ok_or_else(|| self.malformed())
    }

    fn pop(&mut self) -> Parsed<Id> {
        self.stack.pop().ok_or_else(|| self.malformed())
    }

    fn pop_last(&mut self, count: usize) -> Parsed<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(|| self.malformed())?;
        Ok(self.stack.drain(start..).collect())
    }

    fn mark(&mut self) -> Parsed<()> {
        self.marks.push(self.stack.len());
        Ok(())
    }

    fn pop_marked(&mut self) -> Parsed<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_last(count.ok_or_else(|| self.malformed())?)
    }

    fn extend(&mut self, more: Vec<Id>) -> Parsed<()> {
        let top = self.top()?;
        match &mut self.pickle.values[top] {
            Value::List(items) => items.extend(more),
            Value::Dict(items) if more.len().is_multiple_of(2) => items.extend(more),
            _ => return Err(self.malformed()),
        }
        Ok(())
    }

    fn remember(&mut self, key: usize) -> Parsed<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, key: usize) -> Parsed<()> {
        self.stack.push(*self.memo.get(&key).ok_or_else(|| self.malformed())?);
        Ok(())
    }

    fn malformed(&self) -> Refusal {
        Refusal::damaged(format!("has a malformed pickle at byte {}", self.at))
    }
}

/// Decodes a little-endian integer in two's complement.
fn signed(bytes: &[u8]) -> Value<'_> {
    if bytes.len() > 8 {
        return Value::Long(bytes);
    }
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    Value::Int(bytes.iter().rfold(sign, |int, &byte| int << 8 | i64::from(byte)))
}
