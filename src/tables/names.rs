//! The names of a table's columns, and how they are matched.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use super::message::{listed, quoted};
use crate::error::{Parsed, Refusal};

/// What has ids, as its column is often named.
const OWNERS: [&str; 14] = [
    "user",
    "patient",
    "customer",
    "client",
    "account",
    "subject",
    "participant",
    "person",
    "member",
    "session",
    "speaker",
    "device",
    "household",
    "student",
];

/// Tells whether two names differ only in letter case, in spacing, or in how accents are encoded.
pub fn same_name(a: &str, b: &str) -> bool {
    key(a) == key(b)
}

/// Normalises a name, so that two spellings of it are equal.
pub fn key(name: &str) -> String {
    let name = trimmed(name).split_whitespace().join(" ");
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    // Going by way of capitals makes ß equal to SS.
    name.to_uppercase().to_lowercase().chars().map(half_width).nfc().collect()
}

/// An East Asian keyboard types ASCII's letters, digits and marks in a full-width form.
pub fn half_width(letter: char) -> char {
    match letter {
        '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(letter) - 0xfee0) as u8),
        _ => letter,
    }
}

/// Removes the characters that cannot be seen from both ends.
pub fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{200b}' | '\u{feff}'))
}

/// A name's words in lower case, however they are parted.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in " ".chars().chain(name.chars()).tuple_windows() {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

pub fn is_named_as_id(name: &str) -> bool {
    let words = words(name);
    let is_id = |word: &String| ["id", "uid", "uuid", "guid"].contains(&word.as_str());
    let whole = words.concat();
    let ends = ["", "id", "no", "nr", "number", "key", "name"];
    let owns = |owner: &&str| whole.strip_prefix(owner).is_some_and(|end| ends.contains(&end));
    words.first().into_iter().chain(words.last()).any(is_id) || OWNERS.iter().any(owns)
}

/// Whether a column is named as a model's output is.
pub fn is_named_as_score(name: &str) -> bool {
    const WORDS: [&str; 9] = [
        "p",
        "prob",
        "proba",
        "probability",
        "probabilitie",
        "logit",
        "logprob",
        "confidence",
        "score",
    ];
    let is_score = |word: &String| {
        let stem = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
        WORDS.contains(&stem.strip_suffix('s').unwrap_or(stem))
    };
    words(name).iter().any(is_score)
}

pub fn is_named_as_time(name: &str) -> bool {
    let last = words(name).pop().unwrap_or_default();
    ["timestamp", "datetime", "date", "epoch", "ts", "at"].contains(&last.as_str())
        || name.eq_ignore_ascii_case("time")
}

/// An array or a field, whose name stands for all of its columns.
pub struct Group {
    pub name: String,
    pub places: Range<usize>,
    /// This is the shape of one row.
    pub shape: Vec<usize>,
}

#[derive(Default)]
pub struct Names {
    pub columns: Vec<String>,
    pub groups: Vec<Group>,
    /// The header's line, in a text that has one.
    pub line: Option<u64>,
    /// This is set if the names only number the columns.
    pub made_up: bool,
    /// The columns that were a DataFrame's index.
    pub indices: Vec<usize>,
}

/// Finds columns by name.
pub struct Index<'a> {
    names: &'a Names,
    places: HashMap<String, Vec<usize>>,
}

impl Names {
    pub fn index(&self) -> Index<'_> {
        let places = self.columns.iter().map(|name| key(name)).zip(0..).into_group_map();
        Index { names: self, places }
    }

    pub fn describe(&self, place: usize) -> String {
        let name = quoted(&self.columns[place]);
        match self.line {
            Some(_) => format!("column {} ({name})", place + 1),
            None => format!("column {name}"),
        }
    }

    /// pandas saves its index with no name, and on reading such a column calls it `Unnamed: 0`.
    /// In Parquet it is `__index_level_0__`.
    pub fn is_unnamed(&self, place: usize) -> bool {
        let name = key(&self.columns[place]);
        let number = name.strip_prefix("unnamed: ");
        name.is_empty()
            || name.starts_with("__index_level_")
            || number.is_some_and(|number| number.parse::<f64>().is_ok())
    }

    /// Returns the start of a sentence about the names.
    pub fn has(&self) -> String {
        self.line.map_or("has".into(), |line| format!("row {line}, the header, has"))
    }
}

impl Index<'_> {
    /// Returns every column of this name, or else those of the array of this name.
    pub fn all(&self, name: &str) -> Parsed<Vec<usize>> {
        // Only the first column's name loses a comment's mark.
        let marked = || self.places.get(&format!("# {}", key(name)));
        if let Some(places) = self.places.get(&key(name)).or_else(marked) {
            return Ok(places.clone());
        }
        let groups = self.names.groups.iter().filter(|group| same_name(&group.name, name));
        let places = Vec::from_iter(groups.flat_map(|group| group.places.clone()));
        if places.is_empty() { Err(self.missing(name)) } else { Ok(places) }
    }

    pub fn one(&self, name: &str) -> Parsed<usize> {
        let places = self.all(name)?;
        self.check_unique(places[0])?;
        if places.len() > 1 {
            return Err(Refusal::new(
                format!("has {} columns in {}, where one is needed", places.len(), quoted(name)),
                "Save one value for each row: for scores or one-hot labels, their argmax",
            ));
        }
        Ok(places[0])
    }

    pub fn check_unique(&self, place: usize) -> Parsed<()> {
        let name = &self.names.columns[place];
        let [first, second, ..] = self.places[&key(name)][..] else { return Ok(()) };
        let [first, second] = [first, second].map(|place| self.names.describe(place));
        let problem = format!("{} one name for both {first} and {second}", self.names.has());
        Err(Refusal::new(problem, "Rename or remove one of them"))
    }

    fn missing(&self, name: &str) -> Refusal {
        let Names { columns, groups, line, made_up, .. } = self.names;
        let problem = format!("{} no column named {}", self.names.has(), quoted(name));
        if *made_up && groups.is_empty() {
            let last = columns.len().saturating_sub(1);
            let problem =
                format!("{problem}: its columns have no names, and count from 0 to {last}");
            let fix = "Ask for a column by its number, or save them with names";
            return Refusal::new(problem, fix);
        }
        let short = |name: &str| String::from_iter(key(name).chars().take(100));
        let wanted = short(name);
        let all = || groups.iter().map(|group| &group.name).chain(columns);
        let nearest = all()
            .map(|other| (strsim::normalized_damerau_levenshtein(&wanted, &short(other)), other))
            .min_by(|a, b| b.0.total_cmp(&a.0));
        if let Some((0.5.., nearest)) = nearest {
            let problem = format!("{problem}; the nearest is {}", quoted(nearest));
            return Refusal::new(problem, "Spell the name as the file does, or add the column");
        }
        let problem = format!("{problem}, only {}", listed(all().map(|name| quoted(name))));
        let refusal = Refusal::new(problem, "Check the name, or add the column");
        match line {
            Some(_) => refusal.or_use("--header-row, --no-header or --delimiter if it is misread"),
            None => refusal,
        }
    }
}
