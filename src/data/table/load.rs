//! A whole table, with its labels, to learn from.
//!
//! A table of numbers is read once. At the first text among the features it is read twice more: to
//! tell each column's kind, and then for its values.

use std::collections::HashMap;

use itertools::Itertools;

use super::categories::{Categories, is_missing};
use super::choose::{Places, Wanted};
use super::dialect::Dialect;
use super::header::Sought;
use super::input::{Input, Opened, Origin};
use super::labels::{Class, Labels, label_key};
use super::limits::{MOST_CATEGORIES, MOST_CLASSES};
use super::message::{as_argument, listed, or_ignore, quoted};
use super::names::{Names, key};
use super::reader::{Chosen, Fault, Reader, Stored};
use super::rows::{Rows, append, not_classes};
use super::survey::{Kind, survey};
use crate::error::{Caller, Parsed, Refusal, Result};

/// A true label that is none of the classes.
pub const UNKNOWN: u8 = u8::MAX;
/// Up to so many classes may have a single row each.
const FEW_CLASSES: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labelled {
    /// The features, as the file spells them, trimmed.
    pub columns: Vec<String>,
    /// Each name in `only` gave so many of `columns`.
    pub widths: Vec<usize>,
    /// `[row][column]`. A category is given by its code, and a missing value is NaN.
    pub values: Vec<f32>,
    /// Each column's categories. It is empty if no column has any, and no value is missing.
    pub categories: Vec<Categories>,
    /// The classes are sorted by value if all are numbers, and else by text.
    pub classes: Vec<String>,
    /// Each row's answer is an index into `classes`.
    pub answers: Vec<u8>,
    /// Each row's true label is an index into `classes`, or [`UNKNOWN`].
    pub truth: Option<Vec<u8>>,
    /// Each row's group. They are numbered from 0 as they first appear.
    pub groups: Option<Vec<u32>>,
    /// Each kept row's number among the file's rows of data, from 0.
    pub rows: Vec<u32>,
    /// A row's shape, if the features are one array of three or more dimensions.
    pub shape: Option<Vec<usize>>,
    /// The notes say what was skipped, merged or guessed.
    pub notes: Vec<String>,
}

pub fn load(origin: Origin<'_>, dialect: &Dialect, wanted: &Wanted) -> Result<Labelled> {
    let table = Input::open(origin).and_then(|input| read(input, dialect, wanted));
    table.map_err(|refusal| refusal.error_for(dialect.caller, origin.path()))
}

pub(super) fn read(input: Input, dialect: &Dialect, wanted: &Wanted) -> Parsed<Labelled> {
    let sought =
        Sought { keys: wanted.names().map(|name| key(name)).collect(), key, complete: false };
    let mut input = input.repeatable();
    let mut open = || input.source(dialect, &sought);
    let first = open()?;
    let places = &wanted.find(&first.0)?;
    let declared = |place: usize| match first.1.stored(place) {
        _ if places.categorical.contains(&place) => Some(Kind::Categories),
        Stored::Numbers => Some(Kind::Numbers),
        Stored::Dates => Some(Kind::LeftOut("dates or times".into())),
        Stored::Nested => Some(Kind::LeftOut("lists or structures".into())),
        Stored::Unknown => None,
    };
    let mut kinds = places.features.iter().map(|&place| declared(place)).collect_vec();
    let loader = Loader { dialect, wanted, places };
    let mut outcome = loader.read(first, &kinds, true)?;
    loop {
        if let Some(table) = outcome {
            return Ok(table);
        }
        let open_kinds = places.features.iter().zip(&mut kinds).filter(|(_, kind)| kind.is_none());
        let (unknown, slots): (Vec<usize>, Vec<_>) = open_kinds.unzip();
        for (slot, kind) in slots.into_iter().zip(survey(open()?, &unknown, dialect)?) {
            *slot = Some(kind);
        }
        outcome = loader.read(open()?, &kinds, false)?;
    }
}

struct Loader<'a> {
    dialect: &'a Dialect,
    wanted: &'a Wanted,
    places: &'a Places,
}

/// The columns that are read as text, other than the labels.
struct Texts {
    categories: Vec<Labels>,
    /// `[row][column]`: the order in which its category first appeared, or [`Self::MISSING`].
    found: Vec<u16>,
    group_numbers: HashMap<String, u32>,
    groups: Vec<u32>,
}

impl Texts {
    const MISSING: u16 = u16::MAX;

