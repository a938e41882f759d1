//! The different values of a column of labels or categories.

use std::collections::HashMap;

use itertools::Itertools;

use super::message::{EMPTY, listed, quoted};
use super::spelling::{identity, loose_key, slip_key, value};
use crate::caller;
use crate::note::{Note, NoteKind};

const MOST_LABEL_BYTES: usize = 1000;
const MOST_SPELLINGS: usize = 10_000;
const SPREADSHEET_ERRORS: [&str; 19] = [
    "#N/A",
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NAME?",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
    "#FIELD!",
    "#BLOCKED!",
    "#CONNECT!",
    "#BUSY!",
    "#UNKNOWN!",
    "#PYTHON!",
    "#EXTERNAL!",
    "#TIMEOUT!",
    "#GETTING_DATA",
    "#DATA!",
];
/// These may be classes too.
const PERHAPS_MISSING: [&str; 5] = ["na", "n/a", "<na>", "null", "?"];

pub fn is_spreadsheet_error(cell: &str) -> bool {
    cell.starts_with('#') && SPREADSHEET_ERRORS.contains(&cell)
}

/// Says why a cell is no label.
pub fn check_label(label: &str) -> Result<(), String> {
    let word = label.trim_start_matches(['-', '+']);
    if label.is_empty() {
        Err(EMPTY.into())
    } else if label.len() > MOST_LABEL_BYTES {
        Err(format!("{} is over a label's limit of {MOST_LABEL_BYTES} bytes", quoted(label)))
    } else if is_spreadsheet_error(label)
        || ["nan", "inf", "infinity"].iter().any(|other| word.eq_ignore_ascii_case(other))
    {
        Err(format!("{} is a missing value, not a class", quoted(label)))
    } else {
        Ok(())
    }
}

pub struct Class {
    pub name: String,
    pub value: Option<f64>,
    pub rows: usize,
}

#[derive(Default)]
pub struct Labels {
    /// The classes are in the order in which they first appear.
    pub classes: Vec<Class>,
    /// It has the classes' names too.
    by_spelling: HashMap<String, usize>,
}

impl Labels {
    /// Counts a row, and returns its class, or `None` if there would be more classes than `most`,
    /// or too many spellings.
    pub fn add(&mut self, label: &str, most: usize) -> Option<usize> {
        let class = self.by_spelling.get(label).copied().or_else(|| self.learn(label, most))?;
        self.classes[class].rows += 1;
        Some(class)
    }

    fn learn(&mut self, label: &str, most: usize) -> Option<usize> {
        let name = identity(label).into_owned();
        let class = self.by_spelling.get(&name).copied().unwrap_or(self.classes.len());
        if class == most || self.by_spelling.len() >= MOST_SPELLINGS {
            return None;
        } else if class == self.classes.len() {
            self.by_spelling.insert(name.clone(), class);
            self.classes.push(Class { value: value(&name), name, rows: 0 });
        }
        self.by_spelling.insert(label.into(), class);
        Some(class)
    }

    /// Returns the classes by value if all are numbers, and else by text, with case last.
    pub fn order(&self) -> Vec<usize> {
        let numeric = self.classes.iter().all(|class| class.value.is_some());
        let keys = self.classes.iter().map(|class| loose_key(&class.name)).collect_vec();
        let compare = |&a: &usize, &b: &usize| {
            let [one, other] = [a, b].map(|at| &self.classes[at]);
            match one.value.zip(other.value) {
                Some((one, other)) if numeric => one.total_cmp(&other),
                _ => keys[a].cmp(&keys[b]),
            }
            .then_with(|| one.name.cmp(&other.name))
        };
        (0..self.classes.len()).sorted_by(compare).collect()
    }

    pub fn listed(&self) -> String {
        listed(self.classes.iter().map(|class| quoted(&class.name)))
    }

    /// Notes the values that may be two spellings of one. They stay apart, as mW and MW must. Of
    /// categories, only those are named that a policy would match in a new row.
    pub fn near_twins(&self, column: &str, are_classes: bool) -> Option<Note> {
        let key = if are_classes { slip_key } else { loose_key };
        let classes = self.order().into_iter().map(|class| &self.classes[class]);
        let mut commonest = HashMap::new();
        let mut twins = Vec::new();
        for class in
            classes.sorted_by_key(|class| (std::cmp::Reverse(class.rows), class.name.len()))
        {
            let first = *commonest.entry(key(&class.name)).or_insert(&class.name);
            twins.extend((*first != class.name).then(|| [quoted(first), quoted(&class.name)]));
        }
        let named = listed(twins.iter().map(|[usual, other]| format!("{usual} and {other}")));
        let mut flags =
            twins.iter().take(8).map(|[usual, other]| format!("--merge {other} {usual}"));
        let fix = caller::choose(
            format!("use {}", flags.join(" ")),
            "spell them alike, or use `merge`".into(),
        );
        let [several, one] =
            if are_classes { ["classes", "class"] } else { ["categories", "category"] };
        (!twins.is_empty()).then(|| {
            NoteKind::Labels.says(format!(
                "{column}: these are spelled nearly alike, and are read as different {several}: \
                 {named}. If they are one {one}, {fix}"
            ))
        })
    }

    /// Notes the classes that look like missing values. `column` starts each note.
    pub fn notes(&self, column: &str) -> Vec<Note> {
        let names = self.order().into_iter().map(|class| &self.classes[class].name);
        let note = |name: &String| {
            let name = quoted(name);
            NoteKind::Labels
                .says(format!("{column}: {name} is read as a class, not as a missing value"))
        };
        names.filter(|name| PERHAPS_MISSING.contains(&&*loose_key(name))).map(note).collect()
    }
}
