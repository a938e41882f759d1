//! The wording of refusals and notes.

use std::io;
use std::path::Path;

use crate::error::Error;

/// What is wrong with a file, and what to do about it.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub problem: String,
    /// A change to the file, with no full stop.
    fix: String,
    /// The way out for a command that has the flags for tables.
    flags: Option<String>,
}

pub type Parsed<T> = Result<T, Refusal>;

impl Refusal {
    pub fn new(problem: impl ToString, fix: impl ToString) -> Self {
        Self { problem: problem.to_string(), fix: fix.to_string(), flags: None }
    }

    pub fn or_use(self, flags: impl ToString) -> Self {
        Self { flags: Some(flags.to_string()), ..self }
    }

    pub fn unreadable(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, OutOfMemory, UnexpectedEof};
        let again = "Save or copy the file again";
        match error.kind() {
            UnexpectedEof => Self::new("is cut short", again),
            InvalidData | InvalidInput => Self::new(format!("is damaged: {error}"), again),
            OutOfMemory => Self::no_memory(),
            _ => Self::new(format!("cannot be read: {error}"), "Check its path and permissions"),
        }
    }

    pub fn no_memory() -> Self {
        Self::new("does not fit in memory", "Give it fewer rows or columns")
    }

    pub fn too_large(limit: impl std::fmt::Display) -> Self {
        Self::new(format!("is over the limit of {limit}"), "Give it fewer rows or columns")
    }

    pub fn error(self, path: &Path) -> Error {
        let path = if path == Path::new("-") { Path::new("standard input") } else { path };
        let flags = self.flags.map(|flags| format!(", or use {flags}")).unwrap_or_default();
        Error::file(path, self.problem, format!("{}{flags}.", self.fix))
    }

    pub fn without_flags(self) -> Self {
        Self { flags: None, ..self }
    }
}

/// Parts a note from the advice at its end that names a flag.
pub const ADVICE: &str = "; if that is wrong, use ";

/// The rows on which something was seen.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    count: u64,
    first: u64,
    last: u64,
}

impl Tally {
    pub fn add(&mut self, row: u64) {
        if self.count == 0 {
            self.first = row;
        }
        self.count += u64::from(self.count == 0 || row != self.last);
        self.last = row;
    }

    pub fn note(self, what: &str) -> Option<String> {
        match self.count {
            0 => None,
            1 => Some(format!("row {}: {what}", self.first)),
            count => Some(format!("row {} and {} more: {what}", self.first, count - 1)),
        }
    }
}

/// A user's text, short and with no control characters.
pub fn quoted(text: &str) -> String {
    let short: String = text.chars().take(40).collect();
    format!("{short:?}{}", if short.len() < text.len() { "..." } else { "" })
}

/// The first few of `items`.
pub fn listed(mut items: impl Iterator<Item = String>) -> String {
    let shown = Vec::from_iter(items.by_ref().take(8)).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The flag that leaves a column out.
pub fn ignore_flag(name: &str) -> String {
    let plain = name.len() <= 40 && name.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
    format!("--ignore {}", if plain { name.into() } else { quoted(name) })
}
