//! The rows among which copies are sought.

use twox_hash::XxHash64;

use crate::tables::sparse::Row;

/// Rows that lie one after another. A missing value is NaN.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub values: &'a [f32],
    pub width: usize,
}

impl<'a> Matrix<'a> {
    pub fn rows(self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.width..][..self.width]
    }

    /// A row that comes more often than this is a part of the traffic, and no retry.
    pub(super) fn most_copies(self) -> usize {
        (self.rows() / 100).max((self.rows() / 20).clamp(12, 100))
    }
}

/// Hashes rows so that equal values give equal hashes, on any machine and in any release.
#[derive(Default)]
pub struct RowHasher(Vec<u32>);

impl RowHasher {
    pub fn hash(&mut self, row: impl IntoIterator<Item = f32>) -> u64 {
        let bits = |x: f32| if x.is_nan() { u32::MAX } else { (x + 0.0).to_bits().to_le() };
        self.0.clear();
        self.0.extend(row.into_iter().map(bits));
        XxHash64::oneshot(0, bytemuck::cast_slice(&self.0))
    }

    /// A row of so many columns. With `by_entries`, only its values other than 0 are hashed, each after its column.
    pub fn hash_row(&mut self, row: Row<'_>, width: usize, by_entries: bool) -> u64 {
        match by_entries {
            true => self.hash(row.entries().flat_map(|(column, value)| [column as f32, value])),
            false => self.hash(row.dense(width, &mut Vec::new()).iter().copied()),
        }
    }
}
