//! Weighted logistic regression for one gate, by Newton's method.

use super::curvature::DECAY;
use super::lp::{Basis, Factor, dot};
use crate::error::Result;
use crate::ops::gram::{CHUNK, Columns, Gram, Run, add_up, nested};
use crate::ops::host::Host;

/// Done when Newton's method promises the mean loss a smaller fall than this.
const TOLERANCE: f64 = 1e-7;
const MOST_STEPS: usize = 50;

/// A row, and what going on gains there. The sign is the label, and the size the weight.
pub(super) type Example = (usize, f64);

struct Point {
    weights: Vec<f64>,
    loss: f64,
    gradient: Vec<f64>,
    curvatures: Vec<Run>,
}

/// The weights on a gate's block of the basis, whose first column is the constant.
pub(super) fn fit(
    host: &Host<'_>,
    basis: &Basis,
    gate: usize,
    examples: &[Example],
    mut start: Vec<f64>,
) -> Result<Vec<f64>> {
    let (Basis { columns, blocks, .. }, order) = (basis, start.len());
    if let Some(sign) =
        [1.0, -1.0].into_iter().find(|sign| examples.iter().all(|e| sign * e.1 > 0.0))
    {
        start.fill(0.0);
        start[0] = sign;
        return Ok(start);
    }
    let x = Columns::new(host, examples.len().div_ceil(CHUNK), order, |chunk, runs| {
        let part = examples[chunk * CHUNK..].iter().take(CHUNK);
        let rows = Vec::from_iter(part.map(|&(row, _)| (columns.chunk(row / CHUNK), row % CHUNK)));
        for (run, &column) in runs.iter_mut().zip(&blocks[gate]) {
            run.iter_mut().zip(&rows).for_each(|(x, &(from, i))| *x = from[column][i]);
        }
    })?;
    let all = nested(&[order]);
    let total = examples.iter().map(|e| e.1.abs()).sum::<f64>();
    let at = |weights: Vec<f64>| {
        let chunks = examples.chunks(CHUNK).enumerate();
        let parts = host.map(chunks, CHUNK * (order + 100), |(chunk, examples)| {
            let x = x.chunk(chunk);
            let mut loss = 0.0;
            let scores = Run::combine(x, &all[0], &weights);
            let mut slopes = Run::ZERO;
            let mut curvatures = Run::ZERO;
            for (i, &(_, gain)) in examples.iter().enumerate() {
                let margin = gain.signum() * scores[i];
                let weight = gain.abs() / total;
                let odds = (-margin.abs()).max(-60.0).exp();
                loss += weight * (odds.ln_1p() - margin.min(0.0));
                slopes[i] = -gain / total * if margin > 0.0 { odds } else { 1.0 } / (1.0 + odds);
                curvatures[i] = weight * odds / (1.0 + odds).powi(2);
            }
            (loss, curvatures, slopes.project(x, &all[0]))
        });
        let loss =
            parts.iter().map(|part| part.0).sum::<f64>() + 0.5 * DECAY * dot(&weights, &weights);
        let curvatures = parts.iter().map(|part| part.1).collect();
        let decay = weights.iter().map(|w| DECAY * w).collect();
        let gradient = add_up(parts.into_iter().map(|part| part.2).chain([decay]));
        Point { weights, loss, gradient, curvatures }
    };

    let gram = Gram::new(&host.context.device, &x, &all)?;
    let mut point = at(start);
    // Old weights may suit new labels worse than none do.
    if point.loss > std::f64::consts::LN_2 {
        point = at(vec![0.0; order]);
    }
    let mut factor = None::<Factor>;
    let mut last_promise = f64::INFINITY;
    for _ in 0..MOST_STEPS {
        // The old matrix serves for as long as it converges fast.
        let newton = |factor: &Factor| factor.solve(point.gradient.clone());
        let is_fast =
            |old: &Vec<f64>| dot(old, &point.gradient) < TOLERANCE.max(0.05 * last_promise);
        let descent = match factor.as_ref().map(newton).filter(is_fast) {
            Some(old) => old,
            None => newton(
                factor.insert(Factor::new(gram.under(host.context, &point.curvatures)?, DECAY)),
            ),
        };
        last_promise = dot(&descent, &point.gradient);
        if last_promise < TOLERANCE {
            break;
        }
        let mut trials = (0..30).map(|halvings| 0.5_f64.powi(halvings)).map(|length| {
            (length, at(point.weights.iter().zip(&descent).map(|(w, d)| w - length * d).collect()))
        });
        match trials.find(|(length, next)| next.loss <= point.loss - 1e-4 * length * last_promise) {
            Some((_, next)) => point = next,
            None => break,
        }
    }
    Ok(point.weights)
}
