//! A pass over a table that has text, to tell what kind each column is.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use chrono::Month;
use itertools::Itertools;

use super::categories::is_missing;
use super::dialect::Dialect;
use super::identifiers::FEW_IDS;
use super::labels::is_spreadsheet_error;
use super::limits::MOST_CATEGORIES;
use super::message::quoted;
use super::names::is_named_as_id;
use super::number::any_number;
use super::reader::{Chosen, Opened, Reader, Stored};
use super::spelling::identity;
use crate::error::Parsed;

/// With more different texts than this, a column needs so many rows for each on average. Otherwise
/// training would see too few of each, and new rows would often bring new ones.
const FEW_CATEGORIES: usize = 20;
const ROWS_FOR_EACH: usize = 10;
const LONGEST_CATEGORY: usize = 1_000;

#[derive(Clone, PartialEq)]
pub enum Kind {
    Numbers,
    Categories,
    /// No feature. The text says what it holds.
    LeftOut(String),
    /// The same for what may be the group.
    Ids(String),
    /// The same for dates in text.
    Dates(String),
}

#[derive(Default)]
struct Profile {
    numbers: usize,
    texts: usize,
    dates: usize,
    longest: usize,
    /// Hashes of its different cells, until there are too many for categories.
    different: HashSet<u64>,
    example: String,
}

/// Whether a cell starts as a date or a time of day is usually written.
fn is_date(cell: &str) -> bool {
    let runs = cell.split(|c: char| !c.is_ascii_digit()).map(str::len).take(3).collect_vec();
    let mark = cell.chars().find(|c| !c.is_ascii_digit());
    let words = || cell.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() >= 3);
    let starts = |name: &str, word: &str| {
        name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    let is_month =
        |word| (1..=12).flat_map(Month::try_from).any(|month| starts(month.name(), word));
    match (mark, &runs[..]) {
        (Some('-' | '/' | '.'), [4, 1..=2, 1..=2] | [1..=2, 1..=2, 4])
        | (Some('-' | '/'), [1..=2, 1..=2, 2] | [4, 2])
        | (Some(':'), [1..=2, 2, ..]) => true,
        _ => {
            cell.len() < 40
                && cell.matches(char::is_numeric).count() > 1
                && words().take(2).any(is_month)
        }
    }
}

impl Profile {
    fn add(&mut self, cell: &str) {
        let is_number = any_number(cell).is_some();
        if self.different.len() <= MOST_CATEGORIES {
            let hasher = BuildHasherDefault::<DefaultHasher>::new();
            self.different.insert(hasher.hash_one(identity(cell)));
        }
        if self.texts == 0 && (self.numbers == 0 || !is_number) {
            self.example = quoted(cell);
        }
        if is_number {
            self.numbers += 1;
            return;
        }
        self.texts += 1;
        self.dates += usize::from(is_date(cell));
        self.longest = self.longest.max(cell.len());
    }

    /// A few texts among numbers are bad cells, which the next pass reports.
    fn kind(&self, name: &str, stored: Stored) -> Kind {
        let (cells, different) = (self.numbers + self.texts, self.different.len());
        let is_sparse = (different > FEW_CATEGORIES && ROWS_FOR_EACH * different > cells)
            || (different == cells && cells > 1)
            || (different > FEW_IDS && is_named_as_id(name));
        let example = &self.example;
        // As in 1, 2, 3 and 5+.
        let is_scale = different <= FEW_CATEGORIES && self.texts >= ROWS_FOR_EACH.max(cells / 20);
        if self.numbers >= self.texts && !stored.is_coded() && !is_scale {
            Kind::Numbers
        } else if 2 * self.dates > cells {
            Kind::Dates(format!("dates or times, such as {example}"))
        } else if is_sparse || different > MOST_CATEGORIES || self.longest > LONGEST_CATEGORY {
            let count = different.min(MOST_CATEGORIES);
            let over = if different > count { "over " } else { "" };
            Kind::Ids(format!(
                "ids or free text, such as {example}, with {over}{count} different values in {cells} rows"
            ))
        } else {
            Kind::Categories
        }
    }
}

/// The kind of each of these columns. It passes over what is wrong with single rows.
pub fn survey((names, source): Opened, places: &[usize], dialect: &Dialect) -> Parsed<Vec<Kind>> {
    let stored = places.iter().map(|&place| source.stored(place)).collect_vec();
    let chosen = Chosen { ids: places.into(), held: true, ..Chosen::default() };
    let dialect = Dialect { drop_bad_rows: true, ..dialect.clone() };
    let mut reader = Reader::new(names, source, chosen, &dialect)?;
    let mut profiles = places.iter().map(|_| Profile::default()).collect_vec();
    while let Some(good) = reader.advance()? {
        let cells = profiles.iter_mut().zip(&reader.row.ids);
        let is_value = |cell: &str| good && !is_missing(cell) && !is_spreadsheet_error(cell);
        cells.filter(|(_, cell)| is_value(cell)).for_each(|(profile, cell)| profile.add(cell));
    }
    let names = places.iter().map(|&place| &reader.names.columns[place]);
    let columns = itertools::izip!(&profiles, names, stored);
    Ok(columns.map(|(profile, name, stored)| profile.kind(name, stored)).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_are_told_from_codes_and_versions() {
        let dates = "2031-04-07|2031-04-07T10:00:00Z|7/4/31|07.04.2031|9:30|2031-04|7 Apr 2031|April 7, 2031";
        assert!(dates.split('|').all(super::is_date));
        assert!(!"1.2.3|18-25|T-70000|may|A1|market 12|3-4-5".split('|').any(super::is_date));
    }
}
