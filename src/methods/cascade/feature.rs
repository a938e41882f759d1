//! Sensors, and the standardised features that they give. Training keeps these in f64.

use crate::tables::Table;

#[derive(Clone, Debug)]
pub struct Sensor {
    pub name: String,
    /// The columns of a row that it gives.
    pub columns: Vec<usize>,
    pub cost: f64,
}

impl Sensor {
    pub fn of_unit_cost(columns: Vec<usize>) -> Self {
        Self { name: String::new(), columns, cost: 1.0 }
    }
}

/// One column, standardised: `(value - mean) * scale`.
#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub column: usize,
    pub mean: f64,
    pub scale: f64,
}

impl Feature {
    pub fn of(&self, row: &[f64]) -> f64 {
        (row[self.column] - self.mean) * self.scale
    }
}

/// Scales to a mean of 0 and a standard deviation of 1. A constant column becomes 0.
pub(super) fn standardising(table: &Table, columns: &[usize]) -> Vec<Feature> {
    let means = |term: &dyn Fn(usize, f64) -> f64| {
        let mut sums = vec![0.0; columns.len()];
        for row in table.values.chunks(table.width) {
            sums.iter_mut().enumerate().for_each(|(i, sum)| *sum += term(i, row[columns[i]]));
        }
        Vec::from_iter(sums.iter().map(|sum| sum / table.rows() as f64))
    };
    // Measured from the first row, a constant column's mean is exact.
    let first = |i: usize| table.row(0)[columns[i]];
    let offsets = means(&|i, value| value - first(i));
    let variances = means(&|i, value| (value - first(i) - offsets[i]).powi(2));
    let feature = |(i, variance): (usize, f64)| Feature {
        column: columns[i],
        mean: first(i) + offsets[i],
        scale: if variance > 0.0 { variance.sqrt().recip() } else { 0.0 },
    };
    variances.into_iter().enumerate().map(feature).collect()
}
