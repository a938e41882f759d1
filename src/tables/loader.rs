//! One pass over a table whose columns have been given their kinds.

use std::collections::HashMap;

use itertools::Itertools;

use super::categories::{Categories, is_missing};
use super::choose::{Places, Wanted};
use super::dialect::Dialect;
use super::groups::{Candidate, Keys, id_key};
use super::labelled::{Labelled, UNKNOWN};
use super::labels::{Class, Labels};
use super::limits::{MOST_CATEGORIES, MOST_CLASSES};
use super::message::{as_argument, listed, or_ignore, quoted};
use super::names::{Names, is_named_as_id};
use super::reader::{Cause, Chosen, Fault, Opened, Reader, Stored};
use super::rows::{Rows, append, not_classes};
use super::spelling::ClassType;
use super::survey::Kind;
use crate::caller;
use crate::error::{Parsed, Refusal};
use crate::note::{Note, NoteKind};
use crate::tables::copies::Links;

/// Up to so many classes may have a single row each.
const FEW_CLASSES: usize = 20;
/// From here on, f32 lacks some whole numbers.
const LARGE: f64 = 16_777_216.0;
/// So many columns of such numbers keep all of their digits, in case they are ids.
const MOST_EXACT: usize = 16;

#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub dialect: &'a Dialect,
    pub wanted: &'a Wanted,
    pub places: &'a Places,
}

/// A column that was read as a feature.
pub struct Column {
    /// Its place in the file.
    pub place: usize,
    pub is_text: bool,
    /// Its values with all of their digits, or none if f32 has those that matter.
    exact: Vec<f64>,
}

/// A table that may still have ids among its features.
pub struct Loaded {
    pub table: Labelled,
    pub names: Names,
    pub columns: Vec<Column>,
    /// The columns of text that were left out as ids.
    pub candidates: Vec<Candidate>,
}

impl Loaded {
    pub fn value(&self, column: usize, row: usize) -> f64 {
        let rounded = || self.table.values[row * self.columns.len() + column].into();
        self.columns[column].exact.get(row).copied().unwrap_or_else(rounded)
    }
}

/// What is kept of each row beside its numbers and its labels.
#[derive(Default)]
struct Extras {
    categories: Vec<Labels>,
    /// `[row][column]`: the order in which its category first appeared, or [`Self::MISSING`].
    found: Vec<u16>,
    groups: Vec<u64>,
    ids: Vec<Keys>,
    /// By their places among the numbers.
    exact: HashMap<usize, Vec<f64>>,
}

impl Extras {
    const MISSING: u16 = u16::MAX;

    /// `numbers` has this row too.
    fn add(&mut self, reader: &Reader, numbers: &[f32], has_group: bool) -> Parsed<()> {
        let cells = reader.row.texts.iter().zip(&reader.chosen.texts);
        for (known, (text, &place)) in self.categories.iter_mut().zip(cells) {
            let found = is_missing(text).then_some(Self::MISSING.into());
            let found = found.or_else(|| known.add(text, MOST_CATEGORIES));
            let found = found.ok_or_else(|| {
                let cell = reader.cell(place);
                let problem = format!("{cell}: the column has over {MOST_CATEGORIES} categories");
                let refusal = Refusal::new(problem, "Merge the rare ones");
                or_ignore(refusal, &reader.names.columns[place], "")
            })?;
            append(&mut self.found, [found as u16])?;
        }
        let group = reader.row.labels.last().filter(|_| has_group);
        append(&mut self.groups, group.map(|id| id_key(id)))?;
        self.ids.iter_mut().zip(&reader.row.ids).for_each(|(keys, id)| keys.push(id));
        let values = &reader.row.values;
        if self.exact.len() < MOST_EXACT
            && values.iter().fold(false, |any, x| any | (x.abs() >= LARGE))
        {
            let earlier = &numbers[..numbers.len() - values.len()];
            for at in values.iter().positions(|x| x.abs() >= LARGE).take(MOST_EXACT) {
                let column = earlier.iter().skip(at).step_by(values.len());
                self.exact.entry(at).or_insert_with(|| column.map(|&x| x.into()).collect());
            }
        }
        self.exact.iter_mut().try_for_each(|(&at, column)| Ok(append(column, [values[at]])?))
    }
}

