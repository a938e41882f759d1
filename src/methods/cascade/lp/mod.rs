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
mod lanes;
pub mod sample;
mod savings;
#[cfg(test)]
mod tests;
mod working_set;

pub use basis::{Basis, Features};
pub use factor::{Factor, dot};
pub use interior::{MOST_ITERATIONS, Solution};
pub use savings::Savings;
#[cfg(test)]
pub use savings::forgone;
pub use working_set::solve;
