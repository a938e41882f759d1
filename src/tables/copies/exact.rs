//! Rows that are equal. In a table of few and coarse columns, independent rows often are.

use itertools::Itertools;

use super::scale::{Scale, spaced};
use super::{Links, Matrix, RowHasher};

/// In a column of measurements, two rows have the same value with less than this chance.
const FINE: f64 = 0.002;
/// Fewer repeats than these shares of the rows are left alone: with such a column, and with none.
const FEWEST_REPEATS: [f64; 2] = [0.01, 0.25];
/// Chance must account for less than this share of the rows that repeat.
const BY_CHANCE: f64 = 0.01;

/// Links the rows that are equal in all but the `varying` columns, unless they repeat by nature.
pub fn links(matrix: Matrix<'_>, varying: &[usize]) -> Option<Links> {
    let columns = (0..matrix.width).filter(|column| !varying.contains(column)).collect_vec();
    let mut hasher = RowHasher::default();
    let hash = |row: &[f32]| match varying {
        [] => hasher.hash(row.iter().copied()),
        _ => hasher.hash(columns.iter().map(|&column| row[column])),
    };
    let mut links = Links::of_keys(matrix.values.chunks(matrix.width).map(hash));
    let rows = matrix.rows() as f64;
    let repeats = 1.0 - links.count() as f64 / rows;
    if repeats < FEWEST_REPEATS[0] {
        return None;
    }
    let sizes = links.sizes();
    let different = sizes.iter().positions(|&size| size > 0).collect_vec();
    let sample = spaced(different.len(), 2_000).into_iter().map(|at| different[at]).collect_vec();
    let scales = spaced(columns.len(), 256).into_iter();
    let scales = scales.filter_map(|at| Scale::new(matrix, columns[at], &sample));
    // Different rows cannot tie in a table's only column, so its steps count too.
    let ties =
        scales.map(|scale| scale.ties.max(f64::from(scale.step / 4.0).min(0.5))).collect_vec();
    let expected = ties.iter().product::<f64>() * (different.len() as f64).powi(2) / 2.0;
    let repeated = sizes.iter().filter(|&&size| size > 1).count();
    let common: u32 = sizes.iter().filter(|&&size| size as usize > matrix.most_copies()).sum();
    let matter = ties.iter().any(|&chance| chance < FINE)
        || (repeats >= FEWEST_REPEATS[1] && f64::from(common) < 0.05 * rows);
    (matter && expected < BY_CHANCE * repeated as f64).then_some(links)
}
