//! The limits that keep a hostile or mistaken file from filling the memory.

use crate::error::Refusal;

pub const MOST_CLASSES: usize = 4_096;
pub const MOST_CATEGORIES: usize = 1_000;
pub const MOST_COLUMNS: usize = 100_000;
pub const MOST_SPARSE_COLUMNS: usize = 1 << 21;
/// A table that is held in memory may have so many rows, and so many rows times features.
pub const MOST_ROWS: usize = 20_000_000;
pub const MOST_CELLS: usize = 500_000_000;
pub const MOST_ROW_BYTES: usize = 16 << 20;
/// This bounds the arrays that cannot be read a row at a time.
pub const MOST_BYTES: u64 = 4 << 30;

pub fn too_large(limit: impl std::fmt::Display, unit: &str) -> Refusal {
    Refusal::new(format!("is over the limit of {limit} {unit}"), "Give it fewer rows or columns")
}
