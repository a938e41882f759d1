//! The rows of a table that comes in batches of Arrow's arrays.

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use itertools::Itertools;

use super::arrow::{self, Cell};
use super::dialect::{Decimal, Dialect};
use super::limits::{MOST_COLUMNS, too_large};
use super::names::{Group, Names, trimmed};
use super::number::Numbers;
use super::reader::{Chosen, NESTED, Opened, ParsedRow, Source, Stored};
use crate::error::{Parsed, Refusal};

/// A batch has about so many cells, so that it stays in the cache.
const BATCH_CELLS: usize = 16_384;

/// A column of the batches. One of lists gives the table a column for each of a row's values.
pub struct Field {
    pub name: String,
    pub stored: Stored,
    /// It is empty for single values.
    pub shape: Vec<usize>,
    pub is_index: bool,
}

impl Field {
    pub fn new(name: &str, kind: &DataType, shape: Option<Vec<usize>>, is_index: bool) -> Self {
        let kind = arrow::element(kind).filter(|_| shape.is_some()).unwrap_or(kind);
        let shape = shape.unwrap_or_default();
        Self { name: name.into(), stored: arrow::stored(kind), shape, is_index }
    }
}

#[derive(Default)]
pub struct Batch {
    pub arrays: Vec<ArrayRef>,
    pub rows: usize,
}

/// Gives the next rows of some fields, which are the same at every call.
type NextBatch = dyn FnMut(&[usize]) -> Parsed<Option<Batch>>;

pub struct Batches {
    pub fields: Vec<Field>,
    pub rows: usize,
    pub next: Box<NextBatch>,
}

/// A column that is read.
struct Slot {
    /// Its field's place among those in use, and its own place in a row of that field.
    array: usize,
    index: usize,
    cells: Vec<Cell>,
}

pub struct Typed {
    batches: Batches,
    /// Each of the table's columns has its field, and its place in a row of that field.
    columns: Vec<(usize, usize)>,
    used: Vec<usize>,
    batch: Batch,
    /// So many of the batch's rows have become cells.
    converted: usize,
    /// The columns in use, and where each of the table's is among them.
    slots: Vec<Slot>,
    slot_of: Vec<usize>,
    /// The rows of cells that are left.
    left: std::ops::Range<usize>,
    numbers: Numbers,
}

impl Typed {
    pub fn open(batches: Batches, dialect: &Dialect) -> Parsed<Opened> {
        let (mut names, mut columns) = (Names::default(), Vec::new());
        for (at, Field { name, shape, is_index, .. }) in batches.fields.iter().enumerate() {
            let (name, first) = (trimmed(name), columns.len());
            let width = shape.iter().fold(1_usize, |width, &side| width.saturating_mul(side));
            if width > MOST_COLUMNS - first {
                return Err(too_large(MOST_COLUMNS, "columns"));
            }
            columns.extend((0..width).map(|index| (at, index)));
            names.indices.extend((first..columns.len()).filter(|_| *is_index));
            if shape.is_empty() {
                names.columns.push(name.into());
            } else {
                names.columns.extend((0..width).map(|index| format!("{name}.{index}")));
                let places = first..columns.len();
                names.groups.push(Group { name: name.into(), places, shape: shape.clone() });
            }
        }
        let numbers = Numbers::new(dialect.decimal.or(Some(Decimal::Point)));
        let (used, batch, converted, slots, slot_of, left) = Default::default();
        let source =
            Self { batches, columns, used, batch, converted, slots, slot_of, left, numbers };
        Ok((names, Box::new(source)))
    }

    /// Turns the next few rows into cells, if there are any.
    fn convert(&mut self) -> Parsed<()> {
        while self.converted == self.batch.rows {
            let Some(batch) = (self.batches.next)(&self.used)? else { return Ok(()) };
            (self.batch, self.converted) = (batch, 0);
        }
        let most = (BATCH_CELLS / self.slots.len().max(1)).clamp(64, 1_024);
        let rows = Vec::from_iter(self.converted..self.batch.rows.min(self.converted + most));
        for Slot { array, index, cells } in &mut self.slots {
            let shape = &self.batches.fields[self.used[*array]].shape;
            cells.clear();
            arrow::extend(cells, &self.batch.arrays[*array], &rows, shape, *index);
        }
        self.converted += rows.len();
        self.left = 0..rows.len();
        Ok(())
    }
}

impl Source for Typed {
    fn stored(&self, place: usize) -> Stored {
        self.batches.fields[self.columns[place].0].stored
    }

    fn prepare(&mut self, names: &Names, chosen: &Chosen) -> Parsed<()> {
        chosen.check_size(self.batches.rows)?;
        self.slot_of = vec![0; self.columns.len()];
        for place in chosen.places().sorted().dedup() {
            if self.stored(place) == Stored::Nested {
                let problem = format!("{} holds {NESTED}", names.describe(place));
                return Err(Refusal::new(problem, "Give each value a column of its own"));
            }
            let (field, index) = self.columns[place];
            if self.used.last() != Some(&field) {
                self.used.push(field);
            }
            self.slot_of[place] = self.slots.len();
            self.slots.push(Slot { array: self.used.len() - 1, index, cells: Vec::new() });
        }
        Ok(())
    }

    fn next(&mut self, _: &Names, chosen: &Chosen, row: &mut ParsedRow) -> Parsed<bool> {
        if self.left.is_empty() {
            self.convert()?;
        }
        let Some(line) = self.left.next() else { return Ok(false) };
        let cell = |place: usize| &self.slots[self.slot_of[place]].cells[line];
        for (at, &place) in chosen.features.iter().enumerate() {
            let number = match cell(place) {
                &Cell::Double(value) => Some(value),
                &Cell::Single(value) => Some(value.into()),
                &Cell::Signed(value) => Some(value as f64),
                &Cell::Unsigned(value) => Some(value as f64),
                &Cell::Truth(value) => Some(value.into()),
                Cell::Text(text) => self.numbers.read(0, trimmed(text), String::new)?,
                Cell::Empty | Cell::Instant(_) => None,
            };
            row.set(chosen, at, number, || {
                let mut text = String::new();
                cell(place).spell(&mut text);
                text
            });
        }
        row.strings(chosen).for_each(|(text, place)| cell(place).spell(text));
        Ok(true)
    }
}
