//! A whole table, with its labels, to learn from.

use std::path::Path;

use super::header::Sought;
use super::input::Input;
use super::labels::Labels;
use super::message::{Parsed, Refusal, ignore_flag, listed, quoted};
use super::names::{Names, key};
use super::reader::{Chosen, Reader};
use super::{Dialect, MOST_CLASSES};
use crate::error::Result;

/// A true label that is none of the classes.
pub const UNKNOWN: u8 = u8::MAX;
/// Up to so many classes may have a single row each.
const FEW_CLASSES: usize = 20;

/// Columns by name. An array's name stands for all of its columns.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// The big model's answers.
    pub label: String,
    pub truth: Option<String>,
    pub ignore: Vec<String>,
    /// If not empty, just these features, in this order.
    pub only: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labelled {
    /// The features, as the file spells them, trimmed.
    pub columns: Vec<String>,
    /// For each name in `only`, how many of `columns` it gave.
    pub widths: Vec<usize>,
    /// `[row][column]`
    pub values: Vec<f32>,
    /// By value if all are numbers, and else by text.
    pub classes: Vec<String>,
    /// Places in `classes`.
    pub answers: Vec<u8>,
    /// Places in `classes`, or [`UNKNOWN`].
    pub truth: Option<Vec<u8>>,
    /// Each kept row's number among the file's rows of data, from 0.
    pub rows: Vec<u32>,
    /// A row's shape, if the features are one array of three or more dimensions.
    pub shape: Option<Vec<usize>>,
    /// Whatever was skipped, merged or guessed.
    pub notes: Vec<String>,
}

/// The path `-` is standard input.
pub fn load(path: &Path, dialect: &Dialect, wanted: &Wanted) -> Result<Labelled> {
    Input::open(path).and_then(|input| read(input, dialect, wanted)).map_err(|it| it.error(path))
}

pub(super) fn read(input: Input, dialect: &Dialect, wanted: &Wanted) -> Parsed<Labelled> {
    let named = [&wanted.label].into_iter().chain(&wanted.truth).chain(&wanted.ignore);
    let keys = named.chain(&wanted.only).map(|name| key(name)).collect();
    let (names, source) = input.source(dialect, &Sought { keys, key, complete: false })?;
    let mut table = Labelled::default();
    let chosen = choose(&names, wanted, &mut table)?;
    let mut reader = Reader::new(names, source, chosen, dialect.drop_bad_rows)?;

    let (mut answers, mut truths) = (Labels::default(), Labels::default());
    let mut truth = Vec::<u16>::new();
    while let Some(good) = reader.advance()? {
        if !good {
            continue;
        }
        let answer = answers.add(&reader.row.labels[0], MOST_CLASSES);
        let answer = answer.ok_or_else(|| too_many(&reader, 0, &answers))?;
        append(&mut table.answers, [answer as u8].into_iter())?;
        if let Some(label) = reader.row.labels.get(1) {
            let class = truths.add(label, u16::MAX.into());
            let class = class.ok_or_else(|| too_many(&reader, 1, &truths))?;
            append(&mut truth, [class as u16].into_iter())?;
        }
        append(&mut table.values, reader.row.values.iter().map(|&value| value as f32))?;
        append(&mut table.rows, [(reader.rows - 1) as u32].into_iter())?;
    }
    reader.check_any_kept()?;
    table.values.shrink_to_fit();
    table.notes.extend(reader.notes());
    let column = |label: usize| reader.names.describe(reader.chosen.labels[label]);
    check_classes(&answers, &column(0), &reader, table.rows.len())?;
    table.notes.extend(answers.notes(&column(0)));

    let mut places = vec![0; answers.classes.len()];
    for (place, class) in answers.order().into_iter().enumerate() {
        places[class] = place as u8;
        table.classes.push(answers.classes[class].name());
    }
    table.answers.iter_mut().for_each(|answer| *answer = places[usize::from(*answer)]);
    if wanted.truth.is_some() {
        table.notes.extend(truths.notes(&column(1)));
        let places =
            truths.classes.iter().map(|class| answers.find(&class.key).map(|at| places[at]));
        let places = Vec::from_iter(places.map(|place| place.unwrap_or(UNKNOWN)));
        table.truth = Some(truth.iter().map(|&class| places[usize::from(class)]).collect());
        let unknown = truths.classes.iter().zip(&places).filter(|(_, place)| **place == UNKNOWN);
        let rows: usize = unknown.clone().map(|(class, _)| class.rows()).sum();
        if rows > 0 {
            let (names, all) =
                (listed(unknown.map(|(class, _)| quoted(&class.name()))), truth.len());
            table.notes.push(format!(
                "{}: in {rows} of {all} rows the true label is one that the big model never gave: {names}",
                column(1)
            ));
        }
    }
    Ok(table)
}

/// Also fills in what `table` says of its columns.
fn choose(names: &Names, wanted: &Wanted, table: &mut Labelled) -> Parsed<Chosen> {
    let index = names.index();
    let labels = [&wanted.label].into_iter().chain(&wanted.truth).map(|name| index.one(name));
    let labels = labels.collect::<Parsed<Vec<_>>>()?;
    let mut free = vec![true; names.columns.len()];
    labels.iter().for_each(|&place| free[place] = false);
    for name in &wanted.ignore {
        index.all(name)?.into_iter().for_each(|place| free[place] = false);
    }
    let (mut features, can_ignore) = (Vec::new(), wanted.only.is_empty());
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
            return Err(Refusal::new(
                format!(
                    "{} is named as a feature, but is a label, ignored or named twice",
                    quoted(name)
                ),
                "Name each column once",
            ));
        }
        places.iter().for_each(|&place| free[place] = false);
        table.widths.push(places.len());
        features.extend(places);
    }
    for &place in &features {
        index.check_unique(place).map_err(|refusal| match can_ignore {
            true => {
                refusal.or_use(format!("{} to leave out both", ignore_flag(&names.columns[place])))
            }
            false => refusal,
        })?;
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

pub(super) fn append<T>(list: &mut Vec<T>, items: impl ExactSizeIterator<Item = T>) -> Parsed<()> {
    list.try_reserve(items.len()).map_err(|_| Refusal::no_memory())?;
    list.extend(items);
    Ok(())
}

fn not_classes(problem: String, labels: &Labels) -> Refusal {
    let like = match labels.classes.iter().all(|class| class.value.is_some()) {
        true => "a measurement or an id",
        false => "an id or free text",
    };
    Refusal::new(
        format!("{problem}, so it looks like {like}"),
        format!("Name a column of classes, or group the values into at most {MOST_CLASSES}"),
    )
}

fn too_many(reader: &Reader, label: usize, labels: &Labels) -> Refusal {
    let (cell, count) = (reader.cell(reader.chosen.labels[label]), labels.classes.len());
    not_classes(format!("{cell}: the column has over {count} different values"), labels)
}

fn check_classes(answers: &Labels, column: &str, reader: &Reader, rows: usize) -> Parsed<()> {
    let count = answers.classes.len();
    if count < 2 {
        let kept = if rows < reader.rows { ", in the rows that are not dropped" } else { "" };
        let problem = format!("{column} has only one class, {}{kept}", answers.listed());
        Err(Refusal::new(problem, "Give it rows of at least two classes"))
    } else if count > FEW_CLASSES && 2 * count > rows {
        Err(not_classes(format!("{column} has {count} different values in {rows} rows"), answers))
    } else {
        Ok(())
    }
}
