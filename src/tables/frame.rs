//! Columns in memory, which are read as a file's would be.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Float32Array, LargeStringArray};

use super::arrow;
use super::cells::{Batch, Batches, Field};
use crate::error::{Error, Parsed, Result};

/// Named columns of one length, such as a DataFrame's. Their cells mean what they would in a file.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// Each has its name, and whether it is an index.
    columns: Vec<(String, ArrayRef, bool)>,
    rows: usize,
}

impl Frame {
    /// Adds a column of numbers. NaN is a missing value.
    ///
    /// # Errors
    /// If the other columns have another length.
    pub fn push_numbers(&mut self, name: &str, values: Vec<f32>) -> Result<()> {
        self.push_array(name, Arc::new(Float32Array::from(values)))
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
        let text = |at: i64| Some(texts.get(usize::try_from(at).ok()?)?.as_ref());
        self.push_array(name, Arc::new(LargeStringArray::from_iter(indices.into_iter().map(text))))
    }

    /// Adds an Arrow array, which means what it would in a Parquet file.
    ///
    /// # Errors
    /// If the other columns have another length.
    pub fn push_array(&mut self, name: &str, array: ArrayRef) -> Result<()> {
        self.push(name, array, false)
    }

    /// Adds a DataFrame's index, which is no feature, but may be the group.
    ///
    /// # Errors
    /// If the other columns have another length.
    pub fn push_index(&mut self, name: &str, array: ArrayRef) -> Result<()> {
        self.push(name, array, true)
    }

    fn push(&mut self, name: &str, array: ArrayRef, is_index: bool) -> Result<()> {
        let rows = array.len();
        if rows != self.rows && !self.columns.is_empty() {
            let problem =
                format!("the column {name:?} has {rows} rows, and the others {}", self.rows);
            return Err(Error::Usage(format!(
                "{problem}. Give each column a value for every row."
            )));
        }
        self.rows = rows;
        self.columns.push((name.into(), array, is_index));
        Ok(())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.0.as_str())
    }

    pub(super) fn batches(&self) -> Cursor {
        Cursor { frame: self.clone(), is_done: false }
    }
}

pub(super) struct Cursor {
    frame: Frame,
    is_done: bool,
}

impl Batches for Cursor {
    fn fields(&self) -> Vec<Field> {
        let field = |(name, array, is_index): &(String, ArrayRef, bool)| {
            Field::new(name, array.data_type(), arrow::shape(array), *is_index)
        };
        self.frame.columns.iter().map(field).collect()
    }

    fn rows(&self) -> usize {
        self.frame.rows
    }

    fn next(&mut self, fields: &[usize]) -> Parsed<Option<Batch>> {
        let arrays = fields.iter().map(|&field| self.frame.columns[field].1.clone()).collect();
        let batch = Batch { arrays, rows: self.frame.rows };
        Ok((!std::mem::replace(&mut self.is_done, true)).then_some(batch))
    }
}