impl Loader<'_> {
    /// Notes a column that is left out. One that was asked for by name is refused.
    pub fn leave_out(
        &self,
        names: &Names,
        place: usize,
        holds: &str,
        can_keep: bool,
    ) -> Parsed<Note> {
        let problem = format!("{} holds {holds}", names.describe(place));
        let name = as_argument(&names.columns[place]);
        if !self.wanted.only.is_empty() {
            let refusal = Refusal::new(problem, "Leave it out of the sensors");
            return Err(refusal.or_use(format!("--categorical {name}")));
        }
        let keep = caller::choose(format!("--keep {name}"), "`keep`".into());
        let advice =
            if can_keep { format!("; if it is a feature, use {keep}") } else { String::new() };
        // Nobody takes an index for a feature.
        let kind =
            if names.indices.contains(&place) { NoteKind::Reading } else { NoteKind::LeftOut };
        Ok(kind.says(format!("{problem}, and is left out{advice}")))
    }

    /// A column of no known kind is read as numbers. If that is `tentative`, text in it gives `None`.
    pub fn read(
        &self,
        (names, source): Opened,
        kinds: &[Option<Kind>],
        tentative: bool,
    ) -> Parsed<Option<Loaded>> {
        let Self { dialect, wanted, places } = *self;
        let mut table = Labelled { widths: places.widths.clone(), ..Labelled::default() };
        let mut chosen = Chosen {
            labels: places.labels.clone(),
            fills: dialect.fills(true),
            can_ignore: wanted.only.is_empty(),
            held: true,
            ..Chosen::default()
        };
        let mut columns = Vec::new();
        let mut faults = Vec::new();
        for (&place, kind) in places.features.iter().zip(kinds) {
            if let Some(kind @ (Kind::LeftOut(holds) | Kind::Ids(holds) | Kind::Dates(holds))) =
                kind
            {
                let note = self.leave_out(&names, place, holds, !matches!(kind, Kind::LeftOut(_)));
                table.notes.extend(note.map_err(|refusal| faults.push(refusal)));
                let may_group = matches!(kind, Kind::Ids(_)) && wanted.group.is_none();
                chosen.ids.extend(may_group.then_some(place));
                continue;
            }
            let is_text = *kind == Some(Kind::Categories);
            if is_text { &mut chosen.texts } else { &mut chosen.features }.push(place);
            columns.push(Column { place, is_text, exact: Vec::new() });
        }
        Refusal::all(faults)?;
        // To say that an id is no feature is not to say that its rows are independent.
        let may_group = |&&place: &&usize| {
            wanted.group.is_none()
                && is_named_as_id(&names.columns[place])
                && source.can_read(place, places.labels[0])
        };
        chosen.ids.extend(places.ignored.iter().filter(may_group));
        if columns.is_empty() {
            return Err(no_features(&table.notes));
        }
        let mut extras = Extras {
            categories: chosen.texts.iter().map(|_| Labels::default()).collect(),
            ids: chosen.ids.iter().map(|_| Keys::default()).collect(),
            ..Extras::default()
        };
        let stored = source.stored(places.labels[0]);
        let mut reader = Reader::new(names, source, chosen, dialect)?;
        let is_open = tentative && kinds.contains(&None);
        let has_group = wanted.group_column().is_some();
        let mut rows = Rows::new(&reader, MOST_CLASSES, wanted.truth.is_some());
        while let Some(good) = reader.advance()? {
            let is_text =
                |fault: &Fault| matches!(fault, Fault::Cell(_, Cause::Text | Cause::Mark, _));
            if is_open && reader.row.faults.iter().any(is_text) {
                return Ok(None);
            } else if good {
                let added = rows.add(&reader, |value| value as f32);
                let added = added.and_then(|()| extras.add(&reader, &rows.table.values, has_group));
                added
                    .or_else(|last| Refusal::all(reader.take_faults().into_iter().chain([last])))?;
            }
        }
        table.notes.extend(rows.finish(&reader)?);
        let numbers = std::mem::take(&mut rows.table.values);
        table.set_labels(&reader, rows, stored)?;
        table.set_values(numbers, &extras, &columns);

        let Reader { names, chosen, .. } = reader;
        let name = |place: usize| names.columns[place].clone();
        table.columns = columns.iter().map(|column| name(column.place)).collect();
        if has_group {
            table.group = chosen.labels.last().copied().map(name);
            table.groups = Some(Links::of_keys(extras.groups.iter()).numbered());
        }
        for (categories, &place) in extras.categories.iter().zip(&chosen.texts) {
            table.notes.extend(categories.near_twins(&names.describe(place), false));
        }
        for (at, column) in columns.iter_mut().filter(|column| !column.is_text).enumerate() {
            column.exact = extras.exact.remove(&at).unwrap_or_default();
        }
        let least_likeness = Keys::ALIKE;
        let candidate = |(keys, &place)| Candidate { name: name(place), keys, least_likeness };
        let candidates = extras.ids.into_iter().zip(&chosen.ids).map(candidate).collect();
        Ok(Some(Loaded { table, names, columns, candidates }))
    }
}

