//! A table whose labels are kept apart from its features: in a file of their own, or beside a sparse matrix.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::dialect::{Dialect, HeaderRow};
use super::header::Sought;
use super::message::{listed, quoted};
use super::names::{Names, key, same_name};
use super::reader::{Chosen, Fault, Opened, ParsedRow, Reader, Source, Stored};
use super::sparse::SparseRows;
use crate::error::{Parsed, Refusal};

/// Opens the labels' table anew.
pub type Open<'a> = &'a mut dyn FnMut(&Dialect, &Sought) -> Parsed<Opened>;

struct Column {
    name: String,
    stored: Stored,
    cells: Vec<String>,
}

/// Columns of text, held whole.
pub struct Labels {
    /// What messages call them.
    origin: String,
    columns: Vec<Column>,
}

fn read_whole((names, source): Opened, places: Vec<usize>) -> Parsed<Vec<Column>> {
    let column = |&place: &usize| Column {
        name: names.columns[place].clone(),
        stored: source.stored(place),
        cells: Vec::new(),
    };
    let mut columns = places.iter().map(column).collect_vec();
    let chosen = Chosen { ids: places, held: true, ..Chosen::default() };
    let mut reader = Reader::new(names, source, chosen, &Dialect::default())?;
    while let Some(is_good) = reader.advance()? {
        let cells =
            reader.row.ids.iter().map(|cell| if is_good { cell.clone() } else { String::new() });
        columns.iter_mut().zip(cells).for_each(|(column, cell)| column.cells.push(cell));
    }
    Ok(columns)
}

impl Labels {
    /// Those of the `wanted` columns that a table has. The first is the label.
    pub fn named(opened: Opened, wanted: &[String]) -> Parsed<Self> {
        let index = opened.0.index();
        let others = wanted.iter().skip(1).filter_map(|name| index.one(name).ok());
        let places =
            wanted.first().map(|label| index.one(label)).transpose()?.into_iter().chain(others);
        let places = places.unique().collect();
        Ok(Self { origin: "the labels".into(), columns: read_whole(opened, places)? })
    }

    /// The same of a file. Its only column is the label, whatever it is called. `rows` are the features', if known.
    pub fn of_file(
        path: &Path,
        open: Open<'_>,
        dialect: &Dialect,
        wanted: &[String],
        rows: Option<usize>,
    ) -> Parsed<Self> {
        let origin = path.display().to_string();
        let columns = Self::columns_of_file(open, dialect, wanted, rows);
        let named = |mut refusal: Refusal| {
            refusal.problem = format!("has its labels in {origin}: {}", refusal.problem);
            refusal
        };
        Ok(Self { columns: columns.map_err(named)?, origin })
    }

    fn columns_of_file(
        open: Open<'_>,
        dialect: &Dialect,
        wanted: &[String],
        rows: Option<usize>,
    ) -> Parsed<Vec<Column>> {
        let sought =
            &Sought { keys: wanted.iter().map(|name| key(name)).collect(), key, complete: false };
        let headed = Dialect { encoding: dialect.encoding, ..Dialect::default() };
        // A label may have spaces, so only a comma, a semicolon or a tab makes a second column.
        const MARKS: &[u8] = b",;\t";
        let bare = |delimiter| Dialect {
            header: HeaderRow::Absent,
            delimiter: Some(delimiter),
            ..headed.clone()
        };
        let widths: Vec<usize> = MARKS
            .iter()
            .map(|&mark| open(&bare(mark), sought).map(|(names, _)| names.columns.len()))
            .try_collect()?;
        let mut columns = if widths == [1; 3] {
            let opened = open(&bare(b'\t'), sought)?;
            let is_text = opened.1.stored(0) == Stored::Unknown;
            let mut columns = read_whole(opened, vec![0])?;
            // A spreadsheet may end every line with its delimiter.
            let filled = || columns[0].cells.iter().filter(|cell| !cell.is_empty());
            if let Some(&mark) = MARKS
                .iter()
                .find(|&&mark| is_text && filled().all(|cell| cell.ends_with(char::from(mark))))
            {
                columns = read_whole(open(&bare(mark), sought)?, vec![0])?;
            }
            let cells = &mut columns[0].cells;
            // If a name and every label are there, a blank line stands for no row.
            if rows.is_some_and(|rows| {
                cells.iter().filter(|cell| !cell.is_empty()).count() == rows + 1
            }) {
                cells.retain(|cell| !cell.is_empty());
            }
            let is_name = rows
                .map_or_else(|| !cells[1..].contains(&cells[0]), |rows| cells.len() == rows + 1);
            cells.drain(..usize::from(is_text && (is_name || same_name(&cells[0], &wanted[0]))));
            columns
        } else {
            // pandas writes no name over its index, so a Series' header looks like a title.
            let is_series = |(names, _): &Opened| names.columns.len() == 2 && names.is_unnamed(0);
            let mark = MARKS[widths.iter().position_max().unwrap_or(0)];
            let series = open(&Dialect { header: HeaderRow::At(1), ..bare(mark) }, sought);
            let opened = series.ok().filter(is_series).map_or_else(|| open(&headed, sought), Ok)?;
            let names = &opened.0;
            match (0..names.columns.len()).filter(|&at| !names.is_unnamed(at)).collect_vec() {
                only if only.len() == 1 => read_whole(opened, only)?,
                _ if names.index().all(&wanted[0]).is_ok() => {
                    return Ok(Self::named(opened, wanted)?.columns);
                }
                _ => {
                    let problem = format!(
                        "it has the columns {}",
                        listed(names.columns.iter().map(|name| quoted(name)))
                    );
                    return Err(Refusal::new(problem, "Save the labels alone")
                        .or_use("--label to name their column"));
                }
            }
        };
        columns[0].name.clone_from(&wanted[0]);
        Ok(columns)
    }

