//! Rows of which most values are 0.

use twox_hash::XxHash64;

use super::limits::{MOST_ROWS, MOST_SPARSE_COLUMNS, too_large};
use crate::error::{Parsed, Refusal, Result};

/// A column, and its value.
pub type Entry = (u32, f32);

/// One row of values.
#[derive(Clone, Copy, Debug)]
pub enum Row<'a> {
    Dense(&'a [f32]),
    /// The values other than 0, in the order of their columns.
    Sparse(&'a [Entry]),
}

impl<'a> Row<'a> {
    /// So many columns stand for a sparse row where rows are compared.
    pub const SKETCH: usize = 16;

    /// All of its values, which may be in `room`.
    pub fn dense<'r>(self, width: usize, room: &'r mut Vec<f32>) -> &'r [f32]
    where
        'a: 'r,
    {
        let entries = match self {
            Self::Dense(values) => return values,
            Self::Sparse(entries) => entries,
        };
        room.clear();
        room.resize(width, 0.0);
        entries.iter().for_each(|&(column, value)| room[column as usize] = value);
        room
    }

    /// The values other than 0, in the order of their columns.
    pub fn entries(self) -> impl Iterator<Item = Entry> {
        let (values, entries): (&[f32], &[Entry]) = match self {
            Self::Dense(values) => (values, &[]),
            Self::Sparse(entries) => (&[], entries),
        };
        (0..)
            .zip(values.iter().copied())
            .filter(|entry| entry.1 != 0.0)
            .chain(entries.iter().copied())
    }

    /// A fixed random projection, which keeps like rows alike, so that copies can be sought in it.
    pub fn sketch(self) -> [f32; Row::SKETCH] {
        let mut sums = [0.0_f64; Row::SKETCH];
        for (column, value) in self.entries() {
            for (seed, sums) in (0..).zip(sums.as_chunks_mut::<4>().0) {
                let weights: [i16; 4] =
                    bytemuck::cast(XxHash64::oneshot(seed, &column.to_le_bytes()));
                sums.iter_mut()
                    .zip(weights)
                    .for_each(|(sum, w)| *sum += f64::from(value) * f64::from(w));
            }
        }
        sums.map(|sum| (sum / 32_768.0).clamp(-1e38, 1e38) as f32)
    }
}

/// A matrix in compressed sparse rows. Its columns are named 0, 1, and so on.
#[derive(Clone, Debug, PartialEq)]
pub struct SparseRows {
    width: usize,
    /// Where each row starts among the entries, and where the last ends.
    starts: Vec<usize>,
    entries: Vec<Entry>,
}

impl SparseRows {
    /// Takes a matrix of this many rows and columns as SciPy's `coo_array` has it: each entry has its row, its
    /// column and its value, in any order. Those of one place are added up.
    ///
    /// # Errors
    /// If an entry lies outside the matrix or is not finite, or the matrix is over a limit.
    pub fn new(
        shape: [usize; 2],
        entries: impl IntoIterator<Item = (usize, usize, f32)>,
    ) -> Result<Self> {
        Self::checked(shape, entries).map_err(|refusal| refusal.error("the matrix".as_ref()))
    }

    pub(super) fn checked(
        [rows, width]: [usize; 2],
        entries: impl IntoIterator<Item = (usize, usize, f32)>,
    ) -> Parsed<Self> {
        if rows > MOST_ROWS {
            return Err(too_large(MOST_ROWS, "rows"));
        } else if width > MOST_SPARSE_COLUMNS {
            return Err(too_large(MOST_SPARSE_COLUMNS, "columns"));
        } else if width == 0 {
            return Err(Refusal::new("has no columns", "Give it a column for each feature"));
        }
        let inside = |(row, column, value)| match row < rows && column < width {
            true => Ok((row as u32, column as u32, value)),
            false => Err(Refusal::new(
                format!("has an entry at row {row}, column {column}, outside its {rows} x {width}"),
                "Correct its shape",
            )),
        };
        let mut placed = entries.into_iter().map(inside).collect::<Parsed<Vec<_>>>()?;
        placed.sort_by_key(|&(row, column, _)| (row, column));
        let mut all = Self { width, starts: Vec::new(), entries: Vec::with_capacity(placed.len()) };
        for same in placed.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let ((row, column, _), value) =
                (same[0], same.iter().map(|entry| entry.2).sum::<f32>());
            if !value.is_finite() {
                return Err(Refusal::new(
                    format!(
                        "row {row} (from 0), column {column}: {value} is not a finite 32-bit float"
                    ),
                    "Correct the value: a sparse matrix can have no NaN and no infinity",
                ));
            }
            all.starts.resize(row as usize + 1, all.entries.len());
            all.entries.extend((value != 0.0).then_some((column, value)));
        }
        all.starts.resize(rows + 1, all.entries.len());
        Ok(all)
    }

    /// Rows of this width that are in order already.
    pub(crate) fn of(
        width: usize,
        rows: impl IntoIterator<Item: IntoIterator<Item = Entry>>,
    ) -> Self {
        let mut all = Self { width, starts: vec![0], entries: Vec::new() };
        for row in rows {
            all.entries.extend(row);
            all.starts.push(all.entries.len());
        }
        all
    }

    /// How many rows and columns it has.
    pub fn shape(&self) -> [usize; 2] {
        [self.starts.len() - 1, self.width]
    }

    pub(crate) fn row(&self, row: usize) -> &[Entry] {
        &self.entries[self.starts[row]..self.starts[row + 1]]
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &[Entry]> {
        (0..self.starts.len() - 1).map(|row| self.row(row))
    }
}
