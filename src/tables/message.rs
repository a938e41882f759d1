//! The wording of refusals and notes.

use crate::caller;
use crate::error::Refusal;

pub const EMPTY: &str = "the cell is empty";

/// Ends the note on a guess with the flag that overrules it, for a caller who has flags.
pub fn guess(note: &str, flag: &str) -> String {
    caller::choose(format!("{note}; if that is wrong, use {flag}"), note.into())
}

/// Counts the rows on which something was seen, for one note on them all.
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

/// Quotes a user's text, cut short and with its control characters escaped.
pub fn quoted(text: &str) -> String {
    let short: String = text.chars().take(40).collect();
    format!("{short:?}{}", if short.len() < text.len() { "..." } else { "" })
}

/// Lists the first few of `items`, and counts the rest.
pub fn listed(mut items: impl Iterator<Item = String>) -> String {
    let shown = Vec::from_iter(items.by_ref().take(8)).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A name as it is typed after a flag.
pub fn as_argument(name: &str) -> String {
    let plain = name.len() <= 40 && name.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
    if plain { name.into() } else { quoted(name) }
}

/// Adds the advice to leave a column out. `when` ends the sentence.
pub fn or_ignore(refusal: Refusal, name: &str, when: &str) -> Refusal {
    refusal
        .or_use(format!("--ignore {}{when}", as_argument(name)))
        .or_use_in_rust(format!("{} in `ignore`{when}", quoted(name)))
}
