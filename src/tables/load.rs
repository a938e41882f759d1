//! A whole table, with its labels, to learn from: which of its columns are features, and which of its
//! rows belong together.
//!
//! A table of numbers is read once. At the first text among the features it is read twice more: to
//! tell each column's kind, and then for its values.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::choose::{Places, Wanted};
use super::dialect::{Dialect, Missing};
use super::groups::{Candidate, Keys};
use super::header::Sought;
use super::identifiers::{self, Finding};
use super::input::{Input, Origin};
use super::labelled::Labelled;
use super::loader::{Loaded, Loader, no_features};
use super::message::listed;
use super::names::key;
use super::reader::{NESTED, Opened, Stored};
use super::sparse::SparseRows;
use super::survey::{Kind, survey};
use crate::error::{Parsed, Refusal, Result};
use crate::note::NoteKind;
use crate::tables::copies::Links;

pub fn load(origin: Origin<'_>, dialect: &Dialect, wanted: &Wanted) -> Result<Labelled> {
    let table = Input::open(origin).and_then(|input| read(input, dialect, wanted));
    table.map_err(|refusal| refusal.error(origin.path()))
}

pub(super) fn read(input: Input, dialect: &Dialect, wanted: &Wanted) -> Parsed<Labelled> {
    let input = &mut input.repeatable();
    let (mut table, has_others, sparse) = read_columns(input, dialect, wanted)?;
    if has_others && wanted.group.is_none() {
        borrow_group(&mut table, input, dialect, wanted);
    }
    if !wanted.is_independent() {
        table.group_copies();
    }
    if let Some(sparse) = sparse {
        // Until here the table had the rows' sketches.
        let width = sparse.shape()[1];
        let rows = table.rows.iter().map(|&row| sparse.row(row as usize).iter().copied());
        table.sparse = Some(SparseRows::of(width, rows));
        (table.values, table.columns) = (Vec::new(), (0..width).map(|at| at.to_string()).collect());
    }
    Ok(table)
}

/// Where only some columns are features, the group may be among the others. What is wrong with
/// those does not matter.
fn borrow_group(table: &mut Labelled, input: &mut Input, dialect: &Dialect, wanted: &Wanted) {
    let lenient = Dialect { drop_bad_rows: true, missing: Some(Missing::Fill), ..dialect.clone() };
    let all = Wanted { only: Vec::new(), keep: wanted.only.clone(), ..wanted.clone() };
    let Ok((whole, ..)) = read_columns(input, &lenient, &all) else { return };
    let Some(groups) = whole.groups else { return };
    let by_row = HashMap::<_, _>::from_iter(whole.rows.iter().zip(groups));
    let keys = table.rows.iter().map(|row| by_row.get(row).ok_or(row));
    (table.groups, table.group) = (Some(Links::of_keys(keys).numbered()), whole.group);
    table.notes.extend(whole.notes.into_iter().filter(|note| note.kind == NoteKind::Grouped));
}

/// The kind of a column, if its name or its type tells it.
fn declared(
    (names, source): &Opened,
    places: &Places,
    place: usize,
    is_asked: bool,
) -> Option<Kind> {
    match source.stored(place) {
        _ if places.categorical.contains(&place) => Some(Kind::Categories),
        Stored::Dates => Some(Kind::LeftOut("dates or times".into())),
        Stored::Nested => Some(Kind::LeftOut(NESTED.into())),
        _ if names.indices.contains(&place) && !is_asked => {
            Some(Kind::Ids("a DataFrame's index".into()))
        }
        stored => stored.is_number().then_some(Kind::Numbers),
    }
}

/// Also says whether the table has columns that are neither labels nor features by name, and gives any sparse rows.
fn read_columns(
    input: &mut Input,
    dialect: &Dialect,
    wanted: &Wanted,
) -> Parsed<(Labelled, bool, Option<Arc<SparseRows>>)> {
    let sought =
        Sought { keys: wanted.names().map(|name| key(name)).collect(), key, complete: false };
    let labels = wanted.labels().cloned().collect_vec();
    let mut open = || input.labelled(dialect, &sought, &labels);
    let first = open()?;
    let sparse = first.1.sparse();
    if sparse.is_some()
        && ![&wanted.ignore, &wanted.categorical, &wanted.only].iter().all(|names| names.is_empty())
    {
        let problem = "is a sparse matrix, whose columns cannot be picked by name";
        return Err(Refusal::new(problem, "Give it only the columns to use, or make it dense"));
    }
    let places = &wanted.find(&first.0)?;
    let is_named = !wanted.only.is_empty();
    let has_others =
        is_named && places.labels.len() + places.features.len() < first.0.columns.len();
    let mut is_asked = vec![is_named || sparse.is_some(); first.0.columns.len()];
    places.kept.iter().for_each(|&place| is_asked[place] = true);
    let declared = |&place: &usize| declared(&first, places, place, is_asked[place]);
    let mut kinds = places.features.iter().map(declared).collect_vec();
    let loader = Loader { dialect, wanted, places };
    let mut outcome = match places.features.iter().any(|&place| first.1.stored(place).is_coded()) {
        true => None,
        false => loader.read(first, &kinds, true)?,
    };
    loop {
        if let Some(loaded) = outcome {
            let found = find_identifiers(&loaded, &is_asked);
            let codes = found.iter().filter(|found| found.1 == Finding::Codes);
            let codes = codes.map(|found| loaded.columns[found.0].place).collect_vec();
            if codes.is_empty() {
                return Ok((finish(&loader, loaded, &found, &is_asked)?, has_others, sparse));
            }
            for (place, kind) in places.features.iter().zip(&mut kinds) {
                *kind = codes.contains(place).then_some(Kind::Categories).or(kind.take());
            }
        } else {
            let unknown = places.features.iter().zip(&mut kinds).filter(|(_, kind)| kind.is_none());
            let (unknown, slots): (Vec<usize>, Vec<_>) = unknown.unzip();
            let surveyed = survey(open()?, &unknown, dialect)?;
            for (slot, place, kind) in itertools::izip!(slots, &unknown, surveyed) {
                let is_text = matches!(kind, Kind::Ids(_) | Kind::Dates(_));
                let is_kept = is_text && places.kept.contains(place);
                *slot = Some(if is_kept { Kind::Categories } else { kind });
            }
        }
        outcome = loader.read(open()?, &kinds, false)?;
    }
}

