//! Solves a program of many rows by way of smaller ones, which stay in the cache.
//!
//! A row's loss is convex and piecewise linear in the gates' scores. So rows with the same savings
//! cost at least what their mean row does, counted as often, and just that if they all lie on one
//! piece. From a good start, the rows near a kink stay apart, and the others are merged by their
//! piece. That program's optimum is a lower bound, and the true objective at its weights is an upper
//! one. If they differ, the rows that have left their piece are set apart too.
//!
//! The idea is that of Portnoy and Koenker, "The Gaussian hare and the Laplacian tortoise", 1997.

use std::collections::HashMap;

use super::basis::Basis;
use super::interior::{self, Optimum, Solution, TOLERANCE};
use super::savings::Savings;
use crate::error::Result;
use crate::ops::gram::CHUNK;
use crate::ops::host::Host;

/// The gap to which a sample is solved, for a start.
const ROUGHLY: f64 = 1e-3;
/// A merged row stands for at most so many. Heavier ones would take more iterations.
const MOST_MERGED: f64 = 32.0;
const ROUNDS: usize = 6;

/// Where each row lies at some weights.
struct Pieces {
    objective: f64,
    /// Two bits for each gate that a row reaches: whether it stops, pays to go on, or goes on free.
    pieces: Vec<u64>,
    /// About how far its scores are from another piece.
    margins: Vec<f32>,
}

/// A row's loss, its piece and its margin.
fn piece(savings: &[f64], score: impl Fn(usize) -> f64) -> (f64, u64, f32) {
    let (mut later, mut loss, mut piece, mut margin) = (0.0, 0.0, 0_u64, f64::INFINITY);
    for k in (0..savings.len() - 1).rev() {
        let (pi, g) = (savings[k], score(k));
        later += savings[k + 1];
        let [stopping, going] = [later * (1.0 - g), loss + (pi * (1.0 + g)).max(0.0)];
        let between =
            if later > 0.0 { (stopping - going).abs() / (later + pi) } else { f64::INFINITY };
        (loss, piece, margin) = match later > 0.0 && stopping > going {
            true => (stopping, 1, between),
            false if pi > 0.0 => (
                going,
                piece << 2 | (2 + u64::from(g > -1.0)),
                margin.min(between).min((1.0 + g).abs()),
            ),
            false => (going, piece << 2 | 2, margin.min(between)),
        };
    }
    (loss, piece, margin as f32)
}

struct Program<'a> {
    host: &'a Host<'a>,
    basis: &'a Basis,
    savings: &'a Savings,
    most_iterations: usize,
    /// Those of all its solves so far.
    iterations: usize,
}

