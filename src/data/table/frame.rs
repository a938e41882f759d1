//! Columns in memory, which are read as a file's would be.

use std::sync::Arc;

use super::cells::{Batches, Cell};
use super::reader::Stored;
use crate::error::{Error, Parsed, Result};

#[derive(Debug)]
enum Column {
    Numbers(Vec<f32>),
    Text { texts: Vec<Arc<str>>, indices: Vec<i64> },
}

/// Named columns of one length, such as a DataFrame's. Their cells mean what they would in a file.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    columns: Vec<(String, Arc<Column>)>,
    rows: usize,
}

impl Frame {
    /// Adds a column of numbers. NaN is a missing value.
    ///
    /// # Errors
    /// If the other columns have another length.
    pub fn push_numbers(&mut self, name: &str, values: Vec<f32>) -> Result<()> {
        self.push(name, values.len(), Column::Numbers(values))
    }

    /// Adds a column of text. Each row has an index into `texts`, and any other number is an empty cell.
    ///
    /// # Errors
    /// If the other columns have another length.
    pub fn push_text(
        &mut self,
        name: &str,
        texts: &[impl AsRef<str>],
        indices: Vec<i64>,
    ) -> Result<()> {
        let texts = texts.iter().map(|text| text.as_ref().into()).collect();
        self.push(name, indices.len(), Column::Text { texts, indices })
    }

    fn push(&mut self, name: &str, rows: usize, column: Column) -> Result<()> {
        if rows != self.rows && !self.columns.is_empty() {
            let problem =
                format!("the column {name:?} has {rows} rows, and the others {}", self.rows);
            return Err(Error::Usage(format!(
                "{problem}. Give each column a value for every row."
            )));
        }
        self.rows = rows;
        self.columns.push((name.into(), Arc::new(column)));
        Ok(())
    }

    pub(super) fn batches(&self) -> Cursor {
        Cursor { frame: self.clone(), done: 0 }
    }
}

pub(super) struct Cursor {
    frame: Frame,
    done: usize,
}

impl Batches for Cursor {
    fn columns(&self) -> Vec<(String, Stored)> {
        let stored = |column: &Column| match column {
            Column::Numbers(_) => Stored::Numbers,
            Column::Text { .. } => Stored::Unknown,
        };
        self.frame.columns.iter().map(|(name, column)| (name.clone(), stored(column))).collect()
    }

    fn rows(&self) -> usize {
        self.frame.rows
    }

    fn read(&mut self, columns: &mut [(usize, Vec<Cell>)], most: usize) -> Parsed<usize> {
        let rows = self.done..self.frame.rows.min(self.done + most);
        for (place, cells) in columns {
            match &*self.frame.columns[*place].1 {
                Column::Numbers(all) => {
                    cells.extend(all[rows.clone()].iter().copied().map(Cell::Single))
                }
                Column::Text { texts, indices } => {
                    cells.extend(indices[rows.clone()].iter().map(|&at| {
                        let text = usize::try_from(at).ok().and_then(|at| texts.get(at));
                        text.cloned().map_or(Cell::Empty, Cell::Text)
                    }))
                }
            }
        }
        self.done = rows.end;
        Ok(rows.len())
    }
}
