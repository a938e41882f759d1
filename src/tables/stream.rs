//! A table a row at a time, to apply a policy to.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::categories::Categories;
use super::dialect::Dialect;
use super::header::Sought;
use super::input::{Input, Origin};
use super::limits::MOST_COLUMNS;
use super::message::quoted;
use super::names::key;
use super::reader::{Chosen, Reader};
use super::sparse::{Row, SparseRows};
use crate::error::{Parsed, Refusal, Result};
use crate::note::{Note, NoteKind};

/// What each row must have.
#[derive(Default)]
pub struct Layout<'a> {
    pub columns: &'a [String],
    /// For each column: its categories, and whether the policy can fill it. It is empty for a
    /// policy of plain numbers, for which a missing value makes a bad row by default.
    pub encoding: Vec<(&'a Categories, bool)>,
    /// The columns that the policy looks at, in their order. If it is empty, all.
    pub read: Vec<usize>,
    /// Further columns, which are read as labels.
    pub labels: &'a [String],
    /// A column of ids, which is read if the table has it.
    pub id: Option<&'a str>,
    /// If the table has this column, only the rows that it marks with 1 are read.
    pub marker: Option<&'a str>,
}

/// A good row.
#[derive(Clone, Copy)]
pub struct Streamed<'a> {
    /// They are in the order of the layout's columns. A missing one is NaN.
    pub values: Row<'a>,
    pub labels: &'a [String],
    pub id: Option<&'a str>,
}