    fn add(&mut self, reader: &Reader, has_group: bool) -> Parsed<()> {
        let cells = reader.row.texts.iter().zip(&reader.chosen.texts);
        for (known, (text, &place)) in self.categories.iter_mut().zip(cells) {
            let found = if is_missing(text) {
                Some(Self::MISSING.into())
            } else {
                known.add(text, MOST_CATEGORIES)
            };
            let found = found.ok_or_else(|| {
                let problem = format!(
                    "{}: the column has over {MOST_CATEGORIES} categories",
                    reader.cell(place)
                );
                let refusal = Refusal::new(problem, "Merge the rare ones");
                or_ignore(refusal, &reader.names.columns[place], "")
            })?;
            append(&mut self.found, [found as u16])?;
        }
        if let Some(group) = reader.row.labels.last().filter(|_| has_group) {
            let next = self.group_numbers.len() as u32;
            append(
                &mut self.groups,
                [*self.group_numbers.entry(label_key(group)).or_insert(next)],
            )?;
        }
        Ok(())
    }
}

impl Loader<'_> {
    /// Notes each column that is left out. One that was asked for by name is refused.
    fn leave_out(&self, names: &Names, place: usize, holds: &str) -> Parsed<String> {
        let problem = format!("{} holds {holds}", names.describe(place));
        let flag = format!("--categorical {}", as_argument(&names.columns[place]));
        if !self.wanted.only.is_empty() {
            return Err(Refusal::new(problem, "Leave it out of the sensors").or_use(flag));
        }
        let keeps = self.dialect.caller == Caller::CommandLine && holds.contains("such as");
        let advice =
            if keeps { format!("; if those are categories, use {flag}") } else { String::new() };
        Ok(format!("{problem}, and is left out{advice}"))
    }

    /// A column of no known kind is read as numbers. If that is `tentative`, text in it gives `None`.
    fn read(
        &self,
        (names, source): Opened,
        kinds: &[Option<Kind>],
        tentative: bool,
    ) -> Parsed<Option<Labelled>> {
        let Self { dialect, wanted, places } = *self;
        let mut table = Labelled {
            widths: places.widths.clone(),
            notes: places.notes.clone(),
            ..Labelled::default()
        };
        let mut chosen = Chosen {
            labels: places.labels.clone(),
            fills: dialect.fills(true),
            can_ignore: wanted.only.is_empty(),
            held: true,
            ..Chosen::default()
        };
        // Each feature's place in the file, and whether it is one of the texts.
        let mut kept = Vec::new();
        let mut faults = Vec::new();
        for (&place, kind) in places.features.iter().zip(kinds) {
            if let Some(Kind::LeftOut(holds)) = kind {
                table
                    .notes
                    .extend(self.leave_out(&names, place, holds).map_err(|it| faults.push(it)));
                continue;
            }
            let is_text = *kind == Some(Kind::Categories);
            if is_text { &mut chosen.texts } else { &mut chosen.features }.push(place);
            kept.push((place, is_text));
        }
        Refusal::all(faults)?;
        if kept.is_empty() {
            return Err(no_features(&table.notes));
        }
        let categories = chosen.texts.iter().map(|_| Labels::default()).collect();
        let (found, group_numbers, groups) = Default::default();
        let mut texts = Texts { categories, found, group_numbers, groups };
        let mut reader = Reader::new(names, source, chosen, dialect)?;
        let is_open = tentative && kinds.contains(&None);
        let mut rows = Rows::new(&reader, MOST_CLASSES, wanted.truth.is_some());
        while let Some(good) = reader.advance()? {
            if is_open
                && reader
                    .row
                    .faults
                    .iter()
                    .any(|it| matches!(it, Fault::Text(..) | Fault::Mark(..)))
            {
                return Ok(None);
            } else if good {
                let added = rows.add(&reader, |value| value as f32);
                let added = added.and_then(|()| texts.add(&reader, wanted.group.is_some()));
                added
                    .or_else(|last| Refusal::all(reader.take_faults().into_iter().chain([last])))?;
            }
        }
        table.notes.extend(rows.finish(&reader)?);
        table.groups = wanted.group.as_ref().map(|_| std::mem::take(&mut texts.groups));
        let numbers = std::mem::take(&mut rows.table.values);
        table.set_labels(&reader, rows)?;
        table.set_values(numbers, &texts, &kept);

        let width = kept.len();
        let is_empty = |at: usize| table.values[at..].iter().step_by(width).all(|x| x.is_nan());
        let empty = (0..width).map(is_empty).collect_vec();
        for (&(place, _), _) in kept.iter().zip(&empty).filter(|(_, empty)| **empty) {
            table.notes.push(self.leave_out(&reader.names, place, "no values")?);
        }
        if empty.contains(&true) {
            drop_columns(&mut table.values, &empty);
            drop_columns(&mut table.categories, &empty);
            drop_columns(&mut kept, &empty);
        }
        if kept.is_empty() {
            return Err(no_features(&table.notes));
        }
        if texts.categories.is_empty()
            && !table.values.iter().fold(false, |any, x| any | x.is_nan())
        {
            table.categories.clear();
            let features = || kept.iter().map(|own| own.0);
            let whole =
                reader.names.groups.iter().find(|group| group.places.clone().eq(features()));
            table.shape = whole.map(|group| group.shape.clone()).filter(|shape| shape.len() > 1);
        }
        table.columns =
            kept.iter().map(|&(place, _)| reader.names.columns[place].clone()).collect();
        Ok(Some(table))
    }
}

