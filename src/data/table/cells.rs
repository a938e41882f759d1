//! The rows of a table whose cells have types, and which comes in batches of columns.

use std::fmt::Write;
use std::sync::Arc;

use chrono::DateTime;
use itertools::Itertools;

use super::dialect::{Decimal, Dialect};
use super::input::Opened;
use super::names::{Names, trimmed};
use super::number::Numbers;
use super::reader::{Chosen, Row, Source, Stored};
use crate::error::{Caller, Parsed, Refusal};

/// A batch has about so many cells, so that it stays in the cache.
const BATCH_CELLS: usize = 16_384;

#[derive(Clone)]
pub enum Cell {
    Empty,
    Double(f64),
    Single(f32),
    Signed(i64),
    Unsigned(u64),
    Truth(bool),
    Text(Arc<str>),
    /// Microseconds since 1970.
    Instant(i64),
}

impl Cell {
    /// Replaces `text` by the cell as pandas would write it in CSV.
    fn spell(&self, text: &mut String) {
        text.clear();
        // Writing to a string cannot fail.
        let _ = match self {
            Self::Empty => Ok(()),
            Self::Double(value) => write!(text, "{value}"),
            Self::Single(value) => write!(text, "{value}"),
            Self::Signed(value) => write!(text, "{value}"),
            Self::Unsigned(value) => write!(text, "{value}"),
            Self::Truth(value) => text.write_str(if *value { "True" } else { "False" }),
            Self::Text(value) => text.write_str(trimmed(value)),
            &Self::Instant(micros) => match DateTime::from_timestamp_micros(micros) {
                Some(time) if micros % 86_400_000_000 == 0 => write!(text, "{}", time.date_naive()),
                Some(time) => write!(text, "{}", time.naive_utc()),
                None => write!(text, "{micros} us after 1970"),
            },
        };
    }
}

pub trait Batches {
    fn columns(&self) -> Vec<(String, Stored)>;

    fn rows(&self) -> usize;

    /// Adds up to `most` further rows to each of these columns, which are the same at every call.
    /// Returns how many.
    fn read(&mut self, columns: &mut [(usize, Vec<Cell>)], most: usize) -> Parsed<usize>;
}

pub struct Typed<B> {
    batches: B,
    stored: Vec<Stored>,
    /// The columns in use, and where each of the table's is among them.
    batch: Vec<(usize, Vec<Cell>)>,
    slots: Vec<usize>,
    /// The batch's rows that are left.
    left: std::ops::Range<usize>,
    done: usize,
    numbers: Numbers,
}

impl<B: Batches + 'static> Typed<B> {
    pub fn open(batches: B, dialect: &Dialect) -> Opened {
        let (names, stored): (Vec<_>, Vec<_>) = batches.columns().into_iter().unzip();
        let columns = names.iter().map(|name| trimmed(name).into()).collect();
        let numbers = Numbers::new(dialect.decimal.or(Some(Decimal::Point)));
        let (batch, slots, left, done) = Default::default();
        let source = Self { batches, stored, batch, slots, left, done, numbers };
        (Names { columns, ..Names::default() }, Box::new(source))
    }
}

impl<B: Batches> Source for Typed<B> {
    fn stored(&self, place: usize) -> Stored {
        self.stored[place]
    }

    fn prepare(&mut self, names: &Names, chosen: &Chosen) -> Parsed<()> {
        chosen.check_size(self.batches.rows())?;
        self.slots = vec![0; self.stored.len()];
        for place in chosen.places().unique() {
            if self.stored[place] == Stored::Nested {
                let problem = format!("{} holds lists or structures", names.describe(place));
                return Err(Refusal::new(problem, "Give each value a column of its own"));
            }
            self.slots[place] = self.batch.len();
            self.batch.push((place, Vec::new()));
        }
        Ok(())
    }

    fn next(&mut self, _: &Names, chosen: &Chosen, row: &mut Row) -> Parsed<bool> {
        if self.left.is_empty() {
            self.batch.iter_mut().for_each(|(_, cells)| cells.clear());
            let most = (BATCH_CELLS / self.batch.len().max(1)).clamp(16, 1_024);
            self.left = 0..self.batches.read(&mut self.batch, most)?;
        }
        let Some(line) = self.left.next() else { return Ok(false) };
        self.done += 1;
        let cell = |place: usize| &self.batch[self.slots[place]].1[line];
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

    fn row(&self) -> String {
        format!("row {} (from 0)", self.done.saturating_sub(1))
    }

    fn notes(&self, _: Caller) -> Vec<String> {
        Vec::new()
    }
}
