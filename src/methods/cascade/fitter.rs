//! One method, ready to fit a cascade for any value of its knob.

use std::time::Instant;

use super::lp::general::Paper;
use super::lp::{self, Basis, Savings, Solution};
use super::method::Method;
use super::training::Training;
use super::{alternating, myopic};
use crate::error::Result;
use crate::ops::host::Host;
use crate::policy::Gate;

pub struct Fitter<'a> {
    training: &'a Training<'a>,
    method: Method,
    /// One for all the gates. But `lp-stagewise` has one for each, and `myopic` needs none.
    bases: Vec<Basis>,
    most_iterations: usize,
}

/// One linear program, and how its solve ended.
pub struct Solved {
    /// The gate, from 0, if it is for one gate alone.
    pub gate: Option<usize>,
    savings: Savings,
    pub solution: Solution,
    pub seconds: f64,
}

pub struct Fit {
    /// `None` if a program was not solved.
    pub gates: Option<Vec<Gate>>,
    pub programs: Vec<Solved>,
}

impl<'a> Fitter<'a> {
    pub fn new(
        host: &Host<'_>,
        training: &'a Training<'a>,
        method: Method,
        most_iterations: usize,
    ) -> Result<Self> {
        let gates = training.stages.len() - 1;
        let confidence = matches!(method, Method::LpConfidence | Method::LpStagewise);
        let basis = |gates| Basis::new(host, training.gate_features(host, gates, confidence));
        let bases = match method {
            Method::Myopic => Vec::new(),
            Method::LpStagewise => {
                (0..gates).map(|gate| basis(gate..gate + 1)).collect::<Result<_>>()?
            }
            _ => vec![basis(0..gates)?],
        };
        Ok(Self { training, method, bases, most_iterations })
    }

    /// The seed draws the starts of `alternating`.
    pub fn fit(&self, host: &Host<'_>, knob: f64, seed: u64) -> Result<Fit> {
        let training = self.training;
        let stages = training.stages.len();
        let risks = &training.risks(knob);
        let unsolved = |gates| Ok(Fit { gates: Some(gates), programs: Vec::new() });
        let savings = match self.method {
            Method::Myopic => return unsolved(myopic::fit(training, knob)),
            Method::Alternating => {
                let weights = alternating::fit(host, &self.bases[0], risks, seed)?;
                return unsolved(training.weighted(&weights));
            }
            Method::LpStagewise => return self.stagewise(host, risks),
            Method::Lp => {
                let costs: f64 = training.stages.iter().map(|stage| stage.cost).sum();
                Savings::paper(risks, stages, knob * costs)
            }
            Method::LpShifted | Method::LpConfidence => Savings::shifted(risks, stages),
        };
        let solved = self.solve(host, None, savings)?;
        let gates =
            solved.solution.optimum.as_ref().map(|optimum| training.weighted(&optimum.weights));
        Ok(Fit { gates, programs: vec![solved] })
    }

    fn solve(&self, host: &Host<'_>, gate: Option<usize>, savings: Savings) -> Result<Solved> {
        let started = Instant::now();
        let solution =
            lp::solve(host, &self.bases[gate.unwrap_or(0)], &savings, self.most_iterations)?;
        Ok(Solved { gate, savings, solution, seconds: started.elapsed().as_secs_f64() })
    }

    /// From the last gate back, each is the shifted program of two stages: stopping there, against
    /// what the later gates will make of the row. That program is consistent; the joint one may not be.
    fn stagewise(&self, host: &Host<'_>, risks: &[f64]) -> Result<Fit> {
        let stages = self.training.stages.len();
        let mut ahead = Vec::from_iter(risks.chunks(stages).map(|risks| risks[stages - 1]));
        let mut programs = Vec::new();
        let mut weights = Vec::new();
        for (gate, Basis { features, .. }) in self.bases.iter().enumerate().rev() {
            let choices =
                risks.chunks(stages).zip(&ahead).flat_map(|(risks, &ahead)| [risks[gate], ahead]);
            let solved =
                self.solve(host, Some(gate), Savings::shifted(&Vec::from_iter(choices), 2))?;
            let found = solved.solution.optimum.as_ref().map(|optimum| optimum.weights[0].clone());
            programs.push(solved);
            let Some(found) = found else { return Ok(Fit { gates: None, programs }) };
            let scores = features.scores(host, 0, &found);
            for (row, (ahead, score)) in ahead.iter_mut().zip(scores).enumerate() {
                if score <= 0.0 {
                    *ahead = risks[row * stages + gate];
                }
            }
            weights.insert(0, found);
        }
        Ok(Fit { gates: Some(self.training.weighted(&weights)), programs })
    }

    /// One of this fitter's programs, as other solvers take it.
    pub fn program(&'a self, solved: &'a Solved) -> Paper<'a> {
        Paper(&self.bases[solved.gate.unwrap_or(0)].features, &solved.savings)
    }
}
