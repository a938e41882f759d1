//! Seeded programs, for the tests and the benchmark.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::basis::Features;
use super::factor::dot;
use super::savings::Savings;
use crate::ops::gram::nested;
use crate::ops::host::Host;

pub struct Sample {
    /// `[row][column]`. Column 0 is the constant.
    pub rows: Vec<Vec<f64>>,
    /// Gate k reads the first `widths[k]` columns.
    pub widths: Vec<usize>,
    pub savings: Savings,
}

impl Sample {
    /// Later stages err less, and the features tell in part where a stage errs. With `shifted`,
    /// each row's least saving is 0.
    pub fn new(rows: usize, widths: &[usize], shifted: bool, seed: u64) -> Self {
        const ALPHA: f64 = 0.05;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let stages = widths.len() + 1;
        let mut noise = |len| Vec::from_iter((0..len).map(|_| random.random_range(-1.0..1.0)));
        let widest = widths.iter().copied().max().unwrap_or(1);
        let hard = Vec::from_iter((0..stages).map(|k| noise(*widths.get(k).unwrap_or(&widest))));
        let mut table = Vec::new();
        let mut risks = Vec::new();
        for _ in 0..rows {
            let row = [vec![1.0], noise(widest - 1)].concat();
            let luck = noise(stages);
            risks.extend((0..stages).map(|k| {
                let tilt = 6.0 * dot(&hard[k][1..], &row[1..]) / (hard[k].len() as f64).sqrt();
                f64::from(tilt + luck[k] > 0.4 * k as f64) + ALPHA * (k + 1) as f64
            }));
            table.push(row);
        }
        let savings = match shifted {
            true => Savings::shifted(&risks, stages),
            false => Savings::paper(&risks, stages, ALPHA * stages as f64),
        };
        Self { rows: table, widths: widths.to_vec(), savings }
    }

    pub fn features(&self, host: &Host<'_>) -> Features {
        Features::new(host, self.rows.len(), nested(&self.widths), |row, at| self.rows[row][at])
    }
}
