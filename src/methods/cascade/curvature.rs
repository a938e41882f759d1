//! The classifier's preconditioner: each class's own block of the Hessian, roughly.
//!
//! With so small an L2 term, and pixels that light up in only a few images, L-BFGS alone takes
//! thousands of passes. With this it takes about a hundred. It changes the path, not the optimum.

use super::feature::Feature;
use super::lp::Factor;
use crate::error::Result;
use crate::ops::gram::{CHUNK, Columns, Gram, Run, add_up, nested};
use crate::ops::host::Host;
use crate::tables::Table;

/// The L2 term's weight in the classifier's gradient.
pub(super) const DECAY: f64 = 1e-5;
/// Every row counts as at least this share of the mean. A row that is fitted well has no curvature,
/// and a step in a feature that only it has would be far too long.
const FLOOR: f64 = 0.02;
/// A row that adds less than this share of the mean to a block's trace is left out of it.
const NEGLIGIBLE: f64 = 0.1;

pub(super) struct Curvature<'a> {
    host: &'a Host<'a>,
    table: &'a Table,
    features: &'a [Feature],
    /// The Gram matrix with a weight of 1 on every row.
    even: Vec<f64>,
    /// For each class, or one for all.
    blocks: Vec<Factor>,
}

impl<'a> Curvature<'a> {
    /// At weights of zero.
    pub fn new(
        host: &'a Host<'a>,
        table: &'a Table,
        features: &'a [Feature],
        classes: usize,
    ) -> Result<Self> {
        let mut new = Self { host, table, features, even: Vec::new(), blocks: Vec::new() };
        new.even = new.gram(&Vec::from_iter((0..table.rows()).map(|row| (row, 1.0))))?;
        let matrix = new.even.iter().map(|entry| entry / classes as f64).collect();
        new.blocks.push(Factor::new(matrix, DECAY));
        Ok(new)
    }

    /// Of the features and a constant, over these rows with their weights, as a mean over all rows.
    fn gram(&self, weighted: &[(usize, f64)]) -> Result<Vec<f64>> {
        let &Self { host, table, features, .. } = self;
        let parts = Vec::from_iter(weighted.chunks(CHUNK));
        let columns = Columns::new(host, parts.len(), features.len() + 1, |chunk, runs| {
            for (run, feature) in runs.iter_mut().zip(features) {
                for (x, &(row, _)) in run.iter_mut().zip(parts[chunk]) {
                    *x = feature.of(table.row(row));
                }
            }
            runs[features.len()] = Run::all(1.0);
        })?;
        let mut weights = vec![Run::ZERO; parts.len()];
        for (i, (_, weight)) in weighted.iter().enumerate() {
            weights[i / CHUNK][i % CHUNK] = weight / table.rows() as f64;
        }
        Gram::new(&host.context.device, &columns, &nested(&[columns.count]))?
            .under(host.context, &weights)
    }

    /// `logits` is `[class][row]`.
    pub fn update(&mut self, logits: &[f32]) -> Result<()> {
        let &mut Self { host, table, features, .. } = self;
        let rows = table.rows();
        // Each row's squared length, and the logarithm of its softmax's denominator.
        let facts = host.map(0..rows, 4 * features.len(), |row| {
            let logits = logits[row..].iter().step_by(rows).map(|&logit| f64::from(logit));
            let top = logits.clone().fold(f64::MIN, f64::max);
            let square: f64 = features.iter().map(|f| f.of(table.row(row)).powi(2)).sum();
            (1.0 + square, top + logits.map(|logit| (logit - top).exp()).sum::<f64>().ln())
        });
        let mut matrices = Vec::new();
        for logits in logits.chunks(rows) {
            let chances = logits.iter().zip(&facts).map(|(&z, fact)| (f64::from(z) - fact.1).exp());
            let mut weighted =
                Vec::from_iter(chances.map(|p| (p * (1.0 - p)).max(1e-30)).enumerate());
            let trace = |&(row, weight): &(usize, f64)| weight * facts[row].0;
            let floor = FLOOR * weighted.iter().map(|row| row.1).sum::<f64>() / rows as f64;
            let least = NEGLIGIBLE * weighted.iter().map(trace).sum::<f64>() / rows as f64;
            weighted.retain(|row| trace(row) >= least);
            let floor = self.even.iter().map(|entry| floor * entry).collect();
            matrices.push(add_up([self.gram(&weighted)?, floor]));
        }
        self.blocks = host
            .map(matrices, self.even.len() * features.len(), |matrix| Factor::new(matrix, DECAY));
        Ok(())
    }

    /// Both sides are `[class][feature, bias]`. Moving all classes alike changes no probability,
    /// and the optimum has none of that, so it is taken out.
    pub fn solve(&self, slopes: &[f64]) -> Vec<f64> {
        let len = self.features.len() + 1;
        let centred = |all: &[f64]| {
            let sums = add_up(all.chunks(len).map(Vec::from));
            let classes = (all.len() / len) as f64;
            let pairs = all.iter().zip(sums.iter().cycle());
            Vec::from_iter(pairs.map(|(x, sum)| x - sum / classes))
        };
        let slopes = centred(slopes);
        let parts = slopes.chunks(len).zip(self.blocks.iter().cycle());
        centred(&self.host.map(parts, len * len, |(part, block)| block.solve(part.into())).concat())
    }
}
