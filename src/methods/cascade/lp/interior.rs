//! A primal-dual interior-point method, with Mehrotra's predictor and Gondzio's correctors.
//!
//! `chain.rs` eliminates each example's variables, which leaves one dense system in the gates'
//! weights. Its matrix is the op `gram`; the rest of an iteration is a few passes over the rows.

use super::basis::Basis;
use super::chain::{Aim, Chain, Reach, Totals};
use super::factor::{Factor, dot};
use super::savings::Savings;
use crate::error::Result;
use crate::ops::gram::{CHUNK, Gram, Run, add_up, pair};
use crate::ops::host::Host;

pub const MOST_ITERATIONS: usize = 300;
/// The relative duality gap of an optimal solve.
pub const TOLERANCE: f64 = 1e-7;
/// An objective under this share of that at `w = 0` has its gap measured against that share.
const NEAR_ZERO: f64 = 1e-5;
/// The first products of slack and dual, as a share of an example's mean savings.
const START: f64 = 0.05;
/// A step aims at no more than this share of the current products.
const MOST_CENTRING: f64 = 0.1;
const CORRECTORS: usize = 2;
/// With fewer weights the matrix is cheap, and a corrector costs more than the iterations that it saves.
const WORTH_CORRECTING: usize = 64;
/// A step of this length gets no further corrector.
const LONG_ENOUGH: f64 = 0.8;
const TO_BOUNDARY: f64 = 0.98;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Optimal,
    IterationLimit,
    /// Rounding, or a number that is not finite, ended the progress.
    Stalled,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Optimal => "optimal",
            Self::IterationLimit => "iteration-limit",
            Self::Stalled => "stalled",
        }
    }
}

pub struct Solution {
    pub status: Status,
    pub iterations: usize,
    /// How far the objective may lie above the optimum, relatively.
    pub gap: f64,
    /// Only an optimal solve has one.
    pub optimum: Option<Optimum>,
}

pub struct Optimum {
    pub objective: f64,
    /// The gap is a share of this.
    pub scale: f64,
    /// Each gate has a weight for each of its own features.
    pub weights: Vec<Vec<f64>>,
}

struct Solver<'a> {
    host: &'a Host<'a>,
    basis: &'a Basis,
    chains: Vec<Chain>,
    /// One pass over one chunk takes about so many operations.
    work: usize,
}

/// A step in the weights, with how far it can go.
#[derive(Default)]
struct Step {
    weights: Vec<f64>,
    reach: Reach,
}

pub fn solve(
    host: &Host<'_>,
    basis: &Basis,
    savings: &Savings,
    most_iterations: usize,
    tolerance: f64,
) -> Result<Solution> {
    let stages = savings.stages;
    let gates = basis.blocks.len();
    let rows = basis.features.rows;
    assert!(rows > 0 && stages == gates + 1 && savings.values.len() == rows * stages);
    let order = basis.blocks.iter().map(Vec::len).sum();
    let work = CHUNK * (order + 60 * gates);
    let mean = savings.values.iter().sum::<f64>() / rows as f64;
    let start = START * mean;
    let chains = host.map(savings.values.chunks(CHUNK * stages), work, |savings| {
        Chain::new(savings, stages, start)
    });
    let constraints = (3 * gates * CHUNK * chains.len()) as f64;
    let mut stiffness = vec![Run::ZERO; chains.len() * pair(0, gates)];
    let mut solver = Solver { host, basis, chains, work };

    let mut weights = vec![0.0; order];
    let mut iterations = 0;
    let (mut totals, mut force) = solver.advance([0.0; 2], &mut stiffness);
    let floor = NEAR_ZERO * totals.objective;
    let mut gram = None;
    let correctors = if order < WORTH_CORRECTING { 0 } else { CORRECTORS };
    loop {
        let Totals { objective, dual_objective: dual, products } = totals;
        let gap = |objective: f64, bound: f64| match objective {
            0.0 => 0.0,
            _ => (objective - bound.max(0.0)).abs() / objective.max(floor),
        };
        let stalled = !(objective + products).is_finite() || products < 1e-9 * TOLERANCE * floor;
        let last = stalled || iterations == most_iterations || order == 0;
        if last || gap(objective, dual) <= tolerance || objective <= tolerance * floor {
            // The duals bound the optimum only as far as they balance. Without a weight to choose,
            // the objective is its own bound.
            let doubt = solver.imbalance() * dot(&weights, &weights).sqrt().max(1.0);
            let bound = if order == 0 { objective } else { dual.min(objective) - doubt };
            let optimum = solver.optimum(savings, &weights, floor);
            let gap = gap(optimum.objective, bound);
            if gap <= tolerance {
                let optimum = Some(optimum);
                return Ok(Solution { status: Status::Optimal, iterations, gap, optimum });
            } else if last {
                let status = if stalled { Status::Stalled } else { Status::IterationLimit };
                return Ok(Solution { status, iterations, gap, optimum: None });
            }
        }

        let gram = match &gram {
            Some(gram) => gram,
            None => gram.insert(Gram::new(&host.context.device, &basis.columns, &basis.blocks)?),
        };
        let factor = Factor::new(gram.under(host.context, &stiffness)?, 0.0);
        let step = solver.step(&factor, force, products, constraints, correctors);
        let lengths = step.reach.lengths(TO_BOUNDARY);
        weights.iter_mut().zip(&step.weights).for_each(|(w, dw)| *w += lengths[0] * dw);
        (totals, force) = solver.advance(lengths, &mut stiffness);
        iterations += 1;
    }
}