impl Program<'_> {
    fn pieces(&self, weights: &[Vec<f64>]) -> Pieces {
        let Self { host, basis, savings, .. } = *self;
        let scores = weights.iter().enumerate().map(|(k, w)| basis.features.scores(host, k, w));
        let scores = Vec::from_iter(scores);
        let chunks = savings.values.chunks(CHUNK * savings.stages).zip((0..).step_by(CHUNK));
        let all = host.map(chunks, 20 * CHUNK * savings.stages, |(values, first): (_, usize)| {
            let rows = values.chunks(savings.stages).zip(first..);
            Vec::from_iter(rows.map(|(pi, row)| piece(pi, |k| scores[k][row])))
        });
        let all = || all.iter().flatten();
        Pieces {
            objective: all().map(|row| row.0).sum(),
            pieces: all().map(|row| row.1).collect(),
            margins: all().map(|row| row.2).collect(),
        }
    }

    /// Solves the program in which each row has this place, or is left out. Places first appear in
    /// their order, and a row counts as `times` says. An optimum has its weights on the features.
    fn solve_merged(
        &mut self,
        homes: &[Option<u32>],
        times: impl Fn(usize) -> f64,
        tolerance: f64,
    ) -> Result<Solution> {
        let Self { host, basis, savings, most_iterations, .. } = *self;
        let stages = savings.stages;
        let (mut sizes, mut values) = (Vec::new(), Vec::new());
        for (row, (home, pi)) in homes.iter().zip(savings.rows()).enumerate() {
            let Some(home) = home.map(|home| home as usize) else { continue };
            if home == sizes.len() {
                sizes.push(0.0);
                values.resize(values.len() + stages, 0.0);
            }
            sizes[home] += 1.0;
            values[home * stages..]
                .iter_mut()
                .zip(pi)
                .for_each(|(sum, saving)| *sum += times(row) * saving);
        }
        let merged = basis.merged(host, homes, &sizes)?;
        let savings = Savings { stages, values };
        let mut solution = interior::solve(host, &merged, &savings, most_iterations, tolerance)?;
        self.iterations += solution.iterations;
        let gates = solution.optimum.iter_mut().flat_map(|optimum| &mut optimum.weights);
        for (gate, weights) in gates.enumerate() {
            *weights = basis.weights(gate, weights);
        }
        Ok(solution)
    }

    /// Roughly solves about so many rows, which are drawn in proportion to their savings. Where sensors are cheap, the
    /// few rows that they put right decide the optimum, and an even sample would miss most of them.
    fn solve_sample(&mut self, size: usize) -> Result<Solution> {
        let mut chances =
            Vec::from_iter(self.savings.rows().map(|pi| pi.iter().sum::<f64>() + f64::EPSILON));
        for _ in 0..4 {
            let factor = size as f64 / chances.iter().sum::<f64>();
            chances.iter_mut().for_each(|chance| *chance = (*chance * factor).min(1.0));
        }
        let (mut due, mut places) = (0.0, 0..);
        let homes = Vec::from_iter(chances.iter().map(|chance| {
            due += chance;
            let is_drawn = due >= 1.0;
            due -= f64::from(is_drawn);
            is_drawn.then(|| places.next()).flatten()
        }));
        self.solve_merged(&homes, |row| chances[row].recip(), ROUGHLY)
    }

    /// Each row's place, and how many places there are.
    fn homes(&self, apart: &[bool], pieces: &[u64]) -> (Vec<Option<u32>>, usize) {
        let mut filling = HashMap::<(&[u64], u64), (u32, f64)>::new();
        let mut count = 0;
        let mut homes = Vec::with_capacity(apart.len());
        for ((pi, &is_apart), &piece) in self.savings.rows().zip(apart).zip(pieces) {
            let mut home = count;
            if !is_apart {
                let open = filling.entry((bytemuck::cast_slice(pi), piece)).or_insert((count, 0.0));
                *open = if open.1 < MOST_MERGED { (open.0, open.1 + 1.0) } else { (count, 1.0) };
                home = open.0;
            }
            count += u32::from(home == count);
            homes.push(Some(home));
        }
        (homes, count as usize)
    }

    /// `None` if that would be no quicker than solving the whole.
    fn by_merging(&mut self) -> Result<Option<Solution>> {
        let rows = self.basis.features.rows;
        let order: usize = self.basis.blocks.iter().map(Vec::len).sum();
        // A sample of this size leaves about as many rows in doubt.
        let sample = ((order as f64).sqrt() * (rows as f64).powf(2.0 / 3.0)) as usize;
        if order == 0 || rows < (4 * sample).max(8 * CHUNK) || self.basis.blocks.len() > 32 {
            return Ok(None);
        }
        let Some(rough) = self.solve_sample(sample)?.optimum else { return Ok(None) };
        let mut best = self.pieces(&rough.weights);
        let mut apart = vec![false; rows];
        let mut wanted = 2 * sample;
        for _ in 0..ROUNDS {
            let mut nearest = Vec::from_iter(best.margins.iter().copied().zip(0_usize..));
            nearest.select_nth_unstable_by(wanted.min(rows - 1), |a, b| {
                a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))
            });
            nearest.iter().take(wanted).for_each(|&(_, row)| apart[row] = true);
            let (homes, count) = self.homes(&apart, &best.pieces);
            if 3 * count > 2 * rows {
                break;
            }
            let Solution { status, gap, optimum, .. } =
                self.solve_merged(&homes, |_| 1.0, TOLERANCE / 10.0)?;
            let Some(Optimum { objective: bound, scale, weights }) = optimum else { break };
            let found = self.pieces(&weights);
            let objective = found.objective;
            let gap =
                gap + if objective == bound { 0.0 } else { (objective - bound).abs() / scale };
            if gap <= TOLERANCE {
                let optimum = Some(Optimum { objective, scale, weights });
                return Ok(Some(Solution { status, iterations: self.iterations, gap, optimum }));
            }
            let strays = Vec::from_iter(
                (0..rows).filter(|&row| !apart[row] && found.pieces[row] != best.pieces[row]),
            );
            if 2 * strays.len() > wanted || strays.is_empty() {
                wanted *= 2;
            } else {
                strays.into_iter().for_each(|row| apart[row] = true);
            }
            if found.objective < best.objective {
                best = found;
            }
        }
        Ok(None)
    }
}

pub fn solve(
    host: &Host<'_>,
    basis: &Basis,
    savings: &Savings,
    most_iterations: usize,
) -> Result<Solution> {
    let mut program = Program { host, basis, savings, most_iterations, iterations: 0 };
    let merged = program.by_merging()?;
    merged.map_or_else(|| interior::solve(host, basis, savings, most_iterations, TOLERANCE), Ok)
}
