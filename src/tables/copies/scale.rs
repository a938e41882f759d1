//! How far apart a column's values lie, and how often they are equal by chance.

use itertools::Itertools;

use super::Matrix;

#[derive(Clone, Copy)]
pub struct Scale {
    pub column: usize,
    centre: f32,
    /// One over the standard deviation, were the column normal.
    factor: f32,
    /// The chance that two rows have the same value.
    pub ties: f64,
    /// The usual gap between a value and the next, in standard deviations.
    pub step: f32,
}

impl Scale {
    /// `None` for a column that is constant in these rows.
    pub fn new(matrix: Matrix<'_>, column: usize, rows: &[usize]) -> Option<Self> {
        let mut values = rows.iter().map(|&row| matrix.row(row)[column] + 0.0).collect_vec();
        values.retain(|value| value.is_finite());
        values.sort_unstable_by(f32::total_cmp);
        let missing = rows.len() - values.len();
        let counts = values.chunk_by(|a, b| a == b).map(<[f32]>::len).chain([missing]);
        let pairs = |count: usize| (count * count.saturating_sub(1)) as f64;
        let ties = counts.map(pairs).sum::<f64>() / pairs(rows.len());
        let last = values.len().checked_sub(1)?;
        let (centre, middle) = (values[last / 2], values[last - last / 10] - values[last / 10]);
        let spread = if middle > 0.0 { middle / 2.56 } else { values[last] - values[0] };
        let factor = Some(spread.recip()).filter(|factor| factor.is_normal())?;
        values.dedup();
        let mut gaps = values.windows(2).map(|pair| pair[1] - pair[0]).collect_vec();
        let half = gaps.len() / 2;
        let step = *gaps.select_nth_unstable_by(half, f32::total_cmp).1 * factor;
        Some(Self { column, centre, factor, ties, step })
    }

    /// A row's value in standard deviations. A missing one lies far from all others.
    pub fn of(&self, row: &[f32]) -> f32 {
        let value = (row[self.column] - self.centre) * self.factor;
        if value.is_nan() { 2e4 } else { value.clamp(-1e4, 1e4) }
    }
}

/// Up to so many of `count` places, spread evenly.
pub fn spaced(count: usize, most: usize) -> Vec<usize> {
    let taken = count.min(most);
    (0..taken).map(|at| at * count / taken).collect()
}

/// The scales of up to so many columns, from up to so many rows.
pub fn of(matrix: Matrix<'_>, columns: usize, rows: usize) -> Vec<Scale> {
    let rows = spaced(matrix.rows(), rows);
    let columns = spaced(matrix.width, columns).into_iter();
    columns.filter_map(|column| Scale::new(matrix, column, &rows)).collect()
}
