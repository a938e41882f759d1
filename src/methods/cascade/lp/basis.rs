//! The gates' features, and an orthogonal basis for them, in which the solver works. It removes
//! what scale, offset and collinearity would do to the Newton system, once for a whole sweep.

use std::collections::HashMap;

use super::factor::dot;
use super::savings::{Savings, forgone};
use crate::error::Result;
use crate::ops::gram::{CHUNK, Columns, Run, add_up};
use crate::ops::host::Host;

/// A feature counts as a combination of its gate's earlier ones if less than this share is left.
const DEPENDENT: f64 = 1e-9;

pub struct Features {
    pub rows: usize,
    /// The columns that each gate reads. Gates that start alike share memory and arithmetic.
    pub gates: Vec<Vec<usize>>,
    /// `[chunk][column]`
    chunks: Vec<Vec<Run>>,
}

impl Features {
    /// `value` takes a row and a column.
    pub fn new(
        host: &Host<'_>,
        rows: usize,
        gates: Vec<Vec<usize>>,
        value: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Self {
        let count = gates.iter().flatten().max().map_or(0, |last| last + 1);
        let chunks = host.map((0..rows).step_by(CHUNK), 4 * count * CHUNK, |first| {
            let mut runs = vec![Run::ZERO; count];
            for (column, run) in runs.iter_mut().enumerate() {
                run.iter_mut().zip(first..rows).for_each(|(out, row)| *out = value(row, column));
            }
            runs
        });
        Self { rows, gates, chunks }
    }

    pub fn at(&self, row: usize, column: usize) -> f64 {
        self.chunks[row / CHUNK][column][row % CHUNK]
    }

    /// Returns one gate's score for each row, and then some padding.
    pub fn scores(&self, host: &Host<'_>, gate: usize, weights: &[f64]) -> Vec<f64> {
        host.map(&self.chunks, CHUNK * weights.len(), |chunk| {
            *Run::combine(chunk, &self.gates[gate], weights)
        })
        .concat()
    }

    /// Returns the least objective that the program can have with these weights for each gate.
    pub fn objective(&self, host: &Host<'_>, savings: &Savings, weights: &[Vec<f64>]) -> f64 {
        let parts = self.chunks.iter().zip(savings.values.chunks(CHUNK * savings.stages));
        let sums = host.map(parts, CHUNK * self.chunks[0].len(), |(chunk, values)| {
            let scores = self.gates.iter().zip(weights);
            let g = Vec::from_iter(scores.map(|(list, w)| Run::combine(chunk, list, w)));
            if g.iter().any(|g| g.iter().any(|g| !g.is_finite())) {
                return f64::NAN;
            }
            let gamma = |(i, pi): (usize, &[f64])| {
                forgone(pi, |k| (1.0 + g[k][i]).max(0.0), |k| (1.0 - g[k][i]).max(0.0))
            };
            values.chunks(savings.stages).enumerate().map(gamma).sum()
        });
        sums.iter().sum()
    }
}

fn to_columns(host: &Host<'_>, chunks: &[Vec<Run>], count: usize) -> Result<Columns> {
    Columns::new(host, chunks.len(), count, |chunk, runs| runs.copy_from_slice(&chunks[chunk]))
}

/// For each gate, orthogonal columns with a mean square of 1 that span its features.
pub struct Basis {
    pub features: Features,
    pub columns: Columns,
    /// Each gate has a block of these columns.
    pub blocks: Vec<Vec<usize>>,
    /// Each column is the sum of the features with these coefficients.
    coefficients: Vec<Vec<f64>>,
}

impl Basis {
    pub fn new(host: &Host<'_>, features: Features) -> Result<Self> {
        let mut built = GramSchmidt {
            chunks: features.chunks.iter().map(|all| Vec::with_capacity(all.len())).collect(),
            coefficients: Vec::new(),
        };
        let mut known = HashMap::new();
        let mut blocks = Vec::new();
        for list in &features.gates {
            let mut block = Vec::new();
            for (place, &feature) in list.iter().enumerate() {
                let add = || built.add(host, &features, &block, feature);
                block.extend(*known.entry(&list[..=place]).or_insert_with(add));
            }
            blocks.push(block);
        }
        let GramSchmidt { chunks, coefficients } = built;
        let columns = to_columns(host, &chunks, coefficients.len())?;
        Ok(Self { features, columns, blocks, coefficients })
    }

