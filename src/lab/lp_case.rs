//! The program of `benches/lp.rs`.

use crate::cascade::lp::general::{Chained, Paper, Sparse, sparse};
use crate::cascade::lp::sample::Sample;
use crate::cascade::lp::{Basis, MOST_ITERATIONS, solve};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::ops::host::Host;
use crate::runtime::Context;

/// A seeded program of 3 stages and 57 weights, on one thread of the CPU.
pub struct LpCase(Context, Sample);

impl LpCase {
    /// Makes the program with the paper's savings, or with shifted ones.
    pub fn new(rows: usize, shifted: bool) -> Result<Self> {
        Ok(Self(Context::new(Device::cpu(1)?, &[])?, Sample::new(rows, &[19, 38], shifted, 0)))
    }

    /// All of our work, from the rows to the objective. Also gives the iterations.
    pub fn solve(&self) -> Result<(f64, usize)> {
        let host = &Host::new(&self.0, 1)?;
        let basis = Basis::new(host, self.1.features(host))?;
        let solution = solve(host, &basis, &self.1.savings, MOST_ITERATIONS)?;
        let optimum = solution.optimum.ok_or_else(|| Error::Failed("no convergence".into()))?;
        Ok((optimum.objective, solution.iterations))
    }

    /// Gives the program to a general solver, in the paper's form and in our shorter one.
    pub fn forms(&self) -> Result<[(&'static str, Sparse); 2]> {
        let features = &self.1.features(&Host::new(&self.0, 1)?);
        let savings = &self.1.savings;
        Ok([
            ("paper", sparse(&Paper(features, savings))),
            ("chained", sparse(&Chained(features, savings))),
        ])
    }
}
