//! A table a row at a time, to apply a policy to.

use std::path::Path;

use super::dialect::Dialect;
use super::header::Sought;
use super::input::Input;
use super::message::table_error;
use super::names::key;
use super::reader::{Chosen, Reader};
use crate::error::{Parsed, Result};

/// Gives `each` every row's values in the order of `columns`, or `None` for a row that is dropped.
/// Returns the notes. The path `-` is standard input.
pub fn stream(
    path: &Path,
    dialect: &Dialect,
    columns: &[String],
    each: &mut dyn FnMut(Option<&[f32]>) -> Result<()>,
) -> Result<Vec<String>> {
    let input = Input::open(path).map_err(|it| table_error(it, path, dialect.caller))?;
    read(path, input, dialect, columns, each)
}

pub(super) fn read(
    path: &Path,
    input: Input,
    dialect: &Dialect,
    columns: &[String],
    each: &mut dyn FnMut(Option<&[f32]>) -> Result<()>,
) -> Result<Vec<String>> {
    let error = |refusal| table_error(refusal, path, dialect.caller);
    let (mut reader, mut notes) = open(input, dialect, columns).map_err(error)?;
    let mut values = Vec::new();
    while let Some(good) = reader.advance().map_err(error)? {
        values.clear();
        values.extend(reader.row.values.iter().map(|&value| value as f32));
        each(good.then_some(&values))?;
    }
    notes.extend(reader.notes());
    Ok(notes)
}

fn open(input: Input, dialect: &Dialect, columns: &[String]) -> Parsed<(Reader, Vec<String>)> {
    let keys = columns.iter().map(|name| key(name)).collect();
    let (names, source) = input.source(dialect, &Sought { keys, key, complete: true })?;
    let index = names.index();
    let width = names.columns.len();
    let mut notes = Vec::new();
    let features = match columns.iter().map(|name| index.one(name)).collect() {
        Ok(places) => places,
        Err(_) if names.made_up && width == columns.len() => {
            notes.push("the columns have no names, and are taken in order".into());
            (0..width).collect()
        }
        Err(mut refusal) => {
            if names.made_up {
                let needed = columns.len();
                refusal.problem +=
                    &format!("; to be taken in order they must be {needed}, not {width}");
            }
            return Err(refusal);
        }
    };
    let chosen = Chosen { features, labels: Vec::new(), can_ignore: false, held: false };
    Ok((Reader::new(names, source, chosen, dialect)?, notes))
}