pub fn no_features(notes: &[Note]) -> Refusal {
    let why = String::from_iter(notes.iter().take(8).map(|note| format!("; {}", note.text)));
    let problem = format!("has no column left to be a feature{why}");
    Refusal::new(problem, "Give it columns of numbers or categories beside the labels")
}

/// The names in their sorted order, and where each of `labels` went.
fn sorted(labels: &Labels) -> (Vec<String>, Vec<usize>) {
    let order = labels.order();
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &class)| places[class] = place);
    (order.into_iter().map(|class| labels.classes[class].name.clone()).collect(), places)
}

impl Labelled {
    /// Puts the numbers and the categories' codes side by side, in the order of `columns`.
    fn set_values(&mut self, numbers: Vec<f32>, extras: &Extras, columns: &[Column]) {
        let (names, places): (Vec<_>, Vec<_>) = extras.categories.iter().map(sorted).unzip();
        let categories = names.into_iter().map(Categories::new).collect_vec();
        self.values = if categories.is_empty() {
            numbers
        } else {
            let code = |(&found, (known, places)): (&u16, (&Categories, &Vec<usize>))| {
                places.get(usize::from(found)).map_or(f32::NAN, |&place| known.codes()[place])
            };
            let mut codes =
                extras.found.iter().zip(categories.iter().zip(&places).cycle()).map(code);
            let mut numbers = numbers.into_iter();
            let next = |column: &Column| if column.is_text { codes.next() } else { numbers.next() };
            let mut values = Vec::with_capacity(self.rows.len() * columns.len());
            values.extend(columns.iter().cycle().map_while(next));
            values
        };
        let mut categories = categories.into_iter();
        let of_column = |column: &Column| {
            column.is_text.then(|| categories.next()).flatten().unwrap_or_default()
        };
        self.categories = columns.iter().map(of_column).collect();
    }

    fn set_labels(&mut self, reader: &Reader, rows: Rows<f32>, stored: Stored) -> Parsed<()> {
        let Rows { table, numbers, truth, answers, truths, .. } = rows;
        let column = |label: usize| reader.names.describe(reader.chosen.labels[label]);
        let count = answers.classes.len();
        if count > FEW_CLASSES && 2 * count > numbers.len() {
            let problem =
                format!("{} has {count} different values in {} rows", column(0), numbers.len());
            return Err(not_classes(problem, &answers));
        }
        (self.rows, self.file_rows) = (numbers, reader.rows);
        self.notes.extend(answers.near_twins(&column(0), true));
        let places;
        (self.classes, places) = sorted(&answers);
        self.class_type = match stored {
            Stored::Text | Stored::Dates => ClassType::Text,
            Stored::Floats | Stored::FloatCodes if ClassType::Float.fits(&self.classes) => {
                ClassType::Float
            }
            _ => ClassType::of(&self.classes),
        };
        self.answers =
            table.labels.iter().map(|&class| places[usize::from(class)] as u16).collect();
        let Some(truth) = truth else { return Ok(()) };
        self.notes.extend(truths.notes(&column(1)));
        let known = Categories::new(self.classes.clone());
        let place = |class: &Class| known.find_class(&class.name).map_or(UNKNOWN, |at| at as u16);
        let places = Vec::from_iter(truths.classes.iter().map(place));
        self.truth = Some(truth.iter().map(|&class| places[usize::from(class)]).collect());
        let unknown = truths.classes.iter().filter(|class| place(class) == UNKNOWN);
        let rows: usize = unknown.clone().map(|class| class.rows).sum();
        if rows > 0 {
            self.notes.push(NoteKind::Reading.says(format!(
                "{}: in {rows} of {} rows the true label is one that the big model never gave: {}",
                column(1),
                truth.len(),
                listed(unknown.map(|class| quoted(&class.name)))
            )));
        }
        Ok(())
    }
}
