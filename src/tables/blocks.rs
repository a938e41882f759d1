//! A table's rows in blocks, which a second thread reads while the first decides them.

use std::mem::take;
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
const BLOCK_TEXT_BYTES: usize = 1 << 17;

/// Some dense rows or one sparse row, or none.
#[derive(Default)]
pub struct Block {
    /// So many rows before them are dropped, blank or unmarked.
    pub skipped: usize,
    dense: Vec<f32>,
    sparse: Option<Vec<Entry>>,
    /// The rows' labels and any ids, end to end; where each ends; and how many a row has.
    text: String,
    ends: Vec<usize>,
    each: usize,
}

impl Block {
    /// `None` if it has only skipped rows.
    pub fn rows(&self) -> Option<Row<'_>> {
        let dense = (!self.dense.is_empty()).then_some(Row::Dense(&self.dense));
        self.sparse.as_deref().map(Row::Sparse).or(dense)
    }

    /// A row's labels, and then its id if the table has that column.
    pub fn strings(&self, row: usize) -> impl Iterator<Item = &str> {
        let start = |at: usize| at.checked_sub(1).map_or(0, |before| self.ends[before]);
        (row * self.each..(row + 1) * self.each).map(move |at| &self.text[start(at)..self.ends[at]])
    }
}

/// Gives `each` every row in order, also those before a fault, and returns the notes. A pipe's rows come
/// one by one, since whoever feeds it may be waiting for each answer.
pub fn blocks(
    origin: Origin<'_>,
    dialect: &Dialect,
    layout: &Layout<'_>,
    mut each: impl FnMut(Block) -> Result<()>,
) -> Result<Vec<Note>> {
    let is_live = matches!(origin, Origin::Path(path) if path == Path::new("-") || !(path.is_file() || path.is_dir()));
    let read = |each: &mut dyn FnMut(Block) -> Result<()>| {
        let mut block = Block::default();
        let notes = stream(origin, dialect, layout, &mut |row| {
            let Some(row) = row else {
                if block.rows().is_some() {
                    each(take(&mut block))?;
                }
                block.skipped += 1;
                return if is_live { each(take(&mut block)) } else { Ok(()) };
            };
            match row.values {
                Row::Dense(values) => block.dense.extend_from_slice(values),
                Row::Sparse(entries) => block.sparse = Some(entries.into()),
            }
            block.each = row.labels.len() + usize::from(row.id.is_some());
            for string in row.labels.iter().map(String::as_str).chain(row.id) {
                block.text.push_str(string);
                block.ends.push(block.text.len());
            }
            let is_full = block.dense.len() >= BLOCK_VALUES || block.text.len() >= BLOCK_TEXT_BYTES;
            if is_live || is_full || block.sparse.is_some() {
                each(take(&mut block))
            } else {
                Ok(())
            }
        });
        each(block).and(notes)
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
