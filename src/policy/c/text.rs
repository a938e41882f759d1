//! C source: identifiers, literals and tables.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::policy::repeats::Repeats;
use crate::policy::tables::Integers;

const LONGEST_PREFIX: usize = 32;
/// In bytes. Even with each escaped, its line is within C99's 4,095 characters.
const LONGEST_LITERAL: usize = 500;
const LINE: usize = 100;

/// What a header's identifiers start with. Its macros have it in capitals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix(String);

impl Default for Prefix {
    fn default() -> Self {
        Self("policy".into())
    }
}

impl FromStr for Prefix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // C++ reserves every name with two underscores in a row.
        let word = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric());
        let starts = text.starts_with(|c: char| c.is_ascii_alphabetic());
        if starts && text.len() <= LONGEST_PREFIX && text.split('_').all(word) {
            return Ok(Self(text.into()));
        }
        Err(Error::Usage(format!(
            "{text:?} cannot start a C name. Use up to {LONGEST_PREFIX} ASCII letters and digits, \
             with a letter first and single underscores between them, as in wake_word."
        )))
    }
}

/// Nine digits give back every f32, and seventeen every f64.
pub(super) fn float(value: &f32) -> String {
    format!("{value:.8e}f")
}

pub(super) fn double(value: &f64) -> String {
    format!("{value:.16e}")
}

/// An octal escape ends after three digits, which a hexadecimal one would not.
fn escaped(byte: u8) -> String {
    match byte {
        b'"' | b'\'' | b'\\' | b'?' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    }
}

/// A text with its closing zero, as the items of a table.
pub(super) fn characters(text: &str) -> impl Iterator<Item = String> {
    text.bytes().chain([0]).map(|byte| format!("'{}'", escaped(byte)))
}

pub(super) struct Source<'a> {
    prefix: &'a str,
    pub text: String,
    /// The bytes on an AVR of the largest table in flash, and of all.
    pub sizes: [usize; 2],
}

impl<'a> Source<'a> {
    pub fn new(prefix: &'a Prefix) -> Self {
        Self { prefix: &prefix.0, text: String::new(), sizes: [0; 2] }
    }

    pub fn count_table(&mut self, bytes: usize) {
        self.sizes = [self.sizes[0].max(bytes), self.sizes[1] + bytes];
    }

    /// Our own code, with the prefix put in. A user's text never comes this way.
    fn prefixed(&self, code: &str) -> String {
        let plain = format!("{}_", self.prefix);
        let capitals = self.prefix.to_uppercase() + "_";
        Vec::from_iter(code.split("POLICY_").map(|part| part.replace("policy_", &plain)))
            .join(&capitals)
    }

    pub fn line(&mut self, code: impl AsRef<str>) {
        self.text += &self.prefixed(code.as_ref());
        self.text.push('\n');
    }

    /// The items go in as they are. There is at least one.
    pub fn table(&mut self, declaration: &str, items: impl IntoIterator<Item: ToString>) {
        self.text += &self.prefixed(&format!("static const {declaration}[] = {{"));
        let mut used = LINE;
        for item in items.into_iter().map(|item| item.to_string()) {
            if used + item.len() + 2 > LINE {
                self.text += "\n   ";
                used = 3;
            }
            self.text.extend([" ", &item, ","]);
            used += item.len() + 2;
        }
        self.text += "\n};\n";
    }

    /// A table of the tables `{stem}_0`, `{stem}_1` and so on.
    pub fn index(&mut self, kind: &str, stem: &str, count: usize) {
        let names = Vec::from_iter((0..count).map(|at| self.prefixed(&format!("{stem}_{at}"))));
        self.table(&format!("{kind} *const {stem}"), names);
    }

    /// The macro `POLICY_{name}_AT`, which gives the place of a column's pair in its table.
    pub fn pair_index(&mut self, name: &str, Repeats { columns, run, count }: Repeats) {
        // A small processor divides slowly, so what changes nothing is left out, or is by 1.
        let run = if count == 1 { 1 } else { run };
        let wrap = if run * count < columns { format!(" % {count}") } else { String::new() };
        self.line(format!("#define POLICY_{name}_AT(column) (2 * ((column) / {run}{wrap}))"));
    }

    /// An expression for this text. Too long a text for a literal becomes the table `name`.
    pub fn string(&mut self, name: &str, text: &str) -> String {
        if text.len() <= LONGEST_LITERAL {
            return format!("\"{}\"", String::from_iter(text.bytes().map(escaped)));
        }
        self.table(&format!("char {name}"), characters(text));
        self.prefixed(name)
    }

    /// The function `policy_{name}`, which gives one of these integers.
    pub fn integers(&mut self, name: &str, integers: &Integers) {
        match integers {
            Integers::Stored(values, kind, _) => self.stored([kind, "long", name], values.iter()),
            Integers::Even(first, step) => {
                self.line(format!("static inline long policy_{name}(long at) {{\n    return {first} + {step} * at;\n}}\n"));
            }
        }
    }

    /// The table `policy_{name}s` of this type, where the user wants it stored, and the function
    /// `policy_{name}` that gives an entry as another type.
    pub fn stored(&mut self, [kind, given, name]: [&str; 3], items: impl Iterator<Item: ToString>) {
        let items = Vec::from_iter(items);
        if items.is_empty() {
            return self.line(format!("static inline {given} policy_{name}(long at) {{\n    (void)at;\n    return 0;\n}}\n"));
        }
        let bytes = match kind {
            "signed char" | "unsigned char" => 1,
            "short" => 2,
            "double" => 8,
            _ => 4,
        };
        self.count_table(items.len() * bytes);
        self.table(&format!("POLICY_STORAGE {kind} policy_{name}s"), items);
        self.line(format!("\nstatic inline {given} policy_{name}(long at) {{\n    {kind} value;"));
        self.line(format!("    POLICY_LOAD(value, policy_{name}s[at]);"));
        self.line(format!("    return ({given})value;\n}}\n"));
    }
}
