//! A table in memory, and how the rows of a file fill it.

use std::io;

use super::labels::Labels;
use super::limits::MOST_CLASSES;
use super::message::quoted;
use super::reader::Reader;
use crate::error::{Parsed, Refusal};
use crate::note::Note;
use crate::store::sha256;

/// Rows of numbers, each with a class. The cascades work in f64, and the sweeps in f32.
pub struct Table<T = f64> {
    pub width: usize,
    /// `[row][width]`
    pub values: Vec<T>,
    /// Classes are numbered from 0 as they first appear.
    pub labels: Vec<u16>,
}

impl Table {
    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn part(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let values = rows.clone().flat_map(|row| self.row(row)).copied().collect();
        Self { width: self.width, values, labels: rows.map(|row| self.labels[row]).collect() }
    }

    /// Returns a SHA-256 of the contents, however they were spelled.
    pub fn fingerprint(&self) -> String {
        sha256(&[
            &Vec::from_iter(self.values.iter().flat_map(|v| v.to_le_bytes())),
            &class_bytes(&self.labels),
        ])
    }
}

/// Classes as a hash takes them: their low bytes, and then their high bytes if any is not 0.
pub fn class_bytes(classes: &[u16]) -> Vec<u8> {
    let planes = if classes.iter().any(|&class| class > 255) { 2 } else { 1 };
    (0..planes)
        .flat_map(|plane| classes.iter().map(move |class| class.to_le_bytes()[plane]))
        .collect()
}

/// All the good rows of a file.
pub struct Rows<T> {
    pub table: Table<T>,
    /// Each row's number among the file's rows of data, from 0.
    pub numbers: Vec<u32>,
    /// Each row's class in the second label column, if that holds true labels.
    pub truth: Option<Vec<u16>>,
    /// The classes of the first label column, and those of the second.
    pub answers: Labels,
    pub truths: Labels,
    most_classes: usize,
}

impl<T> Rows<T> {
    pub fn new(reader: &Reader, most_classes: usize, has_truth: bool) -> Self {
        let (values, labels, numbers, answers, truths) = Default::default();
        let table = Table { width: reader.chosen.features.len(), values, labels };
        Self { table, numbers, truth: has_truth.then(Vec::new), answers, truths, most_classes }
    }

    /// Adds the reader's row, which is a good one.
    pub fn add(&mut self, reader: &Reader, convert: impl Fn(f64) -> T) -> Parsed<()> {
        let answer = class(reader, 0, &mut self.answers, self.most_classes)?;
        append(&mut self.table.labels, [answer as u16])?;
        if let Some(truth) = &mut self.truth {
            append(truth, [class(reader, 1, &mut self.truths, u16::MAX.into())? as u16])?;
        }
        append(&mut self.table.values, reader.row.values.iter().map(|&value| convert(value)))?;
        Ok(append(&mut self.numbers, [(reader.rows - 1) as u32])?)
    }

    /// Refuses fewer than two classes, and returns the notes.
    pub fn finish(&mut self, reader: &Reader) -> Parsed<Vec<Note>> {
        reader.check_any_kept()?;
        self.table.values.shrink_to_fit();
        let column = reader.names.describe(reader.chosen.labels[0]);
        if self.answers.classes.len() < 2 {
            let dropped = self.numbers.len() + reader.skipped < reader.rows;
            let kept = if dropped { ", in the rows that are not dropped" } else { "" };
            let problem = format!("{column} has only one class, {}{kept}", self.answers.listed());
            return Err(Refusal::new(problem, "Give it rows of at least two classes"));
        }
        Ok([reader.notes(), self.answers.notes(&column)].concat())
    }
}

/// Returns the current row's class in one of its label columns.
fn class(reader: &Reader, column: usize, labels: &mut Labels, most: usize) -> Parsed<usize> {
    let label = &reader.row.labels[column];
    labels.add(label, most).ok_or_else(|| {
        let cell = reader.cell(reader.chosen.labels[column]);
        if most < MOST_CLASSES {
            let known = labels.listed();
            let problem = format!("{cell}: {} is one class too many, after {known}", quoted(label));
            return Refusal::new(problem, "Spell each class one way");
        }
        let count = labels.classes.len();
        not_classes(format!("{cell}: the column has over {count} different values"), labels)
    })
}

/// Extends a list, and fails where `extend` would abort for lack of memory.
pub fn append<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> io::Result<()> {
    let items = items.into_iter();
    list.try_reserve(items.size_hint().0)?;
    list.extend(items);
    Ok(())
}

/// Refuses a label column that has too many values to be one of classes.
pub fn not_classes(problem: String, labels: &Labels) -> Refusal {
    let numeric = labels.classes.iter().all(|class| class.value.is_some());
    let like = if numeric { "a continuous measurement or an id" } else { "an id or free text" };
    Refusal::new(
        format!("{problem}, so it looks like {like}"),
        format!("Name a column of classes, or group the values into at most {MOST_CLASSES}"),
    )
}
