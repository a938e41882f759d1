//! The program of `benches/lp.rs`.

use crate::device::Device;
use crate::error::{Error, Result};
use crate::methods::cascade::lp::general::{Chained, Paper, Sparse, sparse};
use crate::methods::cascade::lp::sample::Sample;
use crate::methods::cascade::lp::{self, Basis, MOST_ITERATIONS};
use crate::ops::host::Host;
use crate::runtime::Context;

pub(super) const WIDTHS: [usize; 2] = [19, 38];

/// Gives the objective and the iterations.
pub(super) fn solve(context: &Context, sample: &Sample) -> Result<(f64, usize)> {
    let host = &Host::new(context, 1)?;
    let basis = Basis::new(host, sample.features(host))?;
    let solution = lp::solve(host, &basis, &sample.savings, MOST_ITERATIONS)?;
    let optimum = solution.optimum.ok_or_else(|| Error::Failed("no convergence".into()))?;
    Ok((optimum.objective, solution.iterations))
}

/// A seeded program of 3 stages and 57 weights, on one thread of the CPU.
pub struct LpCase(Context, Sample);

impl LpCase {
    /// Makes the program with the paper's savings, or with shifted ones.
    pub fn new(rows: usize, shifted: bool) -> Result<Self> {
        Ok(Self(Context::new(Device::cpu(1)?, &[])?, Sample::new(rows, &WIDTHS, shifted, 0)))
    }

    /// All of our work, from the rows to the objective. Also gives the iterations.
    pub fn solve(&self) -> Result<(f64, usize)> {
        solve(&self.0, &self.1)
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
