//! A table's rows in blocks, which a second thread reads while the first decides them.

use std::path::Path;
use std::sync::mpsc::sync_channel;

use super::dialect::Dialect;
use super::input::Origin;
use super::sparse::{Entry, Row};
use super::stream::{Layout, stream};
use crate::caller;
use crate::error::{Error, Result};
use crate::note::Note;

const BLOCK_VALUES: usize = 1 << 15;

pub enum Block {
    Dense(Vec<f32>),
    Sparse(Vec<Entry>),
    /// One row that is dropped or blank.
    Skipped,
}

/// Gives `each` every row in order, also those before a fault, and returns the notes. A pipe's rows come
/// one by one, since whoever feeds it may be waiting for each answer.
pub fn blocks(
    path: &Path,
    dialect: &Dialect,
    layout: &Layout<'_>,
    mut each: impl FnMut(Block) -> Result<()>,
) -> Result<Vec<Note>> {
    let is_live = path == Path::new("-") || !(path.is_file() || path.is_dir());
    let read = |each: &mut dyn FnMut(Block) -> Result<()>| {
        let mut values = Vec::new();
        let notes = stream(Origin::Path(path), dialect, layout, &mut |row| {
            let other = match row.map(|row| row.values) {
                Some(Row::Dense(row)) => {
                    values.extend_from_slice(row);
                    None
                }
                Some(Row::Sparse(entries)) => Some(Block::Sparse(entries.into())),
                None => Some(Block::Skipped),
            };
            if !values.is_empty() && (is_live || other.is_some() || values.len() >= BLOCK_VALUES) {
                each(Block::Dense(values.split_off(0)))?;
            }
            other.map_or(Ok(()), &mut *each)
        });
        each(Block::Dense(values)).and(notes)
    };
    if is_live || dialect.one_thread {
        return read(&mut each);
    }
    std::thread::scope(|scope| {
        let (sender, receiver) = sync_channel(16);
        let command = caller::command();
        let reader = scope.spawn(move || {
            caller::set_command(command);
            read(&mut |block| sender.send(block).map_err(|_| Error::Interrupted))
        });
        receiver.into_iter().try_for_each(each)?;
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
