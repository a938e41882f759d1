//! The experiments' tables, whose columns are known beforehand.

use std::io::Read;
use std::path::Path;

use super::Dialect;
use super::header::Sought;
use super::input::Input;
use super::labels::Labels;
use super::load::append;
use super::message::{ADVICE, Parsed, Refusal, quoted};
use super::names::Names;
use super::reader::{Chosen, Reader};
use crate::error::Result;
use crate::store::sha256;

pub struct Table {
    pub width: usize,
    /// `[row][width]`
    pub values: Vec<f64>,
    /// Classes are numbered from 0 as they first appear.
    pub labels: Vec<u8>,
}

/// What a file must hold. Columns are found by name, in any order and case; others are ignored.
pub struct Schema {
    /// The numbers, and last the label. Each may have several names, parted by `|`.
    pub columns: Vec<String>,
    /// At most 256.
    pub classes: usize,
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

    /// A SHA-256 of the contents, however they were spelled.
    pub fn fingerprint(&self) -> String {
        sha256(&[&Vec::from_iter(self.values.iter().flat_map(|v| v.to_le_bytes())), &self.labels])
    }

    /// The table, and the notes on it. `path` is only for messages, which name no flags.
    pub fn read(
        path: &Path,
        source: impl Read + 'static,
        schema: &Schema,
    ) -> Result<(Self, Vec<String>)> {
        let (table, mut notes) = schema
            .read(Input::of(source))
            .map_err(|refusal| refusal.without_flags().error(path))?;
        notes.iter_mut().for_each(|note| note.truncate(note.rfind(ADVICE).unwrap_or(note.len())));
        Ok((table, notes))
    }
}

impl Schema {
    fn read(&self, input: Input) -> Parsed<(Table, Vec<String>)> {
        let keys = self.columns.iter().flat_map(|names| names.split('|')).map(plain).collect();
        let sought = Sought { keys, key: plain, complete: true };
        let (names, source) = input.source(&Dialect::default(), &sought)?;
        let places = self.columns.iter().map(|column| self.place(&names, column));
        let mut features = places.collect::<Parsed<Vec<_>>>()?;
        let width = features.len() - 1;
        let (label, labels) = (features[width], features.split_off(width));
        let chosen = Chosen { features, labels, can_ignore: false, held: true };
        let mut reader = Reader::new(names, source, chosen, false)?;
        let mut table = Table { width, values: Vec::new(), labels: Vec::new() };
        let mut labels = Labels::default();
        while reader.advance()?.is_some() {
            let name = &reader.row.labels[0];
            let Some(class) = labels.add(name, self.classes) else {
                let (cell, name, known) = (reader.cell(label), quoted(name), labels.listed());
                let problem = format!("{cell}: {name} is one class too many, after {known}");
                return Err(Refusal::new(problem, "Spell each class one way"));
            };
            append(&mut table.values, reader.row.values.iter().copied())?;
            table.labels.push(class as u8);
        }
        if labels.classes.len() < 2 {
            return Err(Refusal::new("has only one class", "Give it rows of at least two classes"));
        }
        Ok((table, [reader.notes(), labels.notes(&reader.names.describe(label))].concat()))
    }

    fn place(&self, names: &Names, column: &str) -> Parsed<usize> {
        let keys = Vec::from_iter(column.split('|').map(plain));
        let mut places =
            (0..names.columns.len()).filter(|&at| keys.contains(&plain(&names.columns[at])));
        let problem = match (places.next(), places.next()) {
            (Some(place), None) => return Ok(place),
            (Some(first), Some(second)) => {
                format!("both column {} and column {}", first + 1, second + 1)
            }
            (None, _) => "no column".into(),
        };
        let header =
            Vec::from_iter(self.columns.iter().filter_map(|names| names.split('|').next()));
        Err(Refusal::new(
            format!("{} {problem} named {}", names.has(), column.replace('|', " or ")),
            format!("Name each of these once: {}", header.join(",")),
        ))
    }
}

/// These names have no punctuation that matters: R writes `x.1` for `x_1`.
fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}
