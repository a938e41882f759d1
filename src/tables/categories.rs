//! A column's categories, and the numbers that stand for them in a row.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::names::trimmed;
use super::spelling::{identity, loose_key};

/// What a cell holds in place of a value, in any case.
pub const MISSING: [&str; 8] = ["", "na", "nan", "?", "n/a", "#n/a", "<na>", "null"];
/// Among categories that are numbers, the others count down from here, where f32 still has every
/// whole number and no table has its categories.
const FIRST_SPARE_CODE: f32 = -16_000_000.0;

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// A column of numbers has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Categories {
    names: Vec<String>,
    codes: Vec<f32>,
    by_identity: HashMap<String, usize>,
    /// A key that several categories share has `None`.
    by_loose_key: HashMap<String, Option<usize>>,
}

fn number(name: &str) -> Option<f32> {
    name.parse::<f64>().ok().map(|x| x as f32 + 0.0).filter(|x| x.abs() < 1e38)
}

fn places(names: &[String]) -> Vec<f32> {
    (0..names.len()).map(|place| place as f32).collect()
}

impl Categories {
    /// The code of text that is no category.
    pub const UNKNOWN: f32 = f32::INFINITY;

    /// A number is its own code, so that no number ever stands for another. Text counts from 0 if no
    /// category is a number, and else has spare codes, as do numbers that f32 does not tell apart.
    pub fn new(names: Vec<String>) -> Self {
        let numbers = names.iter().map(|name| number(name)).collect_vec();
        if numbers.iter().all(Option::is_none) {
            let codes = places(&names);
            return Self::with_codes(names, codes);
        }
        let counts = numbers.iter().flatten().map(|number| number.to_bits()).counts();
        let spare = std::iter::successors(Some(FIRST_SPARE_CODE), |code| Some(code - 1.0));
        let mut spare = spare.filter(|code| !counts.contains_key(&code.to_bits()));
        let mut taken = HashSet::new();
        let code = |(name, number): (&String, &Option<f32>)| {
            // Of 1 and 01, the plain one is the number.
            let is_code = |&value: &f32| {
                let is_plain = value.abs() < 16_777_216.0 && value.to_string() == *name;
                (counts[&value.to_bits()] == 1 || is_plain) && taken.insert(value.to_bits())
            };
            number.filter(is_code).or_else(|| spare.next()).unwrap_or_default()
        };
        let codes = names.iter().zip(&numbers).map(code).collect();
        Self::with_codes(names, codes)
    }

    /// The codes in a policy file that lists none: the names if all are numbers that f32 tells apart,
    /// and else their places.
    pub fn unlisted_codes(names: &[String]) -> Vec<f32> {
        let small = |name: &String| number(name).filter(|x| x.abs() < 16_777_216.0);
        let numbers = names.iter().map(small).collect::<Option<Vec<_>>>();
        let numbers = numbers.filter(|codes| codes.iter().map(|code| code.to_bits()).all_unique());
        numbers.unwrap_or_else(|| places(names))
    }

    pub fn with_codes(names: Vec<String>, codes: Vec<f32>) -> Self {
        let identities = names.iter().map(|name| identity(name).into_owned()).zip(0..);
        let by_identity = identities.chain(names.iter().cloned().zip(0..)).collect();
        let mut by_loose_key = HashMap::new();
        for (place, key) in names.iter().map(|name| loose_key(name)).enumerate() {
            by_loose_key.entry(key).and_modify(|shared| *shared = None).or_insert(Some(place));
        }
        Self { names, codes, by_identity, by_loose_key }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn codes(&self) -> &[f32] {
        &self.codes
    }

    /// The place of the only category that this text matches in any case, or as a number.
    pub fn find_loosely(&self, text: &str) -> Option<usize> {
        self.by_loose_key.get(&loose_key(text)).copied().flatten()
    }

    /// The place of the category that this text spells, or else of the only one that it could.
    pub fn find(&self, text: &str) -> Option<usize> {
        let exact = self.by_identity.get(text).or_else(|| self.by_identity.get(&*identity(text)));
        exact.copied().or_else(|| self.find_loosely(text))
    }

    /// The same for classes, among which true and false are also 1 and 0.
    pub fn find_class(&self, label: &str) -> Option<usize> {
        self.find(label).or_else(|| {
            let pairs = [["0", "false"], ["1", "true"], ["false", "0"], ["true", "1"]];
            let key = loose_key(label);
            let other = pairs.iter().find(|pair| pair[0] == key)?[1];
            self.find(other).filter(|_| !self.by_loose_key.contains_key(&key))
        })
    }

    /// NaN if the cell is missing.
    pub fn code(&self, cell: &str) -> f32 {
        match trimmed(cell) {
            cell if is_missing(cell) => f32::NAN,
            cell => self.find(cell).map_or(Self::UNKNOWN, |place| self.codes[place]),
        }
    }
}
