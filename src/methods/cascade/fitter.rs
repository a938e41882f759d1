//! One method, ready to fit a cascade for any value of its knob.

use super::{Cascade, Method, Training, alternating, myopic, program};
use crate::error::Result;
use crate::lp::general::Paper;
use crate::lp::{self, Basis, Savings, Solution};
use crate::ops::host::Host;

pub struct Fitter<'a> {
    host: &'a Host<'a>,
    training: &'a Training<'a>,
    method: Method,
    /// `myopic` needs none.
    basis: Option<Basis>,
    seed: u64,
    pub most_iterations: usize,
}

pub struct Fit {
    /// `None` if the method's program was not solved.
    pub cascade: Option<Cascade>,
    pub program: Option<(Savings, Solution)>,
}

impl<'a> Fitter<'a> {
    pub fn new(
        host: &'a Host<'a>,
        training: &'a Training<'a>,
        method: Method,
        seed: u64,
    ) -> Result<Self> {
        let basis =
            || Basis::new(host, training.gate_features(host, method == Method::LpConfidence));
        let basis = (method != Method::Myopic).then(basis).transpose()?;
        Ok(Self { host, training, method, basis, seed, most_iterations: lp::MOST_ITERATIONS })
    }

    pub fn fit(&self, knob: f64) -> Result<Fit> {
        let (&Self { host, training, .. }, stages) = (self, self.training.stages.len());
        let Some(basis) = &self.basis else {
            return Ok(Fit { cascade: Some(myopic::fit(training, knob)), program: None });
        };
        let risks = training.risks(knob);
        let savings = match self.method {
            Method::Alternating => {
                let weights = alternating::fit(host, basis, &risks, self.seed)?;
                return Ok(Fit { cascade: Some(training.weighted(&weights)), program: None });
            }
            Method::Lp => {
                let costs: f64 = training.stages.iter().map(|stage| stage.cost).sum();
                program::paper(&risks, stages, knob * costs)
            }
            _ => program::shifted(&risks, stages),
        };
        let solution = lp::solve(host, basis, &savings, self.most_iterations)?;
        let cascade = solution.optimum.as_ref().map(|optimum| training.weighted(&optimum.weights));
        Ok(Fit { cascade, program: Some((savings, solution)) })
    }

    /// The program of one of this fitter's fits, as other solvers take it.
    pub fn program(&'a self, fit: &'a Fit) -> Option<Paper<'a>> {
        Some(Paper(&self.basis.as_ref()?.features, &fit.program.as_ref()?.0))
    }
}
