//! Alternating optimisation (Trapeznikov and Saligrama, 2013). From the last gate back, each is
//! fitted on the rows that reach it, to whether going on is cheaper under the later gates.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::logistic::{self, Example};
use super::lp::Basis;
use crate::error::Result;
use crate::ops::gram::{CHUNK, Run};
use crate::ops::host::Host;

const STARTS: usize = 5;
const PASSES: usize = 10;

struct Gate {
    /// They are on its block of the basis.
    weights: Vec<f64>,
    /// Whether each row goes on.
    goes: Vec<bool>,
    fitted_to: Vec<Example>,
}

/// Each gate's weights on its features, from the start and pass with the least training risk.
/// `risks` is `[row][stage]`.
pub(super) fn fit(
    host: &Host<'_>,
    basis: &Basis,
    risks: &[f64],
    seed: u64,
) -> Result<Vec<Vec<f64>>> {
    let Basis { columns, blocks, .. } = basis;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let rows = || risks.chunks(blocks.len() + 1).enumerate();
    let gate = |k: usize, weights: Vec<f64>, fitted_to| {
        let goes = host.map(0..columns.chunks, CHUNK * weights.len(), |chunk| {
            Run::combine(columns.chunk(chunk), &blocks[k], &weights).map(|score| score > 0.0)
        });
        Gate { weights, goes: goes.concat(), fitted_to }
    };
    // Where a row stops, if it starts at stage `from`.
    let stop = |gates: &[Gate], row: usize, from: usize| {
        from + gates[from..].iter().take_while(|gate| gate.goes[row]).count()
    };

    let mut least = f64::INFINITY;
    let mut best = Vec::new();
    for _ in 0..STARTS {
        let mut noise = |len| Vec::from_iter((0..len).map(|_| random.random_range(-1.0..1.0)));
        let mut gates =
            Vec::from_iter((0..blocks.len()).map(|k| gate(k, noise(blocks[k].len()), Vec::new())));
        for _ in 0..PASSES {
            let mut changed = false;
            for k in (0..gates.len()).rev() {
                let reaching = rows().filter(|&(row, _)| stop(&gates, row, 0) >= k);
                let gains =
                    reaching.map(|(row, risk)| (row, risk[k] - risk[stop(&gates, row, k + 1)]));
                let examples = Vec::from_iter(gains.filter(|&(_, gain)| gain != 0.0));
                if !examples.is_empty() && examples != gates[k].fitted_to {
                    let weights =
                        logistic::fit(host, basis, k, &examples, gates[k].weights.clone())?;
                    gates[k] = gate(k, weights, examples);
                    changed = true;
                }
            }
            let risk: f64 = rows().map(|(row, risk)| risk[stop(&gates, row, 0)]).sum();
            if risk < least {
                least = risk;
                best = gates.iter().map(|gate| gate.weights.clone()).collect();
            }
            if !changed {
                break;
            }
        }
    }
    Ok(best.iter().enumerate().map(|(k, weights)| basis.weights(k, weights)).collect())
}
