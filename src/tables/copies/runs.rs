//! Neighbours that are alike, as the rows of one visit are in a log.

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::scale::{self, Scale};
use super::{Links, Matrix};

const FEWEST_ROWS: usize = 16;
const PAIRS: usize = 1_000;
/// In standard deviations: the most that one column adds to a distance.
const APART: f32 = 0.5;
/// Two rows are alike if only one in so many pairs of rows that lie apart is as near.
const RARE: usize = 50;

pub struct Runs<'a> {
    matrix: Matrix<'a>,
    scales: Vec<Scale>,
    /// The sorted distances in samples of neighbours, and of rows that lie apart.
    neighbours: Vec<f32>,
    apart: Vec<f32>,
    limit: f32,
}

impl<'a> Runs<'a> {
    pub fn find(matrix: Matrix<'a>) -> Option<Self> {
        let rows = Some(matrix.rows()).filter(|&rows| rows >= FEWEST_ROWS)?;
        let scales = scale::of(matrix, 32, 256);
        let (neighbours, apart, limit) = Default::default();
        let mut runs = Self { matrix, scales, neighbours, apart, limit };
        let random = &mut ChaCha8Rng::seed_from_u64(0);
        let apart = (0..PAIRS).map(|_| {
            let row = random.random_range(0..rows);
            runs.distance(row, (row + random.random_range(rows / 4..3 * rows / 4)) % rows)
        });
        runs.apart = apart.sorted_unstable_by(f32::total_cmp).collect();
        let firsts = rand::seq::index::sample(random, rows - 1, PAIRS.min(rows - 1));
        let neighbours = firsts.into_iter().map(|row| runs.distance(row, row + 1));
        runs.neighbours = neighbours.sorted_unstable_by(f32::total_cmp).collect();
        // Many pairs may be just as far apart, and then only nearer ones are alike.
        runs.limit = runs.apart[PAIRS / RARE].next_down().max(0.0);
        let chance = (runs.alike(&runs.apart) as f64 / PAIRS as f64).max(1.0 / RARE as f64);
        let expected = chance * runs.neighbours.len() as f64;
        let found = runs.alike(&runs.neighbours) as f64;
        (found > 2.0 * expected + 4.0 * expected.sqrt() + 4.0).then_some(runs)
    }

    fn alike(&self, sorted: &[f32]) -> usize {
        sorted.partition_point(|&distance| distance <= self.limit)
    }

    fn distance(&self, a: usize, b: usize) -> f32 {
        let [a, b] = [a, b].map(|row| self.matrix.row(row));
        self.scales.iter().map(|scale| (scale.of(a) - scale.of(b)).abs().min(APART)).sum()
    }

    /// Whether many neighbours are alike, and the others lie as far apart as any two rows.
    pub fn are_distinct(&self) -> bool {
        let (alike, others) = self.neighbours.split_at(self.alike(&self.neighbours));
        let usual = others.get(others.len() / 2);
        // In fewer columns, any other value is as far as any.
        self.scales.len() >= 3
            && 3 * alike.len() > self.neighbours.len()
            && usual.is_some_and(|&usual| usual >= self.apart[PAIRS * 35 / 100])
    }

    /// A run goes on while its rows are like its first, so that a slow drift ends it.
    pub fn links(&self) -> Links {
        let mut links = Links::new(self.matrix.rows());
        let mut first = 0;
        for row in 1..self.matrix.rows() {
            if self.distance(first, row) <= self.limit {
                links.join(first, row);
            } else {
                first = row;
            }
        }
        links
    }
}