/// Gives `each` every row, or `None` for one that is dropped, blank or unmarked. Returns the notes.
pub fn stream(
    origin: Origin<'_>,
    dialect: &Dialect,
    layout: &Layout<'_>,
    each: &mut dyn FnMut(Option<Streamed<'_>>) -> Result<()>,
) -> Result<Vec<Note>> {
    let input = Input::open(origin).map_err(|it| it.error(origin.path()))?;
    read(origin.path(), input, dialect, layout, each)
}

pub(super) fn read(
    path: &Path,
    input: Input,
    dialect: &Dialect,
    layout: &Layout<'_>,
    each: &mut dyn FnMut(Option<Streamed<'_>>) -> Result<()>,
) -> Result<Vec<Note>> {
    let error = |refusal: Refusal| refusal.error(path);
    let (mut reader, sparse, mut notes) = open(input, dialect, layout).map_err(error)?;
    let (texts, numbers): (Vec<_>, Vec<_>) =
        (0..layout.columns.len()).partition(|&at| layout.is_text(at));
    let unfilled = (0..layout.columns.len()).filter(|&at| {
        layout.is_read(at) && layout.encoding.get(at).is_none_or(|(_, fills)| !fills)
    });
    let unfilled = unfilled.filter(|_| reader.chosen.fills && sparse.is_none()).collect_vec();
    let has_id = reader.chosen.ids.len() > usize::from(reader.chosen.marker.is_some());
    let mut values = vec![0.0; layout.columns.len()];
    // For each column, how many rows had what training never saw, and the first of those.
    let mut unseen = BTreeMap::<usize, (usize, String)>::new();
    while let Some(good) = reader.advance().map_err(error)? {
        if good && sparse.is_none() {
            for (&at, &value) in numbers.iter().zip(&reader.row.values) {
                values[at] = value as f32;
            }
            for (&at, text) in texts.iter().zip(&reader.row.texts) {
                values[at] = layout.encoding[at].0.code(text);
                if values[at] == Categories::UNKNOWN && layout.is_read(at) {
                    unseen.entry(at).or_insert_with(|| (0, quoted(text))).0 += 1;
                }
            }
            for &at in unfilled.iter().filter(|&&at| values[at].is_nan()) {
                unseen.entry(at).or_insert_with(|| (0, "a missing value".into())).0 += 1;
            }
        }
        let id = reader.row.ids.first().filter(|_| has_id).map(String::as_str);
        let values = sparse
            .as_ref()
            .map_or(Row::Dense(&values), |all| Row::Sparse(all.row(reader.rows - 1)));
        each(good.then_some(Streamed { values, labels: &reader.row.labels, id }))?;
    }
    if let Some(marker) = reader.chosen.marker {
        let column = reader.names.describe(reader.chosen.ids[marker]);
        let (marked, all) = (reader.rows - reader.skipped, reader.rows);
        if marked == 0 {
            let problem = format!("{column} marks none of its {all} rows as the random sample");
            return Err(error(Refusal::new(problem, "Give it rows that have 1 there")));
        }
        let text = format!("only the {marked} of {all} rows that {column} marks are used");
        notes.push(NoteKind::Reading.says(text));
    }
    notes.extend(reader.notes());
    notes.extend(unseen.into_iter().take(8).map(|(at, (rows, first))| {
        let (name, all) = (quoted(&layout.columns[at]), reader.rows);
        NoteKind::Unseen.says(format!("column {name}: {rows} of {all} rows have what training never saw, such as {first}, which makes the policy defer"))
    }));
    Ok(notes)
}

impl Layout<'_> {
    fn is_read(&self, column: usize) -> bool {
        self.read.is_empty() || self.read.binary_search(&column).is_ok()
    }

    fn is_text(&self, column: usize) -> bool {
        self.encoding.get(column).is_some_and(|(categories, _)| !categories.names().is_empty())
    }
}

/// If the table is a sparse matrix, the reader has only its labels.
fn open(
    mut input: Input,
    dialect: &Dialect,
    layout: &Layout<'_>,
) -> Parsed<(Reader, Option<Arc<SparseRows>>, Vec<Note>)> {
    let Layout { columns, labels, .. } = *layout;
    let keys = columns.iter().take(MOST_COLUMNS).chain(labels).map(|name| key(name)).collect();
    let beside = labels.iter().map(String::as_str).chain(layout.id).map(String::from).collect_vec();
    let (names, source) =
        input.labelled(dialect, &Sought { keys, key, complete: true }, &beside)?;
    let sparse = source.sparse();
    if let Some(width) =
        sparse.as_ref().map(|rows| rows.shape()[1]).filter(|&width| width != columns.len())
    {
        let problem = format!("has {width} columns, and the policy takes {}", columns.len());
        return Err(Refusal::new(
            problem,
            "Make its rows as those that the policy was fitted to were made",
        ));
    }
    let columns = if sparse.is_some() { &[] } else { columns };
    let index = names.index();
    let find = |wanted: &[String]| -> (Vec<_>, Vec<_>) {
        wanted.iter().map(|name| index.one(name)).partition_result()
    };
    let (labels, unlabelled) = find(labels);
    let (mut places, mut faults) = find(columns);
    let [id, marker] = [layout.id, layout.marker].map(|name| index.one(name?).ok());
    let marker = marker.filter(|place| !places.contains(place) && !labels.contains(place));
    let ids = Vec::from_iter(id.into_iter().chain(marker));
    let mut notes = Vec::new();
    if names.made_up && !faults.is_empty() {
        places = (0..names.columns.len())
            .filter(|at| !labels.contains(at) && !ids.contains(at))
            .collect();
        let [needed, width] = [columns.len(), places.len()];
        faults.truncate(usize::from(needed != width));
        for first in &mut faults {
            first.problem += &format!("; to be taken in order they must be {needed}, not {width}");
        }
        notes.push(NoteKind::Reading.says("the columns have no names, and are taken in order"));
    }
    Refusal::all(faults.into_iter().chain(unlabelled))?;
    let fills = dialect.fills(!layout.encoding.is_empty());
    let mut chosen =
        Chosen { labels, marker: marker.map(|_| ids.len() - 1), ids, fills, ..Chosen::default() };
    for (at, place) in places.into_iter().enumerate() {
        if layout.is_text(at) { &mut chosen.texts } else { &mut chosen.features }.push(place);
    }
    Ok((Reader::new(names, source, chosen, dialect)?, sparse, notes))
}