/// Returns one chunk's force on each weight, given what writes that on each gate's scores.
fn project<T>(basis: &Basis, chunk: usize, write: impl FnOnce(&mut [Run]) -> T) -> (T, Vec<f64>) {
    let x = basis.columns.chunk(chunk);
    let mut forces = vec![Run::ZERO; basis.blocks.len()];
    let result = write(&mut forces);
    let parts = forces.iter().zip(&basis.blocks).map(|(force, block)| force.project(x, block));
    (result, Vec::from_iter(parts).concat())
}

impl Solver<'_> {
    /// Takes the step, and starts on the next. Returns the totals, and the predictor's net force.
    fn advance(&mut self, lengths: [f64; 2], stiffness: &mut [Run]) -> (Totals, Vec<f64>) {
        let basis = self.basis;
        let parts = self.chains.iter_mut().zip(stiffness.chunks_mut(pair(0, basis.blocks.len())));
        let all = self.host.map(parts.enumerate(), 3 * self.work, |(chunk, (chain, stiffness))| {
            project(basis, chunk, |forces| chain.advance(lengths, stiffness, forces))
        });
        let sum = |part: fn(&Totals) -> f64| all.iter().map(|(totals, _)| part(totals)).sum();
        let totals = Totals {
            objective: sum(|it| it.objective),
            dual_objective: sum(|it| it.dual_objective),
            products: sum(|it| it.products),
        };
        (totals, add_up(all.into_iter().map(|(_, net)| net)))
    }

    /// Returns the net force on each weight, given that on each gate's scores in each chunk.
    fn net(&mut self, write: impl Fn(&mut Chain, &mut [Run]) + Sync) -> Vec<f64> {
        let basis = self.basis;
        add_up(self.host.map(self.chains.iter_mut().enumerate(), self.work, |(chunk, chain)| {
            project(basis, chunk, |forces| write(chain, forces)).1
        }))
    }

    fn imbalance(&mut self) -> f64 {
        let net = self.net(Chain::forces);
        dot(&net, &net).sqrt()
    }

    /// Returns the solution as weights on the features, with the objective worked out afresh from
    /// them.
    fn optimum(&self, savings: &Savings, weights: &[f64], floor: f64) -> Optimum {
        let parts = self.basis.split(weights).into_iter().enumerate();
        let weights = Vec::from_iter(parts.map(|(gate, part)| self.basis.weights(gate, part)));
        let objective = self.basis.features.objective(self.host, savings, &weights);
        Optimum { objective, scale: objective.max(floor), weights }
    }

    /// Does the first half of a solve, and returns the net force that it leaves.
    fn aim(&mut self, aim: Aim) -> Vec<f64> {
        self.net(|chain, forces| chain.aim(aim, forces))
    }

    /// Returns `step` with one more solve added. That also makes up for the rounding of the earlier
    /// ones.
    fn extend(&mut self, factor: &Factor, step: &Step, force: Vec<f64>) -> Step {
        let mut weights = factor.solve(force);
        let Basis { columns, blocks, .. } = self.basis;
        let parts = self.basis.split(&weights);
        let reaches =
            self.host.map(self.chains.iter_mut().enumerate(), self.work, |(chunk, chain)| {
                let scores = blocks.iter().zip(&parts);
                let scores =
                    scores.map(|(block, dw)| Run::combine(columns.chunk(chunk), block, dw));
                chain.follow(&Vec::from_iter(scores))
            });
        weights.iter_mut().zip(&step.weights).for_each(|(new, old)| *new += old);
        let reach = reaches.into_iter().fold(Reach::default(), Reach::join);
        Step { weights, reach }
    }

    /// Finds one iteration's step. `force` is the predictor's. `products` is the sum of slack times
    /// dual over so many `constraints`.
    fn step(
        &mut self,
        factor: &Factor,
        force: Vec<f64>,
        products: f64,
        constraints: f64,
        correctors: usize,
    ) -> Step {
        let predicted = self.extend(factor, &Step::default(), force);
        let [primal, dual] = predicted.reach.lengths(1.0);
        let left = 1.0 + dot(&predicted.reach.terms, &[primal, dual, primal * dual]) / products;
        let mu = left.powi(3).clamp(0.0, MOST_CENTRING) * products / constraints;
        let force = self.aim(Aim::Correct { mu });
        let mut step = self.extend(factor, &predicted, force);
        for done in 0..correctors {
            let [primal, dual] = step.reach.lengths(1.0);
            if primal.min(dual) > LONG_ENOUGH {
                break;
            }
            let longer = |length: f64| (2.0 * length + 0.2).min(1.0);
            let force = self.aim(Aim::Centre { mu, primal: longer(primal), dual: longer(dual) });
            step = self.extend(factor, &step, force);
            let gain = step.reach.lengths(1.0).iter().product::<f64>() / (primal * dual);
            // A corrector seldom does harm, so starting again costs less than keeping a copy.
            if gain < 0.3 {
                let force = self.aim(Aim::Predict);
                return self.step(factor, force, products, constraints, done);
            } else if gain < 1.0 {
                break;
            }
        }
        step
    }
}
