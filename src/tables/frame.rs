//! Columns in memory, which are read as a file's would be.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Float32Array, LargeStringArray};

use super::arrow;
use super::cells::{Batch, Batches, Field};
use super::sparse::SparseRows;
use crate::error::{Error, Result};

/// Named columns of one length, such as a DataFrame's. Their cells mean what they would in a file.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// Each has its name, and whether it is an index.
    columns: Vec<(String, ArrayRef, bool)>,
    rows: usize,
    pub(super) sparse: Option<Arc<SparseRows>>,
}

impl Frame {
    /// A frame whose features are these rows. The columns that are added to it are labels and groups.
    pub fn sparse(rows: Arc<SparseRows>) -> Self {
        Self { sparse: Some(rows), ..Self::default() }
    }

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
            let others = self.rows;
            return Err(Error::Usage(format!(
                "the column {name:?} has {rows} rows, and the others {others}. Give each column a \
                 value for every row."
            )));
        }
        self.rows = rows;
        self.columns.push((name.into(), array, is_index));
        Ok(())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.0.as_str())
    }

    pub(super) fn batches(&self) -> Batches {
        let field = |(name, array, is_index): &(String, ArrayRef, bool)| {
            Field::new(name, array.data_type(), arrow::shape(array), *is_index)
        };
        let mut unread = Some(self.clone());
        let next = move |fields: &[usize]| {
            let Some(Self { columns, rows, .. }) = unread.take() else { return Ok(None) };
            let arrays = fields.iter().map(|&field| columns[field].1.clone()).collect();
            Ok(Some(Batch { arrays, rows }))
        };
        let fields = self.columns.iter().map(field).collect();
        Batches { fields, rows: self.rows, next: Box::new(next) }
    }
}