    /// The features' table with these columns after its own.
    pub fn beside(self, (mut names, source): Opened) -> Parsed<Opened> {
        let first = names.columns.len();
        names.columns.extend(self.columns.iter().map(|column| column.name.clone()));
        let (chosen, row) = Default::default();
        let both = Beside { labels: self, source, first, chosen, row, done: 0 };
        both.source
            .rows()
            .filter(|&rows| rows != both.count())
            .map_or(Ok(()), |rows| Err(both.mismatch(rows)))?;
        Ok((names, Box::new(both)))
    }
}

struct Beside {
    labels: Labels,
    source: Box<dyn Source>,
    /// The place of the first of the labels' columns.
    first: usize,
    /// What is read of the features' own table.
    chosen: Chosen,
    row: ParsedRow,
    done: usize,
}

impl Beside {
    fn count(&self) -> usize {
        self.labels.columns.first().map_or(0, |column| column.cells.len())
    }

    fn mismatch(&self, rows: impl std::fmt::Display) -> Refusal {
        let problem = format!("has {rows} rows, and {} {}", self.labels.origin, self.count());
        Refusal::new(
            problem,
            "Give one label for each row, in the same order, under at most one line of names",
        )
    }
}

impl Source for Beside {
    fn stored(&self, place: usize) -> Stored {
        place
            .checked_sub(self.first)
            .map_or_else(|| self.source.stored(place), |at| self.labels.columns[at].stored)
    }

    fn can_read(&self, place: usize, _: usize) -> bool {
        place >= self.first || self.source.can_read(place, place)
    }

    fn sparse(&self) -> Option<Arc<SparseRows>> {
        self.source.sparse()
    }

    fn prepare(&mut self, names: &Names, chosen: &Chosen) -> Parsed<()> {
        if let Some(&place) =
            chosen.features.iter().chain(&chosen.texts).find(|&&place| place >= self.first)
        {
            let problem = format!(
                "lacks the feature {}, which only {} has",
                quoted(&names.columns[place]),
                self.labels.origin
            );
            return Err(Refusal::new(problem, "Put it among the features"));
        }
        let inner =
            |places: &[usize]| places.iter().copied().filter(|&place| place < self.first).collect();
        self.chosen =
            Chosen { labels: inner(&chosen.labels), ids: inner(&chosen.ids), ..chosen.clone() };
        self.row = ParsedRow::new(&self.chosen);
        self.source.prepare(names, &self.chosen)
    }

    fn next(&mut self, names: &Names, chosen: &Chosen, row: &mut ParsedRow) -> Parsed<bool> {
        if !self.source.next(names, &self.chosen, &mut self.row)? {
            return if self.done == self.count() {
                Ok(false)
            } else {
                Err(self.mismatch(self.done))
            };
        }
        row.faults.append(&mut self.row.faults);
        if matches!(row.faults[..], [Fault::Blank]) {
            return Ok(true);
        } else if self.done == self.count() {
            return Err(self.mismatch(format_args!("over {}", self.done)));
        }
        row.values.copy_from_slice(&self.row.values);
        let mut inner = self.row.strings(&self.chosen).map(|(cell, _)| &*cell);
        for (cell, place) in row.strings(chosen) {
            let outer =
                place.checked_sub(self.first).map(|at| &self.labels.columns[at].cells[self.done]);
            outer.or_else(|| inner.next()).into_iter().for_each(|text| cell.clone_from(text));
        }
        self.done += 1;
        Ok(true)
    }

    fn line(&self) -> Option<u64> {
        self.source.line()
    }

    fn notes(&self) -> Vec<String> {
        self.source.notes()
    }
}
