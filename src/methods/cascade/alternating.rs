//! Alternating optimisation (Trapeznikov and Saligrama, 2013). From the last gate back, each is
//! fitted on the rows that reach it, to whether going on is cheaper under the later gates.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use itertools::izip;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::logistic;
use super::lp::Basis;
use crate::error::Result;
use crate::ops::gram::{CHUNK, Run};
use crate::ops::host::Host;

const STARTS: usize = 5;
const PASSES: usize = 10;

#[derive(Clone)]
struct Gate {
    /// They are on its block of the basis.
    weights: Vec<f64>,
    /// Whether each row goes on.
    goes: Vec<bool>,
}

/// Each gate's weights on its features, from the start and pass with the least training risk.
/// `risks` is `[row][stage]`.
pub(super) fn fit(
    host: &Host<'_>,
    basis: &Basis,
    risks: &[f64],
    seed: u64,
) -> Result<Vec<Vec<f64>>> {
    let Basis { columns, blocks, features, .. } = basis;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let of_stage = |k: usize| Vec::from_iter(risks[k..].iter().step_by(blocks.len() + 1).copied());
    let risks = Vec::from_iter((0..=blocks.len()).map(of_stage));
    let gate = |k: usize, weights: Vec<f64>| {
        let goes = host.map(0..columns.chunks, CHUNK * weights.len(), |chunk| {
            Run::combine(columns.chunk(chunk), &blocks[k], &weights).map(|score| score > 0.0)
        });
        Gate { weights, goes: goes.concat() }
    };
    // A fit has one optimum, and passes and starts often come back to the same examples.
    let mut fitted = HashMap::<(usize, u64), Gate>::new();
    let mut least = f64::INFINITY;
    let mut best = Vec::new();
    for _ in 0..STARTS {
        let mut noise = |len| Vec::from_iter((0..len).map(|_| random.random_range(-1.0..1.0)));
        let mut gates = Vec::from_iter((0..blocks.len()).map(|k| gate(k, noise(blocks[k].len()))));
        for _ in 0..PASSES {
            let mut reaches = vec![vec![true; features.rows]];
            for Gate { goes, .. } in &gates[..gates.len() - 1] {
                reaches
                    .push(izip!(&reaches[reaches.len() - 1], goes).map(|(&a, &b)| a & b).collect());
            }
            // Each row's risk, if it gets past the gate in hand.
            let mut ahead = risks[gates.len()].clone();
            let mut changed = false;
            for k in (0..gates.len()).rev() {
                let gains = izip!(&reaches[k], &risks[k], &ahead);
                let gains = Vec::from_iter(
                    gains.map(|(&is_there, here, ahead)| if is_there { here - ahead } else { 0.0 }),
                );
                if gains.iter().any(|&gain| gain != 0.0) {
                    let key = twox_hash::XxHash64::oneshot(0, bytemuck::cast_slice(&gains));
                    let new = match fitted.entry((k, key)) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(place) => {
                            let start = gates[k].weights.clone();
                            place.insert(gate(k, logistic::fit(host, basis, k, &gains, start)?))
                        }
                    };
                    changed |= new.weights != gates[k].weights;
                    gates[k].clone_from(new);
                }
                for (ahead, &here, &goes) in izip!(&mut ahead, &risks[k], &gates[k].goes) {
                    *ahead = std::hint::select_unpredictable(goes, *ahead, here);
                }
            }
            let risk: f64 = ahead.iter().sum();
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
