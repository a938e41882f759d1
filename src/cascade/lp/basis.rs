//! The gates' features, and an orthogonal basis for them, in which the solver works. It removes
//! what scale, offset and collinearity would do to the Newton system, once for a whole sweep.

use std::collections::HashMap;

use super::{Savings, forgone};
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

    /// One gate's score for each row, and then some padding.
    pub fn scores(&self, host: &Host<'_>, gate: usize, weights: &[f64]) -> Vec<f64> {
        host.map(&self.chunks, CHUNK * weights.len(), |chunk| {
            *Run::combine(chunk, &self.gates[gate], weights)
        })
        .concat()
    }

    /// The least objective that the program can have with these weights for each gate.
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

/// For each gate, orthogonal columns with a mean square of 1 that span its features.
pub struct Basis {
    pub features: Features,
    pub columns: Columns,
    /// Each gate's columns.
    pub blocks: Vec<Vec<usize>>,
    /// Each column, as weights on the features.
    recipes: Vec<Vec<f64>>,
}

impl Basis {
    pub fn new(host: &Host<'_>, features: Features) -> Result<Self> {
        let mut growing = Growing {
            chunks: features.chunks.iter().map(|all| Vec::with_capacity(all.len())).collect(),
            recipes: Vec::new(),
        };
        let (mut known, mut blocks) = (HashMap::new(), Vec::new());
        for list in &features.gates {
            let mut block = Vec::new();
            for (place, &feature) in list.iter().enumerate() {
                let column = known.entry(&list[..=place]);
                block.extend(
                    *column.or_insert_with(|| growing.add(host, &features, &block, feature)),
                );
            }
            blocks.push(block);
        }
        let Growing { chunks, recipes } = growing;
        let columns = Columns::new(host, chunks.len(), recipes.len(), |chunk, runs| {
            runs.copy_from_slice(&chunks[chunk]);
        })?;
        Ok(Self { features, columns, blocks, recipes })
    }

    /// A gate's weights on its own features, given those on its block.
    pub fn weights(&self, gate: usize, on_block: &[f64]) -> Vec<f64> {
        let weight = |&feature: &usize| {
            let terms = self.blocks[gate].iter().zip(on_block);
            terms.map(|(&column, w)| w * self.recipes[column][feature]).sum()
        };
        self.features.gates[gate].iter().map(weight).collect()
    }

    /// Each block's part of a vector that covers them all.
    pub fn split<'a>(&self, mut all: &'a [f64]) -> Vec<&'a [f64]> {
        let parts = self.blocks.iter().map(|block| all.split_off(..block.len()));
        parts.map(|part| part.expect("the vector covers every block")).collect()
    }
}

struct Growing {
    /// `[chunk][column]`
    chunks: Vec<Vec<Run>>,
    recipes: Vec<Vec<f64>>,
}

impl Growing {
    /// Gram-Schmidt: adds what `block` leaves of a feature as a column, unless that is nothing.
    fn add(
        &mut self,
        host: &Host<'_>,
        features: &Features,
        block: &[usize],
        feature: usize,
    ) -> Option<usize> {
        let (new, rows) = (self.recipes.len(), features.rows as f64);
        let mut config = vec![0.0; features.chunks[0].len()];
        config[feature] = 1.0;
        self.chunks.iter_mut().zip(&features.chunks).for_each(|(runs, x)| runs.push(x[feature]));
        let list = [block, &[new]].concat();
        // Takes so much of each column away. Gives how much of each is left, and the mean square.
        let mut subtract = |shares: &[f64]| {
            let sums = add_up(host.map(&mut self.chunks, 2 * CHUNK * list.len(), |runs| {
                let along = Run::combine(runs, &block[..shares.len()], shares);
                runs[new].iter_mut().zip(along.iter()).for_each(|(left, along)| *left -= along);
                runs[new].project(runs, &list)
            }));
            for (&column, share) in block.iter().zip(shares) {
                config.iter_mut().zip(&self.recipes[column]).for_each(|(r, c)| *r -= share * c);
            }
            let mut means = Vec::from_iter(sums.iter().map(|sum| sum / rows));
            let square = means.pop().unwrap_or(0.0);
            (means, square)
        };
        let (shares, before) = subtract(&[]);
        let (shares, mut left) = subtract(&shares);
        // After much cancellation, the rounding that is left needs taking away too.
        if super::dot(&shares, &shares) > 1e-20 * left {
            left = subtract(&shares).1;
        }
        if left <= DEPENDENT * DEPENDENT * before {
            self.chunks.iter_mut().for_each(|runs| runs.truncate(new));
            return None;
        }
        let scale = left.sqrt().recip();
        self.chunks.iter_mut().for_each(|runs| runs[new].iter_mut().for_each(|v| *v *= scale));
        self.recipes.push(config.iter().map(|weight| weight * scale).collect());
        Some(new)
    }
}