fn no_features(notes: &[String]) -> Refusal {
    let why = String::from_iter(notes.iter().take(8).map(|note| format!("; {note}")));
    let problem = format!("has no column left to be a feature{why}");
    Refusal::new(problem, "Give it columns of numbers or categories beside the labels")
}

/// `rows` are one or more rows, with an entry for each of `dropped`.
fn drop_columns<T>(rows: &mut Vec<T>, dropped: &[bool]) {
    let mut dropped = dropped.iter().cycle();
    rows.retain(|_| dropped.next() == Some(&false));
}

/// The names in their sorted order, and where each of `labels` went.
fn sorted(labels: &Labels) -> (Vec<String>, Vec<usize>) {
    let order = labels.order();
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &class)| places[class] = place);
    (order.into_iter().map(|class| labels.classes[class].name()).collect(), places)
}

impl Labelled {
    /// Puts the numbers and the categories' codes side by side, in the order of `columns`.
    fn set_values(&mut self, numbers: Vec<f32>, texts: &Texts, columns: &[(usize, bool)]) {
        let (names, places): (Vec<_>, Vec<_>) = texts.categories.iter().map(sorted).unzip();
        let categories = names.into_iter().map(Categories::new).collect_vec();
        self.values = if categories.is_empty() {
            numbers
        } else {
            let code = |(&found, (own, places)): (&u16, (&Categories, &Vec<usize>))| {
                places.get(usize::from(found)).map_or(f32::NAN, |&place| own.codes()[place])
            };
            let mut codes =
                texts.found.iter().zip(categories.iter().zip(&places).cycle()).map(code);
            let mut numbers = numbers.into_iter();
            let next =
                |&(_, is_text): &(usize, bool)| if is_text { codes.next() } else { numbers.next() };
            let mut values = Vec::with_capacity(self.rows.len() * columns.len());
            values.extend(columns.iter().cycle().map_while(next));
            values
        };
        let mut categories = categories.into_iter();
        let own = |&(_, is_text): &(usize, bool)| {
            is_text.then(|| categories.next()).flatten().unwrap_or_default()
        };
        self.categories = columns.iter().map(own).collect();
    }

    fn set_labels(&mut self, reader: &Reader, rows: Rows<f32>) -> Parsed<()> {
        let Rows { table, numbers, truth, answers, truths, .. } = rows;
        let column = |label: usize| reader.names.describe(reader.chosen.labels[label]);
        let count = answers.classes.len();
        if count > FEW_CLASSES && 2 * count > numbers.len() {
            let problem =
                format!("{} has {count} different values in {} rows", column(0), numbers.len());
            return Err(not_classes(problem, &answers));
        }
        self.rows = numbers;
        self.notes.extend(answers.near_twins(&column(0), reader.dialect.caller));
        let places;
        (self.classes, places) = sorted(&answers);
        self.answers = table.labels.iter().map(|&class| places[usize::from(class)] as u8).collect();
        let Some(truth) = truth else { return Ok(()) };
        self.notes.extend(truths.notes(&column(1)));
        let place = |class: &Class| answers.find(&class.key).map_or(UNKNOWN, |at| places[at] as u8);
        let places = Vec::from_iter(truths.classes.iter().map(place));
        self.truth = Some(truth.iter().map(|&class| places[usize::from(class)]).collect());
        let unknown = truths.classes.iter().filter(|class| place(class) == UNKNOWN);
        let rows: usize = unknown.clone().map(Class::rows).sum();
        if rows > 0 {
            self.notes.push(format!(
                "{}: in {rows} of {} rows the true label is one that the big model never gave: {}",
                column(1),
                truth.len(),
                listed(unknown.map(|class| quoted(&class.name())))
            ));
        }
        Ok(())
    }
}