/// The pixels of an image are never ids.
fn find_identifiers(loaded: &Loaded, is_asked: &[bool]) -> Vec<(usize, Finding)> {
    let mut is_open = is_asked.iter().map(|asked| !asked).collect_vec();
    for image in loaded.names.groups.iter().filter(|group| group.shape.len() > 1) {
        is_open[image.places.clone()].fill(false);
    }
    let columns =
        loaded.columns.iter().positions(|column| !column.is_text && is_open[column.place]);
    let value = |column, row| loaded.value(column, row);
    identifiers::find(&loaded.table, &columns.collect_vec(), &value)
}

/// Leaves out the ids, the times, the big model's own scores and the empty columns, and chooses the group.
fn finish(
    loader: &Loader<'_>,
    mut loaded: Loaded,
    found: &[(usize, Finding)],
    is_asked: &[bool],
) -> Parsed<Labelled> {
    let Loader { wanted, places, .. } = *loader;
    let (rows, width) = (loaded.table.answers.len(), loaded.columns.len());
    let mut candidates = std::mem::take(&mut loaded.candidates);
    let mut dropped = vec![None; width];
    for &(column, finding) in found {
        let values = Vec::from_iter((0..rows).map(|row| loaded.value(column, row)));
        let example = values.iter().find(|value| !value.is_nan()).copied().unwrap_or_default();
        let name = loaded.table.columns[column].clone();
        let (holds, least_likeness) = match finding {
            Finding::Times => (Some("times"), Keys::MUCH_ALIKE),
            Finding::Ids | Finding::Codes => (Some("ids or times"), Keys::ALIKE),
            Finding::Shared => (None, Keys::ALIKE),
        };
        if let Some(holds) = holds {
            dropped[column] =
                Some((format!("numbers that look like {holds}, such as {example}"), true));
            loaded.table.identifiers.push(name.clone());
        }
        candidates.push(Candidate { name, keys: Keys::of_numbers(&values), least_likeness });
    }
    let Loaded { mut table, mut columns, names, .. } = loaded;
    for (at, (column, why)) in columns.iter().zip(&mut dropped).enumerate() {
        if table.values[at..].iter().step_by(width).all(|x| x.is_nan()) {
            *why = Some(("no values".into(), false));
        }
        if let Some((holds, can_keep)) = why {
            table.notes.push(loader.leave_out(&names, column.place, holds, *can_keep)?);
        }
    }
    if !places.unnamed.is_empty() {
        let unnamed = listed(places.unnamed.iter().map(|&place| names.describe(place)));
        let text = format!("{unnamed}: unnamed, as pandas' index is, and so no feature");
        table.notes.insert(0, NoteKind::Reading.says(text));
    }
    let mut dropped = dropped.iter().map(Option::is_some).collect_vec();
    let is_open =
        |&at: &usize| !(dropped[at] || columns[at].is_text || is_asked[columns[at].place]);
    let scores = table.take_scores(&(0..width).filter(is_open).collect_vec());
    scores.into_iter().for_each(|at| dropped[at] = true);
    if dropped.contains(&true) {
        drop_columns(&mut table.values, &dropped);
        drop_columns(&mut table.categories, &dropped);
        drop_columns(&mut table.columns, &dropped);
        drop_columns(&mut columns, &dropped);
    }
    if columns.is_empty() {
        return Err(no_features(&table.notes));
    }
    let has_gaps = table.values.iter().fold(false, |any, x| any | x.is_nan());
    if !has_gaps && columns.iter().all(|column| !column.is_text) {
        table.categories.clear();
        let features = || columns.iter().map(|column| column.place);
        let whole = names.groups.iter().find(|group| group.places.clone().eq(features()));
        table.shape = whole.map(|group| group.shape.clone()).filter(|shape| shape.len() > 1);
    }
    if wanted.group.is_none() {
        table.choose_group(candidates);
    }
    Ok(table)
}

/// `rows` are one or more rows, with an entry for each of `dropped`.
fn drop_columns<T>(rows: &mut Vec<T>, dropped: &[bool]) {
    let mut dropped = dropped.iter().cycle();
    rows.retain(|_| dropped.next() == Some(&false));
}
