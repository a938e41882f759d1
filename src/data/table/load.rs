//! A whole table, with its labels, to learn from.

use std::path::Path;

use super::dialect::Dialect;
use super::header::Sought;
use super::input::Input;
use super::labels::Class;
use super::limits::MOST_CLASSES;
use super::message::{listed, or_ignore, quoted, table_error};
use super::names::{Names, key};
use super::reader::{Chosen, Reader};
use super::rows::{Rows, not_classes};
use crate::error::{Parsed, Refusal, Result};

/// A true label that is none of the classes.
pub const UNKNOWN: u8 = u8::MAX;
/// Up to so many classes may have a single row each.
const FEW_CLASSES: usize = 20;

/// The columns to read, by name. An array's name stands for all of its columns.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// This column holds the big model's answers.
    pub label: String,
    pub truth: Option<String>,
    pub ignore: Vec<String>,
    /// If this is not empty, only these features are read, in this order.
    pub only: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labelled {
    /// The features, as the file spells them, trimmed.
    pub columns: Vec<String>,
    /// Each name in `only` gave so many of `columns`.
    pub widths: Vec<usize>,
    /// `[row][column]`
    pub values: Vec<f32>,
    /// The classes are sorted by value if all are numbers, and else by text.
    pub classes: Vec<String>,
    /// Each row's answer is an index into `classes`.
    pub answers: Vec<u8>,
    /// Each row's true label is an index into `classes`, or [`UNKNOWN`].
    pub truth: Option<Vec<u8>>,
    /// Each kept row's number among the file's rows of data, from 0.
    pub rows: Vec<u32>,
    /// A row's shape, if the features are one array of three or more dimensions.
    pub shape: Option<Vec<usize>>,
    /// The notes say what was skipped, merged or guessed.
    pub notes: Vec<String>,
}

/// Reads a whole table. The path `-` is standard input.
pub fn load(path: &Path, dialect: &Dialect, wanted: &Wanted) -> Result<Labelled> {
    let table = Input::open(path).and_then(|input| read(input, dialect, wanted));
    table.map_err(|refusal| table_error(refusal, path, dialect.caller))
}

pub(super) fn read(input: Input, dialect: &Dialect, wanted: &Wanted) -> Parsed<Labelled> {
    let named = [&wanted.label].into_iter().chain(&wanted.truth).chain(&wanted.ignore);
    let keys = named.chain(&wanted.only).map(|name| key(name)).collect();
    let (names, source) = input.source(dialect, &Sought { keys, key, complete: false })?;
    let mut table = Labelled::default();
    let chosen = choose(&names, wanted, &mut table)?;
    let mut reader = Reader::new(names, source, chosen, dialect)?;

    let Rows { table: read, numbers, truth, answers, truths, notes } =
        Rows::read(&mut reader, MOST_CLASSES, |value| value as f32)?;
    let column = |label: usize| reader.names.describe(reader.chosen.labels[label]);
    let count = answers.classes.len();
    if count > FEW_CLASSES && 2 * count > numbers.len() {
        let problem =
            format!("{} has {count} different values in {} rows", column(0), numbers.len());
        return Err(not_classes(problem, &answers));
    }
    table.values = read.values;
    table.rows = numbers;
    table.notes.extend(notes);

    let mut places = vec![0; answers.classes.len()];
    for (place, class) in answers.order().into_iter().enumerate() {
        places[class] = place as u8;
        table.classes.push(answers.classes[class].name());
    }
    table.answers = read.labels.iter().map(|&class| places[usize::from(class)]).collect();
    if wanted.truth.is_some() {
        table.notes.extend(truths.notes(&column(1)));
        let place = |class: &Class| answers.find(&class.key).map_or(UNKNOWN, |at| places[at]);
        let places = Vec::from_iter(truths.classes.iter().map(place));
        table.truth = Some(truth.iter().map(|&class| places[usize::from(class)]).collect());
        let unknown = truths.classes.iter().filter(|class| place(class) == UNKNOWN);
        let rows: usize = unknown.clone().map(Class::rows).sum();
        if rows > 0 {
            table.notes.push(format!(
                "{}: in {rows} of {} rows the true label is one that the big model never gave: {}",
                column(1),
                truth.len(),
                listed(unknown.map(|class| quoted(&class.name())))
            ));
        }
    }
    Ok(table)
}

/// Finds the wanted columns, and fills in what `table` says of its columns.
fn choose(names: &Names, wanted: &Wanted, table: &mut Labelled) -> Parsed<Chosen> {
    let index = names.index();
    let labels = [&wanted.label].into_iter().chain(&wanted.truth).map(|name| index.one(name));
    let labels = labels.collect::<Parsed<Vec<_>>>()?;
    let mut free = vec![true; names.columns.len()];
    labels.iter().for_each(|&place| free[place] = false);
    for name in &wanted.ignore {
        index.all(name)?.into_iter().for_each(|place| free[place] = false);
    }
    let mut features = Vec::new();
    let can_ignore = wanted.only.is_empty();
    if wanted.only.is_empty() {
        let unnamed: Vec<_>;
        (unnamed, features) = (0..free.len())
            .filter(|&place| free[place])
            .partition(|&place| names.is_unnamed(place));
        if !unnamed.is_empty() {
            let unnamed = listed(unnamed.into_iter().map(|place| names.describe(place)));
            table.notes.push(format!("{unnamed}: unnamed, as pandas' index is, and so no feature"));
        }
    }
    for name in &wanted.only {
        let places = Vec::from_iter(index.all(name)?.into_iter().filter(|&place| free[place]));
        if places.is_empty() {
            let name = quoted(name);
            let problem =
                format!("{name} is named as a feature, but is a label, ignored or named twice");
            return Err(Refusal::new(problem, "Name each column once"));
        }
        places.iter().for_each(|&place| free[place] = false);
        table.widths.push(places.len());
        features.extend(places);
    }
    for &place in &features {
        let advise = |refusal| or_ignore(refusal, &names.columns[place], " to leave out both");
        index.check_unique(place).map_err(|it| if can_ignore { advise(it) } else { it })?;
    }
    if features.is_empty() {
        let problem = "has no column left to be a feature";
        return Err(Refusal::new(problem, "Give it columns of numbers beside the labels"));
    }
    table.columns = features.iter().map(|&place| names.columns[place].clone()).collect();
    let whole = names.groups.iter().find(|group| group.places.clone().eq(features.iter().copied()));
    table.shape = whole.map(|group| group.shape.clone()).filter(|shape| shape.len() > 1);
    Ok(Chosen { features, labels, can_ignore, held: true })
}
