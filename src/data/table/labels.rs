//! The classes of a label column, however each is spelled.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use super::message::{EMPTY, listed, quoted};
use super::names;
use crate::error::Caller;

const MOST_LABEL_BYTES: usize = 1000;
const MOST_SPELLINGS: usize = 10_000;
const SPREADSHEET_ERRORS: [&str; 7] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];
/// These may be classes too.
const PERHAPS_MISSING: [&str; 5] = ["na", "n/a", "<na>", "null", "?"];

/// Says why a cell is no label.
pub fn check_label(label: &str) -> Result<(), String> {
    let word = label.trim_start_matches(['-', '+']);
    if label.is_empty() {
        Err(EMPTY.into())
    } else if label.len() > MOST_LABEL_BYTES {
        Err(format!("{} is over a label's limit of {MOST_LABEL_BYTES} bytes", quoted(label)))
    } else if SPREADSHEET_ERRORS.contains(&label)
        || ["nan", "inf", "infinity"].iter().any(|other| word.eq_ignore_ascii_case(other))
    {
        Err(format!("{} is a missing value, not a class", quoted(label)))
    } else {
        Ok(())
    }
}

pub struct Class {
    /// All the spellings of a class have this key.
    pub key: String,
    pub value: Option<f64>,
    /// Each spelling comes with its count of rows.
    spellings: Vec<(String, usize)>,
}

impl Class {
    /// Returns the commonest spelling. A number that has a mark or an exponent is written plainly.
    pub fn name(&self) -> String {
        let rank =
            |&(text, rows): &&(String, usize)| (Reverse(*rows), text.len(), Reverse(text.clone()));
        match self.spellings.iter().min_by_key(rank) {
            Some((text, _)) if self.value.is_none() || !text.contains(['.', ',', 'e', 'E']) => {
                text.nfc().collect()
            }
            _ => self.key.clone(),
        }
    }

    pub fn rows(&self) -> usize {
        self.spellings.iter().map(|(_, rows)| rows).sum()
    }
}

/// Returns a label's value, if an f64 keeps it apart from other labels.
fn value(label: &str) -> Option<f64> {
    let value: f64 = match label.split_once(',') {
        Some((whole, fraction)) if fraction.len() != 3 => format!("{whole}.{fraction}").parse(),
        _ => label.parse(),
    }
    .ok()?;
    // A code such as 1E5 or 2e10 is not how a program writes a number.
    let code = label.contains(['e', 'E']) && !label.contains(['.', ',', '+', '-']);
    // Adding 0 turns -0 into 0.
    (!code && (value == 0.0 || (1e-15..1e15).contains(&value.abs()))).then_some(value + 0.0)
}

/// All the spellings of a class or a category have one key.
pub fn label_key(label: &str) -> String {
    value(names::trimmed(label)).map_or_else(|| names::key(label), |value| value.to_string())
}

/// Whether `marked` is `plain` with some marks added that are neither letters nor digits.
fn has_stray_marks(marked: &str, plain: &str) -> bool {
    let mut left = plain.chars().peekable();
    let only_marks = marked.chars().all(|c| left.next_if_eq(&c).is_some() || !c.is_alphanumeric());
    only_marks && left.next().is_none() && marked != plain && plain.contains(char::is_alphanumeric)
}

#[derive(Default)]
pub struct Labels {
    /// The classes are in the order in which they first appear.
    pub classes: Vec<Class>,
    by_key: HashMap<String, usize>,
    /// This gives a spelling's class, and its index among that class's spellings.
    by_spelling: HashMap<String, (usize, usize)>,
}

impl Labels {
    /// Counts a row, and returns its class, or `None` if there would be more classes than `most`,
    /// or too many spellings.
    pub fn add(&mut self, label: &str, most: usize) -> Option<usize> {
        if let Some(&(class, spelling)) = self.by_spelling.get(label) {
            self.classes[class].spellings[spelling].1 += 1;
            return Some(class);
        }
        let value = value(label);
        let key = label_key(label);
        let class = self.find(&key).unwrap_or(self.classes.len());
        if class == most || self.by_spelling.len() == MOST_SPELLINGS {
            return None;
        } else if class == self.classes.len() {
            self.by_key.insert(key.clone(), class);
            self.classes.push(Class { key, value, spellings: Vec::new() });
        }
        let spellings = &mut self.classes[class].spellings;
        self.by_spelling.insert(label.into(), (class, spellings.len()));
        spellings.push((label.into(), 1));
        Some(class)
    }

    pub fn find(&self, key: &str) -> Option<usize> {
        self.by_key.get(key).copied()
    }

    /// Returns the classes by value if all are numbers, and else by text.
    pub fn order(&self) -> Vec<usize> {
        let numeric = self.classes.iter().all(|class| class.value.is_some());
        let compare = |a: &Class, b: &Class| match a.value.zip(b.value) {
            Some((a, b)) if numeric => a.total_cmp(&b),
            _ => a.key.cmp(&b.key),
        };
        (0..self.classes.len())
            .sorted_by(|&a, &b| compare(&self.classes[a], &self.classes[b]))
            .collect()
    }

    pub fn listed(&self) -> String {
        listed(self.classes.iter().map(|class| quoted(&class.name())))
    }

    /// Notes the classes that may be two spellings of one. They stay apart, as C and C++ must.
    pub fn near_twins(&self, column: &str, caller: Caller) -> Option<String> {
        let order = self.order();
        let pairs = order.iter().cartesian_product(&order);
        let twins = pairs
            .map(|(&a, &b)| [&self.classes[a], &self.classes[b]])
            .filter(|[a, b]| a.value.and(b.value).is_none() && has_stray_marks(&b.key, &a.key));
        let twins = twins.map(|pair| pair.map(|class| quoted(&class.name()))).collect_vec();
        let named = listed(twins.iter().map(|[plain, marked]| format!("{plain} and {marked}")));
        let mut flags =
            twins.iter().take(8).map(|[plain, marked]| format!("--merge {marked} {plain}"));
        let fix = caller.choose(format!("use {}", flags.join(" ")), "spell them alike".into());
        (!twins.is_empty()).then(|| {
            format!(
                "{column}: these differ only by a mark, and are read as different classes: \
                 {named}. If they are one class, {fix}"
            )
        })
    }

    /// Notes merged spellings, and classes that look like missing values. `column` starts each
    /// note.
    pub fn notes(&self, column: &str) -> Vec<String> {
        let classes = || self.order().into_iter().map(|class| &self.classes[class]);
        let merged = listed(classes().flat_map(|class| {
            let name = class.name();
            let others = class.spellings.iter().filter(|(text, _)| *text != name);
            Vec::from_iter(others.map(|(text, _)| format!("{} as {}", quoted(text), quoted(&name))))
        }));
        let mut notes =
            Vec::from_iter((!merged.is_empty()).then(|| format!("{column}: read {merged}")));
        for class in classes().filter(|class| PERHAPS_MISSING.contains(&&*class.key)) {
            let name = quoted(&class.name());
            notes.push(format!("{column}: {name} is read as a class, not as a missing value"));
        }
        notes
    }
}
