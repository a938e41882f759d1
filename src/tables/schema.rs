//! The experiments' tables, whose columns are known beforehand.

use std::io::Read;

use itertools::Itertools;

use super::dialect::Dialect;
use super::header::Sought;
use super::input::Input;
use super::names::Names;
use super::reader::{Chosen, Reader};
use super::rows::{Rows, Table};
use crate::error::{Parsed, Refusal};
use crate::note::Note;

/// What a file must hold. Columns are found by name, in any order and case; others are ignored.
pub struct Schema {
    /// The columns of numbers come first, and the label last. Each may have several names, parted
    /// by `|`.
    pub columns: Vec<String>,
    /// A file may have so many classes, which must be at most 4,096.
    pub classes: usize,
}

/// What a file calls its columns and classes, in the table's order; and the notes on it.
#[derive(Default)]
pub struct Described {
    pub columns: Vec<String>,
    pub classes: Vec<String>,
    pub notes: Vec<Note>,
}

impl Schema {
    /// Its refusals name no flags, since `engine run` has none for tables.
    pub fn read(&self, bytes: impl Read + 'static) -> Parsed<(Table, Described)> {
        let keys = self.columns.iter().flat_map(|names| names.split('|')).map(plain).collect();
        let sought = Sought { keys, key: plain, complete: true };
        let dialect = Dialect::default();
        let (names, source) = Input::of(bytes).source(&dialect, &sought)?;
        let places = self.columns.iter().map(|column| self.place(&names, column));
        let mut features: Vec<_> = places.try_collect()?;
        let labels = features.split_off(features.len() - 1);
        let chosen = Chosen { features, labels, held: true, ..Chosen::default() };
        let mut reader = Reader::new(names, source, chosen, &dialect)?;
        let mut rows = Rows::new(&reader, self.classes, false);
        while let Some(good) = reader.advance()? {
            good.then(|| rows.add(&reader, |value| value)).transpose()?;
        }
        let notes = rows.finish(&reader)?;
        let columns =
            reader.chosen.features.iter().map(|&at| reader.names.columns[at].clone()).collect();
        let classes = rows.answers.classes.iter().map(|class| class.name.clone()).collect();
        Ok((rows.table, Described { columns, classes, notes }))
    }

    fn place(&self, names: &Names, column: &str) -> Parsed<usize> {
        let keys = Vec::from_iter(column.split('|').map(plain));
        let places = names.columns.iter().positions(|name| keys.contains(&plain(name)));
        let problem = match places.collect_vec()[..] {
            [place] => return Ok(place),
            [first, second, ..] => format!("both column {} and column {}", first + 1, second + 1),
            [] => "no column".into(),
        };
        let mut header = self.columns.iter().filter_map(|names| names.split('|').next());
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