    /// The basis of a smaller program, each of whose rows is the mean of some rows here. `homes` has
    /// each row's place there, if it has one. Its features are this basis's columns.
    pub(super) fn merged(
        &self,
        host: &Host<'_>,
        homes: &[Option<u32>],
        sizes: &[f64],
    ) -> Result<Self> {
        let count = self.columns.count;
        let mut sums = vec![0.0; sizes.len() * count];
        for (chunk, homes) in homes.chunks(CHUNK).enumerate() {
            let runs = self.columns.chunk(chunk);
            for (i, home) in homes.iter().enumerate() {
                let Some(home) = *home else { continue };
                let sums = &mut sums[home as usize * count..][..count];
                sums.iter_mut().zip(runs).for_each(|(sum, run)| *sum += run[i]);
            }
        }
        let mean = |row: usize, column: usize| sums[row * count + column] / sizes[row];
        let features = Features::new(host, sizes.len(), self.blocks.clone(), mean);
        let columns = to_columns(host, &features.chunks, count)?;
        let unit = |column| (0..count).map(|at| f64::from(at == column)).collect();
        let coefficients = (0..count).map(unit).collect();
        Ok(Self { features, columns, blocks: self.blocks.clone(), coefficients })
    }

    /// Returns a gate's weights on its own features, given those on its block.
    pub fn weights(&self, gate: usize, on_block: &[f64]) -> Vec<f64> {
        let weight = |&feature: &usize| {
            let terms = self.blocks[gate].iter().zip(on_block);
            terms.map(|(&column, w)| w * self.coefficients[column][feature]).sum()
        };
        self.features.gates[gate].iter().map(weight).collect()
    }

    /// Returns each block's part of a vector that covers them all.
    pub fn split<'a>(&self, mut all: &'a [f64]) -> Vec<&'a [f64]> {
        let parts = self.blocks.iter().map(|block| all.split_off(..block.len()));
        parts.map(|part| part.expect("the vector covers every block")).collect()
    }
}

struct GramSchmidt {
    /// `[chunk][column]`
    chunks: Vec<Vec<Run>>,
    coefficients: Vec<Vec<f64>>,
}

impl GramSchmidt {
    /// Adds what `block` leaves of a feature as a column, unless that is nothing.
    fn add(
        &mut self,
        host: &Host<'_>,
        features: &Features,
        block: &[usize],
        feature: usize,
    ) -> Option<usize> {
        let new = self.coefficients.len();
        let rows = features.rows as f64;
        let mut weights = vec![0.0; features.chunks[0].len()];
        weights[feature] = 1.0;
        self.chunks.iter_mut().zip(&features.chunks).for_each(|(runs, x)| runs.push(x[feature]));
        let list = [block, &[new]].concat();
        // This takes so much of each column away. It returns how much of each is left, and the mean
        // square.
        let mut subtract = |shares: &[f64]| {
            let sums = add_up(host.map(&mut self.chunks, 2 * CHUNK * list.len(), |runs| {
                let along = Run::combine(runs, &block[..shares.len()], shares);
                runs[new].iter_mut().zip(along.iter()).for_each(|(left, along)| *left -= along);
                runs[new].project(runs, &list)
            }));
            for (&column, share) in block.iter().zip(shares) {
                let coefficients = &self.coefficients[column];
                weights.iter_mut().zip(coefficients).for_each(|(r, c)| *r -= share * c);
            }
            let mut means = Vec::from_iter(sums.iter().map(|sum| sum / rows));
            let square = means.pop().unwrap_or(0.0);
            (means, square)
        };
        let (shares, before) = subtract(&[]);
        let (shares, mut left) = subtract(&shares);
        // After much cancellation, the rounding that is left needs taking away too.
        if dot(&shares, &shares) > 1e-20 * left {
            left = subtract(&shares).1;
        }
        if left <= DEPENDENT * DEPENDENT * before {
            self.chunks.iter_mut().for_each(|runs| runs.truncate(new));
            return None;
        }
        let scale = left.sqrt().recip();
        self.chunks.iter_mut().for_each(|runs| runs[new].iter_mut().for_each(|v| *v *= scale));
        self.coefficients.push(weights.iter().map(|weight| weight * scale).collect());
        Some(new)
    }
}
