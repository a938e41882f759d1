//! The cascade's linear program, and an interior-point solver built for it.
//!
//! With K stages, savings `pi >= 0`, gate scores `g[k] = w[k] . features[k]`, and `later[k]` the
//! sum of `pi[j]` over `j > k`, it is to minimise the sum over examples of `gamma`:
//!
//! ```text
//! gamma >= sum over j < k of pi[j] kappa[j]  +  later[k] beta[k]      for every stage k
//! beta[k] >= 1 - g[k],   kappa[k] >= 1 + g[k],   beta, kappa >= 0     for every gate k
//! ```
//!
//! `general.rs` writes that out for other solvers. Ours takes the shorter form of `chain.rs`.

mod basis;
mod chain;
mod factor;
pub mod general;
mod interior;
pub mod sample;
#[cfg(test)]
mod tests;

pub use basis::{Basis, Features};
pub use factor::{Factor, dot};
pub use interior::{MOST_ITERATIONS, Solution, Status, solve};

/// `[row][stage]`: what stopping at each stage saves. None is negative.
pub struct Savings {
    pub stages: usize,
    pub values: Vec<f64>,
}

impl Savings {
    pub fn rows(&self) -> std::slice::Chunks<'_, f64> {
        self.values.chunks(self.stages)
    }
}

/// The largest, over stages k, of `sum over j < k of pi[j] go(j) + later[k] stop(k)`. With
/// indicators that is the savings which a cascade forgoes, and with hinges it is `gamma`.
pub fn forgone(savings: &[f64], go: impl Fn(usize) -> f64, stop: impl Fn(usize) -> f64) -> f64 {
    let (mut later, mut most) = (0.0, 0.0);
    for k in (0..savings.len() - 1).rev() {
        later += savings[k + 1];
        most = f64::max(later * stop(k), savings[k] * go(k) + most);
    }
    most
}
